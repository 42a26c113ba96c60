"""Several runs side by side."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zerorl.analysis.metrics import accuracy, custom_metrics
from zerorl.analysis.plots import curves
from zerorl.analysis.summary import Summary, score
from zerorl.errors import ZerorlError
from zerorl.report.markup import templates
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import write_text


def write_comparison(folders: Sequence[RunFolder], out: Path) -> None:
    write_text(out, render_comparison(named_runs(folders)))


def named_runs(folders: Sequence[RunFolder]) -> dict[str, Summary]:
    """The runs, each named by the part of its path that tells it from the others."""
    paths = [folder.path.resolve() for folder in folders]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    runs = {str(path.relative_to(root)): Summary(folder) for path, folder in zip(paths, folders, strict=True)}
    if empty := [name for name, run in runs.items() if not run.rows]:
        raise ZerorlError(f"The run {empty[0]} has no results yet. Leave it out.")
    return runs


def render_comparison(runs: Mapping[str, Summary], metric: str | None = None) -> str:
    sets = [_set_table(name, runs) for name in dict.fromkeys(name for run in runs.values() for name in run.sizes)]
    sets.sort(key=lambda table: -len(table["rows"]))
    lead, scores = sets[0]["name"], [row["after"].value for row in sets[0]["rows"]]
    specs = [run.spec.flat() for run in runs.values()]
    shown = {f"eval/{lead}/greedy": f"Greedy accuracy on {lead}", "train/length": "Response length"}
    shown |= {"train/entropy": "Entropy", "train/mixed_groups": "Groups with mixed rewards"}
    for title, keys in custom_metrics((row for run in runs.values() for row in run.rows), lead).items():
        shown |= {key: f"{title} ({where})" for key, where in keys.items()}
    shown = {metric: metric} if metric else shown
    headline = f"{len(scores)} runs end between {min(scores):.1%} and {max(scores):.1%} on {lead}."
    if len(scores) == 1:
        headline = "These runs share no evaluation set." if len(runs) > 1 else next(iter(runs.values())).headline()
    return (
        templates()
        .get_template("comparison.html")
        .render(
            headline=headline,
            runs=runs,
            sets=sets,
            varied={key: [s[key] for s in specs] for key in specs[0] if any(s[key] != specs[0][key] for s in specs)},
            charts=[{"title": title, "caption": "", "figure": _curve(runs, key)} for key, title in shown.items()],
        )
    )


def _set_table(name: str, runs: Mapping[str, Summary]) -> dict[str, Any]:
    runs = {label: run for label, run in runs.items() if name in run.sizes}
    rows = [
        {
            "name": label,
            "size": run.sizes[name],
            "step": run.last_step(name),
            "before": accuracy(run.before(name)),
            "few_shot": accuracy(shots) if (shots := run.before(name, "few_shot")) else None,
            "after": score(run.final(name)),
        }
        for label, run in runs.items()
    ]
    first, *others = [run.conditions(name) for run in runs.values()]
    keys = dict.fromkeys(key for conditions in (first, *others) for key in conditions)
    mismatch = [key for key in keys if any(other.get(key) != first.get(key) for other in others)]
    return {"name": name, "rows": rows, "mismatch": mismatch}


def _curve(runs: Mapping[str, Summary], key: str) -> Any:
    rows = [
        {"step": row["step"], f"{key}/{name}": row[key]} for name, run in runs.items() for row in run.rows if key in row
    ]
    return curves(rows, {f"{key}/{name}": name[-24:] for name in runs}, fraction=key.endswith(("greedy", "groups")))
