"""What training costs, and the settings that end it at a cost."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from zerorl.spec.section import Section

OPEN_ENDED = 99_999
"""The `grpo.steps` that a budget brings with it. Episode files are numbered with five digits."""
Row = Mapping[str, Any]


def tokens_in(row: Row) -> int:
    """Every token that a GRPO step sampled, whether or not it was learned from."""
    return row.get("train/tokens", 0)


def seconds_in(row: Row) -> float:
    """The time of any stage's step. Evaluations are no part of it."""
    return row.get("time/step", 0) + row.get("time/traces", 0)


class BudgetSpec(Section):
    tokens: int | None = Field(None, ge=1)
    """End GRPO with the step that has sampled this many tokens in all. It replaces an earlier `grpo.steps`."""
    seconds: float | None = Field(None, gt=0)
    """The same for the time of all training steps, without evaluations."""

    @property
    def is_set(self) -> bool:
        return bool(self.tokens or self.seconds)

    def spent(self, rows: Sequence[Row]) -> float:
        """The share of the budget that these rows of metrics have used. Without a budget it is 0."""
        limits = ((tokens_in, self.tokens), (seconds_in, self.seconds))
        return max((sum(map(cost, rows)) / limit for cost, limit in limits if limit), default=0.0)

    def expected_steps(self, rows: Sequence[Row], most: int) -> int:
        """The GRPO steps that the budget will last for, at the pace so far."""
        done, spent = sum("train/tokens" in row for row in rows), self.spent(rows)
        return min(most, max(done, math.ceil(done / spent))) if done and spent else most
