"""What a rehearsal knows of the machine that a run is meant for, which need not be this one."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from zerorl.errors import ZerorlError
from zerorl.model.fake_tensors import MemoryMeter
from zerorl.model.hardware import Hardware, cuda_precision

GPUS = {"t4": (15, 7), "l4": (22.5, 8), "a100": (40, 8), "h100": (79.6, 9)}
"""Each one's memory in GiB, and its major compute capability."""
CUDA_CONTEXT = 500 * 10**6
USABLE_SHARE = 0.95
"""The rest is left for the gaps between the blocks of torch's allocator."""
FEWEST_ROWS = 8


@dataclass(frozen=True)
class Machine:
    name: str
    kind: str
    dtype: torch.dtype
    memory: int
    has_triton_kernels: bool
    gpus: int = 1

    @property
    def usable_memory(self) -> int:
        return int(USABLE_SHARE * self.memory) - CUDA_CONTEXT if self.kind == "cuda" else self.memory


def this_machine(hardware: Hardware) -> Machine:
    name = hardware.describe()["name"] if hardware.kind == "cuda" else "CPU" if hardware.kind == "cpu" else "Mac's GPU"
    facts = hardware.kind, hardware.dtype, hardware.total_memory(), hardware.has_triton_kernels
    return Machine(f"this {name}", *facts, torch.cuda.device_count())


def named_gpu(name: str, precision: str) -> Machine:
    """One of `GPUS`, or by its size a card of NVIDIA's 30 series or later."""
    if size := re.fullmatch(r"([1-9]\d{0,3}) ?gb", name.lower()):
        label, (memory, generation) = f"a card of {size[1]} GB", (float(size[1]), 8)
    elif name.lower() in GPUS:
        label, (memory, generation) = f"one {name.upper()}", GPUS[name.lower()]
    else:
        raise ZerorlError(f"The GPU '{name}' is not known. Name {', '.join(GPUS)}, or a card by its size, as in 12gb.")
    dtype = getattr(torch, cuda_precision(generation) if precision == "auto" else precision)
    return Machine(label, "cuda", dtype, int(memory * 2**30), generation >= 8)


@dataclass(frozen=True)
class StandIn(Hardware):
    """Its tensors are fake ones of the CPU, and it chooses every size as `machine` would."""

    machine: Machine
    meter: MemoryMeter
    is_frugal: bool
    """Whether its batches are as small as running out of memory would make them."""
    has_matmul_kernel = False  # oneDNN's layout takes the same memory.

    @property
    def kind(self) -> str:
        return self.machine.kind

    @property
    def has_triton_kernels(self) -> bool:
        return self.machine.has_triton_kernels

    def total_memory(self) -> int:
        return self.machine.memory

    def free_memory(self) -> int:
        return 0 if self.is_frugal else max(0, self.machine.memory - CUDA_CONTEXT - self.meter.held)

    def batch_tokens(self, asked: int | None = None, max_new_tokens: int = 0) -> int:
        return 1 if self.is_frugal else super().batch_tokens(asked, max_new_tokens)

    def sampling_rows(self, config: Any, length: int, refills: bool = True) -> int:
        return FEWEST_ROWS if self.is_frugal else super().sampling_rows(config, length, refills)

    def tidy_memory(self) -> None:
        pass
