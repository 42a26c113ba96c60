"""The figure beside a study's answer: one measure over training, with the deciding difference marked.

A panel is plain data, from which the figure can be drawn again without the runs.
"""

from math import inf, nan

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from pydantic import BaseModel, Field, FiniteFloat

from zerorl.analysis.arms import Arm
from zerorl.analysis.costs import against_cost
from zerorl.analysis.measures import Measure
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.plots import INK, chart, mark_gap, short_labels, style
from zerorl.analysis.study_plots import MAX_POINTS
from zerorl.analysis.verdicts import Comparison
from zerorl.spec.budget import tokens_in

MAX_LINES = 8


class Line(BaseModel):
    arm: str
    place: int
    """The arm's place in the study, which decides its colour and marker."""
    is_compared: bool
    points: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]] = Field(min_length=1)
    """The step, and the mean, the lowest and the highest of the seeds."""
    final: str
    """The last mean, as text."""


class Panel(BaseModel):
    title: str
    caption: str
    is_share: bool
    lines: list[Line] = Field(min_length=1, max_length=MAX_LINES)
    levels: tuple[FiniteFloat, FiniteFloat]
    """The two scores that are compared."""
    gap: str
    """Their difference, as text."""
    is_by_tokens: bool = False
    """Whether the points begin with the tokens sampled, in place of the step."""

    def figure(self, width: float = 4.6) -> Figure:
        """Arms that take different numbers of steps are drawn against their share of training, so all end together."""
        ends = {line.points[-1][0] for line in self.lines} - {0}
        is_counted = self.is_by_tokens or (len(ends) == 1 and ends != {1})
        end = max(ends) if is_counted else 1.0
        short = short_labels({line.arm: line for line in self.lines})
        xlabel = "sampled tokens" if self.is_by_tokens else "step" if is_counted else "training"
        with chart(xlabel if ends else "no arm trains", (width, 2.9), name_one_line=True) as (figure, axes):
            for line in self.lines:
                points = line.points if line.points[-1][0] else [line.points[0], (end, *line.points[0][1:])]
                steps, mean, low, high = zip(*points, strict=True)
                x = steps if is_counted else [step / steps[-1] for step in steps]
                look = style(line.place, len(steps))
                look |= {"linewidth": 2.2, "zorder": 4} if line.is_compared else {"linewidth": 1.1}
                axes.plot(x, mean, label=f"{short[line.arm]} {line.final}", clip_on=False, **look)
                axes.fill_between(x, low, high, color=look["color"], alpha=0.15, lw=0)
            axes.set_xlim(0, end)
            axes.set_ylim(min(0.0, axes.dataLim.ymin), 1 if self.is_share else None)
            if is_counted:
                axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            else:
                axes.set_xticks([0, 1] if ends else [], ["before", "after"] if ends else [])
            if self.is_share:
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.axhline(self.levels[1], color=INK, linewidth=0.6, linestyle=":", zorder=1)
            mark_gap(axes, self.levels, self.gap)
        return figure


def panel_of(outcome: Outcome, measure: Measure, comparison: Comparison) -> Panel:
    """A comparison at equal tokens is drawn against tokens, with the runs that it compares."""
    name = comparison.set
    compared = {arm.name: arm for arm in (comparison.against, comparison.arm) if arm.name in outcome.arms}
    arms = sorted((outcome.arms | compared).values(), key=lambda arm: arm.name not in compared)[:MAX_LINES]
    is_by_tokens = any(arm.first.spec.budget.tokens and arm.first.spec.grpo_steps for arm in compared.values())
    if is_by_tokens:  # The tokens of an arm that trains in another way are not counted.
        arms = [arm for arm in arms if arm.name in compared or arm.cost.tokens or not arm.first.spec.last_step]
        is_by_tokens = all(arm.cost.tokens or not arm.first.spec.last_step for arm in arms)
    lines = []
    for arm in arms:
        if not (curve := _curve(outcome, arm, measure, name)).empty:
            curve = against_cost(arm.runs, curve, tokens_in) if is_by_tokens else curve
            summary = pd.concat([curve.mean(axis=1), curve.min(axis=1), curve.max(axis=1)], axis=1).round(5)
            lines.append(
                Line(
                    arm=arm.name,
                    place=outcome.places[arm.name],
                    is_compared=arm.name in compared,
                    points=list(summary.itertuples()),
                    final=measure.level(curve.iloc[-1].mean()),
                )
            )
    return Panel(
        title=outcome.title(measure, name),
        caption=measure.curve_note,
        is_share=measure.is_share and not measure.is_change,
        lines=lines,
        levels=comparison.levels,
        gap=measure.size(comparison.judgement.change.value) + measure.unit,
        is_by_tokens=is_by_tokens,
    )


def _curve(outcome: Outcome, arm: Arm, measure: Measure, name: str) -> pd.DataFrame:
    """[steps, seeds]. Its ends are the scores that the verdict compares, and the rest is what was logged on the way."""
    first, last = (outcome.scores(measure, arm, name, at_start).mean(axis=1).dropna() for at_start in (True, False))
    if first.empty or last.empty:
        return pd.DataFrame()
    end, logged = max(run.rows[-1]["step"] for run in arm.runs.values()), measure.curve(arm, name)
    between = logged[(logged.index > 0) & (logged.index < end)].replace([inf, -inf], nan).dropna(how="all")
    between = between.iloc[:: 1 + len(between) // MAX_POINTS]
    return pd.DataFrame({0: first, **dict(between.iterrows()), end: last}).T
