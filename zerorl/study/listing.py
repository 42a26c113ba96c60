"""`zerorl ls`: a line for each run and study in a folder. It reads no episodes, so that it is quick."""

import html
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.store.run_folder import RunFolder, read_versioned, study_run

MAX_DEPTH = 3
MAX_DIFFERENCES = 3


def listing(root: Path) -> str:
    root = root.expanduser()
    if not root.is_dir():
        raise ZerorlError(f"There is no folder {root}. Name one that holds runs or studies.")
    found = sorted(_folders(root / "runs" if (root / "study.json").is_file() else root), key=_changed_at, reverse=True)
    if not found:
        return f"There are no runs or studies in {root}."
    rows, inputs = {}, {}
    for path in found:
        try:
            if (path / "run.json").is_file():
                rows[path], inputs[path] = ["run", *_of_run(RunFolder(path))], _inputs(RunFolder(path))
            else:
                rows[path] = ["study", *_of_study(path)]
        except ZerorlError as error:
            rows[path] = ["", "unreadable", "", str(error).splitlines()[0]]
    for path, differences in _differences(inputs).items():
        rows[path] = [*rows[path][:3], _first(differences)]
    table = [["FOLDER", "KIND", "STATE", "SCORE", "DIFFERS IN"], *([str(path), *row] for path, row in rows.items())]
    table = [["".join(c if c.isprintable() else ascii(c)[1:-1] for c in cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _folders(root: Path, depth: int = 0) -> Iterator[Path]:
    if (root / "run.json").is_file() or (root / "study.json").is_file():
        yield root
    elif depth < MAX_DEPTH and os.access(root, os.R_OK | os.X_OK):
        for inner in (path for path in root.glob("[!.]*") if path.is_dir()):
            yield from _folders(inner, depth + 1)


def _changed_at(path: Path) -> float:
    return max(file.stat().st_mtime for file in map(path.joinpath, ("", "metrics.jsonl")) if file.exists())


def _of_run(run: RunFolder) -> tuple[str, str]:
    info, rows = run.info(), run.metrics()
    state = "stopped" if info["status"] == "running" and not run.busy() else info["status"]
    state += f" at step {rows[-1]['step']}" if rows and state != "finished" else ""
    name = next(iter(info["sets"]), "")
    for key, form, label in (("greedy", ".1%", "on"), ("reward", ".3g", "reward on")):
        if scores := [format(row[logged], form) for row in rows if (logged := f"eval/{name}/{key}") in row]:
            return state, f"{' to '.join([scores[0], *scores[1:][-1:]])} {label} {name}"
    return state, ""


def _of_study(path: Path) -> tuple[str, str, str]:
    info = read_versioned(path / "study.json")
    runs = [RunFolder(path / study_run(arm["folder"], seed)) for arm in info["arms"] for seed in info["seeds"]]
    done, report = sum(run.finished() for run in runs), path / "report.html"
    is_current = report.is_file() and report.stat().st_mtime >= (path / "study.json").stat().st_mtime
    state = "running" if RunFolder(path).busy() else "failed" if info["errors"] else "stopped"
    keys = list(dict.fromkeys(key for arm in info["arms"] for key in arm["settings"]))
    if done < len(runs) or state != "stopped" or not report.is_file():
        return f"{state}, {done} of {len(runs)} runs", "", _first(keys)
    word = re.search(r'<b class="word[^>]*>(.*?)</b>', report.read_text("utf-8", "replace")) if is_current else None
    return "finished", html.unescape(word[1]) if word else "", _first(keys)


def _inputs(run: RunFolder) -> dict[str, Any]:
    """Its settings and then, for runs whose settings are the same, the digests of what those name."""
    info = run.info()
    return {"settings": run.spec().identity(), "contents": info.get("inputs", {}) | info.get("code", {})}


def _differences(runs: Mapping[Path, dict[str, Any]]) -> dict[Path, list[str]]:
    """For each run, the settings in which it departs from most of the others. Of two values, both are given."""
    found: dict[Path, list[str]] = {path: [] for path in runs}
    for key in next(iter(runs.values()), {"settings": ()})["settings"]:
        values = {path: json.dumps(run["settings"][key], ensure_ascii=False).strip('"') for path, run in runs.items()}
        commonest, count = Counter(values.values()).most_common(1)[0]
        for path in (path for path, value in values.items() if value != commonest or count <= len(runs) / 2):
            found[path].append(f"{key}={values[path] if len(values[path]) < 40 else '…' + values[path][-38:]}")
    twins: dict[tuple[str, ...], list[Path]] = {}
    for path, settings in found.items():
        twins.setdefault(tuple(settings), []).append(path)
    for paths in twins.values():
        contents = [runs[path]["contents"] for path in paths]
        changed = [
            name for name, digest in contents[0].items() if any(own.get(name, digest) != digest for own in contents)
        ]
        for path in paths:
            found[path] = [*changed, *found[path]]
    return found


def _first(items: list[str]) -> str:
    more = len(items) - MAX_DIFFERENCES
    return ", ".join(items[:MAX_DIFFERENCES]) + (f" and {more} more" if more > 0 else "")
