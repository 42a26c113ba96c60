"""Figures that set arms side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, PercentFormatter

from zerorl.analysis.plots import INK, chart, short_labels, style
from zerorl.analysis.verdicts import Comparison

MAX_POINTS = 200


def forest(comparisons: Sequence[Comparison], places: Mapping[str, int], reach: tuple[float, float]) -> Figure:
    """Each difference with its interval, over a tick for each seed. The dot is filled for a winner."""
    short = short_labels(places, 20)
    with chart("points of greedy accuracy", (4.6, 0.9 + 0.34 * len(comparisons))) as (figure, axes):
        axes.axvline(0, color=INK, linewidth=0.8)
        for y, comparison in enumerate(comparisons):
            colour, (value, low, high) = style(places[comparison.arm.name])["color"], comparison.judgement.change
            seeds = 100 * comparison.differences.mean(1)
            axes.plot(seeds, [y + 0.27] * len(seeds), "|", color=colour, markersize=5)
            if wide := comparison.judgement.corrected:
                axes.plot([100 * wide.low, 100 * wide.high], [y, y], color=colour, linewidth=0.7)
            axes.plot([100 * low, 100 * high], [y, y], color=colour, linewidth=2.6)
            axes.plot(100 * value, y, "o", color=colour, mfc=colour if comparison.judgement.sign else "white")
        axes.set_yticks(
            range(len(comparisons)), [f"{short[c.arm.name]} vs {short[c.against.name]}" for c in comparisons]
        )
        axes.set(ylim=(len(comparisons) - 0.4, -0.6), xlim=(100 * reach[0] - 2, 100 * reach[1] + 2))
        axes.grid(axis="y", visible=False)
    return figure


def bands(
    series: Mapping[str, pd.DataFrame],
    places: Mapping[str, int],
    fraction: bool = False,
    xlabel: str = "step",
    dotted: Mapping[str, pd.DataFrame] | None = None,
    from_zero: bool = True,
) -> Figure:
    """For each arm's [x, seeds], the mean as a line and the range of the seeds as a band. `dotted` gets no band."""
    series, short = {name: frame for name, frame in series.items() if not frame.empty}, short_labels(places)
    with chart(xlabel, name_one_line=any(series)) as (figure, axes):
        end = max((frame.index.max() for frame in series.values()), default=0)
        for name, frame in series.items():
            if list(frame.index) == [0]:  # an arm without training stays where it began
                frame = pd.concat([frame, frame.set_axis([end])])
            _band(axes, frame, places[name], short[name])
        for name, frame in (dotted or {}).items():
            axes.plot(frame.mean(axis=1), color=style(places[name])["color"], linestyle=":", marker=".")
        if xlabel == "step":
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.margins(x=0)
        else:
            _tick_each(axes, sorted({x for frame in series.values() for x in frame.index}))
        lowest = min(0.0, axes.dataLim.ymin) if axes.lines else 0
        if from_zero:
            axes.set_ylim(lowest, 1 if fraction else None if axes.dataLim.ymax > 0 or lowest else 1)
        if fraction:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def over_cost(
    series: Mapping[str, pd.DataFrame], places: Mapping[str, int], xlabel: str, level: float | None
) -> Figure:
    """As `bands`, for shares against a cost. `level` gets a dotted line."""
    short = short_labels(places)
    with chart(xlabel, name_one_line=True) as (figure, axes):
        for name, frame in series.items():
            _band(axes, frame, places[name], short[name])
        if level is not None:
            axes.axhline(level, color=INK, linewidth=0.6, linestyle=":", zorder=1)
        axes.margins(x=0)
        axes.set_ylim(0, 1)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if axes.dataLim.xmax > 1000 else "{x:g}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _band(axes: Axes, frame: pd.DataFrame, place: int, label: str) -> None:
    frame = frame.iloc[::-1].iloc[:: -(-len(frame) // MAX_POINTS)].iloc[::-1]
    look = style(place, len(frame))
    look["zorder"] = 4 - place / 100  # so that SFT shows over the arm that goes on from it
    axes.plot(frame.mean(axis=1), label=label, clip_on=False, **look)
    axes.fill_between(frame.index, frame.min(axis=1), frame.max(axis=1), color=look["color"], alpha=0.15, lw=0)


def paths(series: Mapping[str, pd.DataFrame], places: Mapping[str, int], xlabel: str) -> Figure:
    """For each arm, its points (x, y) joined in order. y is a share."""
    short = short_labels(places)
    with chart(xlabel, name_one_line=True) as (figure, axes):
        for name, points in series.items():
            look = style(places[name])
            axes.plot(points.x, points.y, label=short[name], **look)
            axes.plot(*points.iloc[0], "o", color=look["color"], mfc="white", markersize=7)
        axes.set(xlim=(0, None), ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _tick_each(axes: Axes, values: Sequence[float]) -> None:
    """A tick at each value, on the scale that spreads them more evenly. A logarithmic one keeps a place for 0."""
    positive = [value for value in values if value > 0]
    if len(positive) > 1 and values[0] >= 0 and _unevenness(np.log(positive)) < _unevenness(values) - 1e-9:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.4)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.autoscale(axis="x")
    shown = values[:: 1 + len(values) // 10]
    axes.set_xticks(shown, [f"{value:g}" for value in shown])


def _unevenness(values: Any) -> float:
    return np.diff(values).max() / np.diff(values).min()
