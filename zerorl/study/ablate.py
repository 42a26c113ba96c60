"""Check every run of a plan, carry out those that are not finished, and write the report."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, nearest
from zerorl.experiment.preparation import checked_task
from zerorl.grading.version import GRADER_DIGEST
from zerorl.inference.task import Task
from zerorl.plugins.loading import export_plugins
from zerorl.report.study_page import StudyPage, write_study_report
from zerorl.store.run_folder import FORMAT_VERSION, RunFolder, read_versioned, study_run
from zerorl.study.executors import Ended, check_memory, worker_shares
from zerorl.study.folders import check_run, default_folder, only_adds, runs_of, take_finished_runs
from zerorl.study.job import Job
from zerorl.study.plan import Plan, PlannedArm
from zerorl.system.files import write_json
from zerorl.system.locks import sole_writer
from zerorl.system.progress import bar, say
from zerorl.system.redaction import redact
from zerorl.system.trust import trust_folder


def shares_of(plan: Plan, workers: int) -> list[dict[str, str]]:
    """Each local worker's environment, once it is known that the machine has room for all of them."""
    shares = worker_shares(workers, {arm.spec.device for arm in plan.arms})
    check_memory(plan, workers)
    return shares


def prepare(plan: Plan, out: Path | None, trust: bool = False) -> tuple[Path, list[Job]]:
    """The study's folder, and every run in it, once all are known to be able to start."""
    for arm in plan.arms:
        arm.spec.check_trusted(trust)
    out = out or default_folder(plan)
    if trust:
        trust_folder(out)
    return out, jobs_of(plan, out)


def jobs_of(plan: Plan, out: Path) -> list[Job]:
    """An arm's seeds come together, so workers seldom wait."""
    if (out / "study.json").exists():
        read_versioned(out / "study.json")
    elif out.is_file() or any(out.glob("[!.]*")):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder for the study.")
    env = {name: value for name, value in os.environ.items() if name.startswith("ZERORL_")}
    plugins, jobs = {}, []
    for arm in plan.arms:  # All are exported first, since a check may change a plug-in's variables.
        with _naming(arm):
            plugins[arm.name] = export_plugins(arm.spec.user_code)
    for arm in plan.arms:
        with _naming(arm):
            jobs += _jobs_of_arm(plan, arm, out.resolve(), env, plugins[arm.name])
    return jobs


@contextmanager
def _naming(arm: PlannedArm) -> Iterator[None]:
    try:
        yield
    except ZerorlError as error:
        raise ZerorlError(f"Arm '{arm.name}': {error}") from None


def _jobs_of_arm(plan: Plan, arm: PlannedArm, root: Path, env: dict[str, str], plugins: bytes) -> list[Job]:
    jobs = []
    for seed in plan.file.seeds:
        check_run(plan, root, arm, seed)
        spec, out = arm.identity.with_seed(seed).spec.model_dump(mode="json"), root / study_run(arm.folder, seed)
        label, log = f"{arm.name}, seed {seed}", root / "logs" / f"{arm.folder}-seed{seed}.log"
        has_teacher = bool(arm.spec.sft.teacher_arm)
        jobs.append(Job(label, spec, arm.spec.last_step, has_teacher, str(out), str(log), os.getcwd(), env, plugins))
    if any(state(job) != "finished" for job in jobs):
        sets = checked_arm(arm).sets
        for name in {each.set for each in plan.file.expect if each.arm == arm.name and each.set} - sets.keys():
            say(f"Warning: expect names the set '{name}', which the arm '{arm.name}' lacks. {nearest(name, sets)}")
    return jobs


def state(job: Job) -> str:
    folder = RunFolder(job.out)
    if folder.complete(job.last_step):
        return "finished"
    return "to resume" if folder.metrics() else "to run"


def listing(plan: Plan, jobs: Sequence[Job], out: Path) -> str:
    width = max(len(job.label) for job in jobs)
    settings = [arm.settings for arm in plan.arms for _ in plan.file.seeds]
    lines = [f"{j.label:<{width}}  {state(j):<9}  {json.dumps(s)}" for j, s in zip(jobs, settings, strict=True)]
    return "\n".join([*lines, f"{len(jobs)} runs in {out}. The baseline is {plan.describe()['baseline']}."])


def ablate(plan: Plan, jobs: Sequence[Job], out: Path, executor: Callable[[Sequence[Job]], Ended]) -> StudyPage:
    errors: dict[str, str] = {}
    info: dict[str, Any] = {"format_version": FORMAT_VERSION, **plan.describe(), "errors": errors}

    def record() -> None:
        write_json(out / "study.json", info)

    with sole_writer(out):
        # A base model that has to be pretrained is made now, and gets all the cores.
        identities = [arm.identity.contents() for arm in plan.arms]
        _keep_earlier_report(plan, out, jobs)
        record()
        if out.parent == plan.usual_folder.parent and out.name.startswith(plan.usual_folder.name):
            take_finished_runs(plan, out)
        graders = {run.info().get("grader") for *_, run in runs_of(plan, out) if run.has_results()} | {GRADER_DIGEST}
        for entry, identity in zip(info["arms"], identities, strict=True):
            code = {name: found.digest for name, found in identity.code.items()}
            entry["identity"] = {"inputs": identity.inputs, "code": code, "graders": sorted(filter(None, graders))}
        record()
        (out / "logs").mkdir(exist_ok=True)
        left = [job for job in jobs if state(job) != "finished"]
        say(f"{len(left)} of {len(jobs)} runs to do in {out}. Each run's own progress is in {out / 'logs'}.")
        if left:
            steps = sum(job.last_step + 1 for job in left)
            with bar("steps", steps, _steps_done(left)) as shown, closing(_teachers_first(left, executor)) as ended:
                for batch in ended:
                    for job, error in batch:
                        say(f"{job.label}: {f'failed. {error}' if error else 'finished.'}")
                        if error:
                            errors[Path(job.out).relative_to(out.resolve()).as_posix()] = redact(
                                error, json.dumps(job.spec)
                            )
                            record()
                    if (done := _steps_done(left)) != shown.n:
                        shown.update(done - shown.n)
        return write_study_report(out)


def _keep_earlier_report(plan: Plan, out: Path, jobs: Sequence[Job]) -> None:
    """A plan that drops an arm or a seed, asks another question or extends its runs will not show the same."""
    if (report := out / "report.html").exists():
        is_extended = any(RunFolder(job.out).finished() and state(job) != "finished" for job in jobs)
        if is_extended or not only_adds(plan, read_versioned(out / "study.json")):
            kept = next(path for n in count(1) if not (path := out / f"report-earlier-{n}.html").exists())
            say(f"The study in {out} was another. Its report is kept as {report.rename(kept)}.")


def _teachers_first(jobs: Sequence[Job], executor: Callable[[Sequence[Job]], Ended]) -> Ended:
    """A run that learns from another arm's model waits until all the others have ended."""
    students = [job for job in jobs if job.waits_for_teacher]
    for wave in filter(None, ([job for job in jobs if job not in students], students)):
        yield from executor(wave)


def _steps_done(jobs: Sequence[Job]) -> int:
    files = [Path(job.out, "metrics.jsonl") for job in jobs]
    return sum(file.read_bytes().count(b"\n") for file in files if file.exists())


def checked_arm(arm: PlannedArm) -> Task:
    if not (task := checked_task(arm.spec)).sets:
        raise ZerorlError(f"A study compares scores on evaluation sets, and stages={arm.spec.stages} has none.")
    return task
