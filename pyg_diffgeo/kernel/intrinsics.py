"""LLVM intrinsics for the Numba loops: stack storage, prefetching and explicit vector sums.

Numba's own language can express none of these. A function marked ``@intrinsic`` is called at
compile time with the types of its arguments, and returns a signature and a code generator.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

unsigned = np.uintp  # Numba tests a signed index for counting from the end, but not an unsigned one

_CACHE_LINE_BYTES = 64
_MAX_PREFETCH_BYTES = 512  # the processor fetches the rest of a long row by itself
_PREFETCH_OPTIONS = (0, 3, 1)  # llvm.prefetch: for reading, into every cache level, as data
_ALLOW_FMA = ("contract",)  # lets LLVM fuse a multiplication with an addition


@intrinsic
def registers(_: Any, like: Any, short: Any, short_h: Any) -> Any:
    """Stack space for ``len(short) * len(short_h)`` numbers of the dtype of ``like``.

    Unlike an array, it can stay in registers.
    """

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        entry_type = context.get_value_type(like.dtype)
        return cgutils.alloca_once(builder, entry_type, size=len(short) * len(short_h))

    return numba.types.CPointer(like.dtype)(like, short, short_h), generate


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer_type = cgutils.voidptr_t
        options = [cgutils.int32_t(option) for option in _PREFETCH_OPTIONS]
        function_type = ir.FunctionType(ir.VoidType(), [pointer_type, *(x.type for x in options)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], function_type)
        builder.call(function, [builder.inttoptr(arguments[0], pointer_type), *options])

    return numba.void(numba.intp), generate


@numba.njit(inline="always")
def fetch_row(table: Any, row: Any) -> None:
    """Prefetch a row of a contiguous matrix, since neighbours lie anywhere in memory."""
    row_bytes = table.shape[1] * table.itemsize
    for offset in range(0, min(row_bytes, _MAX_PREFETCH_BYTES), _CACHE_LINE_BYTES):
        _prefetch(numba.intp(table.ctypes.data) + row * row_bytes + offset)


@numba.njit(inline="always")
def fetch_span(values: Any, first: Any, count: int) -> None:
    """Prefetch every cache line that ``values[first : first + count]`` may touch."""
    span_bytes = count * values.itemsize + _CACHE_LINE_BYTES - values.itemsize
    for offset in range(0, span_bytes, _CACHE_LINE_BYTES):
        _prefetch(numba.intp(values.ctypes.data) + first * values.itemsize + offset)


@intrinsic
def weighted_rows(
    _: Any, out: Any, table: Any, rows: Any, origin: Any, weights: Any, column: Any, short: Any,
    lanes: Any,
) -> Any:  # fmt: skip
    """Set ``out[p] = Σ_e weights[e, p] (table[rows[e]] − origin)`` in one block of columns.

    The block starts at ``column`` and is ``len(lanes)`` wide, and p runs up to ``len(short)``. The
    sums stay in vector registers, which the compiler does not manage by itself. All arrays must be
    contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out_array, table_array, rows_array, origin_array, weights_array = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:5], arguments, strict=False)
        )
        first_column = arguments[5]
        vector = ir.VectorType(context.get_value_type(out.dtype), len(lanes))
        width = builder.extract_value(table_array.shape, 1)
        integer = width.type
        alignment = out.dtype.bitwidth // 8
        all_from_lane_zero = ir.VectorType(cgutils.int32_t, len(lanes))(None)

        def block_pointer(array: Any, row: Any) -> Any:
            place = builder.add(builder.mul(row, width), first_column)
            return builder.bitcast(builder.gep(array.data, [place]), vector.as_pointer())

        def broadcast(scalar: Any) -> Any:
            in_lane_zero = builder.insert_element(vector(None), scalar, cgutils.int32_t(0))
            return builder.shuffle_vector(in_lane_zero, in_lane_zero, all_from_lane_zero)

        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in short]
        center = builder.load(block_pointer(origin_array, integer(0)), align=alignment)
        with cgutils.for_range(builder, rows_array.nitems) as loop:
            row = builder.sext(builder.load(builder.gep(rows_array.data, [loop.index])), integer)
            neighbor = builder.load(block_pointer(table_array, row), align=alignment)
            step = builder.fsub(neighbor, center)
            for p, total in enumerate(totals):
                place = builder.add(builder.mul(loop.index, integer(len(short))), integer(p))
                weight = builder.load(builder.gep(weights_array.data, [place]))
                term = builder.fmul(broadcast(weight), step, flags=_ALLOW_FMA)
                builder.store(builder.fadd(builder.load(total), term, flags=_ALLOW_FMA), total)
        for p, total in enumerate(totals):
            block = builder.load(total)
            builder.store(block, block_pointer(out_array, integer(p)), align=alignment)

    return numba.void(out, table, rows, origin, weights, numba.intp, short, lanes), generate
