"""Decoding's matrix multiplications, for a CPU with AVX-512's bfloat16 instructions.

A batch of a few dozen rows needs about as long to read the weights as to multiply by them. oneDNN does one after the
other. This kernel prefetches the next weights while it multiplies, and its layout is quicker to make at every step.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from zerorl.model.kernels.cpu import as_array, kernel
from zerorl.model.kernels.cpu.simd import add_pair_products, load, prefetch, store

PANEL = 64
"""The outputs that are computed together. For four rows, their sums take half of the processor's registers."""


class PackedLinear:
    """`functional.linear` in bfloat16, with no gradient, for an even number of inputs.

    The weight is held as [panels, pairs of inputs, PANEL].
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        (self.outputs, self.inputs), self.spare = weight.shape, -len(weight) % PANEL
        weight = pad(weight, (0, 0, 0, self.spare)) if self.spare else weight.contiguous()
        pairs = weight.view(torch.int32).unflatten(0, (-1, PANEL))
        self.panels = torch.empty(pairs.mT.shape, dtype=torch.int32).numpy()
        self.bias = pad(torch.zeros(self.outputs) if bias is None else bias.detach().float(), (0, self.spare)).numpy()
        _transpose(pairs, self.panels)

    def __call__(self, x: Tensor) -> Tensor:
        out = torch.empty(*x.shape[:-1], len(self.bias), dtype=torch.bfloat16)
        rows = as_array(out).reshape(-1, len(self.bias))
        _multiply(as_array(x.bfloat16()).reshape(len(rows), self.inputs).view(np.int32), self.panels, self.bias, rows)
        return out[..., : self.outputs].contiguous() if self.spare else out


@kernel
def _transpose(source, target):
    for panel in prange(len(source)):
        for pair in range(source.shape[2]):
            for output in range(PANEL):
                target[panel, pair, output] = source[panel, output, pair]


@kernel
def _multiply(x, panels, bias, out):
    rows, pairs = x.shape
    for task in prange(len(panels)):
        panel = np.int64(task)
        for a in range(0, rows, 4):
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            of_a = of_b = of_c = of_d = load(bias, (panel * PANEL,), PANEL)
            for pair in range(pairs):
                # Each of the first four blocks of rows fetches a quarter of the next panel, a cache line at a time.
                prefetch(panels, (panel + 1, 0, 16 * (min(a // 4, 3) * pairs + pair)))
                of_a = add_pair_products(panels, (panel, pair), x[a, pair], of_a)
                of_b = add_pair_products(panels, (panel, pair), x[b, pair], of_b)
                of_c = add_pair_products(panels, (panel, pair), x[c, pair], of_c)
                of_d = add_pair_products(panels, (panel, pair), x[d, pair], of_d)
            store(out, (a, panel * PANEL), of_a)
            store(out, (b, panel * PANEL), of_b)
            store(out, (c, panel * PANEL), of_c)
            store(out, (d, panel * PANEL), of_d)
