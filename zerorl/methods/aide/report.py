"""The report of a search: its tree, and its winner beside the baseline's."""

from difflib import unified_diff
from typing import Any

import zerorl
from zerorl.extend.reporting import Addition, Chart, Summary, Table, chart
from zerorl.methods.aide.tree import Node, best, read_tree


def headline(run: Summary) -> str:
    settings, tree = run.spec.aide, read_tree(run.folder.path, "search")
    if not (winner := best(tree, settings)):
        return f"None of the {len(tree)} solutions that {run.model} has written works."
    working, opening = sum(node.score is not None for node in tree), f"{run.model} wrote {len(tree)} solutions"
    where, score = ("validation problems", winner.score) if settings.recipe else ("test rows", winner.test)
    return f"{opening}, of which {working} ran. The winner's {_metric(run)} on {where} is {score:.3g}."


def page(run: Summary) -> Addition:
    settings, rows = run.spec.aide, list[dict[str, Any]]()
    names = {"search": "AIDE", "baseline": "Random search" if settings.recipe else "Independent drafts"}
    trees = {label: tree for name, label in names.items() if (tree := read_tree(run.folder.path, name))}
    for label, tree in trees.items():
        row = {"Search": label, "Solutions": len(tree), "Working": sum(node.score is not None for node in tree)}
        if winner := best(tree, settings):
            row |= {"Winner": winner.number, "Validation": winner.score}
            row |= {"Test": winner.test} if settings.table else {}
        rows.append(row)
    with chart("solution") as (figure, axes):
        for label, tree in trees.items():
            axes.plot([node.number for node in tree], [node.score for node in tree], "o", label=label)
        axes.locator_params("x", integer=True)
    progress = Chart("Each solution's score", f"Validation {_metric(run)}. A buggy solution has none.", figure)
    confirmation = run.folder.path / "confirmation"
    study = zerorl.load_study(confirmation) if (confirmation / "report.html").exists() else None
    context = {"trees": trees, "results": Table("searches", rows), "progress": progress, "metric": _metric(run)}
    context |= {"winners": [best(tree, settings) for tree in trees.values()], "changes": _changes, "study": study}
    return Addition("aide.html", context)


def _metric(run: Summary) -> str:
    return "RMSE" if run.spec.aide.table and run.spec.aide.metric == "rmse" else "accuracy"


def _changes(parent: Node, node: Node) -> list[str]:
    return list(unified_diff(parent.code.splitlines(), node.code.splitlines(), lineterm="", n=1))[2:]
