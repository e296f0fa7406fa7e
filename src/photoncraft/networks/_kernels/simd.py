"""A vector of 16 floats for numba. LLVM maps it to whatever the CPU has: AVX-512, AVX2 or NEON.

numba's own vectoriser cannot keep a block of sums in registers, which is where the kernels' speed comes from.
Nothing here checks bounds: arrays are flat float32 and have at least LANES of slack.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from photoncraft.networks._kernels.threads import inlined

LANES = 16
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_PAIR = ir.VectorType(ir.FloatType(), 2)


class VectorType(types.Type):
    pass


vector = VectorType("PhotoncraftVector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


class _Emitter:
    """LLVM instructions on vectors."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.ir = context, builder

    def address(self, array: Any, index: Any, kind: Any = _FLOATS) -> Any:
        return self.ir.bitcast(self.ir.gep(array.data, [index]), kind.as_pointer())

    def load(self, array: Any, index: Any, kind: Any = _FLOATS) -> Any:
        return self.ir.load(self.address(array, index, kind), typ=kind, align=4)

    def shuffle(self, first: Any, second: Any, lanes: Any) -> Any:
        lanes = list(lanes)
        return self.ir.shuffle_vector(
            first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
        )

    def splat(self, scalar: Any) -> Any:
        one = self.ir.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.shuffle(one, one, [0] * LANES)

    def call(self, name: str, *vectors: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
        return self.ir.call(
            cgutils.get_or_insert_function(self.ir.module, kind, f"llvm.{name}.v{LANES}f32"),
            vectors,
        )

    def row(self, start: Any, stride: Any, number: int) -> Any:
        return self.ir.add(start, self.ir.mul(stride, stride.type(number)))

    def unpack(self, kind: Any, value: Any, is_index: bool) -> Any:
        """Arrays as their structs, tuples as lists, indices as machine words and other numbers as vectors."""
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.ir, value)
        if isinstance(kind, types.BaseTuple):
            return [
                self.unpack(*item, False)
                for item in zip(kind, cgutils.unpack_tuple(self.ir, value), strict=True)
            ]
        if kind == vector:
            return value
        value = self.context.cast(self.ir, value, kind, types.intp if is_index else types.float32)
        return value if is_index else self.splat(value)


def _instruction(
    result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]
) -> tuple[Any, Any]:
    """What numba wants of an intrinsic: a signature and a code generator."""
    has_array = any(isinstance(kind, types.Array) for kind in arguments)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter, pairs = _Emitter(context, builder), zip(signature.args, values, strict=True)
        value = emit(
            emitter,
            *(emitter.unpack(k, v, has_array and isinstance(k, types.Integer)) for k, v in pairs),
        )
        if result == types.none:
            return context.get_dummy_value()
        return context.make_tuple(builder, result, value) if isinstance(value, list) else value

    return result(*arguments), generate


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    return _instruction(vector, (array, at), _Emitter.load)


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    return _instruction(
        types.none, (array, at, value), lambda e, a, i, v: e.ir.store(v, e.address(a, i), align=4)
    )


@intrinsic
def splat(_: Any, numbers: Any) -> Any:
    """A number in every lane; or, from a tuple of numbers, a tuple of such vectors."""
    result = (
        types.UniTuple(vector, len(numbers)) if isinstance(numbers, types.BaseTuple) else vector
    )
    return _instruction(result, (numbers,), lambda e, value: value)


@intrinsic
def add_weighted(_: Any, sums: Any, value: Any, weights: Any, at: Any) -> Any:
    """sums[i] + value * weights[at + i], for each of a tuple of sums."""

    def emit(e: _Emitter, sums: Any, value: Any, weights: Any, at: Any) -> Any:
        scalars = (
            e.load(weights, e.ir.add(at, at.type(i)), ir.FloatType()) for i in range(len(sums))
        )
        return [
            e.call("fmuladd", value, e.splat(weight), total)
            for weight, total in zip(scalars, sums, strict=True)
        ]

    return _instruction(sums, (sums, value, weights, at), emit)


@intrinsic
def add_products(_: Any, sums: Any, value: Any, rows: Any, at: Any, stride: Any) -> Any:
    """sums[i] + value * the vector at rows[at + i * stride]."""

    def emit(e: _Emitter, sums: Any, value: Any, rows: Any, at: Any, stride: Any) -> Any:
        return [
            e.call("fmuladd", value, e.load(rows, e.row(at, stride, i)), total)
            for i, total in enumerate(sums)
        ]

    return _instruction(sums, (sums, value, rows, at, stride), emit)


@intrinsic
def store_rows(_: Any, rows: Any, at: Any, stride: Any, values: Any) -> Any:
    def emit(e: _Emitter, rows: Any, at: Any, stride: Any, values: Any) -> None:
        for i, value in enumerate(values):
            e.ir.store(value, e.address(rows, e.row(at, stride, i)), align=4)

    return _instruction(types.none, (rows, at, stride, values), emit)


@intrinsic
def store_whole_part(_: Any, indices: Any, at: Any, value: Any) -> Any:
    """Into an int32 array."""

    def emit(e: _Emitter, indices: Any, at: Any, value: Any) -> None:
        e.ir.store(e.ir.fptosi(value, _INTS), e.address(indices, at, _INTS), align=4)

    return _instruction(types.none, (indices, at, value), emit)


@intrinsic
def look_up_pairs(_: Any, table: Any, start: Any, indices: Any, at: Any) -> Any:
    """The pairs table[start + 2 * i], table[start + 2 * i + 1] for a vector of indices. Gathers are slower."""

    def emit(e: _Emitter, table: Any, start: Any, indices: Any, at: Any) -> Any:
        pairs, wide = (
            e.address(table, start, ir.DoubleType()),
            ir.VectorType(ir.DoubleType(), LANES // 2),
        )
        halves = [wide(ir.Undefined), wide(ir.Undefined)]
        for lane in range(LANES):
            index = e.ir.zext(e.load(indices, e.ir.add(at, at.type(lane)), ir.IntType(32)), at.type)
            pair = e.ir.load(e.ir.gep(pairs, [index]), align=4)
            # This order lets the shuffles below stay within 128-bit lanes.
            half, place = lane // 2 % 2, lane // 4 * 2 + lane % 2
            halves[half] = e.ir.insert_element(halves[half], pair, ir.IntType(32)(place))
        even = [lane // 2 % 2 * LANES + lane // 4 * 4 + lane % 2 * 2 for lane in range(LANES)]
        both = [e.ir.bitcast(half, _FLOATS) for half in halves]
        return [e.shuffle(both[0], both[1], [lane + member for lane in even]) for member in (0, 1)]

    return _instruction(types.UniTuple(vector, 2), (table, start, indices, at), emit)


@intrinsic
def add_pair(_: Any, bins: Any, at: Any, values: Any, source: Any) -> Any:
    """bins[at : at + 2] += values[source : source + 2]"""

    def emit(e: _Emitter, bins: Any, at: Any, values: Any, source: Any) -> None:
        total = e.ir.fadd(e.load(bins, at, _PAIR), e.load(values, source, _PAIR))
        e.ir.store(total, e.address(bins, at, _PAIR), align=4)

    return _instruction(types.none, (bins, at, values, source), emit)


@intrinsic
def interleave(_: Any, first: Any, second: Any) -> Any:
    def emit(e: _Emitter, first: Any, second: Any) -> Any:
        order = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        return [e.shuffle(first, second, order[:LANES]), e.shuffle(first, second, order[LANES:])]

    return _instruction(types.UniTuple(vector, 2), (first, second), emit)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _instruction(vector, (value,), lambda e, v: e.call("sqrt", v))


@intrinsic
def magnitude(_: Any, value: Any) -> Any:
    return _instruction(vector, (value,), lambda e, v: e.call("fabs", v))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        return _instruction(vector, (left, right), lambda e, a, b: emit(e.ir, a, b))

    return operation


# Both give the limit for NaN, so a clamped index is always in range.
at_least = _binary(
    lambda b, value, limit: b.select(b.fcmp_ordered(">", value, limit), value, limit)
)
at_most = _binary(lambda b, value, limit: b.select(b.fcmp_ordered("<", value, limit), value, limit))


def _define(symbol: Any, name: str) -> None:
    operation = _binary(
        lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))
    )

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (numba compares annotations)
        return (lambda left, right: operation(left, right)) if vector in (left, right) else None

    overload(symbol, jit_options={"forceinline": True})(choose)


for _symbol, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_symbol, _name)
_define(operator.truediv, "fdiv")


@inlined
def weighted_sums(zeros: Any, source: Any, at: int, offsets: Any, weights: Any, first: int) -> Any:
    """One vector for each i of len(zeros): the sum over r of source[at + offsets[r]] * weights[first + (r, i)]."""
    sums = splat(zeros)
    for r in range(len(offsets)):
        sums = add_weighted(sums, load(source, at + offsets[r]), weights, first + r * len(zeros))
    return sums
