"""The report of a search: its tree, and its winner beside the baseline's."""

from difflib import unified_diff
from typing import Any

import zerorl
from zerorl.extend.reporting import Addition, Chart, Share, Summary, Table, chart
from zerorl.methods.aide.tree import Node, best, read_tree


def headline(run: Summary) -> str:
    settings, tree = run.spec.aide, read_tree(run.folder.path, "search")
    if not (winner := best(tree, settings)):
        return f"None of the {len(tree)} solutions that {run.model} has written works."
    working, opening = sum(node.score is not None for node in tree), f"{run.model} wrote {len(tree)} solutions"
    where, score = ("validation problems", "score") if settings.recipe else ("test rows", "test")
    said = f"{opening}, of which {working} ran. The winner's {_metric(run)} on {where} is {getattr(winner, score):.3g}"
    rival = best(read_tree(run.folder.path, "baseline"), settings)
    return f"{said}, against {getattr(rival, score):.3g} for {_baseline(run).lower()}." if rival else f"{said}."


def of_run(run: Summary) -> Addition:
    settings, rows = run.spec.aide, list[dict[str, Any]]()
    names = {"search": "AIDE", "baseline": _baseline(run)}
    trees = {label: tree for name, label in names.items() if (tree := read_tree(run.folder.path, name))}
    for label, tree in trees.items():
        row = {"Search": label, "Solutions": len(tree), "Working": sum(node.score is not None for node in tree)}
        if winner := best(tree, settings):
            scores = {"Validation": winner.score, "Test": winner.test}
            row["Winner"], is_plain = winner.number, _metric(run) == "RMSE"
            row |= {half: Share(score, is_plain=is_plain) for half, score in scores.items() if score is not None}
        rows.append(row)
    with chart("solution") as (figure, axes):
        for label, tree in trees.items():
            working = {node.number: node.score for node in tree if node.score is not None}
            axes.plot(list(working), list(working.values()), "o", label=label)
        axes.locator_params("x", integer=True)
    progress = Chart("Each solution's score", f"Validation {_metric(run)}. A buggy solution has none.", figure)
    confirmation = run.folder.path / "confirmation"
    study = zerorl.load_study(confirmation) if (confirmation / "report.html").exists() else None
    context = {"trees": trees, "results": Table("searches", rows), "progress": progress, "metric": _metric(run)}
    context |= {"winners": [best(tree, settings) for tree in trees.values()], "changes": _changes, "study": study}
    return Addition("aide.html", context)


def _baseline(run: Summary) -> str:
    return "Random search" if run.spec.aide.recipe else "Independent drafts"


def _metric(run: Summary) -> str:
    return "RMSE" if run.spec.aide.table and run.spec.aide.metric == "rmse" else "accuracy"


def _changes(parent: Node, node: Node) -> list[str]:
    return list(unified_diff(parent.code.splitlines(), node.code.splitlines(), lineterm="", n=1))[2:]
