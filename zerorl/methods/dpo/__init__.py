"""Direct preference optimisation (Rafailov et al., 2023), as the stage `dpo`."""

from typing import Annotated

from pydantic import Field

from zerorl.extend import MAX_SAMPLES, Method, RunSpec, Section, registered


class DpoSpec(Section):
    pairs: Annotated[str, registered("traces", also=["samples"])] = "samples"
    """Where a problem's right and wrong response come from: the model's samples, or one search tree."""
    steps: int = Field(20, ge=1)
    """Number of optimiser steps."""
    pairs_per_step: int = Field(8, ge=1)
    """Pairs in each update. Twice as many problems are tried, since not all give one."""
    learning_rate: float = Field(1e-5, gt=0)
    """Initial AdamW learning rate, decayed linearly to 0."""
    beta: float = Field(0.1, gt=0)
    """DPO's beta. A higher one keeps the policy closer to the stage's starting model."""
    samples: int = Field(8, ge=2, le=MAX_SAMPLES)
    """Attempts at each problem."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""


class Dpo(Method):
    sections = {"dpo": DpoSpec}
    provides = {
        "stage": {"dpo": ".stage:run_dpo"},
        "report": ".report",
        "phrases": lambda spec: {"algorithm": "DPO", "extra work": "DPO"},
    }

    def is_used(self, spec: RunSpec) -> bool:
        return "dpo" in spec.stage_steps


METHOD = Dpo()
