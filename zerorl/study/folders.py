"""Which folder a study goes to, and which of the runs that were made before it can keep."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from zerorl.errors import ChangedError, ZerorlError
from zerorl.experiment.default_folders import folders_like, holds_run, numbered
from zerorl.experiment.identity import check_folder
from zerorl.spec.saved_models import sft_folder
from zerorl.store.run_folder import RunFolder, read_versioned
from zerorl.study.plan import Plan, PlannedRun
from zerorl.system.files import replacing
from zerorl.system.locks import sole_writer


def stored_study(path: Path) -> dict[str, Any]:
    """A folder's `study.json`, or nothing if the study has not begun."""
    return read_versioned(path / "study.json") if (path / "study.json").exists() else {}


def default_folder(plan: Plan) -> Path:
    """The folder that holds this study or a part of it, on today's inputs. Any other study keeps its folder."""
    if not plan.stem:
        return plan.usual_folder
    for path in _studies_like(plan):
        stored, is_usual = stored_study(path), path == plan.usual_folder
        runs = [run for run in plan.as_tuned_in(stored).runs if RunFolder(path / run.place).has_results()]
        is_being_tuned = any(arm.get("tuning") and not arm["tuning"]["chosen"] for arm in stored["arms"])
        if not only_adds(plan, stored) or not (runs or is_usual or (is_being_tuned and _is_sibling(plan, path))):
            continue
        if all(_is_current(plan, path, run, may_extend=is_usual) for run in runs):
            return path
    return next(path for path in numbered(plan.usual_folder) if not path.is_file() and not any(path.glob("[!.]*")))


def only_adds(plan: Plan, stored: dict[str, Any]) -> bool:
    """Whether the plan's report would show all that the stored study's does."""
    grids = {arm.name: arm.grid for arm in plan.arms}
    has_arms = all(grids.get(arm["name"]) == arm.get("tuning", {}).get("grid", {}) for arm in stored["arms"])
    return has_arms and set(stored["seeds"]) <= set(plan.file.seeds) and stored["question"] in ("", plan.file.question)


def earlier_edit(plan: Plan, out: Path) -> Path | None:
    """For a new folder, the one that holds the study of which this plan is an edit or a repeat."""
    if not plan.stem:
        return plan.usual_folder
    names, found = {arm.name for arm in plan.arms}, []
    for path in (path for path in _studies_like(plan) if _is_sibling(plan, path) and _is_sibling(plan, out)):
        stored = stored_study(path)
        if stored["question"] in ("", plan.file.question) and names & {arm["name"] for arm in stored["arms"]}:
            found.append(path)
    return max(found, key=lambda path: (path / "study.json").stat().st_mtime_ns, default=None)


def check_run(plan: Plan, study: Path, run: PlannedRun) -> None:
    """Refuse a run in the study's folder that is not this arm's, on today's inputs."""
    check_folder(folder := RunFolder(study / run.place), run.identity)
    if _has_other_teacher(plan, study, run):
        raise ChangedError(
            f"The run in {folder.path} learnt from an earlier model of the arm '{run.arm.spec.sft.teacher_arm}'. "
            "Choose another folder."
        )


def take_finished_runs(plan: Plan, out: Path, runs: Sequence[PlannedRun]) -> None:
    """Copy those of `runs` that the plan's other default folders have. No file is changed in place, so links do."""
    if out.parent != plan.usual_folder.parent or not out.name.startswith(plan.usual_folder.name):
        return
    for study in (path for path in _studies_like(plan) if path.resolve() != out.resolve()):
        for run in (run for run in runs if not (out / run.place).exists()):
            other = RunFolder(study / run.place)
            if _is_current(plan, study, run) and other.complete(run.arm.spec.last_step):
                with sole_writer(other.path):
                    if sft := sft_folder(other.path):
                        _copy(sft, out / "shared" / sft.name)
                    _copy(other.path, out / run.place)


def _is_sibling(plan: Plan, path: Path) -> bool:
    """Whether it is the plan's usual folder, or that with a number."""
    usual = plan.usual_folder
    stem, _, number = path.name.rpartition("-")
    return path == usual or (path.with_name(stem or "-") == usual and number.isdigit() and len(number) < 6)


def _studies_like(plan: Plan) -> list[Path]:
    found = []
    for path in folders_like(plan.usual_folder, plan.stem) if plan.stem else ():
        with suppress(ZerorlError):  # It is no study, or is damaged.
            if (path / "study.json").is_file() and stored_study(path):
                found.append(path)
    return found


def _is_current(plan: Plan, study: Path, run: PlannedRun, may_extend: bool = False) -> bool:
    is_same = holds_run(RunFolder(study / run.place), run.identity, may_extend)
    return is_same and not _has_other_teacher(plan, study, run)


def _has_other_teacher(plan: Plan, study: Path, run: PlannedRun) -> bool:
    """Whether the run has learnt from an arm whose model, under this plan, will be another."""
    spec = run.arm.spec
    if not (name := spec.sft_steps and spec.sft.teacher_arm) or len(RunFolder(study / run.place).metrics()) < 2:
        return False
    teacher = next(other for other in plan.arms if other.name == name)
    return not _is_current(plan, study, PlannedRun(teacher, run.seed))


def _copy(source: Path, target: Path) -> None:
    def link(file: str, to: str) -> None:
        try:
            os.link(file, to)
        except OSError:  # The file system has no hard links.
            shutil.copy2(file, to)

    if not target.exists():
        with replacing(target) as partial:
            shutil.copytree(source, partial, ignore=shutil.ignore_patterns(".*lock"), copy_function=link)
