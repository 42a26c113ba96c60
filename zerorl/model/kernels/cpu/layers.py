"""What a layer does between its matrix multiplications, with the gradients, and the rounding of its weights."""

from functools import cache

import numpy as np
import torch
from numba import prange
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from zerorl.model.kernels import thread
from zerorl.model.kernels.cpu import as_array, compiled, kernel
from zerorl.model.kernels.cpu.arithmetic import F32, dot, exp
from zerorl.model.kernels.cpu.simd import load, read, store, stored, total

CHUNK = 32
"""A weight's gradient is summed over this many tokens by one thread, and then over the chunks."""


def add_and_normalize(stream, change, weight, eps, dtype):
    return _call(_AddAndNormalize, stream, change, weight.float(), F32(eps), dtype)


def rotate(qk, cos, sin, norms, eps):
    return _call(_Rotate, qk, cos, sin, torch.empty(0, qk.shape[3]) if norms is None else norms, F32(eps))


def swiglu(gate_up):
    return _call(_Swiglu, gate_up)


def round_bits(bits, thresholds):
    out = torch.empty_like(bits, dtype=torch.int16)
    if not thread.only_allocates:  # `Tensor.numpy` would pin storage that FSDP frees after use.
        _round_bits(np.from_dlpack(bits), thresholds, out)
    return out


def _call(function, *inputs):
    """Going through autograd would cost a decoding step more than the kernel does."""
    return function.apply(*inputs) if torch.is_grad_enabled() else function.forward(*inputs)


def _rows(tensor):
    return as_array(tensor).reshape(-1, tensor.shape[-1])


class _AddAndNormalize(Function):
    @staticmethod
    def forward(stream, change, weight, eps, dtype):
        summed, out = torch.empty(stream.shape), torch.empty(stream.shape, dtype=dtype)
        change = torch.zeros_like(out) if change is None else change
        _add_and_normalize(_rows(stream), _rows(change), weight, eps, _rows(summed), _rows(out))
        return summed, out

    @staticmethod
    def setup_context(context, inputs, output):
        _, change, weight, context.eps, _ = inputs
        context.has_change = change is not None
        context.save_for_backward(output[0], weight)

    @staticmethod
    @once_differentiable
    def backward(context, of_summed, of_out):
        summed, weight = context.saved_tensors
        of_stream, of_change = torch.empty(summed.shape), torch.empty(summed.shape, dtype=of_out.dtype)
        of_weight = torch.zeros(-(-len(_rows(summed)) // CHUNK), len(weight))
        rows = map(_rows, (summed, of_summed, of_out, of_stream, of_change))
        _normalize_gradient(*rows, weight, context.eps, of_weight)
        return of_stream, of_change if context.has_change else None, of_weight.sum(0), None, None


@compiled
def _inverse_rms(squares, width, eps):
    return F32(1) / np.sqrt(squares / F32(width) + eps)


@kernel
def _add_and_normalize(stream, change, weight, eps, summed, out):
    for row in prange(len(stream)):
        x = summed[row]
        for i in range(len(x)):
            x[i] = stream[row, i] + read(change[row, i])
        scale = _inverse_rms(dot(x, x), len(x), eps)
        for i in range(len(x)):
            out[row, i] = stored(x[i] * scale * weight[i], out)


@kernel
def _normalize_gradient(summed, of_summed, of_out, of_stream, of_change, weight, eps, of_weight):
    for chunk in prange(len(of_weight)):
        for row in range(chunk * CHUNK, min(len(summed), (chunk + 1) * CHUNK)):
            x, gradient = summed[row], of_stream[row]
            scale = _inverse_rms(dot(x, x), len(x), eps)
            for i in range(len(x)):
                scaled = read(of_out[row, i]) * scale
                of_weight[chunk, i] += scaled * x[i]
                gradient[i] = scaled * weight[i]
            along_x = dot(gradient, x) * scale * scale / F32(len(x))
            for i in range(len(x)):
                gradient[i] += of_summed[row, i] - x[i] * along_x
                of_change[row, i] = stored(gradient[i], of_change)


class _Rotate(Function):
    @staticmethod
    def forward(qk, cos, sin, norms, eps):
        out = torch.empty(qk.shape, dtype=qk.dtype)
        _rotation(qk.shape[3])[0](qk, cos, sin, norms, eps, out)
        return out

    @staticmethod
    def setup_context(context, inputs, output):
        qk, cos, sin, norms, context.eps = inputs
        context.save_for_backward(qk if len(norms) else qk.new_empty(0, 0, 0, 0), cos, sin, norms)

    @staticmethod
    @once_differentiable
    def backward(context, of_out):
        qk, cos, sin, norms = context.saved_tensors
        of_qk = torch.empty(of_out.shape, dtype=of_out.dtype)
        of_norms = torch.zeros(-(-of_out.shape[:2].numel() // CHUNK), *norms.shape)
        _rotation(of_out.shape[3])[1](qk, cos, sin, norms, context.eps, of_out, of_qk, of_norms)
        return of_qk, None, None, of_norms.sum(0), None


@cache
def _rotation(width):
    """The kernels of the rotation and of its gradient, for heads of one width. `a` and `b` are a head's halves."""
    half = width // 2

    @kernel
    def forward(qk, cos, sin, norms, eps, out):
        batch, tokens, heads, _ = qk.shape
        for task in prange(batch * tokens):
            row, token = divmod(np.int64(task), tokens)
            cos_a, cos_b = load(cos, (row, token), half), load(cos, (row, token, 0, half), half)
            sin_a, sin_b = load(sin, (row, token), half), load(sin, (row, token, 0, half), half)
            for head in range(heads):
                a, b = load(qk, (row, token, head), half), load(qk, (row, token, head, half), half)
                if len(norms):
                    scale = _inverse_rms(total(a * a + b * b), width, eps)
                    a, b = a * scale * load(norms, (head,), half), b * scale * load(norms, (head, half), half)
                store(out, (row, token, head), a * cos_a + b * sin_a)
                store(out, (row, token, head, half), b * cos_b + a * sin_b)

    @kernel
    def backward(qk, cos, sin, norms, eps, of_out, of_qk, of_norms):
        batch, tokens, heads, _ = of_out.shape
        for chunk in prange(len(of_norms)):
            for task in range(chunk * CHUNK, min(batch * tokens, (chunk + 1) * CHUNK)):
                row, token = divmod(task, tokens)
                cos_a, cos_b = load(cos, (row, token), half), load(cos, (row, token, 0, half), half)
                sin_a, sin_b = load(sin, (row, token), half), load(sin, (row, token, 0, half), half)
                for head in range(heads):
                    out_a, out_b = load(of_out, (row, token, head), half), load(of_out, (row, token, head, half), half)
                    of_a, of_b = out_a * cos_a + out_b * sin_b, out_b * cos_b + out_a * sin_a
                    if len(norms):
                        a, b = load(qk, (row, token, head), half), load(qk, (row, token, head, half), half)
                        scale = _inverse_rms(total(a * a + b * b), width, eps)
                        a, b = a * scale, b * scale
                        store(of_norms, (chunk, head), load(of_norms, (chunk, head), half) + of_a * a)
                        store(of_norms, (chunk, head, half), load(of_norms, (chunk, head, half), half) + of_b * b)
                        of_a, of_b = of_a * load(norms, (head,), half), of_b * load(norms, (head, half), half)
                        along = total(of_a * a + of_b * b) / F32(width)
                        of_a, of_b = (of_a - a * along) * scale, (of_b - b * along) * scale
                    store(of_qk, (row, token, head), of_a)
                    store(of_qk, (row, token, head, half), of_b)

    return forward, backward


class _Swiglu(Function):
    @staticmethod
    def forward(gate_up):
        out = gate_up.new_empty(*gate_up.shape[:-1], width := gate_up.shape[-1] // 2)
        _swiglu(as_array(gate_up).reshape(-1, 2, width), _rows(out))
        return out

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs)

    @staticmethod
    @once_differentiable
    def backward(context, of_out):
        (gate_up,), shape = context.saved_tensors, (-1, 2, of_out.shape[-1])
        of_gate_up = gate_up.new_empty(gate_up.shape)
        _swiglu_gradient(gate_up.reshape(shape), _rows(of_out), of_gate_up.view(shape))
        return of_gate_up


@kernel
def _swiglu(gate_up, out):
    for row in prange(len(out)):
        for i in range(out.shape[1]):
            gate = read(gate_up[row, 0, i])
            out[row, i] = stored(gate / (F32(1) + exp(-gate)) * read(gate_up[row, 1, i]), out)


@kernel
def _swiglu_gradient(gate_up, of_out, out):
    for row in prange(len(out)):
        for i in range(out.shape[2]):
            gate, up = read(gate_up[row, 0, i]), read(gate_up[row, 1, i])
            sigmoid = F32(1) / (F32(1) + exp(-gate))
            gated = read(of_out[row, i]) * sigmoid
            out[row, 0, i] = stored(gated * up * (F32(1) + gate * (F32(1) - sigmoid)), out)
            out[row, 1, i] = stored(gated * gate, out)


@kernel
def _round_bits(bits, thresholds, out):
    period = len(thresholds)
    for piece in prange((len(bits) + period - 1) // period):
        source, target = bits[piece * period : (piece + 1) * period], out[piece * period : (piece + 1) * period]
        for i in range(len(source)):
            target[i] = np.int32(source[i] + thresholds[i]) >> 16
