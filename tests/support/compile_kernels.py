"""Compile every kernel for the GPU whose compute capability is given, on a machine that has none. Prints their names.

Triton's interpreter accepts much that its compiler does not. `test_kernels.py` runs this in a process of its own.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from zerorl.model.kernels.cuda import attention, layers, vocabulary

MOST_SHARED_BYTES = 99 * 1024  # This is what a block may have on the smallest Ampere GPUs.
launch = JITFunction.run


def compile_only(kernel, *arguments, warmup, **options):
    assert launch(kernel, *arguments, warmup=True, **options).metadata.shared <= MOST_SHARED_BYTES
    print(kernel.__name__)


def half(*shape):
    return torch.zeros(shape, dtype=torch.bfloat16)


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    calls = {"get_current_device": lambda: 0, "get_current_stream": lambda _: 0, "get_current_target": lambda: target}
    triton.runtime.driver.set_active(SimpleNamespace(**calls))
    JITFunction.run = compile_only

    for rows, heads, width, window in [(256, 14, 64, None), (8, 12, 128, 4096)]:
        new, spans = half(rows, 2, width), torch.zeros(rows, 4, dtype=torch.long)
        attention.attend_to_spans(half(rows, heads, width), new, new, half(2, 2, 1000, width), spans, 0.1, window)
    exact = torch.zeros(8, 2, 128)
    attention.attend_to_spans(exact, exact, exact, torch.zeros(2, 2, 1000, 128), spans, 0.1, None)
    for change, norms in [(None, None), (half(2, 896), torch.zeros(16, 64))]:
        stream, qk = torch.zeros(2, 896, requires_grad=True), half(2, 1, 16, 64).requires_grad_()
        layers.add_and_normalize(stream, change, half(896), 1e-6, torch.bfloat16)[1].sum().backward()
        layers.rotate(qk, half(2, 1, 1, 64), half(2, 1, 1, 64), norms, 1e-6).sum().backward()
    layers.swiglu(half(2, 2 * 4864).requires_grad_()).sum().backward()
    layers.round_bits(torch.zeros(5000, dtype=torch.int32), torch.zeros(131_071, dtype=torch.int32))
    for temperature in (0, 1):
        vocabulary.draw_tokens(half(2, 151_936), torch.zeros(2), temperature)
    logits, places = half(2, 151_936).requires_grad_(), torch.arange(2)
    vocabulary.score_tokens(logits, lambda x: x, places, places, 151_665, 1.0, True).sum().backward()
