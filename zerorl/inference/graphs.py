"""Replay a decoding step as a CUDA graph, so that it costs one launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def replaying(step: Callable[[int], None], device: torch.device) -> Iterator[Callable[[int], None]]:
    """`step`, captured as a CUDA graph for each size. Its first call at a size runs as it is, and compiles kernels."""
    if device.type != "cuda":
        yield step
        return
    graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def replay(size: int) -> None:
        if size in graphs:
            return graphs[size].replay()
        step(size)
        graphs[size] = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's, may go on calling CUDA during a capture.
        with torch.cuda.graph(graphs[size], pool, _capture_stream(device), capture_error_mode="thread_local"):
            step(size)

    with torch.cuda.device(device):
        pool = torch.cuda.graph_pool_handle()
        try:
            yield replay
        finally:
            graphs.clear()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has met, so every capture uses the same one."""
    return torch.cuda.Stream(device)
