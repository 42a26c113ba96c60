"""A comparison of two arms, and the sentences that say what a set of comparisons shows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zerorl.analysis.arms import Arm
from zerorl.analysis.crossed import Judgement
from zerorl.analysis.measures import MEASURES, Measure
from zerorl.analysis.summary import change_of, listed, quoted

FLOOR = 0.1
"""Two shares that are both this near to 0 or to 1 have little room to differ."""


@dataclass(frozen=True)
class Comparison:
    arm: Arm
    against: Arm
    set: str
    differences: np.ndarray
    """The differences in scores, as [seeds, problems]."""
    judgement: Judgement
    levels: tuple[float, float]
    """The mean score of each of the two."""
    margin: float | None
    """The smallest difference that matters, if that is known."""
    is_matched: bool = False
    """Whether one of the two is an arm as it was trained again, at the other's cost."""
    excess: str | None = None
    """If the arm that is ahead cost more, and so gets no verdict, a clause that says by how much."""

    @property
    def label(self) -> str:
        return f"{self.arm.name} vs {self.against.name}"

    @property
    def is_against_start(self) -> bool:
        return self.against.runs is self.arm.runs

    @property
    def is_null(self) -> bool:
        """Whether it has a verdict, and that names no winner."""
        return not self.judgement.sign and self.judgement.detectable is not None

    @property
    def is_equivalent(self) -> bool:
        """Whether it has no winner, and any difference that would matter is ruled out."""
        return self.is_null and self.judgement.bound <= (self.margin or 0.0)

    @property
    def verdict(self) -> str:
        if self.judgement.detectable is None:
            return f"{'unequal cost' if self.excess else 'one seed'}: no verdict"
        return {1: "better", -1: "worse", 0: "no detectable difference"}[self.judgement.sign]

    def reading(self, measure: Measure) -> str | None:
        """What to make of a verdict that names no winner."""
        if self.is_equivalent:
            return f"none larger than {measure.bound(self.judgement.bound)}"
        return "too little data" if self.is_null and self.margin else None

    def split(self) -> dict[str, float]:
        """The share of problems with each kind of change, over the seeds."""
        ours, theirs = (arm.scores(self.set, score=lambda group: group[0]) for arm in (self.arm, self.against))
        after, before = (side.to_numpy().ravel() for side in ours.align(theirs, join="inner"))
        return {kind: count / len(after) for kind, count in Counter(map(change_of, before, after)).items()}


def verdict(comparisons: Sequence[Comparison], measure: Measure) -> str:
    """It follows a colon, so it begins in lower case."""
    said = [_winners(comparisons, measure)]
    if alike := [c for c in comparisons if c.is_equivalent]:
        bound = measure.bound(max(c.judgement.bound for c in alike))
        said.append(f"no difference larger than {bound} {_which(alike, comparisons)}")
    if unclear := [c for c in comparisons if c.is_null and not c.is_equivalent]:
        said.append(f"no detectable difference {_which(unclear, comparisons)}{_limits(unclear, measure)}")
    for comparison in [c for c in comparisons if c.judgement.is_borderline][:3]:
        change, corrected = comparison.judgement.change, comparison.judgement.corrected
        said.append(
            f"for {_pair(comparison)}, the 95% interval ({measure.interval(change)}) leaves out zero, but the one "
            f"that is corrected for multiple comparisons ({measure.interval(corrected or change)}) does not"
        )
    judged = [c for c in comparisons if c.judgement.detectable is not None]
    for limit, side, level in (("floor", "under", FLOOR), ("ceiling", "over", 1 - FLOOR)):
        near = [c for c in judged if all(x < level if side == "under" else x > level for x in c.levels)]
        if near and measure.is_share and not measure.is_change:
            where = f"{_which(near, comparisons)}, both arms are {side} {level:.0%}"
            said.append(f"{where}, and so near the {limit} a real difference has little room to show")
    if single := [_pair(c) for c in comparisons if c.judgement.detectable is None and not c.excess]:
        said.append(f"no verdict on {listed(single)}: that takes two seeds or more")
    said += [f"no verdict on {_pair(c)}, since {c.excess}" for c in comparisons if c.excess][:3]
    if matched := [c for c in comparisons if c.is_matched]:
        said.append(f"{_which(matched, comparisons)}, that is at equal cost")
    first, *rest = filter(None, said)
    return ". ".join([first, *(sentence[0].upper() + sentence[1:] for sentence in rest)]) + "."


def _winners(comparisons: Sequence[Comparison], measure: Measure) -> str:
    said = []
    words = ("ahead of", "behind") if measure is MEASURES["accuracy"] else ("higher than", "lower than")
    for against in dict.fromkeys(c.against.name for c in comparisons):
        for sign, word in zip((1, -1), words, strict=True):
            if won := [c for c in comparisons if c.against.name == against and c.judgement.sign == sign]:
                arms = [f"{quoted(c.arm.name)} ({measure.size(c.judgement.change.value)}{measure.unit})" for c in won]
                said.append(f"{listed(arms)} {'is' if len(won) == 1 else 'are'} {word} {quoted(against)}")
    return "; ".join(said)


def _limits(unclear: Sequence[Comparison], measure: Measure) -> str:
    """What the comparisons leave open, and what they had the power to find."""
    size = detectable_size(unclear, measure)
    if size == "100 points":
        return ", but that is too little data: with these few seeds, hardly any would have shown"
    bound = measure.bound(max(c.judgement.bound for c in unclear))
    opening = ", but that is too little data:" if unclear[0].margin else ":"
    return f"{opening} one of up to {bound} is not ruled out, and the study could have seen one of {size}"


def detectable_size(comparisons: Sequence[Comparison], measure: Measure) -> str:
    """The smallest differences that the comparisons had the power to find, as a range. Empty with one seed."""
    most = 1.0 if measure.is_share else math.inf
    limits = sorted(min(most, c.judgement.detectable) for c in comparisons if c.judgement.detectable is not None)
    size = " to ".join(dict.fromkeys(measure.size(limit, "") for limit in (*limits[:1], *limits[-1:])))
    return size and size + measure.unit


def _which(some: Sequence[Comparison], comparisons: Sequence[Comparison]) -> str:
    if len(some) == len(comparisons) > 2:
        return f"in the {len(some)} comparisons"
    return f"for {listed(list(map(_pair, some)))}"


def _pair(comparison: Comparison) -> str:
    return f"{quoted(comparison.arm.name)} vs {quoted(comparison.against.name)}"
