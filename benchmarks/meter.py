"""Seconds, counts and peak memory for each step. Both sides of `step.py` use it, so it does not import zerorl."""

import resource
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Meter:
    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.steps: list[dict[str, float]] = []
        self.now: Any = Counter()
        self.start = self.clock()

    def clock(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        start = self.clock()
        yield
        self.now[part] += self.clock() - start

    def end_step(self) -> None:
        seconds = self.clock() - self.start
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = torch.cuda.max_memory_allocated() if self.on_gpu else resident
        update = seconds - self.now["sampling"] - self.now["grading"]
        self.steps.append({**self.now, "step": seconds, "update": update, "peak": peak / 2**30})
        self.now, self.start = Counter(), self.clock()
