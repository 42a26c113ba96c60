"""Vectors of float32 for Numba, which by itself vectorises a sum only under fast-math. LLVM fits them to any CPU.

Numba's cache notices a change only to a kernel's own file. After changing this one, delete `__pycache__` beside it.
"""

import operator

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 32 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16
"""Two registers' worth, so that four running sums fill the processor's pipelines."""
FLOAT, INT32, INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)


class Vector(types.Type):
    """It has `+`, `-` and `*`, also with a number."""

    def __init__(self, lanes):
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.lanes))


@intrinsic(prefer_literal=True)
def zeros(_, lanes):
    kind = Vector(lanes.literal_value)
    return kind(lanes), lambda context, *_: context.get_constant_null(kind)


@intrinsic(prefer_literal=True)
def load(_, array, index, lanes):
    """`lanes` elements from `index` on. That is a tuple, whose last axes may be left out."""

    def generate(context, builder, signature, values):
        return _widened(builder, builder.load(_address(context, builder, signature, values, count), align=2))

    count = lanes.literal_value
    return Vector(count)(array, index, lanes), generate


@intrinsic
def store(_, array, index, vector):
    def generate(context, builder, signature, values):
        address = _address(context, builder, signature, values, vector.lanes)
        builder.store(_narrowed(builder, values[2], array), address, align=2)

    return types.none(array, index, vector), generate


@intrinsic
def prefetch(_, array, index):
    """Have the cache line at `index` brought from memory. No address is an error."""

    def generate(context, builder, signature, values):
        address = builder.bitcast(_address(context, builder, signature, values, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        # The flags ask to read, into the second level of the cache, data and not code.
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *map(INT32, (0, 2, 1))]
        )

    return types.none(array, index), generate


@intrinsic
def read(_, element):
    """An element of an array as float32."""
    return types.float32(element), lambda context, builder, _, values: _widened(builder, values[0])


@intrinsic
def stored(_, value, array):
    """A float32 as an element of `array`, rounded to the nearest."""
    return array.dtype(types.float32, array), lambda context, builder, _, values: _narrowed(builder, values[0], array)


@intrinsic
def bitcast(_, value):
    """From float32 to int32, or back."""
    kind = types.int32 if value == types.float32 else types.float32
    return kind(value), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(kind))


@intrinsic
def total(_, vector):
    def generate(context, builder, signature, values):
        part = values[0]
        while (count := part.type.count) % 2 == 0:
            halves = range(count // 2), range(count // 2, count)
            part = builder.fadd(*(_picked(builder, part, half) for half in halves))
        result, *rest = (builder.extract_element(part, INT32(lane)) for lane in range(count))
        for lane in rest:
            result = builder.fadd(result, lane)
        return result

    return types.float32(vector), generate


@intrinsic
def multiply_add(_, a, b, c):
    """`a * b + c` in one instruction, of numbers or vectors."""

    def emit(builder, *values):
        kind = values[0].type
        name = f"llvm.fmuladd.v{kind.count}f32" if isinstance(kind, ir.VectorType) else "llvm.fmuladd.f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name), values
        )

    return _elementwise(emit, a, b, c)


@intrinsic
def add_pair_products(_, array, index, pair, sums):
    """To each lane of `sums`, add the dot product of `pair` and an element of `array`, from `index` on.

    Each of those is an int32 that holds two bfloat16 numbers. This is AVX-512's `vdpbf16ps`, so not every CPU has it.
    """

    def generate(context, builder, signature, values):
        floats, integers = ir.VectorType(FLOAT, 16), ir.VectorType(INT32, 16)
        kind = ir.FunctionType(floats, [floats, integers, integers])
        instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
        elements = builder.load(_address(context, builder, signature, values, sums.lanes), align=4)
        pairs = _picked(builder, builder.insert_element(integers(None), values[2], INT32(0)), [0] * 16)
        registers = [range(first, first + 16) for first in range(0, sums.lanes, 16)]
        parts = [
            builder.call(instruction, [_picked(builder, values[3], lanes), _picked(builder, elements, lanes), pairs])
            for lanes in registers
        ]
        while len(parts) > 1:
            lanes = ir.VectorType(INT32, count := 2 * parts[0].type.count)(list(range(count)))
            parts = [builder.shuffle_vector(*parts[i : i + 2], lanes) for i in range(0, len(parts), 2)]
        return parts[0]

    return sums(array, index, pair, sums), generate


def _elementwise(emit, *kinds):
    """The signature and the code of an operation in which a number stands for a vector that is full of it."""
    result = next((kind for kind in kinds if isinstance(kind, Vector)), types.float32)

    def generate(context, builder, signature, values):
        def spread(value):
            if result == types.float32 or isinstance(value.type, ir.VectorType):
                return value
            return _picked(
                builder, builder.insert_element(ir.VectorType(FLOAT, 1)(None), value, INT32(0)), [0] * result.lanes
            )

        return emit(builder, *map(spread, values))

    return result(*(kind if isinstance(kind, Vector) else types.float32 for kind in kinds)), generate


def _define(operation, emit):
    apply = intrinsic(lambda _, a, b: _elementwise(emit, a, b))

    @overload(operation)
    def on_vectors(a, b):
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) or isinstance(b, Vector) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


def _picked(builder, vector, lanes):
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _address(context, builder, signature, values, lanes):
    kind, index_kind = signature.args[:2]
    given = zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True)
    index = [context.cast(builder, value, its_kind, types.intp) for value, its_kind in given]
    index += [context.get_constant(types.intp, 0)] * (kind.ndim - len(index))
    first = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, values[0]), index
    )
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def _shaped_like(value, element):
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _widened(builder, value):
    if value.type == (floats := _shaped_like(value, FLOAT)):
        return value
    integers = _shaped_like(value, INT32)
    return builder.bitcast(builder.shl(builder.zext(value, integers), integers(16)), floats)


def _narrowed(builder, value, array):
    if array.dtype == types.float32:
        return value
    integers = _shaped_like(value, INT32)
    bits = builder.bitcast(value, integers)
    is_odd = builder.and_(builder.lshr(bits, integers(16)), integers(1))
    rounded = builder.add(builder.add(bits, integers(0x7FFF)), is_odd)
    return builder.trunc(builder.lshr(rounded, integers(16)), _shaped_like(value, INT16))
