"""The sums of ``pyg_diffgeo.kernel.ops`` in plain torch, which every transform can see through.

``torch.func`` and forward-mode derivatives have no rule for a fused operator, so they get these.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_BLOCK_ENTRIES = 2**22  # numbers that are held at once, unless a gradient needs them later


def transformed() -> bool:
    """Whether a transform of ``torch.func``, or forward-mode differentiation, is under way."""
    return not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    )


class _Constant(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Any], *inputs: Any) -> Any:
        return function(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        return None

    @staticmethod
    def vmap(info: Any, axes: Any, *inputs: Any) -> tuple[Tensor, int]:
        def item(number: int) -> list[Any]:
            pairs = zip(inputs, axes, strict=True)
            return [x if axis is None else x.select(axis, number) for x, axis in pairs]

        return torch.stack([_Constant.apply(*item(n)) for n in range(info.batch_size)]), 0


def constant(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """A result with no derivative, from a function that reads its inputs' memory."""
    if not transformed():
        return function(*inputs)
    return _Constant.apply(function, *(x.detach() if isinstance(x, Tensor) else x for x in inputs))


def _blocks(edges: Tensor, width: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    step = max(1, _BLOCK_ENTRIES // max(width, 1))
    for start in range(0, max(edges.shape[1], 1), step):
        part = slice(start, start + step)
        yield part, edges[0, part], edges[1, part]


def _summed(zeros: Tensor, terms: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
    add = Tensor.index_add if transformed() else Tensor.index_add_
    return functools.reduce(lambda total, term: add(total, 0, *term), terms, zeros)


def times(g: Tensor, v: Tensor) -> Tensor:
    if g.dim() == 3 and g.shape[2] == 1:
        return g[..., 0] * v
    return g * v if g.dim() == 2 else (g * v[:, None]).sum(2)


def outer_shape(a: Tensor, b: Tensor, diagonal: bool) -> tuple[int, ...]:
    return tuple(a.shape) if diagonal else (*a.shape, b.shape[1])


def outer(
    edges: Tensor, w: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor, diagonal: bool
) -> Tensor:
    def term(part: slice, j: Tensor, i: Tensor) -> tuple[Tensor, Tensor]:
        df, dh = w[part, None] * (f[j] - a[i]), h[j] - b[i]
        return i, df * dh if diagonal else df[:, :, None] * dh[:, None]

    zeros = f.new_zeros(outer_shape(a, b, diagonal))
    return _summed(zeros, (term(*block) for block in _blocks(edges, zeros.shape[1:].numel())))


def spread(edges: Tensor, w: Tensor, g: Tensor, h: Tensor, b: Tensor) -> Tensor:
    blocks = _blocks(edges, g.shape[1:].numel())
    terms = ((j, times(g[i], w[part, None] * (h[j] - b[i]))) for part, j, i in blocks)
    return _summed(h.new_zeros(len(h), g.shape[1]), terms)


def pairing(edges: Tensor, g: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor) -> Tensor:
    blocks = _blocks(edges, g.shape[1:].numel())
    return torch.cat([((f[j] - a[i]) * times(g[i], h[j] - b[i])).sum(1) for _, j, i in blocks])


def normalize(edges: Tensor, w: Tensor, scale: Tensor, sources: int) -> Tensor:
    return w * safe_divide(scale, row_sum(w, edges, len(scale))).index_select(0, edges[1])


def row_sum(values: Tensor, edges: Tensor, rows: int) -> Tensor:
    """Sum per-edge values at their targets."""
    return values.new_zeros(rows).scatter_add(0, edges[1], values)


def safe_divide(top: Tensor, bottom: Tensor) -> Tensor:
    """top / bottom, and 0 with finite derivatives where bottom is not positive."""
    positive = bottom > 0
    return top * positive / torch.where(positive, bottom, 1.0)
