"""Use a CPU well: reuse freed memory, and take as many threads as there are free cores."""

import ctypes
import math
import os
import platform
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

INTERVAL = 0.25  # seconds
GROWTH = 1.2
"""The heap is trimmed once the process is this many times as large as in the first step after the last trim."""
PATIENCE = 8
"""Steps between two trims at least, unless memory is short. A trim makes the next step a second slower."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@dataclass
class _State:
    checked: float = -math.inf
    others: float = 0.0
    """The processor seconds that other processes had used by then."""
    most_threads: int = 0
    threads: int = 0
    """The number that was last set here. Any other is the user's, and becomes `most_threads`."""
    usual_bytes: float | None = None
    steps: int = 0
    keeps_memory: bool = False


_state = _State()


def share_cores() -> None:
    """Call this often. Waiting threads spin, which is fast on a free core and stalls every thread on a busy one."""
    if (now := time.monotonic()) - _state.checked < INTERVAL:
        return
    if torch.get_num_threads() != _state.threads:
        _state.most_threads = _state.threads = torch.get_num_threads()
    times = psutil.cpu_times(percpu=True)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    ours = [times[core] for core in cores if core < len(times)]
    others = sum(core.user + core.system + getattr(core, "nice", 0) for core in ours) - time.process_time()
    free = min(len(cores) - (others - _state.others) / (now - _state.checked), _quota())
    _state.checked, _state.others = now, others
    if (threads := max(1, min(_state.most_threads, round(free)))) != _state.threads:
        torch.set_num_threads(threads)
        _state.threads = threads


def reuse_memory() -> None:
    """Call this once a step. glibc would otherwise give each large tensor new pages, which the kernel must zero.

    oneDNN keeps a small record for each shape of matrix. These land between the freed tensors and leave gaps that the
    next tensors do not fit, so the gaps are given back whenever the process has grown.
    """
    if not _glibc:
        return
    if not _state.keeps_memory and not any(name.startswith("MALLOC_") for name in os.environ):
        _state.keeps_memory = True
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    resident, _state.steps = psutil.Process().memory_info().rss, _state.steps + 1
    if _state.usual_bytes is None:
        _state.usual_bytes = resident
    has_grown = _state.steps > PATIENCE and resident > GROWTH * _state.usual_bytes
    if has_grown or psutil.virtual_memory().available < resident / 2:
        _glibc.malloc_trim(0)
        _state.usual_bytes, _state.steps = None, 0


def release_cpu() -> None:
    """After a run, give back its memory, and leave the allocator and the number of threads as usual."""
    if _state.most_threads and torch.get_num_threads() == _state.threads:
        torch.set_num_threads(_state.most_threads)
    if _glibc and _state.keeps_memory:  # These are the values at which glibc's own tuning ends.
        for setting, value in ((M_MMAP_MAX, 65536), (M_MMAP_THRESHOLD, 2**25), (M_TRIM_THRESHOLD, 2**26)):
            _glibc.mallopt(setting, value)
        _glibc.malloc_trim(0)
    vars(_state).update(vars(_State()))


def _quota() -> float:
    """The cores that a container may use."""
    with suppress(OSError, ValueError):
        allowed, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return allowed / period
    return math.inf
