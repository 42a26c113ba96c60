"""What a study's claim predicts, and whether the comparisons bear it out. `docs/statistics.md` gives the rules."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from zerorl.analysis.verdicts import Comparison

Direction = Literal["higher", "lower", "same", "not-lower", "not-higher"]
Word = Literal["holds", "does not hold", "mixed", "cannot tell"]
OWN_START = "step 0"


class Expectation(BaseModel):
    """One entry of a study's `expect`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    arm: str
    direction: Direction
    against: str | None = None
    """Another arm, or `OWN_START`. Default: the baseline."""
    metric: str | None = None
    """Default: the study's."""
    set: str | None = None
    """Default: the first evaluation set."""
    margin: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The smallest difference that matters, as for the study."""

    @property
    def needs_margin(self) -> bool:
        return self.direction not in ("higher", "lower")


def word_for(direction: Direction, comparison: Comparison | None) -> Word:
    """A predicted lead does not hold if the interval shows no lead, and rules out any that would matter."""
    if comparison is None or (interval := comparison.judgement.corrected) is None:
        return "cannot tell"
    margin = comparison.margin or 0.0
    low, high = interval.low, interval.high
    if direction in ("lower", "not-higher"):
        low, high = -high, -low
    if direction in ("higher", "lower"):
        holds, fails = low > 0, high <= margin
    elif direction == "same":
        holds, fails = -margin <= low and high <= margin, low > margin or high < -margin
    else:
        holds, fails = low >= -margin, high < -margin
    return "holds" if holds else "does not hold" if fails else "cannot tell"


def overall(words: Sequence[Word]) -> Word:
    """A claim holds only if all of its predictions do."""
    if "does not hold" in words:
        return "mixed" if "holds" in words else "does not hold"
    return "cannot tell" if "cannot tell" in words else "holds"
