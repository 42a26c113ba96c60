"""The settings of the stages that change the weights."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from zerorl.plugins.methods import method_builtins
from zerorl.spec.section import (
    MAX_EPISODES,
    MAX_SAMPLES,
    OPERATIONAL,
    Commas,
    Plugin,
    Section,
    Text,
    TopP,
    matching,
    one_of,
)

GROUP_ADVANTAGES = ("normalized", "centered", "leave_one_out")
Beta = Annotated[float, Field(ge=0, lt=1)]


class GrpoSpec(Section):
    steps: int = Field(40, ge=0)
    """Rollouts to learn from. With 0 the model is only evaluated. Raising it extends a finished run."""
    sampler: Plugin | None = None
    """Your own class that chooses each step's problems. Default: shuffled epochs."""
    collect: Plugin | None = None
    """Your own `collect(draw, rollout)`, which samples and returns the episodes to learn from."""
    optimizer: str = "adamw"
    """adamw, sgd, muon, or your own `make(parameters, lr)`."""
    learning_rate: float = Field(1e-5, gt=0)
    """Peak learning rate."""
    betas: Annotated[tuple[Beta, Beta], Commas] = (0.9, 0.999)
    """AdamW's decay rates for its two moments."""
    weight_decay: float = Field(0.0, ge=0)
    """Weight decay."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """After the warm-up the rate stays constant, or falls towards 0 along a line or a half cosine."""
    warmup_steps: int = Field(0, ge=0)
    """Steps over which the rate rises to its full value."""
    prompts_per_step: int = Field(12, ge=1)
    """Problems in each rollout."""
    problems: int | None = Field(None, ge=1)
    """Learn from only this many of the training problems, over and over. Each seed draws its own."""
    samples_per_prompt: int = Field(8, ge=1, le=MAX_SAMPLES)
    """Responses to each problem: the size of a group."""
    temperature: float = Field(1.0, gt=0)
    """Sampling temperature in training."""
    top_p: TopP = 1.0
    """Training samples come from the likeliest tokens that together have this probability."""
    top_k: int = Field(0, ge=0)
    """Training samples come from this many of the likeliest tokens; 0 is no limit."""
    minibatches: int = Field(1, ge=1)
    """Minibatches that a rollout's groups are split into, with one update for each."""
    epochs: int = Field(1, ge=1)
    """Passes over each rollout. Clipping acts only when this or `minibatches` is above 1."""
    advantage: str = "normalized"
    """Reward less the group's mean (normalized, centered or leave_one_out), a method's estimator, or your own."""
    loss: str = "ppo"
    """The loss of each token: ppo for the clipped surrogate, gspo, cispo, distill, or your own."""
    ratio: Literal["token", "sequence", "product"] = "token"
    """The probability ratio is each token's, the sequence's geometric mean of those, or their product."""
    refills: int = Field(0, ge=0)
    """Dynamic sampling: further rollouts in a step, at most, to replace groups that are all right or all wrong."""
    mask_truncated: bool = False
    """Leave the tokens of responses that ran into `max_new_tokens` out of the loss."""
    average: Literal["token", "sequence", "fixed"] = "token"
    """The loss is a mean over tokens, a mean of each sequence's mean, or a sum over a fixed `max_new_tokens`."""
    clip_low: float = Field(0.2, gt=0, le=1)
    """The lower clip bound is `1 - clip_low` (TRL's `epsilon`)."""
    clip_high: float = Field(0.2, gt=0)
    """The upper clip bound is `1 + clip_high` (TRL's `epsilon_high`)."""
    importance_cap: float | None = Field(None, ge=0)
    """Cap on a token's importance weight against the sampler; 0 is no weighting. Default: 2 with vLLM, or else 0."""
    kl: float = Field(0.0, ge=0)
    """Weight of the KL penalty against the model that the stage began with."""
    entropy: float = Field(0.0, ge=0)
    """Weight of the entropy bonus."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Maximum gradient norm."""

    @field_validator("advantage")
    @classmethod
    def _known_advantage(cls, name: str) -> str:
        return one_of(name, [*GROUP_ADVANTAGES, *method_builtins("advantage")], or_plugin=True)

    @field_validator("optimizer")
    @classmethod
    def _known_optimizer(cls, name: str) -> str:
        return one_of(name, ["adamw", "sgd", "muon"], or_plugin=True)

    @field_validator("loss")
    @classmethod
    def _known_loss(cls, name: str) -> str:
        return one_of(name, ["ppo", "gspo", "cispo", *method_builtins("loss")], or_plugin=True)

    @property
    def learns_from_rewards(self) -> bool:
        """A method's loss, such as distillation's, has a signal of its own."""
        return self.loss not in method_builtins("loss")

    @model_validator(mode="after")
    def _enough_groups(self) -> Self:
        if self.minibatches > self.prompts_per_step:
            raise ValueError("grpo.minibatches cannot exceed grpo.prompts_per_step")
        if self.prompts_per_step * self.samples_per_prompt > MAX_EPISODES:
            raise ValueError(f"grpo.prompts_per_step times grpo.samples_per_prompt can be {MAX_EPISODES:,} at most")
        if self.collect and self.refills:
            raise ValueError("grpo.collect takes the place of dynamic sampling, so set grpo.refills=0")
        compares = self.advantage in GROUP_ADVANTAGES and self.learns_from_rewards and not self.collect
        if self.samples_per_prompt == 1 and (compares or self.refills):
            raise ValueError("comparing within a group needs grpo.samples_per_prompt of 2 or more")
        return self


WRITTEN_TRACES = ("solutions", "checked", "answers")
"""The traces that are written from the problems themselves, and so need no model."""


class SftSpec(Section):
    traces: str = "solutions"
    """What SFT imitates: solutions, the same checked, bare answers, or right samples of self, teacher or a method."""
    teacher: Text | None = None
    """What writes the traces: a Hugging Face id, a folder, a server's address or, in a study, `arm:NAME`."""
    steps: int = Field(40, ge=1)
    """Updates."""
    examples_per_step: int = Field(12, ge=1, le=MAX_EPISODES)
    """Traces in each update."""
    learning_rate: float = Field(3e-5, gt=0)
    """AdamW's first rate, which falls in a line towards 0."""
    samples: int = Field(4, ge=1, le=MAX_SAMPLES)
    """Attempts at each problem by self or teacher. The first right one is kept."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""

    @field_validator("traces")
    @classmethod
    def _known_traces(cls, name: str) -> str:
        return one_of(name, [*WRITTEN_TRACES, "self", "teacher", *method_builtins("traces")])

    @model_validator(mode="after")
    def _has_teacher(self) -> Self:
        if (self.traces == "teacher") != bool(self.teacher):
            raise ValueError("set sft.teacher and sft.traces=teacher together")
        return self

    @property
    def teacher_arm(self) -> str | None:
        return self.teacher.removeprefix("arm:") if self.teacher and self.teacher.startswith("arm:") else None


class LoraSpec(Section):
    rank: int = Field(0, ge=0)
    """Rank of the adapters on every linear layer; 0 tunes the model's own weights."""
    alpha: float = Field(32.0, gt=0)
    """Adapters are scaled by this over the rank."""


class VllmSpec(Section):
    url: Annotated[
        Annotated[str, matching(r"https?://\S+", "an address such as http://127.0.0.1:8000")] | None, OPERATIONAL
    ] = None
    """A running vLLM server, whose weights the run overwrites. Default: start one on the trainer's own device."""
    weights_folder: Annotated[Text | None, OPERATIONAL] = None
    """Where the weights are written for the server to read. Default: the system's temporary folder."""
    overlap: bool = False
    """Have the server at `url` sample the next rollout during this update, from weights that are one step old."""
