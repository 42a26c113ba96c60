"""Parameters for the shipped notebooks, checked where papermill would let a mistake through.

Papermill writes `-p NAME VALUE` into a cell as `NAME = VALUE`. A misspelt name would make an unused variable, and a
dotted one would not run. So that cell is rewritten: any name but the notebook's own becomes an entry of `overrides`.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.seeds import derive
from zerorl.settings import KEYS, SECTIONS, Overrides, flatten, load_spec, suggest
from zerorl.spec import RunSpec

OWN = ("spec", "overrides", "out")


def accept_settings() -> None:
    """Call this before the parameters cell."""
    from IPython.core.getipython import get_ipython

    shell: Any = get_ipython()
    if shell and _rewrite not in shell.input_transformers_post:
        shell.input_transformers_post.append(_rewrite)


def _rewrite(lines: list[str]) -> list[str]:
    if lines[:1] != ["# Parameters\n"]:
        return lines
    own, settings = [], []
    # Papermill may wrap a long value over several lines, and does not check that a name is one.
    for statement in re.split(r"\n(?=[^\s)\]}])", "".join(lines[1:])):
        name, equals, value = statement.partition(" = ")
        if not equals or name in (*OWN, "PAPERMILL_INPUT_PATH", "PAPERMILL_OUTPUT_PATH"):
            own.append(statement)
        else:
            settings.append(f"{name!r}: {value}")
    merged = f"overrides = merge(overrides, {{{', '.join(settings)}}})"
    return "\n".join([*own, "from zerorl.notebook import merge", merged, ""]).splitlines(keepends=True)


def merge(overrides: Overrides, settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in settings:
        if name not in (*KEYS, *SECTIONS):
            raise ZerorlError(f"Unknown parameter '{name}'. {suggest(name, OWN)}")
    return flatten(overrides) | flatten(settings)


def default_folder(name_or_path: str | os.PathLike[str], spec: RunSpec) -> Path:
    """`runs/NAME`, with a suffix that depends on the overrides, so that the same command finds the same folder."""
    base = load_spec(name_or_path).flat()
    changed = sorted((key, value) for key, value in spec.flat().items() if value != base[key])
    suffix = f"-seed{spec.seed}" if changed == [("seed", spec.seed)] else f"-{derive(changed) % 16**6:06x}"
    return Path("runs", Path(name_or_path).stem + (suffix if changed else ""))
