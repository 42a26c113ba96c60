"""Run real code on tensors that have shapes and no values, and count the bytes that it holds.

Weights, and all that is computed from them, are torch's fake tensors. Token ids, positions and masks stay real, so
the code takes the turns that it would take. torch's own `MemTracker` follows one pass of one module, and not a run.
"""

import math
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
META = torch.device("meta")
READS_A_VALUE = (aten._local_scalar_dense.default, aten.item.default, aten.is_nonzero.default)


class OverLimitError(Exception):
    pass


class MemoryMeter(TorchDispatchMode):
    """Within it, `torch.empty` of floats is fake. Any fake number reads as 0, and any fake condition as true."""

    def __init__(self, limit: float = math.inf) -> None:
        super().__init__()
        self.limit = limit
        self.fake_mode = _SharedFakeMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.held = self.peak = 0
        self._storages: set[int] = set()

    def take_peak(self) -> int:
        """The most bytes that were held since the last call."""
        peak, self.peak = self.peak, self.held
        return peak

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = self._run(operation, arguments, options or {}, is_fake=FakeTensor in types)
        for tensor in (result,) if isinstance(result, Tensor) else tree_leaves(result):
            if isinstance(tensor, Tensor) and not tensor.is_meta:
                self._count(tensor.untyped_storage())
        return result

    def _run(self, operation: Any, arguments: Any, options: dict[str, Any], is_fake: bool) -> Any:
        if operation is aten.empty.memory_format and options.get("device") != META:
            if not (options.get("dtype") or torch.float32).is_floating_point:
                return aten.zeros(*arguments, dtype=options["dtype"])
            with self.fake_mode:
                return operation(*arguments, **options)
        if not is_fake:
            return operation(*arguments, **options)
        first = arguments[0]
        if operation in READS_A_VALUE:
            return True if first.dtype == torch.bool else 0.0 if first.is_floating_point() else 0
        if operation._schema.is_mutable and type(first) is Tensor:  # A real tensor keeps its values.
            return first
        if operation is aten._grouped_mm.default:  # A mixture of experts. torch's fake of this takes only bfloat16.
            second, offsets = arguments[1:3]
            return first.new_empty(*([len(offsets)] if second.ndim == 2 else []), len(first), second.shape[-1])
        if operation.name() == "mkldnn::_reorder_linear_weight":
            return first.clone()
        return operation(*arguments, **options)

    def _count(self, storage: Any) -> None:
        if (key := storage._cdata) not in self._storages:
            self._storages.add(key)
            self.held += (size := storage.nbytes())
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._free, key, size).atexit = False
            if self.held > self.limit:
                raise OverLimitError

    def _free(self, key: int, size: int) -> None:
        self._storages.discard(key)
        self.held -= size


class _SharedFakeMode(FakeTensorMode):
    def __deepcopy__(self, memo: object) -> Any:
        """A copy of a model computes together with the original."""
        return self


def materialize(skeleton: nn.Module) -> None:
    """Within a meter, give a model from the meta device fake weights. Those that are tied stay so."""
    made: dict[Tensor, Tensor] = {}
    for module in skeleton.modules():
        for name, own in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            if hasattr(own, "quant_type"):
                made[own] = _quantized(own)
            elif own.is_meta and own not in made:
                fake = torch.empty(own.shape, dtype=own.dtype)
                made[own] = nn.Parameter(fake, own.requires_grad) if isinstance(own, nn.Parameter) else fake
            setattr(module, name, made.get(own, own))


def _quantized(weight: Any) -> nn.Parameter:
    """bitsandbytes' own class of parameter cannot be fake, and its layers need only the `quant_state`."""
    from bitsandbytes.functional import quantize_4bit

    form = {"quant_type": weight.quant_type, "compress_statistics": weight.compress_statistics}
    packed, state = quantize_4bit(torch.empty(weight.shape, dtype=torch.float16), **form)
    vars(parameter := nn.Parameter(packed, requires_grad=False)).update(quant_state=state)
    return parameter
