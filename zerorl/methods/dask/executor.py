"""Give a study's runs to the workers of a Dask cluster."""

import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from zerorl.extend import ZerorlError, brief
from zerorl.extend.running import Ended, Job, JobRunner, RunFolder, thread_limits, visible_gpus
from zerorl.extend.system import say

ATTEMPTS = 3
CONNECT_SECONDS = 15


class _Attempt(NamedTuple):
    job: Job
    future: Any
    slot: int
    """Tells it from the other attempts that are under way on its machine."""
    progress: int
    """What `_progress` gave when it began."""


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
    with closing(JobRunner(thread_limits(worker.state.nthreads) | _own_gpus(job, slot))) as runner:
        return runner.run(job, lambda: task.state == "cancelled")


def _own_gpus(job: Job, slot: int) -> dict[str, str]:
    """Workers on one machine may all see all of its GPUs. Each run there takes those of its slot."""
    if job.spec["device"] not in ("auto", "cuda") or len(gpus := sorted(visible_gpus())) <= (
        each := job.spec["processes"]
    ):
        return {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus[(slot * each + i) % len(gpus)] for i in range(each))}
