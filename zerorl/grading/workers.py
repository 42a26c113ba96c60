"""Run symbolic comparisons in processes that can be killed.

An alarm signal cannot stop arithmetic inside C and cannot be set from a thread. `multiprocessing` would import the
caller's main module again, which notebooks and unguarded scripts do not survive. So a worker is a plain subprocess.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

TIME_LIMIT = 1.5
"""Seconds of symbolic work for one verdict. Starting a worker and waiting for a free one do not count."""
START_LIMIT = 120
CACHED = 50_000


class GraderError(Exception):
    """The comparison failed, so nothing is known about the answer."""


class GraderTimeoutError(GraderError):
    pass


class Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("symbolic.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C is for the caller to handle
        )
        self.lines: SimpleQueue[str] = SimpleQueue()
        self.ready = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put("")

    def wait_until_ready(self) -> None:
        if not self.ready:
            self._reply(START_LIMIT)
            self.ready = True

    def ask(self, answer: str, gold: str, seconds: float) -> bool:
        assert self.process.stdin
        with suppress(OSError):  # a dead worker is found out below
            print(json.dumps([answer, gold]), file=self.process.stdin, flush=True)
        reply = self._reply(seconds)
        if isinstance(reply, bool):
            return reply
        raise GraderError("it reached the memory limit" if reply == "MemoryError" else f"it raised {reply}")

    def _reply(self, seconds: float) -> object:
        try:
            line = self.lines.get(timeout=max(seconds, 0))
        except Empty:
            raise GraderTimeoutError from None
        if not line:
            raise GraderError("its process ended" if self.ready else "its process did not start")
        return json.loads(line)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()


class Pool:
    """Workers start when first needed, one for each thread that is waiting, up to the number of cores."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.idle: list[Worker] = []
        self.slots = threading.Semaphore(min(os.cpu_count() or 1, 8))
        self.known: dict[tuple[str, str], bool] = {}

    def compare(self, answer: str, gold: str, seconds: float) -> tuple[bool, float]:
        """Whether the two are equal, and the seconds that it took to find out."""
        if (known := self.known.get((answer, gold))) is not None:
            return known, 0.0
        with self.slots:
            worker = self._take()
            try:
                worker.wait_until_ready()
                start = time.monotonic()
                equal = worker.ask(answer, gold, seconds)
            except BaseException:  # also Ctrl-C, after which the worker's next reply would answer the wrong question
                worker.kill()
                raise
            self.idle.append(worker)
        if len(self.known) >= CACHED:
            self.known = {}
        self.known[answer, gold] = equal
        return equal, time.monotonic() - start

    def _take(self) -> Worker:
        with suppress(IndexError):
            while (worker := self.idle.pop()).process.poll() is not None:
                worker.kill()
            return worker
        try:
            return Worker()
        except OSError as error:
            raise GraderError(f"its process did not start ({error.strerror})") from error

    def close(self) -> None:
        while self.idle:
            self.idle.pop().kill()


POOL = Pool()
atexit.register(POOL.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)  # a forked child must not talk over its parent's pipes


class Budget:
    """Symbolic comparison with one time limit over all the calls that a verdict needs."""

    def __init__(self) -> None:
        self.seconds = TIME_LIMIT
        self.used = False

    def __call__(self, answer: str, gold: str) -> bool:
        self.used = True
        equal, spent = POOL.compare(answer, gold, self.seconds)
        self.seconds -= spent
        return equal
