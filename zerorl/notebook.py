"""Parameters for the shipped notebooks, checked where papermill would let a mistake through.

Papermill writes `-p NAME VALUE` into a cell as `NAME = VALUE`. A misspelt name would make an unused variable, and a
dotted one would not run. So that cell is rewritten: any name but the notebook's own becomes an entry of `overrides`.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from IPython.core.getipython import get_ipython

from zerorl.errors import ZerorlError
from zerorl.experiment.default_folders import default_folder, run_folder_for
from zerorl.experiment.experiment import Experiment
from zerorl.seeds import derive
from zerorl.spec.loading import KEYS, SECTIONS, Overrides, flatten, pairs, suggest
from zerorl.store.run_folder import read_versioned
from zerorl.study.plan import load_plan
from zerorl.study.study_file import StudyFile

__all__ = ["accept_settings", "default_folder", "first_run", "your_runs", "your_study"]
READING = ("folder", "keyword")
"""The parameters that apply to a study that is only read."""
_before: set[str] = set()  # the names that the kernel had before the parameters cell
_of_study = False


def accept_settings(of_study: bool = False) -> None:
    """Call this before the parameters cell. With `of_study`, a study's own keys and `arms.NAME.KEY` are taken too."""
    global _of_study
    _of_study, shell = of_study, cast(Any, get_ipython())
    if shell and _rewrite not in shell.input_transformers_post:
        _before.update(shell.user_ns)
        shell.input_transformers_post.append(_rewrite)


def _rewrite(lines: list[str]) -> list[str]:
    if lines[:1] != ["# Parameters\n"]:
        return lines
    shell: Any = get_ipython()
    names = sorted(name for name in shell.user_ns.keys() - _before if not name.startswith("_"))
    own, settings, given = [], [], []
    # Papermill may wrap a long value over several lines, and does not check that a name is one.
    for statement in re.split(r"\n(?=[^\s)\]}])", "".join(lines[1:])):
        name, equals, value = statement.partition(" = ")
        given += [name] if equals and not name.startswith("PAPERMILL_") and value.strip() != "None" else []
        if not equals or name in (*names, "PAPERMILL_INPUT_PATH", "PAPERMILL_OUTPUT_PATH"):
            own.append(statement)
        else:
            settings.append(f"{name!r}: {value}")
    merged = f"overrides = merge(overrides, {{{', '.join(settings)}}}, {names}, {given})"
    return "\n".join([*own, "from zerorl.notebook import merge", merged, ""]).splitlines(keepends=True)


def merge(overrides: Overrides, settings: Mapping[str, Any], own: list[str], given: list[str]) -> dict[str, Any]:
    """`own` are the notebook's parameters, and `given` all that papermill was given."""
    if _of_study and "folder" in given and (unused := [name for name in given if name not in READING]):
        raise ZerorlError(f"With the parameter folder, a finished study is only read, so '{unused[0]}' has no effect.")
    merged, study_keys = {}, list(StudyFile.model_fields) if _of_study else []
    for name, value in (*pairs(overrides), *settings.items()):
        if name in study_keys or (_of_study and name.startswith("arms.")):
            merged[name] = value
        elif name in (*KEYS, *SECTIONS):
            merged |= flatten({name: value})
        else:
            raise ZerorlError(f"Unknown parameter '{name}'. {suggest(name, [*own, *study_keys])}")
    return merged


def first_run(study: str, overrides: Overrides = None, out: str | None = None) -> Experiment:
    """One run that shows what a study is about, ready to start. Its folder is beside the study's `out`.

    That is the first seed of the first arm that the study expects something of, or else of its last arm.
    """
    plan = load_plan(study, overrides)
    name = plan.file.expect[0].arm if plan.file.expect else plan.arms[-1].name
    arm = next(arm for arm in plan.arms if arm.name == name)
    arm.spec.check_trusted()
    identity = arm.identity.with_seed(plan.file.seeds[0])
    if out:
        return Experiment(identity.spec, f"{Path(out)}-first-run")
    suffix = f"-{derive(identity.spec.identity()) % 16**6:06x}"
    return Experiment(identity.spec, run_folder_for(identity, f"first-run-of-{plan.name}", suffix))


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
