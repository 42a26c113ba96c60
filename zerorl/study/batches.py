"""Carry out a batch of a study's runs, and show how far it has got."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from zerorl.store.run_folder import RunFolder
from zerorl.study.executors import Ended, Executor
from zerorl.study.job import Job
from zerorl.study.plan import PlannedRun
from zerorl.system.progress import bar, say
from zerorl.system.redaction import redact

RunBatch = Callable[[Sequence[PlannedRun], str], dict[str, str]]
"""Takes runs and what they are for, and returns why any failed, by its place."""


def state(run: PlannedRun, out: Path) -> str:
    folder = RunFolder(out / run.place)
    if folder.complete(run.arm.spec.last_step):
        return "finished"
    return "to tune" if run.arm.candidates else "to resume" if folder.metrics() else "to run"


def carry_out(runs: Sequence[PlannedRun], purpose: str, out: Path, executor: Executor) -> Iterator[tuple[str, str]]:
    """Do what is left of `runs`. Yields the place of each that fails, and why."""
    left = {str(out.resolve() / run.place): run for run in runs if state(run, out) != "finished"}
    say(f"{len(left)} of {len(runs)} {purpose} to do in {out}. Each run's own progress is in {out / 'logs'}.")
    if not left:
        return
    (out / "logs").mkdir(exist_ok=True)
    jobs, has_ended = [_job(run, out.resolve()) for run in left.values()], list[Job]()
    # A run with a budget does not know its number of steps.
    unit = "runs" if any(run.arm.spec.budget.is_set for run in left.values()) else "steps"
    total = len(jobs) if unit == "runs" else sum(job.last_step + 1 for job in jobs)

    def done() -> int:
        files = [Path(job.out, "metrics.jsonl") for job in jobs]
        return len(has_ended) if unit == "runs" else sum(f.read_bytes().count(b"\n") for f in files if f.exists())

    with bar(unit, total, done()) as shown, closing(_teachers_first(jobs, executor)) as ended:
        for batch in ended:
            for job, error in batch:
                has_ended.append(job)
                say(f"{job.label}: {f'failed. {error}' if error else 'finished.'}")
                if error:
                    yield left[job.out].place, redact(error, json.dumps(job.spec))
            if (count := done()) != shown.n:
                shown.update(count - shown.n)


def _job(run: PlannedRun, root: Path) -> Job:
    spec, log = run.identity.spec, root / "logs" / f"{run.arm.folder}-seed{run.seed}.log"
    return Job(
        label=run.label,
        spec=spec.model_dump(mode="json"),
        last_step=spec.last_step,
        waits_for_teacher=bool(spec.sft.teacher_arm),
        out=str(root / run.place),
        log=str(log),
        cwd=os.getcwd(),
        env={name: value for name, value in os.environ.items() if name.startswith("ZERORL_")},
        plugins=run.arm.plugins,
    )


def _teachers_first(jobs: Sequence[Job], executor: Executor) -> Ended:
    """A run that learns from another arm's model waits until all the others have ended."""
    students = [job for job in jobs if job.waits_for_teacher]
    for wave in filter(None, ([job for job in jobs if job not in students], students)):
        yield from executor(wave)
