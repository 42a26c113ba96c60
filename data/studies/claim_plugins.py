"""The plug-ins of the testbed's studies. A study finds this file because it stands beside its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from zerorl.steps import clipped_loss

if TYPE_CHECKING:
    from zerorl.records import Episode
    from zerorl.train.losses import LossInputs


def penalise_wrong(group: list[Episode]) -> list[float]:
    """Negative sample reinforcement: a wrong answer is pushed down, and a right one is left alone."""
    return [0.0 if episode.verdict.correct else -1.0 for episode in group]


def reward_right(group: list[Episode]) -> list[float]:
    """Positive sample reinforcement, which is its opposite."""
    return [1.0 if episode.verdict.correct else 0.0 for episode in group]


def high_entropy_tokens(inputs: LossInputs) -> Tensor:
    """PPO's loss on the fifth of a pass's tokens that have the most entropy."""
    return _clipped(inputs) * _is_high_entropy(inputs)


def low_entropy_tokens(inputs: LossInputs) -> Tensor:
    """PPO's loss on the other four fifths."""
    return _clipped(inputs) * ~_is_high_entropy(inputs)


def _clipped(inputs: LossInputs) -> Tensor:
    return clipped_loss((inputs.logp - inputs.old_logp).exp(), inputs.advantages, inputs.spec)[0]


def _is_high_entropy(inputs: LossInputs) -> Tensor:
    return inputs.entropy.detach() >= torch.quantile(inputs.entropy.detach(), 0.8)
