"""The reverse KL divergence from a teacher, estimated on the tokens that the student sampled."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from zerorl import log_metric
from zerorl.extend import RunSpec
from zerorl.extend.running import build
from zerorl.extend.training import LossInputs, Policy, clipped_loss, probability_ratio


@dataclass(frozen=True)
class ReverseKl:
    """A token's advantage is how much likelier the teacher finds it than the student did.

    In expectation, the policy gradient with that advantage is the gradient of KL(student, teacher) at each position.
    """

    teacher: Policy
    reward_weight: float

    @classmethod
    def from_spec(cls, spec: RunSpec, student: Policy) -> Self:
        teacher = build.load_policy(build.teacher(spec, spec.distill.teacher), student.hardware)
        return cls(teacher, spec.distill.reward_weight)

    def __call__(self, inputs: LossInputs) -> Tensor:
        kl = inputs.old_logp - torch.cat(self.teacher.turn_logprobs(inputs.turns, inputs.spec.temperature))
        log_metric("teacher_kl", kl)
        advantages = self.reward_weight * inputs.advantages - kl
        losses, inputs.clipped = clipped_loss(probability_ratio(inputs, inputs.spec.ratio), advantages, inputs.spec)
        return losses
