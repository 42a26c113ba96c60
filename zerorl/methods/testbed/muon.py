"""Muon (Jordan et al., 2024), which takes a small transformer past its plateaus in far fewer steps than Adam does.

`torch.optim.Muon` always orthogonalises in bfloat16, which most laptops emulate at a small part of their speed.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95


class Muon(torch.optim.Optimizer):
    """Its updates are scaled to the size of Adam's (Liu et al., 2025), so that the two can share a learning rate."""

    def __init__(self, matrices: Sequence[nn.Parameter], lr: float, dtype: torch.dtype) -> None:
        self.dtype = dtype
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        super().__init__([{"params": [m for m in matrices if m.shape == shape]} for shape in shapes], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            gradient = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradient))
            nesterov = gradient.lerp_(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            updates = orthogonalize(nesterov.to(self.dtype))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.sub_(update, alpha=0.2 * group["lr"] * max(matrix.shape) ** 0.5)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of [count, rows, columns] near to 1, by five steps of Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
