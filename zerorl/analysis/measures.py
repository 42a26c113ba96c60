"""The measures that a study can name as the one that answers its question."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import pandas as pd

from zerorl.analysis.arms import Arm, Score
from zerorl.analysis.episode_index import EpisodeIndex
from zerorl.analysis.intervals import Estimate
from zerorl.analysis.marker_curves import marker_shares
from zerorl.analysis.markers import choose_markers
from zerorl.analysis.metrics import accuracy
from zerorl.analysis.reflection import own_hits
from zerorl.analysis.summary import ends
from zerorl.plugins import registry
from zerorl.records import Episode

Scores = Callable[[Arm, str, bool], pd.DataFrame]
Curve = Callable[[Arm, str], pd.DataFrame]


@dataclass(frozen=True)
class Measure:
    label: str
    scores: Scores
    """An arm's scores on a set, as [seeds, problems]: at step 0 if the flag is set, and otherwise at the end."""
    curve: Curve = lambda arm, name: pd.DataFrame()
    """Its values during training, as [steps, seeds]."""
    curve_note: str = ""
    best: Literal["highest", "lowest"] | None = "highest"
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


def _of(mode: str, score: Score = accuracy, needs_gold: bool = True) -> Scores:
    return lambda arm, name, at_start: arm.scores(name, mode, score, at_start, needs_gold).astype(float)


def _logged(key: str) -> Curve:
    return lambda arm, name: arm.series(f"eval/{name}/{key}")


def reflection_share(arm: Arm, name: str, at_start: bool = False) -> pd.DataFrame:
    spec = arm.first.spec
    markers = choose_markers(spec.reflection.markers)

    def share(group: Sequence[Episode]) -> float:
        return fmean(any(hit.tier == "strict" for hit in own_hits(markers, e.response, e.problem)) for e in group)

    return arm.scores(name, "sampled" if spec.eval.samples else "greedy", share, at_start, needs_gold=False)


def _reflection_in_training(arm: Arm, _: str) -> pd.DataFrame:
    return pd.DataFrame({seed: marker_shares(EpisodeIndex(run.folder), "training") for seed, run in arm.runs.items()})


def _gain(arm: Arm, name: str, at_start: bool) -> pd.DataFrame:
    return arm.scores(name, at_start=at_start) - arm.scores(name, at_start=True)


MEASURES = {
    "accuracy": Measure("greedy accuracy", _of("greedy"), _logged("greedy")),
    "strict": Measure(
        "greedy accuracy under strict extraction", _of("greedy", lambda g: g[0].verdict.strict), _logged("strict")
    ),
    "pass@1": Measure("sampled accuracy (pass@1)", _of("sampled"), _logged("pass@1")),
    "pass@k": Measure(
        "the share of problems that any sample solves (pass@k)",
        _of("sampled", lambda group: any(episode.verdict.correct for episode in group)),
    ),
    "format": Measure(
        "the share of greedy responses in the prompt's format",
        _of("greedy", lambda group: group[0].formatted, needs_gold=False),
        _logged("formatted"),
    ),
    "reflection": Measure(
        "the share of responses that reflect",
        reflection_share,
        _reflection_in_training,
        "A response reflects if it has a marker such as “Wait”. Between its ends, a line follows the training samples.",
        best=None,
    ),
    "gain": Measure("the gain in greedy accuracy since step 0", _gain, is_change=True),
    "forgetting": Measure(
        "the share of problems that were solved at step 0 and no longer are",
        lambda arm, name, at_start: (_gain(arm, name, at_start) < 0).astype(float),
        best="lowest",
        is_change=True,
    ),
    "length": Measure(
        "the length of greedy responses",
        _of("greedy", lambda group: group[0].tokens, needs_gold=False),
        _logged("length"),
        best=None,
        is_share=False,
        own_unit="tokens",
    ),
    "reward": Measure(
        "the reward of greedy responses",
        _of("greedy", lambda group: group[0].reward, needs_gold=False),
        _logged("reward"),
        is_share=False,
    ),
}


def measure_names() -> list[str]:
    """The core's and the methods'."""
    return [*MEASURES, *registry.names("measure")]


def find_measure(key: str) -> Measure:
    """A named measure, or else the first or the last value that each run logged under this key of `metrics.jsonl`."""
    if key in registry.names("measure"):
        return registry.find("measure", key)

    def logged(arm: Arm, _: str, at_start: bool) -> pd.DataFrame:
        series = arm.series(key).replace([math.inf, -math.inf], math.nan)
        row = series.bfill().head(1) if at_start else series.ffill().tail(1)
        return row.dropna(axis=1).reset_index(drop=True).T

    return MEASURES.get(key) or Measure(
        f"the metric {key}", logged, lambda arm, _: arm.series(key), best=None, is_share=False, is_by_set=False
    )
