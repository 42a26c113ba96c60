"""The report of the searches: their trees, and their winners beside the baseline's."""

from difflib import unified_diff
from statistics import fmean, variance
from typing import Any, NamedTuple
from warnings import catch_warnings

import pandas as pd
from scipy import stats

import zerorl
from zerorl.extend.reporting import Addition, Chart, Share, Summary, Table, bands
from zerorl.methods.aide.tree import CONFIRMED_AS, Node, best, numbered, read_tree


class Search(NamedTuple):
    tree: list[Node]
    winner: Node | None
    test: float | None
    """The winner's score on test data. For a recipe, it is the mean over the confirming seeds."""


def headline(run: Summary) -> str:
    searches, rivals = _searches(run).values()
    nodes = [node for search in searches for node in search.tree]
    if not (working := sum(node.score is not None for node in nodes)):
        return f"None of the {len(nodes)} solutions that {run.model} has written works."
    opening = f"{run.model} wrote {len(nodes)} solutions, of which {working} ran."
    ours, theirs = ([search.test for search in group if search.test is not None] for group in (searches, rivals))
    if not ours:
        return opening
    whose = f"The {len(ours)} winners' mean" if len(ours) > 1 else "The winner's"
    mean, where = "{:.3g}" if _metric(run) == "RMSE" else "{:.1%}", "problems" if run.spec.aide.recipe else "rows"
    against = f", against {mean.format(fmean(theirs))} for {_baseline(run).lower()}" if theirs else ""
    return f"{opening} {whose} {_metric(run)} on test {where} is {mean.format(fmean(ours))}{against}."


def comparison(ours: list[float], theirs: list[float], metric: str) -> str:
    """Welch's interval for the difference between the winners' test scores."""
    if min(len(ours), len(theirs)) < 2:
        return "That is too few searches to compare, and another seed may end elsewhere."
    if not variance(ours) + variance(theirs):
        return "The searches of each kind all ended on one score."
    with catch_warnings(action="ignore"):  # SciPy warns if the searches of one kind all ended on one score.
        low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    difference = fmean(ours) - fmean(theirs)
    is_ahead = (difference > 0) != (metric == "RMSE")
    finding = "The two cannot be told apart" if low <= 0 <= high else f"AIDE is {'ahead' if is_ahead else 'behind'}"
    scale, unit = (1, "") if metric == "RMSE" else (100, " points")
    said = [f"{scale * value:+.3g}".replace("-", "\N{MINUS SIGN}") for value in (difference, low, high)]
    return f"{finding}: {said[0]}{unit}, with a 95% interval over searches from {said[1]} to {said[2]}."


def of_run(run: Summary) -> Addition:
    settings, metric, rows = run.spec.aide, _metric(run), list[dict[str, Any]]()
    groups, labelled, leaders = _searches(run), {}, {}
    for label, searches in groups.items():
        for name, search in zip(numbered(label, settings), searches, strict=False):
            labelled[name] = search
            working = sum(node.score is not None for node in search.tree)
            row: dict[str, Any] = {"Search": name, "Solutions": len(search.tree), "Working": working}
            if search.winner:
                scores = {"Validation": search.winner.score, "Test": search.test}
                row["Winner"] = search.winner.number
                row |= {half: Share(s, is_plain=metric == "RMSE") for half, s in scores.items() if s is not None}
            rows.append(row)
        scored = pd.DataFrame([{node.number: node.score for node in s.tree} for s in searches], dtype=float).T
        scored = scored.dropna(axis="columns", how="all")
        leaders[label] = (scored.cummin() if metric == "RMSE" else scored.cummax()).ffill().dropna()
    places = {label: place for place, label in enumerate(groups)}
    figure = bands(leaders, places, metric != "RMSE", "solutions", from_zero=metric != "RMSE")
    progress = Chart("The best solution so far", f"Validation {metric}: the searches' mean and range.", figure)
    tests = ([search.test for search in group if search.test is not None] for group in groups.values())
    context = {"searches": labelled, "results": Table("searches", rows), "progress": progress, "metric": metric}
    context |= {"comparison": comparison(next(tests), next(tests), metric), "changes": _changes}
    context["drafts_won"] = all(search.winner and not search.winner.parent for search in groups["AIDE"])
    return Addition("aide.html", context | {"study": _confirmation(run)})


def _searches(run: Summary) -> dict[str, list[Search]]:
    """AIDE's searches, and then the baseline's."""
    settings, study, groups = run.spec.aide, _confirmation(run), dict[str, list[Search]]()
    for label, (name, arm) in zip(("AIDE", _baseline(run)), CONFIRMED_AS.items(), strict=True):
        groups[label] = []
        for search, own_arm in zip(numbered(name, settings), numbered(arm, settings), strict=True):
            if tree := read_tree(run.folder.path, search):
                winner, again = best(tree, settings), study.runs.get(own_arm, {}) if study else {}
                scores = [one.metrics["eval/test/greedy"].iloc[-1] for one in again.values()]
                own_test = winner.test if winner else None
                groups[label].append(Search(tree, winner, fmean(scores) if scores else own_test))
    return groups


def _confirmation(run: Summary) -> Any:
    folder = run.folder.path / "confirmation"
    return zerorl.load_study(folder) if (folder / "report.html").exists() else None


def _baseline(run: Summary) -> str:
    return "Random search" if run.spec.aide.recipe else "Independent drafts"


def _metric(run: Summary) -> str:
    return "RMSE" if run.spec.aide.table and run.spec.aide.metric == "rmse" else "accuracy"


def _changes(parent: Node, node: Node) -> list[str]:
    return list(unified_diff(parent.code.splitlines(), node.code.splitlines(), lineterm="", n=1))[2:]
