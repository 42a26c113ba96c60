"""Kernels: Triton's for a CUDA GPU, and Numba's for a CPU. Each fuses the operations of a function in PyTorch.

The function in PyTorch is the definition: it runs where there is no kernel, and the tests hold each kernel to it.
Triton comes with torch's CUDA builds. Both libraries are imported only when a kernel is first needed.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from zerorl.errors import brief
from zerorl.system.progress import say

Function = TypeVar("Function", bound=Callable[..., Any])


class _Thread(threading.local):
    only_allocates = False


thread = _Thread()


@contextmanager
def only_allocating() -> Iterator[None]:
    """Have a CPU's kernels make their outputs and compute nothing, as fake tensors need."""
    thread.only_allocates = True
    try:
        yield
    finally:
        thread.only_allocates = False


def has_kernel(module: str, on_gpu: bool = True) -> Callable[[Function], Function]:
    """Where kernels run, call the function of the same name in `cpu/<module>.py` or `cuda/<module>.py` instead."""

    def decorate(definition: Function) -> Function:
        @cache
        def kernel(package: str) -> Any:
            return getattr(import_module(f"{__name__}.{package}.{module}"), definition.__name__)

        @wraps(definition)
        def call(first: Tensor, *rest: Any) -> Any:
            if on_gpu and run_on(first.device):
                with torch.cuda.device_of(first):  # Triton launches on the current GPU, wherever its tensors are.
                    return kernel("cuda")(first, *rest)
            return (kernel("cpu") if first.is_cpu and not _in_float16(first, *rest) else definition)(first, *rest)

        return cast(Function, call)

    return decorate


def _in_float16(*arguments: Any) -> bool:
    """Numba has no float16. A CPU then runs the definitions, as a T4 does."""
    autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return any(getattr(value, "dtype", value) is torch.float16 for value in (autocast, *arguments))


@cache
def run_on(device: torch.device) -> bool:
    """Triton's kernels need an NVIDIA GPU no older than Ampere, and Triton needs a C compiler."""
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    try:
        with torch.cuda.device(device):
            import_module(f"{__name__}.cuda.layers").swiglu(torch.ones(1, 32, device=device))
    except Exception as error:  # A missing compiler, header or library each raises a type of its own.
        say(f"Warning: Triton cannot run here ({brief(error)}), so sampling and training use slower code.")
        return False
    return True
