"""Run jobs on this machine. An executor yields what has ended, about twice a second."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import accumulate
from queue import SimpleQueue
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.study.job import Job, JobRunner
from zerorl.study.plan import PlannedRun

Ended = Generator[list[tuple[Job, str | None]], None, None]
"""Jobs, each with why it failed or None."""
Executor = Callable[[Sequence[Job]], Ended]


def shares_of(runs: Sequence[PlannedRun], workers: int) -> list[dict[str, str]]:
    """Each local worker's environment, once it is known that the machine has room for all of them."""
    shares = worker_shares(workers, {run.arm.spec.device for run in runs})
    check_memory(runs, workers)
    return shares


def worker_shares(workers: int, devices: set[str]) -> list[dict[str, str]]:
    """Each worker's environment: its share of the cores and, if the runs would use one, a GPU of its own."""
    if not isinstance(workers, int) or workers < 1:
        raise ZerorlError(f"workers cannot be {workers!r}: it is a count of 1 or more.")
    if workers == 1:
        return [{}]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    shares = [thread_limits(max(1, cores // workers)) for _ in range(workers)]
    if named := sorted(device for device in devices if device.startswith("cuda:")):
        raise ZerorlError(f"device={named[0]} would put all {workers} workers on one GPU. Set device=auto.")
    if devices & {"auto", "gpu", "cuda"} and (gpus := visible_gpus()):
        if workers > len(gpus):
            raise ZerorlError(f"{workers} workers need a GPU for each, and this machine has {len(gpus)}.")
        shares = [share | {"CUDA_VISIBLE_DEVICES": gpu} for share, gpu in zip(shares, gpus, strict=False)]
    return shares


def check_gpus(devices: Iterable[str]) -> None:
    for device in set(devices) - {"auto", "cpu"}:
        from zerorl.model.devices import find_device

        find_device(device)


def check_memory(runs: Sequence[PlannedRun], workers: int) -> None:
    """Workers on the CPU share one memory, and the system kills a process when that is full."""
    if workers == 1:
        return
    from zerorl.experiment.memory_plan import least_memory, rough_memory
    from zerorl.model.hardware import choose_hardware, host_memory
    from zerorl.train.rehearsal import PROCESS_BYTES

    def totals_by(measure: Callable[[Any], int]) -> list[int]:
        needs = []
        for arm, seeds in Counter(run.arm for run in runs).items():
            is_local = choose_hardware(arm.spec.device).kind != "cuda" and not arm.spec.is_served
            needs += [measure(arm.spec) if is_local else PROCESS_BYTES] * seeds
        return list(accumulate(sorted(needs, reverse=True)[:workers]))

    if totals_by(lambda spec: spec.processes * rough_memory(spec))[-1] < (available := host_memory()):
        return
    totals = totals_by(lambda spec: least_memory(spec, build.hardware_for(spec)))
    if len(totals) > 1 and totals[-1] > available:
        fitting = max(1, sum(total <= available for total in totals))
        raise ZerorlError(
            f"{workers} workers need at least {totals[-1] / 1e9:.1f} GB, with up to {totals[0] / 1e9:.1f} GB for a "
            f"run, and this machine has {available / 1e9:.1f} GB. Use {fitting} at most."
        )


@contextmanager
def locally(runs: Sequence[PlannedRun], shares: Sequence[dict[str, str]]) -> Iterator[Executor]:
    """An executor with a worker for each share. Their kernels import torch while the study is being checked."""
    check_gpus(run.arm.spec.device for run in runs)  # Every run would otherwise fail in turn.
    with ExitStack() as stack:
        runners = [stack.enter_context(closing(JobRunner(share))) for share in shares]
        if not runs[0].arm.spec.user_code:  # A run with plug-ins gets a kernel of its own.
            for runner in runners[: len(runs)]:
                runner.warm_up()
        yield partial(_run_on, runners)


def _run_on(runners: Sequence[JobRunner], jobs: Sequence[Job]) -> Ended:
    waiting, ended = iter(jobs), SimpleQueue[tuple[Job, str | None]]()
    stop = threading.Event()  # Once it is set, each run that is under way is interrupted, and saves its last step.

    def work(runner: JobRunner) -> None:
        with closing(runner):
            while not stop.is_set() and (job := next(waiting, None)):
                ended.put((job, runner.run(job, stop.is_set)))

    with ThreadPoolExecutor(len(runners)) as pool:
        try:
            pending = {pool.submit(work, runner) for runner in runners}
            while pending:
                done, pending = wait(pending, 0.5)
                for worker in done:
                    worker.result()
                yield [ended.get() for _ in range(ended.qsize())]
        finally:
            stop.set()


def thread_limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def visible_gpus() -> list[str]:
    import torch

    found, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:found] if visible else list(map(str, range(found)))
