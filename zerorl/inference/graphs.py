"""Replay a decoding step as a CUDA graph, so that it costs one launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def replaying(step: Callable[[int], None], device: torch.device) -> Iterator[Callable[[int], None]]:
    """`step`, captured as a CUDA graph for each size. The GPU goes on with the steps before while one is captured.

    cuBLAS cannot start within a capture, so the model must have run in this thread, as it has to read the prompts.
    """
    if device.type != "cuda":
        yield step
        return
    graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def replay(size: int) -> None:
        if size not in graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(_capture_stream(device)):
                # Triton may load a kernel during a capture, and other threads, such as NCCL's, go on calling CUDA.
                graph.capture_begin(pool, capture_error_mode="relaxed")
                try:
                    step(size)
                finally:
                    graph.capture_end()
            graphs[size] = graph
        graphs[size].replay()

    with torch.cuda.device(device):
        torch.cuda.empty_cache()  # A graph's memory cannot come from what torch has set aside.
        pool = torch.cuda.graph_pool_handle()
        try:
            yield replay
        finally:
            graphs.clear()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has met, so every capture uses the same one."""
    return torch.cuda.Stream(device)
