"""How a run shares a CPU."""

import subprocess
import sys
import time
from collections import namedtuple

import psutil
import pytest
import torch

from zerorl.model import cpu


def test_threads_follow_the_free_cores_up_to_the_users_number_and_are_put_back(monkeypatch):
    clock, chosen, times = {"now": 1e9, "others": 0.0}, [3], namedtuple("Times", "user system")
    cpu.release_cpu()
    monkeypatch.setattr(time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(time, "process_time", lambda: 0)
    monkeypatch.setattr(cpu, "_quota", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [times(clock["others"] / 4, 0)] * 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: chosen[-1])
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    for busy in (0, 0, 2, 4, 1, 2):
        clock |= {"now": clock["now"] + 1, "others": clock["others"] + busy}
        cpu.share_cores()
    cpu.release_cpu()
    assert chosen == [3, 2, 1, 3, 2, 3]


@pytest.mark.slow
def test_a_kernel_leaves_the_number_of_threads_alone():
    code = "import torch; from zerorl.model.decoder import swiglu; torch.set_num_threads(1); swiglu(torch.ones(1, 2));"
    subprocess.run([sys.executable, "-c", code + "assert torch.get_num_threads() == 1"], check=True)
