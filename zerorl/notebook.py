"""Parameters for the shipped notebooks, checked where papermill would let a mistake through.

Papermill writes `-p NAME VALUE` into a cell as `NAME = VALUE`. A misspelt name would make an unused variable, and a
dotted one would not run. So that cell is rewritten: any name but the notebook's own becomes an entry of `overrides`.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

from zerorl.errors import ZerorlError
from zerorl.experiment.default_folders import run_folder_for
from zerorl.experiment.identity import Identity
from zerorl.plugins.loading import record_code
from zerorl.seeds import derive
from zerorl.spec.loading import KEYS, SECTIONS, Overrides, base_spec, flatten, suggest
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import read_versioned

__all__ = ["accept_settings", "default_folder", "your_runs", "your_study"]
_before: set[str] = set()  # the names that the kernel had before the parameters cell


def accept_settings() -> None:
    """Call this before the parameters cell."""
    shell: Any = get_ipython()
    if shell and _rewrite not in shell.input_transformers_post:
        _before.update(shell.user_ns)
        shell.input_transformers_post.append(_rewrite)


def _rewrite(lines: list[str]) -> list[str]:
    if lines[:1] != ["# Parameters\n"]:
        return lines
    shell: Any = get_ipython()
    names = sorted(name for name in shell.user_ns.keys() - _before if not name.startswith("_"))
    own, settings = [], []
    # Papermill may wrap a long value over several lines, and does not check that a name is one.
    for statement in re.split(r"\n(?=[^\s)\]}])", "".join(lines[1:])):
        name, equals, value = statement.partition(" = ")
        if not equals or name in (*names, "PAPERMILL_INPUT_PATH", "PAPERMILL_OUTPUT_PATH"):
            own.append(statement)
        else:
            settings.append(f"{name!r}: {value}")
    merged = f"overrides = merge(overrides, {{{', '.join(settings)}}}, {names})"
    return "\n".join([*own, "from zerorl.notebook import merge", merged, ""]).splitlines(keepends=True)


def merge(overrides: Overrides, settings: Mapping[str, Any], own: list[str]) -> dict[str, Any]:
    for name in settings:
        if name not in (*KEYS, *SECTIONS):
            raise ZerorlError(f"Unknown parameter '{name}'. {suggest(name, own)}")
    return flatten(overrides) | flatten(settings)


def default_folder(name_or_path: str | os.PathLike[str], spec: RunSpec) -> Path:
    """The folder under `runs/` that holds this spec's run on today's data, weights and code, or else a new one.

    Its name is the preset's, with a suffix that depends on the changed settings and on the plug-ins' code.
    """
    spec.check_trusted()
    base = base_spec(name_or_path).identity()
    changed = sorted((key, value) for key, value in spec.identity().items() if value != base[key])
    changed += [(name, found.digest) for name, found in record_code(spec.user_code).items()]
    suffix = f"-seed{spec.seed}" if changed == [("seed", spec.seed)] else f"-{derive(changed) % 16**6:06x}"
    return run_folder_for(Identity(spec), Path(name_or_path).stem, suffix if changed else "")


def your_runs() -> list[Path]:
    """The run folders with results under `runs/`, here or one level up, the latest first."""
    return _latest("*/metrics.jsonl")


def your_study(name: str) -> Path | None:
    """The latest folder, in the same places, in which the study `name` has got as far as a report."""
    studies = [path for path in _latest("*/report.html") if (path / "study.json").is_file()]
    return next((path for path in studies if read_versioned(path / "study.json")["name"] == name), None)


def _latest(pattern: str) -> list[Path]:
    files = [file for root in ("runs", "../runs") for file in Path(root).glob(pattern) if file.stat().st_size]
    return [file.parent for file in sorted(files, key=lambda file: -file.stat().st_mtime)]
