"""GRPO's objective, token by token. Every tensor here is [tokens]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from zerorl.records import Turn
from zerorl.spec.training import GrpoSpec


def token_weights(turns: Sequence[Turn], spec: GrpoSpec, max_new_tokens: int) -> list[float]:
    """For each turn, the share of the loss that one of its tokens has. Turns that will be skipped count too."""
    lengths = [0 if spec.mask_truncated and turn.stop == "length" else len(turn.ids) for turn in turns]
    if spec.average == "sequence":
        return [length and 1 / (length * len(turns)) for length in lengths]
    tokens = sum(lengths) if spec.average == "token" else len(turns) * max_new_tokens
    return [length and 1 / tokens for length in lengths]


def probability_ratio(logp: Tensor, old_logp: Tensor, lengths: list[int], spec: GrpoSpec) -> Tensor:
    """The ratio that each token is clipped by. `lengths` divides the tokens into turns."""
    if spec.ratio == "token":
        return (logp - old_logp).exp()
    pool = torch.mean if spec.ratio == "sequence" else torch.sum
    return torch.cat([pool(turn).exp().expand(len(turn)) for turn in (logp - old_logp).split(lengths)])


def clipped_loss(ratio: Tensor, advantages: Tensor, spec: GrpoSpec) -> tuple[Tensor, Tensor]:
    """PPO's pessimistic surrogate, and where the clip took the gradient away."""
    free, clipped = ratio * advantages, ratio.clamp(1 - spec.clip_low, 1 + spec.clip_high) * advantages
    return -torch.minimum(free, clipped), clipped < free


def kl_estimate(logp: Tensor, reference_logp: Tensor) -> Tensor:
    """The non-negative estimator of KL(policy, reference) that the GRPO paper uses."""
    difference = reference_logp - logp
    return difference.exp() - difference - 1
