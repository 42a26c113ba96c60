"""Where a run folder keeps its verifiers and searches."""

from pathlib import Path
from typing import Any

from zerorl.extend.running import RunFolder
from zerorl.extend.system import read_lines


def search_folder(run: RunFolder, step: int) -> Path:
    return run.by_step("search", step)


def read_searches(run: RunFolder, step: int) -> list[dict[str, Any]]:
    file = search_folder(run, step) / "searches.jsonl"
    return list(read_lines(file, "nodes")) if file.exists() else []
