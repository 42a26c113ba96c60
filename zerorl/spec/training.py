"""The settings of the stages that change the weights."""

from typing import Literal, Self

from pydantic import Field, model_validator

from zerorl.spec.section import Fraction, Section, Text


class GrpoSpec(Section):
    steps: int = Field(40, ge=0)
    """Rollouts to learn from. With 0 the model is only evaluated."""
    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's rate, without weight decay."""
    schedule: Literal["constant", "linear"] = "constant"
    """After the warm-up the rate stays constant, or falls in a line towards 0."""
    warmup_steps: int = Field(0, ge=0)
    """Steps over which the rate rises to its full value."""
    prompts_per_step: int = Field(12, ge=1)
    """Problems in each rollout."""
    samples_per_prompt: int = Field(8, ge=1)
    """Responses to each problem: the size of a group. Only gae can do with one."""
    temperature: float = Field(1.0, gt=0)
    """Sampling temperature in training."""
    minibatches: int = Field(1, ge=1)
    """Parts that a rollout's groups are dealt into, with one update for each."""
    epochs: int = Field(1, ge=1)
    """Passes over each rollout. Clipping acts only when this or `minibatches` is above 1."""
    advantage: Literal["normalized", "centered", "leave_one_out", "gae"] = "normalized"
    """Reward less the group's mean (normalized, centered or leave_one_out), or PPO's gae, from a value head."""
    gae_lambda: Fraction = 0.95
    """With gae, 1 judges a token by the final reward, and 0 by the next token's value."""
    ratio: Literal["token", "sequence", "product"] = "token"
    """The probability ratio is each token's, the sequence's geometric mean of those, or their product."""
    refills: int = Field(0, ge=0)
    """Dynamic sampling: further rollouts in a step, at most, to replace groups that are all right or all wrong."""
    mask_truncated: bool = False
    """Leave the tokens of responses that ran into `max_new_tokens` out of the loss."""
    average: Literal["token", "sequence", "fixed"] = "token"
    """The loss is a mean over tokens, a mean of each sequence's mean, or a sum over a fixed `max_new_tokens`."""
    clip_low: float = Field(0.2, gt=0, le=1)
    """The probability ratio is clipped below at 1 less this."""
    clip_high: float = Field(0.2, gt=0)
    """The probability ratio is clipped above at 1 plus this."""
    kl: float = Field(0.0, ge=0)
    """Weight of the KL penalty against the untrained model."""
    entropy: float = Field(0.0, ge=0)
    """Weight of the entropy bonus."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Longer gradients are scaled down to this."""

    @model_validator(mode="after")
    def _enough_groups(self) -> Self:
        if self.minibatches > self.prompts_per_step:
            raise ValueError("grpo.minibatches cannot exceed grpo.prompts_per_step")
        if self.samples_per_prompt == 1 and (self.advantage != "gae" or self.refills):
            raise ValueError("a group needs grpo.samples_per_prompt of 2 or more, except with gae and no refills")
        return self


class SftSpec(Section):
    traces: Literal["solutions", "checked", "self", "teacher", "search"] = "solutions"
    """Worked solutions; those checked and corrected; right samples of self or teacher; or right paths of a search."""
    teacher: Text | None = None
    """The model that writes the traces: a Hugging Face id or a folder."""
    steps: int = Field(40, ge=1)
    """Updates."""
    examples_per_step: int = Field(12, ge=1)
    """Traces in each update."""
    learning_rate: float = Field(3e-5, gt=0)
    """AdamW's first rate, which falls in a line towards 0."""
    samples: int = Field(4, ge=1)
    """Attempts at each problem by self or teacher. The first right one is kept."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""

    @model_validator(mode="after")
    def _has_teacher(self) -> Self:
        if (self.traces == "teacher") != bool(self.teacher):
            raise ValueError("set sft.teacher and sft.traces=teacher together")
        return self


class DpoSpec(Section):
    pairs: Literal["samples", "search"] = "samples"
    """Where a problem's right and wrong response come from: the model's samples, or one search tree."""
    steps: int = Field(20, ge=1)
    """Updates."""
    pairs_per_step: int = Field(8, ge=1)
    """Pairs in each update. Twice as many problems are tried, since not all give one."""
    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's first rate, which falls in a line towards 0."""
    beta: float = Field(0.1, gt=0)
    """Scales the log-ratios against the model that the stage began with. A higher one stays closer to it."""
    samples: int = Field(8, ge=2)
    """Attempts at each problem."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""


class LoraSpec(Section):
    rank: int = Field(0, ge=0)
    """Rank of the adapters on every linear layer; 0 tunes the model's own weights."""
    alpha: float = Field(32.0, gt=0)
    """Adapters are scaled by this over the rank."""
