"""The report on another tool's log of scalars."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zerorl.analysis.diagnosis import SIGNALS, Diagnosis, diagnose, finite, window_means
from zerorl.analysis.plots import INK, curves, mark_point
from zerorl.errors import ZerorlError
from zerorl.problems.scalar_logs import ScalarLog
from zerorl.report.exhibits import Chart, Table, export
from zerorl.report.markup import templates, write_page

MAX_POINTS = 50
TITLES = {"reward": "Training reward", "kl": "KL", "grad_norm": "Gradient norm", "length": "Response length"}
TITLES |= {"ratio": "Probability ratio", "equal_rewards": "Groups with equal rewards"}


def write_log_report(source: str, log: ScalarLog, out: Path) -> str:
    """Write the page with its tables and figures, and return its headline."""
    series = {role: pd.Series(values, dtype=float) for role, values in log.series.items()}
    if not (judged := next((role for role in ("score", "reward") if len(finite(series.get(role))) > 1), None)):
        raise ZerorlError(f"{source} has a score or a reward for fewer than two steps. Audit it when it has more.")
    is_accuracy = "reward" not in log.columns[judged].lower() or "acc" in log.columns[judged].lower()
    found = diagnose(series, is_accuracy)
    subject = log.columns["score"] if judged == "score" else "the mean training reward"
    sentences = [_course(found, subject), _before_the_fall(found), _not_finite(series, log.columns)]
    sentence = " ".join(filter(None, sentences))
    main = Chart(subject[0].upper() + subject[1:] if judged == "reward" else subject, "", _figure(found))
    charts = [_chart(role, values, log.columns[role], found) for role, values in series.items() if role != "score"]
    precursors = Table(
        "precursors",
        [
            {"Signal": log.columns[role], "From step": round(step), "Up to the peak": usual, "At the fall": reached}
            for role, step, usual, reached in found.precursors
        ],
    )
    context = {"word": found.word, "sentence": sentence, "main": main, "charts": charts, "precursors": precursors}
    write_page(out / "report.html", templates().get_template("log.html").render(context, source=source, log=log))
    export(out, [precursors], [main, *charts])
    return f"The run {found.word}. {sentence}"


def _course(found: Diagnosis, subject: str) -> str:
    curve = found.curve
    first, peak, last = (_level(found, value) for value in (found.start, curve.max(), curve.iloc[-1]))
    said = f"From {first}, {subject} peaks at {peak} at step {found.peak_step:,.0f}"
    if found.word == "collapses":
        said += f", falls to {_level(found, curve[found.fall_step])} by step {found.fall_step:,.0f}"
    if found.peak_step == curve.index[-1]:
        return f"{said}, its last."
    return f"{said}, and ends at {last} at step {curve.index[-1]:,.0f}."


def _before_the_fall(found: Diagnosis) -> str:
    if found.fall_step is None:
        return ""
    said = [
        f"{SIGNALS[role]} {'rose' if reached > usual else 'fell'} from {_number(usual)} to {_number(reached)} "
        f"(from step {step:,.0f})"
        for role, step, usual, reached in found.precursors[:3]
    ]
    return f"Before the fall, {'; '.join(said)}." if said else "No other logged metric left its range before the fall."


def _not_finite(series: Mapping[str, pd.Series], columns: Mapping[str, str]) -> str:
    """A score is often NaN in the steps that have no evaluation."""
    bad = {role: values.index[~np.isfinite(values)] for role, values in series.items() if role != "score"}
    first = min(((steps[0], columns[role]) for role, steps in bad.items() if len(steps)), default=None)
    return f"At step {first[0]:,.0f}, {first[1]} is not finite." if first else ""


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _level(found: Diagnosis, value: float) -> str:
    return f"{value:.1%}" if found.is_share else _number(value)


def _figure(found: Diagnosis) -> Figure:
    figure = _line(found.curve, found, found.is_share)
    mark_point(figure.axes[0], found.peak_step, found.curve.max(), f"peak {_level(found, found.curve.max())}")
    return figure


def _chart(role: str, values: pd.Series, column: str, found: Diagnosis) -> Chart:
    caption = column + (f", in {MAX_POINTS} means" if len(values) > MAX_POINTS else "")
    return Chart(TITLES.get(role, role.capitalize()), caption, _line(window_means(finite(values), MAX_POINTS), found))


def _line(values: pd.Series, found: Diagnosis, is_share: bool = False) -> Figure:
    figure = curves([{"step": step, "value": value} for step, value in values.items()], {"value": ""}, is_share)
    if found.fall_step is not None:
        figure.axes[0].axvspan(found.peak_step, found.fall_step, color=INK, alpha=0.07, lw=0)
    return figure
