"""Things that the compiled loops need, and that Numba's language cannot say."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

unsigned = np.uintp  # such an index needs no test for counting from the end
_CACHE_LINE, _MOST_BYTES = 64, 512  # the processor fetches the rest of a long row by itself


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
