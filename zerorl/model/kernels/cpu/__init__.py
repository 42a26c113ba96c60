"""Numba kernels for a CPU. They compute in float32, and read and write bfloat16 as its 16 bits.

They use no fast-math and sum in a fixed order, so a result depends neither on the number of threads nor on whether the
code came from Numba's cache on disk. They run on torch's own threads where the two libraries share OpenMP.
"""

import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from zerorl.model.kernels import thread

MOST_THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
_current = threading.local()
"""Numba keeps its count for each calling thread."""
_njit: Any = partial(numba.njit, error_model="numpy", cache=True)
compiled = _njit(no_cpython_wrapper=True)
"""For a function that only kernels call."""


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function with a `prange` loop. It is called with tensors, and runs on as many threads as torch does.

    An output must be contiguous. An input that is not gets copied.
    """
    launch = _njit(function, parallel={"numpy": False, "setitem": False, "fusion": False})  # Only `prange`.

    @wraps(function)
    def call(*arguments: Any) -> None:
        if thread.only_allocates:
            return
        if getattr(_current, "threads", 0) != (threads := torch.get_num_threads()):
            numba.set_num_threads(min(threads, MOST_THREADS))
            torch.set_num_threads(threads)  # Numba's first use sets OpenMP's count, which is torch's too.
            _current.threads = threads
        launch(*[as_array(value) if isinstance(value, Tensor) else value for value in arguments])

    return call


def as_array(tensor: Tensor) -> np.ndarray:
    """It shares the memory of a contiguous tensor. Reshaping an array costs a fraction of what a tensor's does."""
    if thread.only_allocates:
        return np.broadcast_to(0, tensor.shape)
    tensor = (tensor.detach() if tensor.requires_grad else tensor).contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
