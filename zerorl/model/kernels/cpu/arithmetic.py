"""The exponential, and reductions over a row. The note in `simd.py` on Numba's cache applies here too."""

import numpy as np

from zerorl.model.kernels.cpu import compiled
from zerorl.model.kernels.cpu.simd import LANES, bitcast, load, multiply_add, read, total, zeros

F32 = np.float32


@compiled
def exp(x):
    """Unlike libm's, this can be vectorised. Its relative error is 2e-7 near 0, and it gives 0 below -87."""
    clipped = F32(-87) if x < F32(-87) else F32(87) if x > F32(87) else x
    power = np.floor(multiply_add(clipped, 1.44269504, 0.5))
    r = multiply_add(power, -0.693147181, clipped)
    tail = multiply_add(multiply_add(multiply_add(1 / 720, r, 1 / 120), r, 1 / 24), r, 1 / 6)
    series = multiply_add(multiply_add(multiply_add(tail, r, 1 / 2), r, 1.0), r, 1.0)
    return F32(0) if x < F32(-87) else series * bitcast(np.int32((np.int32(power) + 127) << 23))


@compiled
def dot(a, b):
    sums, whole = zeros(LANES), len(a) - len(a) % LANES
    for i in range(0, whole, LANES):
        sums = multiply_add(load(a, (i,), LANES), load(b, (i,), LANES), sums)
    result = total(sums)
    for i in range(whole, len(a)):
        result += a[i] * b[i]
    return result


@compiled
def row_sum(values):
    sums, whole = zeros(LANES), len(values) - len(values) % LANES
    for i in range(0, whole, LANES):
        sums = sums + load(values, (i,), LANES)
    result = total(sums)
    for i in range(whole, len(values)):
        result += values[i]
    return result


@compiled
def row_max(values):
    """Floats are compared as integers of the same order, whose maximum the compiler will vectorise."""
    highest = np.int32(-(2**31))
    for i in range(len(values)):
        bits = bitcast(read(values[i]))
        highest = max(highest, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return bitcast(np.int32(highest ^ ((highest >> 31) & 0x7FFFFFFF)))


@compiled
def softmax(values):
    """In place."""
    highest = row_max(values)
    for i in range(len(values)):
        values[i] = exp(values[i] - highest)
    scale = F32(1) / row_sum(values)
    for i in range(len(values)):
        values[i] *= scale
