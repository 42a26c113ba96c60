"""Where jobs run: on this machine, or on a Dask cluster. Each executor yields what has ended, about twice a second."""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import accumulate, count
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from zerorl.errors import ZerorlError, brief
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import RunFolder
from zerorl.study.job import Job, run_job
from zerorl.system.progress import say

Ended = Generator[list[tuple[Job, str | None]], None, None]
"""Jobs, each with why it failed or None."""
ATTEMPTS = 3
CONNECT_SECONDS = 15
PROCESS_BYTES = 500 * 10**6  # Python with torch and transformers, before any model.


class _Attempt(NamedTuple):
    job: Job
    future: Any
    slot: int
    """Tells it from the other attempts that are under way on its machine."""
    progress: int
    """What `_progress` gave when it began."""


def worker_shares(workers: int, devices: set[str]) -> list[dict[str, str]]:
    """Each worker's environment: its share of the cores and, if the runs would use one, a GPU of its own."""
    if not isinstance(workers, int) or workers < 1:
        raise ZerorlError(f"workers cannot be {workers!r}: it is a count of 1 or more.")
    if workers == 1:
        return [{}]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    shares = [_threads(max(1, cores // workers)) for _ in range(workers)]
    if named := sorted(device for device in devices if device.startswith("cuda:")):
        raise ZerorlError(f"device={named[0]} would put all {workers} workers on one GPU. Set device=auto.")
    if devices & {"auto", "cuda"} and (gpus := _gpus()):
        if workers > len(gpus):
            raise ZerorlError(f"--workers {workers} needs a GPU for each, and this machine has {len(gpus)}.")
        shares = [share | {"CUDA_VISIBLE_DEVICES": gpu} for share, gpu in zip(shares, gpus, strict=False)]
    return shares


def check_memory(runs: Sequence[RunSpec], workers: int) -> None:
    """Workers on the CPU share one memory, and the system kills a process when that is full."""
    if workers == 1:
        return
    from zerorl.policy.footprint import capacity, footprint
    from zerorl.policy.hardware import choose_hardware

    needs: dict[int, int] = {}
    for spec in {id(spec): spec for spec in runs}.values():
        hardware = choose_hardware(spec.device, spec.precision)
        is_local = hardware.device.type != "cuda" and not spec.is_served
        needs[id(spec)] = PROCESS_BYTES + (spec.processes * sum(footprint(spec, hardware).values()) if is_local else 0)
    totals = list(accumulate(sorted((needs[id(spec)] for spec in runs), reverse=True)[:workers]))
    if len(totals) > 1 and totals[-1] > (available := capacity(choose_hardware("cpu"))):
        fitting = max(1, sum(total <= available for total in totals))
        raise ZerorlError(
            f"{workers} workers need at least {totals[-1] / 1e9:.1f} GB, with up to {totals[0] / 1e9:.1f} GB for a "
            f"run, and this machine has {available / 1e9:.1f} GB. Use {fitting} at most."
        )


def locally(jobs: Sequence[Job], shares: Sequence[dict[str, str]]) -> Ended:
    free: SimpleQueue[dict[str, str]] = SimpleQueue()
    for share in shares:
        free.put(share)
    stop = threading.Event()  # Once it is set, each run that is under way is interrupted, and saves its last step.

    def work(job: Job) -> tuple[Job, str | None]:
        share = free.get()
        try:
            return job, run_job(job, share, stop.is_set)
        finally:
            free.put(share)

    pool = ThreadPoolExecutor(len(shares))
    try:
        pending = {pool.submit(work, job) for job in jobs}
        while pending:
            done, pending = wait(pending, 0.5, FIRST_COMPLETED)
            yield [future.result() for future in done]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stop.set()
        pool.shutdown()


def on_cluster(jobs: Sequence[Job], address: str) -> Ended:
    try:
        from distributed import Client
    except ImportError:
        raise ZerorlError(
            "--scheduler needs Dask. Install zerorl with its extra: pip install 'zerorl[cluster]'."
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with Client(address, timeout=CONNECT_SECONDS) as client:
            yield from _dispatch(client, jobs)
    except (OSError, ValueError, RuntimeError) as error:
        raise ZerorlError(
            f"No answer from the Dask scheduler at {address}: {brief(error)}.\nThe same command resumes the study."
        ) from error


def _dispatch(client: Any, jobs: Sequence[Job]) -> Ended:
    """One job for each worker at a time. Left to itself, Dask would give a worker as many as it has threads."""
    waiting, losses = deque(jobs), Counter[str]()
    busy: dict[str, _Attempt] = {}
    if not client.nthreads():
        say("The cluster has no workers yet. Waiting for one.")
    # No worker can take this task. An adaptive cluster starts a worker for it whenever it has none.
    demand = client.submit(int, resources={"zerorl-demand": 1}, pure=False)
    while waiting or busy:
        if client.status != "running":
            raise OSError("the connection was lost")
        workers, ended = client.nthreads(), []
        for worker, (job, future, _, progress) in list(busy.items()):
            if future.status == "finished" or (future.status == "error" and worker in workers):
                ended.append((job, future.result() if future.status == "finished" else brief(future.exception())))
            elif worker in workers:
                continue
            else:
                losses[job.label] = 0 if _progress(job) > progress else losses[job.label] + 1
                if losses[job.label] < ATTEMPTS:
                    say(f"{job.label}: its worker was lost. It will resume on another.")
                    waiting.appendleft(job)
                else:
                    ended.append((job, f"It lost its worker {ATTEMPTS} times in a row without reaching a checkpoint."))
            future.cancel()
            del busy[worker]
        for worker in [worker for worker in workers if worker not in busy][: len(waiting)]:
            taken = {attempt.slot for other, attempt in busy.items() if _host(other) == _host(worker)}
            job, slot = waiting.popleft(), next(slot for slot in count() if slot not in taken)
            progress = _progress(job)
            busy[worker] = _Attempt(
                job, client.submit(_on_worker, job, slot, workers=[worker], pure=False), slot, progress
            )
        yield ended
        time.sleep(0.5)
    demand.cancel()


def _host(address: str) -> str | None:
    return urlsplit(address).hostname


def _progress(job: Job) -> int:
    """The time of the latest file from which the run could resume."""
    run = RunFolder(job.out)
    files = [run.checkpoint, *run.path.glob("*/checkpoint-*/trainer_state.json")]
    files += run.shared.glob("sft-*/trainer/checkpoint-*/trainer_state.json") if run.shared else []
    return max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)


def _on_worker(job: Job, slot: int) -> str | None:
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    # Dask gives its workers' children one thread, and cannot stop a task that is running.
    return run_job(job, _threads(worker.state.nthreads) | _own_gpus(job, slot), lambda: task.state == "cancelled")


def _own_gpus(job: Job, slot: int) -> dict[str, str]:
    """Workers on one machine may all see all of its GPUs. Each run there takes those of its slot."""
    if job.spec["device"] not in ("auto", "cuda") or len(gpus := sorted(_gpus())) <= (each := job.spec["processes"]):
        return {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus[(slot * each + i) % len(gpus)] for i in range(each))}


def _threads(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def _gpus() -> list[str]:
    import torch

    found, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:found] if visible else list(map(str, range(found)))
