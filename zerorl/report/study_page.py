"""The report of a study."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from zerorl.analysis.outcome import Outcome
from zerorl.analysis.samples import some_ks
from zerorl.analysis.study_plots import bands, forest
from zerorl.files import write_text
from zerorl.report import reflection_section
from zerorl.report.exhibits import Chart, export
from zerorl.report.markup import templates
from zerorl.report.search_section import section
from zerorl.report.study_tables import pass_score, tables

# With the limits on table rows, transcripts and image bytes, these keep a page under 10 MB.
MAX_SETS = 8
MAX_LINES = 16
MAX_NOTES = 100


class StudyPage:
    def __init__(self, outcome: Outcome) -> None:
        arms = list(outcome.arms.values())
        found, charts = tables(outcome), _charts(outcome)
        if arms and all(arm.first.spec.agent.env for arm in arms):
            from zerorl.report.agent_section import of_study

            agent = of_study(arms, outcome.sets)
            name, responses = "agent_study.html", dict[str, Any](agent=agent)
            found = {key: found[key] for key in ("accuracy", "differences", "seeds", "levels", "cost")}
            more, charts["conduct"] = [agent["table"]], agent["charts"]
        else:
            questions = reflection_section.of_arms(arms) if arms else []
            transcripts = reflection_section.transcripts({arm.name: arm.trained for arm in arms})
            name, responses = "study.html", {"questions": questions, "transcripts": transcripts}
            more = [table for question in questions for table in question.tables]
        runs = [(arm.name, run) for arm in arms for run in arm.runs.values()]
        health = Counter((name, finding.name) for name, run in runs for finding in run.findings if finding.lasting)
        search = section(outcome.models)
        page = templates().get_template(name)
        self.outcome = outcome
        self.tables = [*found.values(), *more, *filter(None, search["tables"].values())]
        self.charts = [
            chart for group in (*charts.values(), search["charts"], search["calibration"]) for chart in group
        ]
        self.text = page.render(
            responses,
            outcome=outcome,
            info=outcome.info,
            arms=arms,
            tables=found,
            charts=charts,
            search=search,
            health=list(health.items()),
            most=MAX_NOTES,
            cut=len(arms) > MAX_LINES or len(outcome.sets) > MAX_SETS,
        )


def write_study_report(path: Path, out: Path | None = None) -> Outcome:
    """Write the page, and the study folder's `tables/` and `figures/` unless the page goes elsewhere."""
    page = StudyPage(Outcome(path))
    write_text(out or path / "report.html", page.text)
    if out is None:
        export(path, page.tables, page.charts)
    return page.outcome


def _charts(outcome: Outcome) -> dict[str, list[Chart]]:
    places = {arm["name"]: place for place, arm in enumerate(outcome.info["arms"])}
    arms, sets = list(outcome.arms.values())[:MAX_LINES], outcome.sets[:MAX_SETS]
    ends = [0.0, *(end for c in outcome.comparisons for end in (*c.judgement.change, *c.differences.mean(1)))]
    reach, lead = (min(ends), max(ends)), "".join(sets[:1])

    def over_steps(*wanted: tuple[str, str, str]) -> list[Chart]:
        series = {key: {arm.name: arm.series(key) for arm in arms} for key, _, _ in wanted}
        shares = ("greedy", "accuracy", "verifier", "inadmissible", "repeated")
        return [
            Chart(title, caption, bands(series[key], places, fraction=key.endswith(shares)))
            for key, title, caption in wanted
            if any(len(frame) > 1 for frame in series[key].values())
            and any(frame.any(axis=None) for frame in series[key].values())
        ]

    def pass_curves(name: str) -> dict[str, pd.DataFrame]:
        ks = {arm.name: some_ks(arm.first.spec.eval.samples) for arm in arms}
        return {
            arm.name: pd.DataFrame(
                {k: arm.scores(name, "sampled", partial(pass_score, k)).mean(axis=1) for k in ks[arm.name]}
            ).T
            for arm in arms
        }

    sampled = any(arm.first.spec.eval.samples > 1 for arm in arms)
    return {
        "differences": [
            Chart(f"Differences on {name}", "", forest(outcome.on(name), places, reach))
            for name in sets
            if outcome.on(name)
        ],
        "training": over_steps(
            (f"eval/{lead}/greedy", "Greedy accuracy", f"On {lead}."),
            ("train/accuracy", "Training accuracy", "Of the RL samples, on each arm's own problems."),
            ("reward/verifier", "The verifier's reward", "If it rises and training accuracy does not, it is fooled."),
            (f"eval/{lead}/length", "Response length", f"Mean tokens of the greedy responses on {lead}."),
            ("train/entropy", "Entropy", "Nats a token in the RL samples."),
            ("train/inadmissible", "Inadmissible actions", "The share of the turns in the RL samples."),
            ("train/repeated", "Repeated actions", "The share of the turns in the RL samples."),
        ),
        "pass": [Chart(f"pass@k on {n}", "", bands(pass_curves(n), places, True, "k")) for n in sets if sampled],
        "reflection": over_steps(
            (f"eval/{lead}/strict_markers", "Strict markers per response", f"Greedy responses on {lead}."),
            ("train/strict_per_1k", "Strict markers per 1,000 tokens", "In the RL samples."),
            (f"eval/{lead}/loose_markers", "Loose markers per response", f"Greedy responses on {lead}."),
            ("train/loose_per_1k", "Loose markers per 1,000 tokens", "In the RL samples."),
        ),
    }
