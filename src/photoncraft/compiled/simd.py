"""A vector of 16 floats for numba. LLVM maps it to whatever the CPU has: AVX-512, AVX2 or NEON.

numba's own vectoriser cannot keep a block of sums in registers, which is where the kernels' speed
comes from. Nothing here checks bounds: arrays are flat float32, and end in `SLACK`.

An intrinsic is called with its arguments' numba types, and answers with a function that emits LLVM
instructions for their values. Its docstring says what those instructions do.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

from photoncraft.compiled.compiler import Flat, Offsets, StaticCount, inlined

LANES = 16
SLACK = 2 * LANES  # spare floats at the end of a flat array, into which the last vectors may reach

CACHE_LINE_BYTES = 64
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_TWO_INTS = ir.IntType(64)
_FLOATS = ir.VectorType(_FLOAT, LANES)
_INTS = ir.VectorType(_INT, LANES)
_HALF_LANES = LANES // 2
_HALF = ir.VectorType(_FLOAT, _HALF_LANES)
_PAIR = ir.VectorType(_FLOAT, 2)
_FLOAT_BYTES = 4  # all the alignment that a load or store may assume

_Array: TypeAlias = cgutils.Structure  # a numba array in LLVM
_Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # its signature and its code generator


class Vector(Protocol):
    """`LANES` floats within a kernel. Arithmetic works lane by lane, also with plain numbers."""

    def __add__(self, other: "Vector | float", /) -> "Vector": ...
    def __radd__(self, other: float, /) -> "Vector": ...
    def __sub__(self, other: "Vector | float", /) -> "Vector": ...
    def __rsub__(self, other: float, /) -> "Vector": ...
    def __mul__(self, other: "Vector | float", /) -> "Vector": ...
    def __rmul__(self, other: float, /) -> "Vector": ...
    def __truediv__(self, other: "Vector | float", /) -> "Vector": ...
    def __rtruediv__(self, other: float, /) -> "Vector": ...


class _VectorType(Type):
    """`Vector`, to numba."""


_VECTOR = _VectorType("PhotoncraftVector")
_TWO_VECTORS = types.UniTuple(_VECTOR, 2)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: Type) -> None:
        super().__init__(manager, numba_type, _FLOATS)


class _Emitter:
    """LLVM instructions on vectors."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder) -> None:
        self.context = context
        self.builder = builder

    def address(self, array: _Array, at: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(array.data, [at]), kind.as_pointer())

    def load(self, array: _Array, at: ir.Value, kind: ir.Type = _FLOATS) -> ir.Value:
        return self.builder.load(self.address(array, at, kind), typ=kind, align=_FLOAT_BYTES)

    def store(self, array: _Array, at: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.address(array, at, value.type), align=_FLOAT_BYTES)

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
        """Pick lanes from two vectors laid end to end."""
        lanes = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT, len(lanes))(lanes))

    def transposed(self, rows: list[ir.Value]) -> list[ir.Value]:
        """Of a square. Each round swaps one bit of the row's number with that of the lane's."""
        count = len(rows)
        rows = list(rows)
        for bit in (1 << power for power in range(count.bit_length() - 1)):
            low = [lane - bit + count if lane & bit else lane for lane in range(count)]
            high = [lane + bit for lane in low]
            for row in (row for row in range(count) if not row & bit):
                pair = rows[row], rows[row + bit]
                rows[row] = self.shuffle(*pair, low)
                rows[row + bit] = self.shuffle(*pair, high)
        return rows

    def splat(self, scalar: ir.Value) -> ir.Value:
        first_lane = self.builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT(0))
        return self.shuffle(first_lane, first_lane, [0] * LANES)

    def call(self, name: str, *vectors: ir.Value) -> ir.Value:
        """Call one of LLVM's own functions."""
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
        full_name = f"llvm.{name}.v{LANES}f32"
        function = cgutils.get_or_insert_function(self.builder.module, kind, full_name)
        return self.builder.call(function, vectors)

    def after(self, at: ir.Value, count: int) -> ir.Value:
        return self.builder.add(at, at.type(count))

    def row(self, at: ir.Value, stride: ir.Value, number: int) -> ir.Value:
        return self.builder.add(at, self.builder.mul(stride, stride.type(number)))

    def unpack(self, kind: Type, value: ir.Value, may_index: bool) -> ir.Value | list[ir.Value]:
        """Arrays as structs, tuples as lists, indices as machine words and numbers as vectors."""
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.builder, value)
        if isinstance(kind, types.BaseTuple):
            members = zip(kind, cgutils.unpack_tuple(self.builder, value), strict=True)
            return [self.unpack(*member, may_index=False) for member in members]
        if kind == _VECTOR:
            return value
        if may_index and isinstance(kind, types.Integer):
            return self.context.cast(self.builder, value, kind, types.intp)
        return self.splat(self.context.cast(self.builder, value, kind, types.float32))


def _instruction(result: Type, arguments: Sequence[Type], emit: Callable) -> _Intrinsic:
    """Have `emit(emitter, *values)` generate the code. Beside an array, integers are indices."""
    has_array = any(isinstance(kind, types.Array) for kind in arguments)

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        emitter = _Emitter(context, builder)
        typed_values = zip(signature.args, values, strict=True)
        operands = [emitter.unpack(kind, value, has_array) for kind, value in typed_values]
        emitted = emit(emitter, *operands)
        if result == types.none:
            return context.get_dummy_value()
        if isinstance(result, types.BaseTuple):
            return context.make_tuple(builder, result, emitted)
        return emitted

    return result(*arguments), generate


@intrinsic
def load(_: Context, array: Type, at: Type) -> _Intrinsic:
    """The vector array[at : at + LANES]."""
    return _instruction(_VECTOR, (array, at), _Emitter.load)


@intrinsic
def store(_: Context, array: Type, at: Type, value: Type) -> _Intrinsic:
    """array[at : at + LANES] = value"""
    return _instruction(types.none, (array, at, value), _Emitter.store)


@intrinsic
def prefetch(_: Context, array: Type, at: Type) -> _Intrinsic:
    """Start to bring array[at] into the second-level cache. Any place is safe."""

    def emit(emitter: _Emitter, array: _Array, at: ir.Value) -> None:
        address = emitter.address(array, at, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(emitter.builder.module, kind, "llvm.prefetch")
        for_reading, locality, is_data = map(_INT, (0, 2, 1))
        emitter.builder.call(function, [address, for_reading, locality, is_data])

    return _instruction(types.none, (array, at), emit)


@intrinsic
def splat(_: Context, number: Type) -> _Intrinsic:
    """A number in every lane."""
    return _instruction(_VECTOR, (number,), lambda emitter, vector: vector)


@intrinsic
def zeros(_: Context, count: Type) -> _Intrinsic:
    """A tuple of vectors of zeros, as many as a `StaticCount` says."""
    vectors = [_FLOATS([0.0] * LANES)] * len(count)
    return _instruction(types.UniTuple(_VECTOR, len(count)), (count,), lambda *_: vectors)


@intrinsic
def add_weighted(
    _: Context, sums: Type, value: Type, weights: Type, at: Type, stride: Type
) -> _Intrinsic:
    """sums[i] + value * weights[at + i * stride], for each of a tuple of sums."""

    def emit(
        emitter: _Emitter,
        sums: list[ir.Value],
        value: ir.Value,
        weights: _Array,
        at: ir.Value,
        stride: ir.Value,
    ) -> list[ir.Value]:
        results = []
        for number, total in enumerate(sums):
            weight = emitter.load(weights, emitter.row(at, stride, number), _FLOAT)
            results.append(emitter.call("fmuladd", value, emitter.splat(weight), total))
        return results

    return _instruction(sums, (sums, value, weights, at, stride), emit)


@intrinsic
def add_products(
    _: Context, sums: Type, value: Type, rows: Type, at: Type, stride: Type
) -> _Intrinsic:
    """sums[i] + value * load(rows, at + i * stride), for each of a tuple of sums."""

    def emit(
        emitter: _Emitter,
        sums: list[ir.Value],
        value: ir.Value,
        rows: _Array,
        at: ir.Value,
        stride: ir.Value,
    ) -> list[ir.Value]:
        results = []
        for number, total in enumerate(sums):
            row = emitter.load(rows, emitter.row(at, stride, number))
            results.append(emitter.call("fmuladd", value, row, total))
        return results

    return _instruction(sums, (sums, value, rows, at, stride), emit)


@intrinsic
def store_rows(_: Context, rows: Type, at: Type, stride: Type, values: Type) -> _Intrinsic:
    """store(rows, at + i * stride, values[i]), for each of a tuple of vectors."""

    def emit(
        emitter: _Emitter, rows: _Array, at: ir.Value, stride: ir.Value, values: list[ir.Value]
    ) -> None:
        for number, value in enumerate(values):
            emitter.store(rows, emitter.row(at, stride, number), value)

    return _instruction(types.none, (rows, at, stride, values), emit)


@intrinsic
def store_whole_part(_: Context, indices: Type, at: Type, value: Type) -> _Intrinsic:
    """As `store`, but truncated and into an int32 array."""

    def emit(emitter: _Emitter, indices: _Array, at: ir.Value, value: ir.Value) -> None:
        emitter.store(indices, at, emitter.builder.fptosi(value, _INTS))

    return _instruction(types.none, (indices, at, value), emit)


@intrinsic
def look_up_pairs(_: Context, table: Type, start: Type, indices: Type, at: Type) -> _Intrinsic:
    """The vectors table[start + 2 * i] and table[start + 2 * i + 1], for i in indices[at:].

    Each pair is loaded as one double, which is faster than the processor's gather.
    """

    def emit(
        emitter: _Emitter, table: _Array, start: ir.Value, indices: _Array, at: ir.Value
    ) -> list[ir.Value]:
        builder = emitter.builder
        pairs = emitter.address(table, start, ir.DoubleType())
        halves = [ir.VectorType(ir.DoubleType(), LANES // 2)(ir.Undefined)] * 2
        first_members = []
        both = None
        for lane in range(LANES):
            if lane % 2:
                index = builder.lshr(both, _TWO_INTS(32))
            else:  # loads are what limits the speed, so one serves two indices
                both = emitter.load(indices, emitter.after(at, lane), _TWO_INTS)
                index = builder.and_(both, _TWO_INTS(2**32 - 1))
            pair = builder.load(builder.gep(pairs, [index]), align=_FLOAT_BYTES)
            # This order lets the shuffles below stay within 128 bits.
            half = lane // 2 % 2
            place = lane // 4 * 2 + lane % 2
            halves[half] = builder.insert_element(halves[half], pair, _INT(place))
            first_members.append(half * LANES + 2 * place)
        second_members = [member + 1 for member in first_members]
        low, high = (builder.bitcast(half, _FLOATS) for half in halves)
        return [emitter.shuffle(low, high, lanes) for lanes in (first_members, second_members)]

    return _instruction(_TWO_VECTORS, (table, start, indices, at), emit)


@intrinsic
def add_pair(_: Context, bins: Type, at: Type, values: Type, source: Type) -> _Intrinsic:
    """bins[at : at + 2] += values[source : source + 2]"""

    def emit(
        emitter: _Emitter, bins: _Array, at: ir.Value, values: _Array, source: ir.Value
    ) -> None:
        old = emitter.load(bins, at, _PAIR)
        emitter.store(bins, at, emitter.builder.fadd(old, emitter.load(values, source, _PAIR)))

    return _instruction(types.none, (bins, at, values, source), emit)


@intrinsic
def interleave(_: Context, first: Type, second: Type) -> _Intrinsic:
    """first[0], second[0], first[1], second[1] and so on, as two vectors."""

    def emit(emitter: _Emitter, first: ir.Value, second: ir.Value) -> list[ir.Value]:
        order = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        return [emitter.shuffle(first, second, lanes) for lanes in (order[:LANES], order[LANES:])]

    return _instruction(_TWO_VECTORS, (first, second), emit)


@intrinsic
def transpose(
    _: Context, source: Type, at: Type, stride: Type, target: Type, to: Type, target_stride: Type
) -> _Intrinsic:
    """target[to + j * target_stride + i] = source[at + i * stride + j], for i and j in LANES."""

    def emit(
        emitter: _Emitter,
        source: _Array,
        at: ir.Value,
        stride: ir.Value,
        target: _Array,
        to: ir.Value,
        target_stride: ir.Value,
    ) -> None:
        # A quarter at a time, which fits in the registers.
        for top, left in itertools.product((0, _HALF_LANES), repeat=2):
            corner = emitter.after(at, left)
            rows = [
                emitter.load(source, emitter.row(corner, stride, top + row), _HALF)
                for row in range(_HALF_LANES)
            ]
            corner = emitter.after(to, top)
            for row, value in enumerate(emitter.transposed(rows)):
                emitter.store(target, emitter.row(corner, target_stride, left + row), value)

    return _instruction(types.none, (source, at, stride, target, to, target_stride), emit)


@intrinsic
def sqrt(_: Context, value: Type) -> _Intrinsic:
    """The square root of each lane."""
    return _instruction(_VECTOR, (value,), lambda emitter, vector: emitter.call("sqrt", vector))


@intrinsic
def magnitude(_: Context, value: Type) -> _Intrinsic:
    """The absolute value of each lane."""
    return _instruction(_VECTOR, (value,), lambda emitter, vector: emitter.call("fabs", vector))


def _limited(comparison: str, value: Type, limit: Type) -> _Intrinsic:
    def emit(emitter: _Emitter, value: ir.Value, limit: ir.Value) -> ir.Value:
        is_within = emitter.builder.fcmp_ordered(comparison, value, limit)
        return emitter.builder.select(is_within, value, limit)

    return _instruction(_VECTOR, (value, limit), emit)


@intrinsic
def at_least(_: Context, value: Type, limit: Type) -> _Intrinsic:
    """The larger in each lane. NaN gives the limit, so a clamped index is always in range."""
    return _limited(">", value, limit)


@intrinsic
def at_most(_: Context, value: Type, limit: Type) -> _Intrinsic:
    """The smaller in each lane. NaN gives the limit."""
    return _limited("<", value, limit)


def _define_operator(symbol: Callable, instruction: str) -> None:
    """Make a Python operator an LLVM instruction, wherever either operand is a vector."""

    def emit(emitter: _Emitter, left: ir.Value, right: ir.Value) -> ir.Value:
        return getattr(emitter.builder, instruction)(left, right, flags=("contract",))

    @intrinsic
    def operation(_: Context, left: Type, right: Type) -> _Intrinsic:
        return _instruction(_VECTOR, (left, right), emit)

    # numba wants this and its lambda to have the same signature, annotations included.
    @overload(symbol, jit_options={"forceinline": True})
    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if _VECTOR in (left, right):
            return lambda left, right: operation(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@inlined
def aligned_floats(length: int) -> Flat:
    """Uninitialised floats that start on a cache line."""
    spacious = np.empty(length + LANES, np.float32)
    skip = -np.int64(spacious.ctypes.data) % CACHE_LINE_BYTES // spacious.itemsize
    return spacious[skip : skip + length]


@inlined
def weighted_sums(
    count: StaticCount, source: Flat, at: int, taps: Offsets, weights: Flat, first: int
) -> tuple[Vector, ...]:
    """Apply `count` filters at one place. Their weights are (tap, filter), from weights[first]."""
    sums = zeros(count)
    for tap in range(len(taps)):
        value = load(source, at + taps[tap])
        sums = add_weighted(sums, value, weights, first + tap * len(count), 1)
    return sums
