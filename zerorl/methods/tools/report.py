"""The section on tool use in the report of a run or a study."""

from collections import Counter
from collections.abc import Mapping, Sequence

from markupsafe import Markup

from zerorl.extend import Episode
from zerorl.extend.reporting import (
    Addition,
    Cell,
    Chart,
    Outcome,
    Share,
    Summary,
    Table,
    accuracy,
    bands,
    curves,
    templates,
)
from zerorl.methods.tools.usage import results, usage

MOST_ERRORS = 5
SERIES = {"train/tool_use": "responses with a call", "train/tool_errors": "calls that failed"}


def of_run(run: Summary) -> Addition:
    chart = Chart("Tool use", "Shares of the training samples and of their calls.", curves(run.rows, SERIES, True))
    models = {run.start_label: run.before(run.primary_set), "Trained": run.after(run.primary_set)}
    return _addition(models, run.primary_set, [], [chart] if run.spec.grpo_steps else [])


def of_study(outcome: Outcome) -> Addition:
    arms = [arm for arm in outcome.arms.values() if arm.first.spec.tools]
    trained, models, charts = [arm for arm in arms if arm.first.spec.grpo_steps], {}, []
    for arm in arms:
        models[f"{arm.name}, untrained"] = [e for run in arm.runs.values() for e in run.before(run.primary_set)]
        models[f"{arm.name}, trained"] = [e for run in arm.runs.values() for e in run.after(run.primary_set)]
    for key, title in SERIES.items():
        if series := {arm.name: found for arm in trained if not (found := arm.series(key)).empty}:
            charts.append(Chart(title.capitalize(), "In the RL samples.", bands(series, outcome.places, fraction=True)))
    return _addition(models, arms[0].first.primary_set, charts, [])


def _addition(
    models: Mapping[str, Sequence[Episode]], primary_set: str, charts: list[Chart], training_charts: list[Chart]
) -> Addition:
    use = Table("tool-use", [{"Model": name, **_use(episodes)} for name, episodes in models.items() if episodes])
    errors = Table("tool-errors", [row for name, episodes in models.items() for row in _errors(name, episodes)])
    page = templates().get_template("tools.html")
    section = Markup(page.render(use=use, errors=errors, charts=charts, primary_set=primary_set, shown=_shown(models)))
    return Addition(
        section=section if use else "", training_charts=training_charts, tables=[use, errors], charts=charts
    )


def _shown(models: Mapping[str, Sequence[Episode]]) -> list[tuple[str, Episode]]:
    """From the latest model that has one, the first response whose calls all worked, and the first with a failure."""
    firsts: dict[bool, tuple[str, Episode]] = {}
    for name, episodes in reversed(list(models.items())):
        for episode in (episode for episode in episodes if results(episode)):
            firsts.setdefault(any(call.failed for call in results(episode)), (name, episode))
    return [firsts[has_failed] for has_failed in sorted(firsts)]


def _use(episodes: Sequence[Episode]) -> dict[str, Cell]:
    figures = usage(episodes)
    calling, others = ([e for e in episodes if bool(results(e)) == called] for called in (True, False))
    return {
        "With a call": Share(figures["tool_use"]),
        "Calls a response": figures["tool_calls"],
        "Failed calls": Share(figures["tool_errors"]) if calling else None,
        "Right with a call": Share(accuracy(calling)) if calling else None,
        "Right without": Share(accuracy(others)) if others else None,
    }


def _errors(name: str, episodes: Sequence[Episode]) -> list[dict[str, Cell]]:
    """The commonest last lines of the failed calls."""
    lines = Counter(call.output.rpartition("\n")[2] for e in episodes for call in results(e) if call.failed)
    return [{"Model": name, "Error": line, "Calls": count} for line, count in lines.most_common(MOST_ERRORS)]
