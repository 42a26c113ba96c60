"""Check every run of a plan, carry out those that are not finished, and write the report."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from zerorl.analysis.outcome import Outcome
from zerorl.errors import ZerorlError
from zerorl.experiment.experiment import input_hashes
from zerorl.experiment.preparation import prepare_task
from zerorl.generate.task import Task
from zerorl.plugins.loading import export_plugins
from zerorl.report.study_page import write_study_report
from zerorl.spec.loading import load_spec
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import FORMAT_VERSION, RunFolder, read_versioned, study_run
from zerorl.study.executors import Ended
from zerorl.study.job import Job
from zerorl.study.plan import Plan, PlannedArm
from zerorl.system.files import write_json
from zerorl.system.locks import sole_writer
from zerorl.system.progress import bar, say


def jobs_of(plan: Plan, out: Path) -> list[Job]:
    """Every run, once all are known to be able to start. An arm's seeds come together, so workers seldom wait."""
    if (out / "study.json").exists():
        read_versioned(out / "study.json")
    elif out.is_file() or any(out.glob("[!.]*")):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder for the study.")
    env = {name: value for name, value in os.environ.items() if name.startswith("ZERORL_")}
    jobs = []
    for arm in plan.arms:
        try:
            jobs += _jobs_of_arm(arm, plan.file.seeds, out.resolve(), env)
        except ZerorlError as error:
            raise ZerorlError(f"Arm '{arm.name}': {error}") from None
    return jobs


def _jobs_of_arm(arm: PlannedArm, seeds: Sequence[int], root: Path, env: dict[str, str]) -> list[Job]:
    jobs, folders, plugins = [], [], export_plugins(arm.spec.user_code)
    for seed in seeds:
        spec, folder = load_spec(arm.spec, {"seed": seed}), RunFolder(root / study_run(arm.folder, seed))
        folder.check(spec)
        folders.append(folder)
        label, log = f"{arm.name}, seed {seed}", root / "logs" / f"{arm.folder}-seed{seed}.log"
        jobs.append(Job(label, spec.model_dump(mode="json"), str(folder.path), str(log), os.getcwd(), env, plugins))
    if not all(folder.complete(arm.spec) for folder in folders):
        checked_task(arm.spec, [folder for folder in folders if folder.metrics()])
    return jobs


def state(job: Job) -> str:
    folder = RunFolder(job.out)
    return (
        "finished"
        if folder.complete(RunSpec.model_validate(job.spec))
        else "to resume"
        if folder.metrics()
        else "to run"
    )


def listing(plan: Plan, jobs: Sequence[Job], out: Path) -> str:
    width = max(len(job.label) for job in jobs)
    settings = [arm.settings for arm in plan.arms for _ in plan.file.seeds]
    lines = [f"{j.label:<{width}}  {state(j):<9}  {json.dumps(s)}" for j, s in zip(jobs, settings, strict=True)]
    return "\n".join([*lines, f"{len(jobs)} runs in {out}. The baseline is {plan.describe()['baseline']}."])


def ablate(plan: Plan, jobs: Sequence[Job], out: Path, executor: Callable[[Sequence[Job]], Ended]) -> Outcome:
    errors: dict[str, str] = {}

    def record() -> None:
        info = {"format_version": FORMAT_VERSION, **plan.describe(), "errors": errors}
        write_json(out / "study.json", info)

    with sole_writer(out):
        record()
        (out / "logs").mkdir(exist_ok=True)
        left = [job for job in jobs if state(job) != "finished"]
        say(f"{len(left)} of {len(jobs)} runs to do in {out}. Each run's own progress is in {out / 'logs'}.")
        if left:
            specs = [RunSpec.model_validate(job.spec) for job in left]
            for spec in specs:  # A base model that has to be pretrained is the first stage, and gets all the cores.
                spec.pretrained(needs_weights=True)
            steps = sum(spec.last_step + 1 for spec in specs)
            with bar("steps", steps, _steps_done(left)) as shown, closing(_teachers_first(left, executor)) as ended:
                for batch in ended:
                    for job, error in batch:
                        say(f"{job.label}: {f'failed. {error}' if error else 'finished.'}")
                        if error:
                            errors[Path(job.out).relative_to(out.resolve()).as_posix()] = error
                            record()
                    if (done := _steps_done(left)) != shown.n:
                        shown.update(done - shown.n)
        return write_study_report(out)


def _teachers_first(jobs: Sequence[Job], executor: Callable[[Sequence[Job]], Ended]) -> Ended:
    """A run that learns from another arm's model waits until all the others have ended."""
    students = [job for job in jobs if RunSpec.model_validate(job.spec).sft.teacher_arm]
    for wave in filter(None, ([job for job in jobs if job not in students], students)):
        yield from executor(wave)


def _steps_done(jobs: Sequence[Job]) -> int:
    files = [Path(job.out, "metrics.jsonl") for job in jobs]
    return sum(file.read_bytes().count(b"\n") for file in files if file.exists())


def checked_task(spec: RunSpec, begun: Sequence[RunFolder] = ()) -> Task:
    """All that a run checks before it loads weights. Pass rates take a model, so they wait for the run."""
    task = prepare_task(load_spec(spec, {"data.pass_rate": None}), None)
    if not task.sets:
        raise ZerorlError(f"A study compares scores on evaluation sets, and a run with stages={spec.stages} has none.")
    inputs = input_hashes(spec, task) if begun else {}
    for folder in begun:
        folder.check_inputs({"model_hash": inputs["model_hash"]} if spec.data.pass_rate else inputs)
    return task
