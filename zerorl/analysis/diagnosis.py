"""What became of a run, from its logged scalars alone: its peak, any fall from that, and what came before the fall."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from zerorl.analysis.health import LEAST_FALL

WINDOWS = 25
"""The training reward is noisy, so it is judged by its means over this many stretches."""
FIRST_STEPS = 10
COLLAPSE = 0.25
"""A collapse leaves this share of the peak, at most."""
SIGNALS = {
    "entropy": "entropy",
    "length": "response length",
    "kl": "the size of the KL term",
    "grad_norm": "the gradient's norm",
    "loss": "the size of the loss",
    "ratio": "the probability ratio",
    "truncated": "the share of truncated responses",
    "equal_rewards": "the share of groups with equal rewards",
}
Word = Literal["collapses", "slides", "holds", "does not learn"]


class Precursor(NamedTuple):
    """A signal that had left its earlier range when the score fell."""

    role: str
    step: float
    usual: float
    reached: float


@dataclass(frozen=True)
class Diagnosis:
    word: Word
    curve: pd.Series
    """What was judged, by step: the evaluation's score or else the training reward."""
    is_share: bool
    start: float
    peak_step: float
    fall_step: float | None
    """Where the curve fell for good: to a quarter of the peak in a collapse, or below the tolerance in a slide."""
    precursors: list[Precursor]


def diagnose(series: Mapping[str, pd.Series], is_accuracy: bool) -> Diagnosis:
    """An accuracy is a fraction or a percentage. A change counts if it is over 5 points and four times the noise."""
    is_evaluated = len(scores := finite(series.get("score"))) > 1
    curve = scores if is_evaluated else window_means(finite(series.get("reward")))
    is_share = is_evaluated and is_accuracy and curve.between(0, 100).all()
    curve = curve / 100 if is_share and curve.max() > 1 else curve
    floor, peak, peak_step = min(0.0, curve.min()), curve.max(), curve.idxmax()
    tolerance = max(LEAST_FALL if is_share else 2 * LEAST_FALL * (peak - floor), 4 * _noise(curve))
    start = curve.iloc[0]
    if not is_evaluated:  # In a long run, most of the rise may lie within the first stretch.
        rewards = finite(series["reward"])
        early = rewards.iloc[:FIRST_STEPS].mean()
        start = early if start - early > 3 * _noise(rewards) / FIRST_STEPS**0.5 else start
    word: Word = "holds" if curve.iloc[-1] - start > tolerance else "does not learn"
    fall_step, precursors = None, []
    if peak - curve.iloc[-1] > tolerance:
        level = floor + COLLAPSE * (peak - floor)
        word, level = ("collapses", level) if curve.iloc[-1] <= level else ("slides", peak - tolerance)
        fall_step = curve.index[curve.index > curve.index[curve > level].max()].min()
        precursors = sorted(_precursors(series, peak_step, fall_step), key=lambda each: each.step)
    return Diagnosis(word, curve, bool(is_share), start, peak_step, fall_step, precursors)


def finite(values: pd.Series | None) -> pd.Series:
    return pd.Series(dtype=float) if values is None else values[np.isfinite(values)]


def window_means(values: pd.Series, windows: int = WINDOWS) -> pd.Series:
    """Each mean stands at the last step of its stretch."""
    parts = np.arange(len(values)) * min(windows, len(values)) // max(1, len(values))
    return values.groupby(parts).mean().set_axis(values.index.to_series().groupby(parts).max())


def _noise(values: pd.Series) -> float:
    """The standard deviation of a point. Whatever the trend, the median second difference is about 1.65 of those."""
    return values.diff().diff().abs().median() / 1.65 if len(values) > 6 else 0.0


def _precursors(series: Mapping[str, pd.Series], peak_step: float, fall_step: float) -> Iterator[Precursor]:
    """Up to the peak a signal has its usual range. It counts if it is outside that, and has doubled or halved."""
    for role in SIGNALS:
        values = finite(series.get(role)).abs()
        window = max(1, min(10, len(values) // 10))
        means = values.rolling(window).mean().dropna().loc[:fall_step]
        if len(means) < 3:
            continue
        usual = means.iloc[: max(min(window, len(means) // 2), (means.index <= peak_step).sum())]
        factor = 1.5 if role == "length" else 2
        high, low = max(usual.max(), factor * usual.mean()), min(usual.min(), usual.mean() / factor)
        if not low <= (reached := means.iloc[-1]) <= high:
            is_inside = means <= high if reached > high else means >= low
            yield Precursor(role, means.index[means.index > means.index[is_inside].max()].min(), usual.mean(), reached)
