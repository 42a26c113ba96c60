"""Which folder a study goes to, and which of the runs that were made before it can keep."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from zerorl.errors import ChangedError, ZerorlError
from zerorl.experiment.default_folders import folders_like, holds_run, numbered
from zerorl.experiment.identity import check_folder
from zerorl.spec.saved_models import sft_folder
from zerorl.store.run_folder import RunFolder, read_versioned, study_run
from zerorl.study.plan import Plan, PlannedArm
from zerorl.system.files import replacing
from zerorl.system.locks import sole_writer


def default_folder(plan: Plan) -> Path:
    """The folder that holds this study or a part of it, on today's inputs. Any other study keeps its folder."""
    for path in _studies_like(plan):
        runs = [(arm, seed, run) for arm, seed, run in runs_of(plan, path) if run.has_results()]
        is_usual = path == plan.usual_folder
        if not only_adds(plan, read_versioned(path / "study.json")) or not (runs or is_usual):
            continue
        if all(_is_current(plan, path, arm, seed, may_extend=is_usual) for arm, seed, _ in runs):
            return path
    return next(path for path in numbered(plan.usual_folder) if not path.is_file() and not any(path.glob("[!.]*")))


def runs_of(plan: Plan, study: Path) -> list[tuple[PlannedArm, int, RunFolder]]:
    places = [(arm, seed) for arm in plan.arms for seed in plan.file.seeds]
    return [(arm, seed, RunFolder(study / study_run(arm.folder, seed))) for arm, seed in places]


def only_adds(plan: Plan, stored: dict[str, Any]) -> bool:
    """Whether the plan's report would show all that the stored study's does."""
    has_arms = {arm["name"] for arm in stored["arms"]} <= {arm.name for arm in plan.arms}
    return has_arms and set(stored["seeds"]) <= set(plan.file.seeds) and stored["question"] in ("", plan.file.question)


def check_run(plan: Plan, study: Path, arm: PlannedArm, seed: int) -> None:
    """Refuse a run in the study's folder that is not this arm's, on today's inputs."""
    run = RunFolder(study / study_run(arm.folder, seed))
    check_folder(run, arm.identity.with_seed(seed))
    if _has_other_teacher(plan, study, arm, seed):
        raise ChangedError(
            f"The run in {run.path} learnt from an earlier model of the arm '{arm.spec.sft.teacher_arm}'. "
            "Choose another folder."
        )


def take_finished_runs(plan: Plan, out: Path) -> None:
    """Copy the runs that the plan needs from its other default folders. No file is changed in place, so links do."""
    for study in (path for path in _studies_like(plan) if path.resolve() != out.resolve()):
        for (arm, seed, run), (*_, other) in zip(runs_of(plan, out), runs_of(plan, study), strict=True):
            if not run.path.exists() and _is_current(plan, study, arm, seed) and other.complete(arm.spec.last_step):
                with sole_writer(other.path):
                    if sft := sft_folder(other.path):
                        _copy(sft, out / "shared" / sft.name)
                    _copy(other.path, run.path)


def _studies_like(plan: Plan) -> list[Path]:
    found = []
    for path in folders_like(plan.usual_folder, plan.stem):
        with suppress(ZerorlError):  # It is no study, or is damaged.
            if (path / "study.json").is_file() and read_versioned(path / "study.json"):
                found.append(path)
    return found


def _is_current(plan: Plan, study: Path, arm: PlannedArm, seed: int, may_extend: bool = False) -> bool:
    run = RunFolder(study / study_run(arm.folder, seed))
    is_same = holds_run(run, arm.identity.with_seed(seed), may_extend)
    return is_same and not _has_other_teacher(plan, study, arm, seed)


def _has_other_teacher(plan: Plan, study: Path, arm: PlannedArm, seed: int) -> bool:
    """Whether the run has learnt from an arm whose model, under this plan, will be another."""
    run = RunFolder(study / study_run(arm.folder, seed))
    if not (name := arm.spec.sft_steps and arm.spec.sft.teacher_arm) or len(run.metrics()) < 2:
        return False
    teacher = next(other for other in plan.arms if other.name == name)
    return not _is_current(plan, study, teacher, seed)


def _copy(source: Path, target: Path) -> None:
    def link(file: str, to: str) -> None:
        try:
            os.link(file, to)
        except OSError:  # The file system has no hard links.
            shutil.copy2(file, to)

    if not target.exists():
        with replacing(target) as partial:
            shutil.copytree(source, partial, ignore=shutil.ignore_patterns(".*lock"), copy_function=link)
