"""The settings of the stages that change the weights."""

from typing import Annotated, Literal, Protocol, Self

from pydantic import Field, model_validator

from zerorl.plugins import registry
from zerorl.spec.section import (
    MAX_EPISODES,
    MAX_SAMPLES,
    OTHER_MODEL,
    Commas,
    Plugin,
    Section,
    Text,
    TopP,
    UserCode,
    registered,
)
from zerorl.spec.task import RewardSpec

GROUP_ADVANTAGES = tuple(registry.CORE["advantage"])
Beta = Annotated[float, Field(ge=0, lt=1)]


class GrpoSpec(Section):
    steps: int = Field(40, ge=0)
    """Rollouts to learn from. With 0 the model is only evaluated. Raising it extends a finished run."""
    sampler: Annotated[Plugin | None, UserCode("sampler")] = None
    """Your own class that chooses each step's problems. Default: shuffled epochs."""
    collect: Annotated[Plugin | None, UserCode("collector")] = None
    """Your own `collect(draw, rollout)`, which samples and returns the episodes to learn from."""
    optimizer: Annotated[str, registered("optimizer", or_plugin=True), UserCode("optimizer")] = "adamw"
    """adamw, adamw_8bit, sgd, muon, or your own `make(parameters, lr)`."""
    learning_rate: float = Field(1e-5, gt=0)
    """Peak learning rate."""
    betas: Annotated[tuple[Beta, Beta], Commas] = (0.9, 0.999)
    """AdamW's beta1 and beta2."""
    weight_decay: float = Field(0.0, ge=0)
    """Weight decay."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """Learning rate schedule after the warm-up: constant, or linear or cosine decay to 0."""
    warmup_steps: int = Field(0, ge=0)
    """Steps of linear learning rate warm-up."""
    prompts_per_step: int = Field(12, ge=1)
    """Problems in each rollout."""
    problems: int | None = Field(None, ge=1)
    """Learn from only this many of the training problems, over and over. Each seed draws its own."""
    samples_per_prompt: int = Field(8, ge=1, le=MAX_SAMPLES)
    """Group size: responses to each problem (TRL's `num_generations`)."""
    temperature: float = Field(1.0, gt=0)
    """Sampling temperature in training."""
    top_p: TopP = 1.0
    """Top-p (nucleus) sampling in training."""
    top_k: int = Field(0, ge=0)
    """Top-k sampling in training; 0 turns it off."""
    minibatches: int = Field(1, ge=1)
    """Minibatches that a rollout's groups are split into, with one update for each."""
    epochs: int = Field(1, ge=1)
    """Passes over each rollout (TRL's `num_iterations`). Clipping acts only when this or `minibatches` is above 1."""
    advantage: Annotated[str, registered("advantage", or_plugin=True), UserCode("advantage")] = "normalized"
    """Reward less the group's mean (normalized, centered or leave_one_out), a method's estimator, or your own."""
    loss: Annotated[str, registered("loss", or_plugin=True), UserCode("loss")] = "ppo"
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
    """Coefficient of the KL penalty against the stage's starting model (TRL's `beta`)."""
    entropy: float = Field(0.0, ge=0)
    """Coefficient of the entropy bonus."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Maximum gradient norm."""

    @property
    def learns_from_rewards(self) -> bool:
        """A method's loss, such as distillation's, has a signal of its own."""
        return self.loss in registry.CORE["loss"] or ":" in self.loss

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


class StepSettings(Protocol):
    """All that a GRPO step may read of a spec."""

    @property
    def seed(self) -> int: ...
    @property
    def max_new_tokens(self) -> int: ...
    @property
    def grpo(self) -> GrpoSpec: ...
    @property
    def reward(self) -> RewardSpec: ...


WRITTEN_TRACES = ("solutions", "checked", "answers")
"""The traces that are written from the problems themselves, and so need no model."""


class SftSpec(Section):
    traces: Annotated[str, registered("traces", also=[*WRITTEN_TRACES, "self", "teacher"])] = "solutions"
    """What SFT imitates: solutions, the same checked, bare answers, or right samples of self, teacher or a method."""
    teacher: Annotated[Text | None, OTHER_MODEL] = None
    """What writes the traces: a Hugging Face id, a folder, a server's address or, in a study, `arm:NAME`."""
    steps: int = Field(40, ge=1)
    """Number of optimiser steps."""
    examples_per_step: int = Field(12, ge=1, le=MAX_EPISODES)
    """Batch size, in traces."""
    learning_rate: float = Field(3e-5, gt=0)
    """Initial AdamW learning rate, decayed linearly to 0."""
    samples: int = Field(4, ge=1, le=MAX_SAMPLES)
    """Attempts at each problem by self or teacher. The first right one is kept."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""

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
    """LoRA rank, on every linear layer; 0 is full fine-tuning."""
    alpha: float = Field(32.0, gt=0)
    """LoRA's alpha. The adapters are scaled by `alpha / rank`."""
    quantize: Literal["4bit"] | None = None
    """4bit holds the frozen weights in NF4, as QLoRA does."""
