"""What an arm's training cost, when two costs can be set against each other, and curves against cost."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from zerorl.analysis.summary import Summary
from zerorl.seeds import derive
from zerorl.spec.budget import Row, tokens_in
from zerorl.spec.saved_models import STARTING_MODEL

TOLERANCE = 0.1
LENGTH_OF_TRAINING = ("grpo.steps", "budget.tokens", "budget.seconds")
Runs = Mapping[int, Summary]


class Cost(NamedTuple):
    tokens: float = 0.0
    """The tokens that GRPO sampled, as the mean over seeds."""
    seconds: float | None = None
    """The budget of time, if there was one."""
    start: int = 0
    """A digest of the starting model and the stages."""
    method: int = 0
    """A digest of every setting but the length of training."""

    def exceeds(self, other: "Cost") -> bool:
        """Whether it has over a tenth more tokens. Those of another model or of other stages are no like cost."""
        is_timed_alike = self.seconds and self.seconds == other.seconds
        return self.start == other.start and not is_timed_alike and self.tokens > (1 + TOLERANCE) * other.tokens > 0

    def is_unfair_to(self, other: "Cost") -> bool:
        """Two arms that differ only in how long they train are meant to differ in cost."""
        return self.exceeds(other) and self.method != other.method


def cost_of(runs: Runs) -> Cost:
    first = next(iter(runs.values()))
    spec, weights = first.spec, first.info.get("inputs", {}).get(STARTING_MODEL)
    settings = [(key, value) for key, value in spec.identity().items() if key not in (*LENGTH_OF_TRAINING, "seed")]
    start = spec.model, weights or [(key, value) for key, value in settings if key.startswith("pretrain.")]
    return Cost(mean_cost(runs, tokens_in), spec.budget.seconds, derive(start, spec.stages), derive(settings))


def mean_cost(runs: Runs, cost_in: Callable[[Row], float]) -> float:
    return fmean(sum(map(cost_in, run.rows)) for run in runs.values())


def against_cost(runs: Runs, curve: pd.DataFrame, cost_in: Callable[[Row], float]) -> pd.DataFrame:
    """From [steps, seeds] to [cost, seeds]. Each seed is stretched to the mean cost, so that they end together."""
    lines = {}
    for seed, values in curve.dropna(axis=1, how="all").items():
        rows, values = runs[seed].rows, values.dropna()
        spent = np.interp(values.index, [row["step"] for row in rows], np.cumsum([cost_in(row) for row in rows]))
        line = values.set_axis(spent / spent[-1] if spent[-1] else spent)
        lines[seed] = line[~line.index.duplicated(keep="last")]
    if not lines:
        return pd.DataFrame()
    shares = next(iter(lines.values())).index
    resampled = {seed: np.interp(shares, line.index, line) for seed, line in lines.items()}
    return pd.DataFrame(resampled, shares * mean_cost(runs, cost_in))


def cost_to_reach(curve: pd.DataFrame, score: float) -> float | None:
    """Where the mean of a curve against cost first reaches `score`, on a straight line between evaluations."""
    means = curve.mean(axis=1)
    if not (reached := np.flatnonzero(means >= score - 1e-9)).size:
        return None
    segment = means.iloc[max(0, reached[0] - 1) : reached[0] + 1]
    return float(np.interp(score, segment, segment.index))
