"""GRPO's objective, token by token. Every tensor here is [tokens]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from zerorl.records import Turn
from zerorl.spec import GrpoSpec


def token_weights(turns: Sequence[Turn], spec: GrpoSpec, max_new_tokens: int) -> list[float]:
    """For each turn, the share of the loss that one of its tokens has. Turns that will be skipped count too."""
    if spec.average == "sequence":
        return [1 / (len(turn.ids) * len(turns)) for turn in turns]
    tokens = sum(len(turn.ids) for turn in turns) if spec.average == "token" else len(turns) * max_new_tokens
    return [1 / tokens for _ in turns]


def clipped_loss(logp: Tensor, old_logp: Tensor, advantages: Tensor, spec: GrpoSpec) -> tuple[Tensor, Tensor]:
    """PPO's pessimistic surrogate, and where the clip took the gradient away."""
    ratio = (logp - old_logp).exp()
    free, clipped = ratio * advantages, ratio.clamp(1 - spec.clip_low, 1 + spec.clip_high) * advantages
    return -torch.minimum(free, clipped), clipped < free


def kl_estimate(logp: Tensor, reference_logp: Tensor) -> Tensor:
    """The non-negative estimator of KL(policy, reference) that the GRPO paper uses."""
    difference = reference_logp - logp
    return difference.exp() - difference - 1
