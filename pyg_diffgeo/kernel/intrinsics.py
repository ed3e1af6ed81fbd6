"""Things that the compiled loops need, and that Numba's language cannot say."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

unsigned = np.uintp  # such an index needs no test for counting from the end
_CACHE_LINE, _MOST_BYTES = 64, 512  # the processor fetches the rest of a long row by itself
_FUSED = ("contract",)


@intrinsic
def registers(_: Any, like: Any, short: Any, short_h: Any) -> Any:
    """Room on the stack for a small matrix. Unlike an array it can stay in registers."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        entry = context.get_value_type(like.dtype)
        return cgutils.alloca_once(builder, entry, size=len(short) * len(short_h))

    return numba.types.CPointer(like.dtype)(like, short, short_h), generate


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        options = map(cgutils.int32_t, (0, 3, 1))  # to read, in every cache, data
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *options])

    return numba.void(numba.intp), generate


@numba.njit(inline="always")
def fetch_row(table: Any, row: Any) -> None:
    """Start to load a row into the cache, since neighbours lie anywhere in memory."""
    size = table.shape[1] * table.itemsize
    for offset in range(0, min(size, _MOST_BYTES), _CACHE_LINE):
        _prefetch(numba.intp(table.ctypes.data) + row * size + offset)


@numba.njit(inline="always")
def fetch_span(values: Any, first: Any, count: int) -> None:
    for offset in range(0, count * values.itemsize + _CACHE_LINE - values.itemsize, _CACHE_LINE):
        _prefetch(numba.intp(values.ctypes.data) + first * values.itemsize + offset)


@intrinsic
def weighted_rows(
    _: Any, out: Any, table: Any, rows: Any, origin: Any, weights: Any, column: Any, short: Any,
    lanes: Any,
) -> Any:  # fmt: skip
    """``out[p] = Σ_e weights[e, p] (table[rows[e]] − origin)``, in some columns from ``column`` on.

    The tuples' lengths count the p and those columns. The sums stay in vector registers, which the
    compiler does not manage by itself. All arrays are contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, values, index, own, scales = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], arguments, strict=False)
        )
        vector = ir.VectorType(context.get_value_type(out.dtype), len(lanes))
        width, aligned = builder.extract_value(values.shape, 1), {"align": out.dtype.bitwidth // 8}
        number, first = width.type, ir.VectorType(cgutils.int32_t, len(lanes))(None)

        def columns(array: Any, row: Any) -> Any:
            place = builder.add(builder.mul(row, width), arguments[5])
            return builder.bitcast(builder.gep(array.data, [place]), vector.as_pointer())

        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in short]
        center = builder.load(columns(own, number(0)), **aligned)
        with cgutils.for_range(builder, index.nitems) as loop:
            row = builder.sext(builder.load(builder.gep(index.data, [loop.index])), number)
            step = builder.fsub(builder.load(columns(values, row), **aligned), center)
            for p, total in enumerate(totals):
                place = builder.add(builder.mul(loop.index, number(len(short))), number(p))
                weight = builder.load(builder.gep(scales.data, [place]))
                one = builder.insert_element(vector(None), weight, cgutils.int32_t(0))
                term = builder.fmul(builder.shuffle_vector(one, one, first), step, flags=_FUSED)
                builder.store(builder.fadd(builder.load(total), term, flags=_FUSED), total)
        for p, total in enumerate(totals):
            builder.store(builder.load(total), columns(sums, number(p)), **aligned)

    return numba.void(out, table, rows, origin, weights, numba.intp, short, lanes), generate
