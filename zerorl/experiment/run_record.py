"""What a run writes in `run.json` when it begins, resumes or fails."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from zerorl import __version__
from zerorl.errors import PluginError
from zerorl.experiment.identity import Identity, changed_plugins
from zerorl.experiment.regrading import regrade_evaluations, regrading_change
from zerorl.inference.task import Task
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.opened_files import files_read
from zerorl.problems.funnel import stage_rows
from zerorl.store.code import save_code, source_file
from zerorl.store.lineage import question_key, trained_on
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import write_lines
from zerorl.system.progress import say
from zerorl.system.redaction import redact

LIBRARIES = ("torch", "transformers", "peft", "trl", "datasets", "sympy")


def record_start(folder: RunFolder, identity: Identity, task: Task, hardware: Mapping[str, Any]) -> None:
    spec = identity.spec
    scored = [spec.model, str(spec.load.model)] if spec.stages == "load" else [spec.model]
    versions = {"zerorl": __version__, "python": platform.python_version()} | {
        name: version(name) for name in LIBRARIES
    }
    info: dict[str, Any] = {
        "versions": versions,
        "hardware": hardware,
        "prompt": asdict(task.prompt),
        "funnel": task.train.funnel(),
        "notes": task.train.note_lines(),
        "sets": {name: problems.funnel() for name, problems in task.sets.items()},
        "trained_on": _count_trained_on(task, scored, may_overlap=spec.trains and not spec.data.drop_overlap),
        "data_hash": task.hash(),
        "leftover_state": [name for name, found in identity.contents().code.items() if found.leftover_state],
    }
    folder.create(identity.spec, info | identity.record())
    folder.rewind(-1)
    for name in identity.contents().code:
        source_file(folder.path, name).unlink(missing_ok=True)
    folder.update(**save_code(folder.path, identity.contents().code))
    for name in info["leftover_state"]:
        say(f"Warning: {name} begins with variables that an earlier run changed. Define it again to reset them.")
    # Rows that a setting asked to leave out are only counted. Those that were at fault are listed.
    stages = [stage for problems in (task.train, *task.sets.values()) for stage in problems.stages]
    at_fault = ("damaged", "unusable", "duplicate", "overlap", "prompt length")
    faulty = [stage for stage in stages if stage.name in at_fault]
    for name, problems in task.sets.items():
        for stage in (stage for stage in problems.stages if stage.name == "damaged"):
            say(f"Warning: damaged rows left out of the set {name}: {stage.count:,}. The first: {stage.rows[0][1]}")
    write_lines(folder.path / "dropped.jsonl", stage_rows(faulty))


def record_resumption(folder: RunFolder, identity: Identity) -> None:
    """A plug-in that failed may have been mended, and the grader may have changed since formats 1 and 2."""
    info, step = folder.info(), folder.metrics()[-1]["step"]
    mended = changed_plugins(folder, identity)
    changes = identity.record() | save_code(folder.path, identity.contents().code, mended, step)
    changes["mended"] = [*info.get("mended", ()), *([name, step] for name in mended)]
    changes["files"] = {name: files for name, files in info.get("files", {}).items() if name not in mended}
    if "grader" not in info and regrading_change(folder, identity.contents().task):
        changes["grader_changed_after"] = step
        regrade_evaluations(folder, identity.contents().task())
    folder.reopen(identity.spec, changes)


def record_files(folder: RunFolder, code: Mapping[str, Fingerprint]) -> None:
    """Add the files that plug-ins have read since the last call."""
    known = folder.info().get("files", {})
    if (files := {name: files_read(found) | known.get(name, {}) for name, found in code.items()}) != known:
        folder.update(files=files)


def record_failure(folder: RunFolder, identity: Identity, error: BaseException) -> None:
    spec = identity.spec
    at_fault = [name for name in spec.user_code if isinstance(error, PluginError) and name in str(error)]
    status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    folder.update(status=status, error=redact(str(error), spec.model_dump_json()) or None, failed_plugins=at_fault)


def _count_trained_on(task: Task, models: Sequence[str], may_overlap: bool) -> dict[str, int]:
    """For each evaluation set, its problems that any of the models trained on or that this run may draw."""
    seen = set[str]().union(*map(trained_on, models))
    if may_overlap:
        seen |= {question_key(problem.question) for problem in task.train}
    return {name: sum(question_key(p.question) in seen for p in found) for name, found in task.sets.items() if seen}
