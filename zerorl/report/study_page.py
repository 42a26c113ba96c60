"""The report of a study."""

import json
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd

from zerorl.analysis.answer import Evidence
from zerorl.analysis.metrics import custom_metrics
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.sensitivity import choice
from zerorl.analysis.study_plots import bands, forest
from zerorl.analysis.wording import report_parts
from zerorl.plugins import registry
from zerorl.report import fairness, reflection_section
from zerorl.report.examples import side_by_side
from zerorl.report.exhibits import Chart, export
from zerorl.report.markup import templates, write_page
from zerorl.report.opening import opening_of
from zerorl.report.study_curves import entropy_against_accuracy, pass_at_k, sweeps
from zerorl.report.study_tables import claim_table, tables

# With the limits on table rows, transcripts and image bytes, these keep a page under 10 MB.
MAX_SETS = 8
MAX_LINES = 16
MAX_NOTES = 100


class StudyPage:
    def __init__(self, outcome: Outcome) -> None:
        arms = list(outcome.arms.values())
        evidence = Evidence(outcome)
        found, charts = {"claim": claim_table(evidence.checks)} | tables(outcome), _charts(outcome)
        opening = opening_of(outcome, evidence.answer)
        opening_charts = self.opening_charts = opening.charts()
        additions = [added for of_study in report_parts(outcome.methods, "of_study") if (added := of_study(outcome))]
        if replacing := next((addition for addition in additions if addition.template), None):
            name, responses, more = str(replacing.template), replacing.context, []
            found = {key: table for key, table in found.items() if key not in ("gains", "decoding")}
        else:
            questions = reflection_section.of_arms(arms) if arms else []
            transcripts = reflection_section.transcripts({arm.name: arm.trained for arm in arms})
            name, responses = "study.html", {"questions": questions, "transcripts": transcripts}
            more = [table for question in questions for table in question.tables]
        runs = [(arm.name, run) for arm in arms for run in arm.runs.values()]
        health = Counter((name, finding.name) for name, run in runs for finding in run.findings if finding.lasting)
        page = templates().get_template(name)
        self.outcome, self.answer = outcome, evidence.answer
        self.tables = [*found.values(), *more, *(table for addition in additions for table in addition.tables if table)]
        self.charts = [replace(chart, title=f"Answer {place}") for place, chart in enumerate(opening_charts, 1)]
        self.charts += [chart for group in (*charts.values(), *(each.charts for each in additions)) for chart in group]
        self.text = page.render(
            responses,
            outcome=outcome,
            info=outcome.info,
            opening=opening,
            opening_charts=opening_charts,
            descriptions={"arms": _arm_descriptions(outcome), "sets": _set_descriptions(outcome)},
            examples=side_by_side(evidence.shown[0][1]) if evidence.shown else [],
            arms=arms,
            tables=found,
            charts=charts,
            sections=[addition.section for addition in additions],
            health=list(health.items()),
            most=MAX_NOTES,
            cut=len(arms) > MAX_LINES or len(outcome.sets) > MAX_SETS,
        )

    @property
    def headline(self) -> str:
        return " ".join([str(self.answer), *self.outcome.remarks()])


def write_study_report(path: Path, out: Path | None = None) -> StudyPage:
    """Write the page, and the study folder's `tables/` and `figures/` unless the page goes elsewhere."""
    page = StudyPage(Outcome(path))
    write_page(out or path / "report.html", page.text)
    if out is None:
        export(path, page.tables, page.charts)
    return page


def _arm_descriptions(outcome: Outcome) -> dict[str, str]:
    """The study's own words, or else the settings in which the arm differs."""
    given, found = outcome.info.get("descriptions", {}), {}
    for arm in outcome.info["arms"]:
        settings = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arm["settings"].items()]
        found[arm["name"]] = given.get(arm["name"]) or ", ".join(settings) or "the study's common settings"
        if given.get(arm["name"]) and (tuning := outcome.tunings.get(arm["name"])):
            found[arm["name"]] += f" (tuned to {choice(tuning['chosen'], tuning['grid'])})"
    return found


def _set_descriptions(outcome: Outcome) -> dict[str, str]:
    found = {}
    for name in outcome.sets:
        run = next(arm.first for arm in outcome.arms.values() if name in arm.first.sizes)
        size, (source, _, levels) = f"{run.sizes[name]:,} {run.phrases['problems']}", name.partition("@")
        if given := outcome.info.get("descriptions", {}).get(name):
            found[name] = f"{given}: {size}"
        elif name == "heldout":
            found[name] = f"{size} of the training source that are kept out of training"
        else:
            found[name] = f"{size} of {source}" + (f", level {levels}" if levels else "")
    return found


def _aligned(series: pd.DataFrame) -> pd.DataFrame:
    """Seeds with a budget end at different steps. Each is carried on to the others', so that the mean does not jump."""
    return series.astype(float).interpolate("index") if series.isna().any(axis=None) else series


def _charts(outcome: Outcome) -> dict[str, list[Chart]]:
    places = outcome.places
    arms, sets = list(outcome.arms.values())[:MAX_LINES], outcome.sets[:MAX_SETS]
    ends = [
        0.0,
        *(
            end
            for c in outcome.comparisons
            for end in (*(c.judgement.corrected or c.judgement.change), *c.differences.mean(1))
        ),
    ]
    reach, primary_set = (min(ends), max(ends)), "".join(sets[:1])

    def over_steps(*wanted: tuple[str, str, str]) -> list[Chart]:
        series = {key: {arm.name: _aligned(arm.series(key)) for arm in arms} for key, _, _ in wanted}
        shares = ("/greedy", "train/accuracy")
        return [
            Chart(title, caption, bands(series[key], places, fraction=key.endswith(shares)))
            for key, title, caption in wanted
            if any(len(frame) > 1 for frame in series[key].values())
            and any(frame.any(axis=None) for frame in series[key].values())
        ]

    custom = list(custom_metrics((row for arm in arms for row in arm.first.rows), primary_set).items())[:MAX_SETS]
    sampled = any(arm.first.spec.eval.samples > 1 and arm.first.has_gold for arm in arms)
    return {
        "differences": [
            Chart(f"Differences on {name}", "", forest(outcome.on(name), places, reach))
            for name in sets
            if outcome.on(name)
        ],
        "training": over_steps(
            (f"eval/{primary_set}/greedy", "Greedy accuracy", f"On {primary_set}."),
            *((f"eval/{name}/greedy", f"Greedy accuracy on {name}", "") for name in sets[1:]),
            ("train/reward", "Reward", "The mean over the RL samples, by each arm's own reward."),
            ("train/accuracy", "Training accuracy", "Of the RL samples, on each arm's own problems."),
            *(
                (f"reward/{name}", f"The {name}'s reward", "If it rises alone, it is fooled.")
                for name in registry.names("reward")
            ),
            (f"eval/{primary_set}/length", "Response length", f"Mean tokens of the greedy responses on {primary_set}."),
            ("train/entropy", "Entropy", "Nats a token in the RL samples."),
            *((key, f"{title} ({where})", "From a plug-in.") for title, keys in custom for key, where in keys.items()),
        ),
        "cost": fairness.cost_charts(outcome, arms),
        "tuning": list(islice(fairness.sensitivity_charts(outcome), MAX_SETS)),
        "entropy": entropy_against_accuracy(arms, primary_set, places),
        "sweeps": list(islice(sweeps(outcome, primary_set), MAX_SETS)) if arms else [],
        "pass": [pass_at_k(arms, name, places) for name in sets if sampled],
        "reflection": over_steps(
            (
                f"eval/{primary_set}/strict_markers",
                "Strict markers per response",
                f"Greedy responses on {primary_set}.",
            ),
            ("train/strict_per_1k", "Strict markers per 1,000 tokens", "In the RL samples."),
            (f"eval/{primary_set}/loose_markers", "Loose markers per response", f"Greedy responses on {primary_set}."),
            ("train/loose_per_1k", "Loose markers per 1,000 tokens", "In the RL samples."),
        ),
    }
