"""The parts of a study's report on how fair its trial was: the arms' costs, their tuning and the edits of the plan."""

import json
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from zerorl.analysis.arms import Arm, paired
from zerorl.analysis.costs import against_cost, cost_to_reach, mean_cost
from zerorl.analysis.crossed import mean_change
from zerorl.analysis.edits import edits
from zerorl.analysis.measures import MEASURES, Measure, find_measure
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.sensitivity import at_edge, is_number
from zerorl.analysis.study_plots import bands, over_cost
from zerorl.plugins import registry
from zerorl.report.exhibits import Cell, Chart, Share
from zerorl.spec.budget import Row, seconds_in, tokens_in

Rows = list[dict[str, Cell]]


def _minutes_in(row: Row) -> float:
    return seconds_in(row) / 60


AXES = {"tokens": (tokens_in, "sampled tokens"), "time": (_minutes_in, "minutes of training")}


def cost_rows(outcome: Outcome) -> Rows:
    def spent(arm: Arm, *keys: str) -> float:
        return mean_cost(arm.runs, lambda row: sum(row.get(key, 0) for key in keys))

    stages, rows = registry.names("stage").keys() - {"sft", "grpo"}, []
    for arm in () if "scores_of" in outcome.info else outcome.arms.values():
        row: dict[str, Cell] = {
            "Arm": arm.name,
            "SFT steps": arm.first.spec.sft_steps,
            "SFT tokens": round(spent(arm, "sft/tokens")),
            "RL steps": round(fmean(run.spec.last_step - run.spec.sft_steps for run in arm.runs.values())),
            "RL tokens": round(spent(arm, *(f"{name}/tokens" for name in ("train", *stages)))),
            "Training minutes": mean_cost(arm.runs, _minutes_in),
            "Evaluation minutes": spent(arm, "time/eval") / 60,
        }
        rows.append(row | _to_reach_baseline(outcome, arm))
    return rows


def _to_reach_baseline(outcome: Outcome, arm: Arm) -> dict[str, Cell]:
    baseline = outcome.baseline
    if not baseline or not baseline.first.spec.last_step or (curve := _accuracy(outcome, baseline)).empty:
        return {}
    target = float(curve.ffill().iloc[-1].mean())
    tokens, minutes = (
        cost_to_reach(against_cost(arm.runs, _accuracy(outcome, arm), cost_in), target) for cost_in, _ in AXES.values()
    )
    return {
        "Tokens to the baseline's score": round(tokens) if tokens is not None and arm.cost.tokens else None,
        "Minutes to the baseline's score": minutes,
    }


def _accuracy(outcome: Outcome, arm: Arm) -> pd.DataFrame:
    return arm.series(f"eval/{outcome.sets[0]}/greedy")


def cost_charts(outcome: Outcome, arms: Sequence[Arm]) -> list[Chart]:
    charts = []
    for name, (cost_in, label) in () if "scores_of" in outcome.info else AXES.items():
        series = {arm.name: against_cost(arm.runs, _accuracy(outcome, arm), cost_in) for arm in arms}
        if series := {arm: curve for arm, curve in series.items() if len(curve) > 1}:
            final = series[baseline].iloc[-1].mean() if (baseline := outcome.info["baseline"]) in series else None
            caption = f"Greedy, on {outcome.sets[0]}."
            caption += "" if final is None else " The dotted line is the baseline's final score."
            charts.append(Chart(f"Accuracy against {name}", caption, over_cost(series, outcome.places, label, final)))
    return charts


def equal_cost_rows(outcome: Outcome) -> Rows:
    """For each arm that was trained again, its lead before and after that."""
    measure = outcome.measure if outcome.measure.best else MEASURES["accuracy"]
    rows = []
    for (name, against), matched in outcome.matched.items():
        arm, cheaper = outcome.arms[name], outcome.arms[against]
        row: dict[str, Cell] = {"Comparison": f"{name} vs {against}"}
        for label, own in (("as planned", arm), ("at equal cost", matched)):
            row[f"Ratio of tokens {label}"] = own.cost.tokens / cheaper.cost.tokens
            row[f"Difference {label}"] = _difference(outcome, measure, own, cheaper)
        rows.append(row)
    return rows


def _difference(outcome: Outcome, measure: Measure, arm: Arm, against: Arm) -> Cell:
    differences = paired(*(outcome.scores(measure, each, outcome.sets[0], False) for each in (arm, against)))
    return Share(mean_change(differences, measure.is_share), True, not measure.is_share) if differences.size else None


def tuning_rows(outcome: Outcome) -> Rows:
    rows = []
    for name, tuning in outcome.tunings.items():
        is_plain = not find_measure(tuning["metric"]).is_share
        for trial in tuning["trials"]:
            row: dict[str, Cell] = {"Arm": name} | {key: json.dumps(value) for key, value in trial["values"].items()}
            for number, score in enumerate(trial["scores"], 1):
                row[f"Round {number}"] = None if score is None else Share(score, is_plain=is_plain)
            result = "diverged" if None in trial["scores"] else "dropped"
            if trial["values"] == tuning["chosen"]:
                result = "chosen, at the grid's edge" if at_edge(tuning) else "chosen"
            rows.append(row | {"Tokens": trial["tokens"], "Result": result})
    columns = list(dict.fromkeys(column for row in rows for column in row))
    columns.sort(key=lambda column: 2 if column in ("Tokens", "Result") else column.startswith("Round "))
    return [{column: row.get(column) for column in columns} for row in rows]


def sensitivity_charts(outcome: Outcome) -> Iterator[Chart]:
    tunings = outcome.tunings
    for key in dict.fromkeys(key for tuning in tunings.values() for key in tuning["grid"]):
        lines = {arm: _along(tuning, key) for arm, tuning in tunings.items() if key in tuning["grid"]}
        if lines := {arm: line for arm, line in lines.items() if not line.empty}:
            measure = find_measure(tunings[next(iter(lines))]["metric"])
            caption = f"On validation problems, {measure.label} in the first round, with any other key as chosen."
            figure = bands(lines, outcome.places, measure.is_share and not measure.is_change, key, from_zero=False)
            yield Chart(f"Sensitivity to {key}", caption, figure)


def _along(tuning: Mapping[str, Any], key: str) -> pd.DataFrame:
    scores = {
        trial["values"][key]: trial["scores"][0]
        for trial in tuning["trials"]
        if is_number(trial["values"][key]) and trial["values"] | {key: tuning["chosen"][key]} == tuning["chosen"]
    }
    return pd.Series(scores, dtype=float).dropna().sort_index().to_frame()


def edit_rows(outcome: Outcome) -> Rows:
    return [
        {
            "Plan": f"plans/{number}.yaml",
            "Time": plan["time"],
            "Results existed": "yes" if has_results else "no",
            "Changes": "; ".join(changes) or "none that bears on the verdict",
        }
        for number, (plan, has_results, changes) in enumerate(edits(outcome.plans), 2)
    ]
