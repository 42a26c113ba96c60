"""How the learning rate changes from step to step."""

import math

from zerorl.spec.training import GrpoSpec


def learning_rate(spec: GrpoSpec, step: int) -> float:
    """The rate at `step`, counted from 1. A falling schedule stays at 0 after its last step."""
    if step <= spec.warmup_steps:
        return spec.learning_rate * step / spec.warmup_steps
    if spec.schedule == "constant":
        return spec.learning_rate
    left, length = max(0, spec.steps - step + 1), max(1, spec.steps - spec.warmup_steps)
    if spec.schedule == "linear":
        return spec.learning_rate * left / length
    return spec.learning_rate * (1 - math.cos(math.pi * left / length)) / 2
