"""The measures that a study can name as the one that answers its question."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from zerorl.analysis.arms import Arm
from zerorl.analysis.intervals import Estimate
from zerorl.analysis.markers import choose_markers
from zerorl.analysis.reflection import own_hits
from zerorl.analysis.summary import ends
from zerorl.records import Episode


@dataclass(frozen=True)
class Measure:
    label: str
    scores: Callable[[Arm, str], pd.DataFrame]
    """An arm's final scores on a set, as [seeds, problems]."""
    is_share: bool = True
    is_by_set: bool = True
    is_change: bool = False
    """Set for a change since step 0, which has no floor at 0."""
    own_unit: str = ""
    """The unit of a measure that is no share, if it has one."""

    def level(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.4g}{self.unit}"

    def size(self, difference: float, sign: str = "+") -> str:
        """A difference, which for shares is in points. Under 10 points, a whole number would be too coarse."""
        decimals = int(abs(round(100 * difference, 1)) < 10)
        text = f"{100 * difference:{sign}z.{decimals}f}" if self.is_share else f"{difference:{sign}z.3g}"
        return text.replace("-", "\u2212")

    def bound(self, difference: float) -> str:
        """The same for a limit on its size, with the unit. Points are rounded up, so that the limit stays true."""
        whole = math.ceil(round(100 * difference, 6))
        return f"{whole} point{'s' * (whole != 1)}" if self.is_share else self.size(difference, "") + self.unit

    def interval(self, change: Estimate) -> str:
        return ends(change) if self.is_share else f"{self.size(change.low)} to {self.size(change.high)}"

    @property
    def unit(self) -> str:
        return " points" if self.is_share else f" {self.own_unit}".rstrip()


def _greedy(value: Callable[[Episode], float | None], needs_gold: bool = False) -> Callable[[Arm, str], pd.DataFrame]:
    return lambda arm, name: arm.scores(name, score=lambda group: value(group[0]), needs_gold=needs_gold).astype(float)


def reflection_share(arm: Arm, name: str, at_start: bool = False) -> pd.DataFrame:
    spec = arm.first.spec
    markers = choose_markers(spec.reflection.markers)

    def share(group: Sequence[Episode]) -> float:
        return fmean(any(hit.tier == "strict" for hit in own_hits(markers, e.response, e.problem)) for e in group)

    return arm.scores(name, "sampled" if spec.eval.samples else "greedy", share, at_start, needs_gold=False)


def _gain(arm: Arm, name: str) -> pd.DataFrame:
    return arm.scores(name) - arm.scores(name, at_start=True)


MEASURES = {
    "accuracy": Measure("greedy accuracy", Arm.scores),
    "strict": Measure("greedy accuracy under strict extraction", _greedy(lambda e: e.verdict.strict, needs_gold=True)),
    "pass@1": Measure("sampled accuracy (pass@1)", lambda arm, name: arm.scores(name, "sampled")),
    "pass@k": Measure(
        "the share of problems that any sample solves (pass@k)",
        lambda arm, name: arm.scores(name, "sampled", lambda group: float(any(e.verdict.correct for e in group))),
    ),
    "format": Measure("the share of greedy responses in the prompt's format", _greedy(lambda e: e.formatted)),
    "reflection": Measure("the share of responses with a strict reflection marker", reflection_share),
    "gain": Measure("the gain in greedy accuracy since step 0", _gain, is_change=True),
    "forgetting": Measure(
        "the share of problems that were solved at step 0 and no longer are",
        lambda arm, name: (_gain(arm, name) < 0).astype(float),
        is_change=True,
    ),
    "length": Measure(
        "the length of greedy responses, in tokens", _greedy(lambda e: e.tokens), is_share=False, own_unit="tokens"
    ),
    "reward": Measure("the reward of greedy responses", _greedy(lambda e: e.reward), is_share=False),
}


def find_measure(name: str) -> Measure:
    """One of `MEASURES`, or else the last value that each run logged under this key of `metrics.jsonl`."""

    def last_logged(arm: Arm, _: str) -> pd.DataFrame:
        return arm.series(name).ffill().tail(1).dropna(axis=1).reset_index(drop=True).T

    return MEASURES.get(name) or Measure(f"the last value of {name}", last_logged, is_share=False, is_by_set=False)
