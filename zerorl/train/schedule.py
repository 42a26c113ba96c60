"""How the learning rate changes from step to step."""

import math

from zerorl.spec.training import GrpoSpec


def learning_rate(spec: GrpoSpec, step: int, spent: float = 0.0) -> float:
    """The rate at `step`, counted from 1, when the earlier steps have `spent` that share of the run's budget.

    A falling schedule reaches 0 with the steps or with the budget, whichever ends first.
    """
    if step <= spec.warmup_steps:
        return spec.learning_rate * step / spec.warmup_steps
    if spec.schedule == "constant":
        return spec.learning_rate
    left, length = max(0.0, spec.steps - step + 1), max(1, spec.steps - spec.warmup_steps)
    left = min(left, max(0.0, 1 - spent) * length)
    if spec.schedule == "linear":
        return spec.learning_rate * left / length
    return spec.learning_rate * (1 - math.cos(math.pi * left / length)) / 2
