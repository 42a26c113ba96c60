"""Check every run of a plan, carry out those that are not finished, and write the report."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from zerorl.analysis.outcome import Outcome
from zerorl.errors import ZerorlError
from zerorl.files import write_text
from zerorl.preparation import prepare_task
from zerorl.progress import bar, say
from zerorl.report.study_page import write_study_report
from zerorl.rewards import reward_hash
from zerorl.settings import load_spec
from zerorl.spec import RunSpec
from zerorl.store import FORMAT_VERSION, RunFolder, read_versioned, sole_writer, study_run
from zerorl.study.executors import Ended
from zerorl.study.job import Job
from zerorl.study.plan import Plan


def jobs_of(plan: Plan, out: Path) -> list[Job]:
    """Every run, once all are known to be able to start. An arm's seeds come together, so workers seldom wait."""
    if (out / "study.json").exists():
        read_versioned(out / "study.json")
    elif out.is_file() or any(out.glob("[!.]*")):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder for the study.")
    env = {name: value for name, value in os.environ.items() if name.startswith("ZERORL_")}
    jobs, root = [], out.resolve()
    for arm in plan.arms:
        folders = []
        for seed in plan.file.seeds:
            spec, folder = load_spec(arm.spec, {"seed": seed}), RunFolder(root / study_run(arm.folder, seed))
            folder.check(spec)
            folders.append(folder)
            log = root / "logs" / f"{arm.folder}-seed{seed}.log"
            label = f"{arm.name}, seed {seed}"
            jobs.append(Job(label, spec.model_dump(mode="json"), str(folder.path), str(log), os.getcwd(), env))
        try:
            if not all(folder.complete() for folder in folders):
                _check(arm.spec, [folder for folder in folders if folder.metrics()])
        except ZerorlError as error:
            raise ZerorlError(f"Arm '{arm.name}': {error}") from None
    return jobs


def state(job: Job) -> str:
    folder = RunFolder(job.out)
    return "finished" if folder.complete() else "to resume" if folder.metrics() else "to run"


def listing(plan: Plan, jobs: Sequence[Job], out: Path) -> str:
    width = max(len(job.label) for job in jobs)
    settings = [arm.settings for arm in plan.arms for _ in plan.file.seeds]
    lines = [f"{j.label:<{width}}  {state(j):<9}  {json.dumps(s)}" for j, s in zip(jobs, settings, strict=True)]
    return "\n".join([*lines, f"{len(jobs)} runs in {out}. The baseline is {plan.describe()['baseline']}."])


def ablate(plan: Plan, jobs: Sequence[Job], out: Path, executor: Callable[[Sequence[Job]], Ended]) -> Outcome:
    errors: dict[str, str] = {}

    def record() -> None:
        info = {"format_version": FORMAT_VERSION, **plan.describe(), "errors": errors}
        write_text(out / "study.json", json.dumps(info, indent=2) + "\n")

    with sole_writer(out):
        record()
        (out / "logs").mkdir(exist_ok=True)
        left = [job for job in jobs if state(job) != "finished"]
        say(f"{len(left)} of {len(jobs)} runs to do in {out}. Each run's own progress is in {out / 'logs'}.")
        if left:
            steps = sum(RunSpec.model_validate(job.spec).last_step + 1 for job in left)
            with bar("steps", steps, _steps_done(left)) as shown, closing(executor(left)) as ended:
                for batch in ended:
                    for job, error in batch:
                        say(f"{job.label}: {f'failed. {error}' if error else 'finished.'}")
                        if error:
                            errors[Path(job.out).relative_to(out.resolve()).as_posix()] = error
                            record()
                    if (done := _steps_done(left)) != shown.n:
                        shown.update(done - shown.n)
        return write_study_report(out)


def _steps_done(jobs: Sequence[Job]) -> int:
    files = [Path(job.out, "metrics.jsonl") for job in jobs]
    return sum(file.read_bytes().count(b"\n") for file in files if file.exists())


def _check(spec: RunSpec, begun: Sequence[RunFolder]) -> None:
    """All that a run checks before it loads weights. Pass rates take a model, so they wait for the run."""

    def no_model() -> NoReturn:
        raise AssertionError("checking must not load a model")

    if local := [name for name in spec.own_code if name.startswith("__main__:")]:
        raise ZerorlError(
            f"Each run has a process of its own, which cannot see {local[0].partition(':')[2]} in this notebook. "
            "Put it in a file such as mine.py, and import it from there."
        )
    task = prepare_task(load_spec(spec, {"data.pass_rate": None}), no_model)
    for folder in begun:
        folder.check_inputs(
            {"reward_hash": reward_hash(spec)} | ({} if spec.data.pass_rate else {"data_hash": task.hash()})
        )
