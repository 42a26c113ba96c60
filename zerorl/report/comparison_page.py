"""Several runs side by side."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zerorl.analysis.metrics import accuracy, custom_metrics
from zerorl.analysis.plots import curves, short_labels
from zerorl.analysis.run_pairs import RunPair, against_first
from zerorl.analysis.summary import Summary, score
from zerorl.errors import ZerorlError
from zerorl.records import common_prefix
from zerorl.report.exhibits import Cell, Share, Table, slug
from zerorl.report.markup import templates, write_page
from zerorl.store.run_folder import RunFolder

MAX_SETS = 8
MAX_SHOWN = 200  # characters of a setting


def write_comparison(folders: Sequence[RunFolder], out: Path) -> str:
    """Write the page, and return its verdicts."""
    runs = named_runs(folders)
    repeats = ["A folder was named more than once, and is counted once."] if len(runs) < len(folders) else []
    page, said = _render(runs, None, repeats)
    write_page(out, page)
    return "\n".join(said)


def named_runs(folders: Sequence[RunFolder]) -> dict[str, Summary]:
    """The runs, each named by the part of its path that tells it from the others."""
    paths = [folder.path.resolve() for folder in folders]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    runs = {str(path.relative_to(root)): Summary(folder) for path, folder in zip(paths, folders, strict=True)}
    if empty := [name for name, run in runs.items() if not run.rows]:
        raise ZerorlError(f"The run {empty[0]} has no results yet. Leave it out.")
    return runs


def render_comparison(runs: Mapping[str, Summary], metric: str | None = None) -> str:
    return _render(runs, metric, [])[0]


def _render(runs: Mapping[str, Summary], metric: str | None, remarks: list[str]) -> tuple[str, list[str]]:
    sets = [_set_table(name, runs) for name in dict.fromkeys(name for run in runs.values() for name in run.sizes)]
    sets.sort(key=lambda table: -len(table["rows"]))
    primary_set = sets[0]["name"]
    specs = [run.spec.flat() for run in runs.values()]
    shown = {f"eval/{each['name']}/greedy": f"Greedy accuracy on {each['name']}" for each in sets[:MAX_SETS]}
    shown |= {"train/reward": "Reward", "train/length": "Response length"}
    shown |= {"train/entropy": "Entropy", "train/mixed_groups": "Groups with mixed rewards"}
    for title, keys in custom_metrics((row for run in runs.values() for row in run.rows), primary_set).items():
        shown |= {key: f"{title} ({where})" for key, where in keys.items()}
    shown = {metric: metric} if metric else shown
    said = [pair.sentence for pair in sets[0]["pairs"]]
    said = said or ["These runs share no evaluation set." if len(runs) > 1 else next(iter(runs.values())).headline()]
    if sets[0]["mismatch"]:
        said.append(f"They were not scored like for like: they differ in {', '.join(sets[0]['mismatch'])}.")
    page = templates().get_template("comparison.html")
    text = page.render(
        said=remarks + said,
        runs=runs,
        sets=sets,
        varied={
            key: _where_they_differ([s[key] for s in specs])
            for key in specs[0]
            if any(s[key] != specs[0][key] for s in specs)
        },
        charts=[{"title": title, "caption": "", "figure": _curve(runs, key)} for key, title in shown.items()],
    )
    return text, remarks + said


def _where_they_differ(values: Sequence[Any]) -> list[str]:
    """Each value as JSON. A long one is cut to the part where it first differs from the first value."""
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    places = [common_prefix(texts[0], text) if text != texts[0] else None for text in texts]
    earliest, cut = min((place for place in places if place is not None), default=0), []
    for text, place in zip(texts, places, strict=True):
        start = max(0, (earliest if place is None else place) - MAX_SHOWN // 4) if len(text) > MAX_SHOWN else 0
        cut.append("…" * bool(start) + text[start : start + MAX_SHOWN] + "…" * (start + MAX_SHOWN < len(text)))
    return cut


def _set_table(name: str, runs: Mapping[str, Summary]) -> dict[str, Any]:
    runs = {label: run for label, run in runs.items() if name in run.sizes}
    rows = [
        {
            "name": label,
            "size": run.sizes[name],
            "step": run.last_step(name),
            "is_finished": run.info["status"] == "finished",
            "before": accuracy(run.before(name)),
            "few_shot": accuracy(shots) if (shots := run.before(name, "few_shot")) else None,
            "after": score(run.final(name)),
        }
        for label, run in runs.items()
        if run.is_graded(name)
    ]
    first, *others = runs.values()
    mismatch = list(dict.fromkeys(key for other in others for key in first.differing_conditions(other, name)))
    pairs = against_first(runs, name)
    differences = Table(
        f"differences-{slug(name)}", [_difference(pair, next(iter(runs)), len(pairs)) for pair in pairs]
    )
    return {"name": name, "rows": rows, "mismatch": mismatch, "pairs": pairs, "differences": differences}


def _difference(pair: RunPair, first: str, pairs: int) -> dict[str, Cell]:
    row: dict[str, Cell] = {"Run": pair.name, "Against": first, "Problems": pair.shared}
    row["Difference"] = Share(pair.change, signed=True) if pair.change else None
    if pairs > 1:
        row["Corrected"] = Share(pair.corrected, signed=True) if pair.corrected else None
    return row | {"Verdict": pair.verdict}


def _curve(runs: Mapping[str, Summary], key: str) -> Any:
    rows = [
        {"step": row["step"], f"{key}/{name}": row[key]} for name, run in runs.items() for row in run.rows if key in row
    ]
    labels = {f"{key}/{name}": label for name, label in short_labels(runs).items()}
    return curves(rows, labels, fraction=key.endswith(("greedy", "groups")))
