"""The part of a run's or a study's report that is about search and the verifier."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from zerorl.extend.reporting import (
    COLOURS,
    Addition,
    Cell,
    Chart,
    Estimate,
    Outcome,
    Share,
    Summary,
    Table,
    chart,
    mean_score,
    short_labels,
    templates,
)
from zerorl.methods.search.analysis import (
    NAMES,
    SEARCH_ACCURACY,
    Model,
    auc,
    calibration,
    calibration_error,
    findings,
    mean,
    models_of_study,
)
from zerorl.methods.search.files import read_searches, search_folder

MAX_MODELS = 6
MAX_NODES = 80


def of_run(run: Summary) -> Addition:
    return addition(models_of_run(run))


def of_study(outcome: Outcome) -> Addition:
    return addition(models_of_study(outcome))


def caveat(outcome: Outcome) -> str:
    if outcome.measure is SEARCH_ACCURACY:
        return ""
    return "".join(f"That is greedy decoding. {said}" for said in findings(models_of_study(outcome))[-1:])


def models_of_run(summary: Summary) -> list[Model]:
    """At each step that has been evaluated and has a search or a verifier."""
    spec = summary.spec
    names = {spec.sft_steps: "the SFT model", spec.last_step: "the trained model", 0: "the untrained model"}
    steps = [step for step in sorted(names) if summary.episodes(step, summary.primary_set, "greedy")]
    return [Model(names[s], {spec.seed: summary}, s) for s in steps if search_folder(summary.folder, s).exists()]


def addition(models: Sequence[Model]) -> Addition:
    found = section(models)
    macros: Any = templates().get_template("search.html").module
    charts = found["charts"] + found["calibration"]
    return Addition(section=macros.search_section(found), tables=list(found["tables"].values()), charts=charts)


def section(models: Sequence[Model]) -> dict[str, Any]:
    searched = [model for model in models if not model.searches.empty]
    verified = [model for model in models if not model.tested.empty]
    charts = [
        Chart(f"Search by {model.name}{', random verifier' * random}", "", _curves(model, random, _top(searched)))
        for model in searched[:MAX_MODELS]
        for random in (False, True)
        if not random or (model.searches.verifier == "random").any()
    ]
    caption = "Partial and finished answers, in ten bins. A dot's area is its share of them."
    return {
        "findings": findings(models),
        "charts": charts,
        "calibration": [Chart("Calibration", caption, _calibration(verified[:MAX_MODELS]))] if verified else [],
        "tables": {
            "search": Table("search", [row for model in searched for row in _accuracy(model)]),
            "search-gains": Table("search-gains", [row for model in searched for row in _gains(model)]),
            "verifier": Table("verifier", [row for model in verified for row in _verifier(model)]),
        },
        "rewound": any(model.in_turns and model.searches.rewinds.any() for model in searched),
        "example": _example(searched[-1]) if searched else None,
    }


def picture(model: Model, row: dict[str, Any]) -> dict[str, Any]:
    """One stored search, for `search.html`. Of a large tree, the chosen path and the first nodes."""
    run = next(iter(model.runs.values()))
    fields = ("parent", "text", "value", "count", "right")
    nodes: list[Any] = [dict(zip(fields, node, strict=True), children=[], chosen=False) for node in row["nodes"]]
    place = row["chosen"]
    while place is not None:
        nodes[place]["chosen"], place = True, nodes[place]["parent"]
    shown = [node for place, node in enumerate(nodes) if place < MAX_NODES or node["chosen"]]
    # Flat, with a grid cell for each node, since a path may be deeper than a template can recurse.
    for node in shown[1:]:
        nodes[node["parent"]]["children"].append(node)
    for node in reversed(shown):
        node["span"] = sum(child["span"] for child in node["children"]) or 1
    shown[0] |= {"row": 1, "column": 0}
    for node in shown:
        line = node["row"]
        for child in node["children"]:
            child |= {"row": line, "column": node["column"] + 1}
            child |= {"later": line > node["row"], "last": child is node["children"][-1]}
            line += child["span"]
    episode = run.episodes(model.step, run.primary_set, "greedy")[row["group"]]
    question = episode.moves[0].observation if episode.moves else episode.problem.question
    about = {
        "model": model.name,
        "name": NAMES[row["strategy"]],
        "question": question,
        "answer": episode.problem.answer,
    }
    return row | about | {"nodes": shown[1:], "left_out": len(nodes) - len(shown)}


def _example(model: Model) -> dict[str, Any]:
    """The first problem that the best strategy solves and one sample does not, or else the first."""
    rows = read_searches(next(iter(model.runs.values())).folder, model.step)
    missed = {row["group"] for row in rows if row["strategy"] == "sample" and not row["correct"]}
    rows = [r for r in rows if (r["strategy"], r["budget"]) == (model.best, model.budget) and r["verifier"] != "random"]
    return picture(model, next((row for row in rows if row["correct"] and row["group"] in missed), rows[0]))


def _score(scores: Any) -> Estimate:
    return mean_score(scores.to_numpy(float))


def _accuracy(model: Model) -> list[dict[str, Cell]]:
    def row(label: str, strategy: str, column: str = "correct", random: bool = False) -> dict[str, Cell]:
        budgets = sorted(model.spec.search.budgets)
        cells = {f"{n:,} tokens": Share(_score(model.scores(strategy, n, column, random))) for n in budgets}
        spent: dict[str, Cell] = {"Spent": round(mean(model.scores(strategy, 0, "tokens", random)))}
        if model.in_turns:
            spent["Rewinds"] = mean(model.scores(strategy, 0, "rewinds", random))
        return {"Model": model.name, "Strategy": label, **cells, **spent}

    strategies = model.spec.search.strategies
    rows = [row(NAMES[name], name) for name in ("sample", *strategies)] + [row("pass@k ceiling", "vote", "reached")]
    return rows + [row(f"{NAMES[s]}, random", s, random=True) for s in strategies if model.scores(s, random=True).size]


def _gains(model: Model) -> list[dict[str, Cell]]:
    return [
        {"Model": model.name, "Strategy": NAMES[name]}
        | {f"Over {label}": Share(found[name].change, True) for label, found in model.gains.items() if name in found}
        for name in model.spec.search.strategies
    ]


def _verifier(model: Model) -> list[dict[str, Cell]]:
    return [
        {
            "Model": model.name,
            "Answers": "finished" if finished else "partial",
            "Count": len(rows),
            "Right": Share(rows.correct.mean()),
            "AUC": auc(rows),
            "AUC within a problem": auc(rows, ("seed", "group")),
            "Calibration error": calibration_error(rows),
        }
        for finished, rows in reversed(list(model.tested.groupby("finished")))
    ]


def _top(models: Sequence[Model]) -> float:
    """One scale for every chart."""
    reach = max(model.searches.groupby(["strategy", "verifier", "budget"]).reached.mean().max() for model in models)
    return min(1.0, max(reach, *(mean(model.greedy()) for model in models)) + 0.12)


def _curves(model: Model, random: bool, top: float) -> Figure:
    budgets = sorted(model.spec.search.budgets)
    with chart("mean tokens spent on a problem", (4.6, 3.4)) as (figure, axes):

        def plot(label: str, spent: Sequence[Any], scores: Sequence[Any], **look: Any) -> None:
            x, (values, lows, highs) = list(map(mean, spent)), zip(*map(_score, scores), strict=True)
            axes.vlines(x, lows, highs, color=look["color"], alpha=0.3, linewidth=1)
            axes.plot(x, values, label=label, markersize=4, marker=look.pop("marker", "o"), **look)

        def line(label: str, strategy: str, column: str, random: bool, **look: Any) -> None:
            spent, scores = ([model.scores(strategy, n, key, random) for n in budgets] for key in ("tokens", column))
            if scores[0].size:
                plot(label, spent, scores, **look)

        for strategy in model.spec.search.strategies:
            line(NAMES[strategy], strategy, "correct", random, color=COLOURS[list(NAMES).index(strategy)])
        line("pass@k ceiling", "vote", "reached", False, color="#16202e", linestyle=":", marker="")
        alone = {"color": "#16202e", "linestyle": ""}
        plot("one sample", [model.scores("sample", 0, "tokens")], [model.scores("sample")], mfc="white", **alone)
        plot("greedy", [model.greedy(lambda group: group[0].tokens)], [model.greedy()], marker="s", **alone)
        axes.set(xlim=(0, None), ylim=(0, top))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _calibration(models: Sequence[Model]) -> Figure:
    with chart("the verifier's value") as (figure, axes):
        axes.plot([0, 1], [0, 1], color="#9ca3af", linewidth=1)
        for model, colour in zip(models, COLOURS, strict=False):
            bins = calibration(model.tested)
            axes.plot(
                bins.value,
                bins.correct,
                color=colour,
                linewidth=1,
                label=short_labels([m.name for m in models])[model.name],
            )
            axes.scatter(bins.value, bins.correct, 300 * bins.rows / bins.rows.sum(), color=colour, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), ylabel="ended right")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
