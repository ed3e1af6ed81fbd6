"""The sums over edges of ``ops`` in plain torch, in blocks of edges that bound the memory.

They serve devices other than the CPU, and the CPU when Numba is absent. They also serve
``torch.func`` and forward-mode differentiation, which have no rule for a fused operator. ``ops``
defines the notation.
"""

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


class _NonDifferentiable(torch.autograd.Function):
    """Calls a function on ordinary tensors inside a transform. Under ``vmap`` it loops."""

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
        results = []
        for number in range(info.batch_size):
            pairs = zip(inputs, axes, strict=True)
            item = [x if axis is None else x.select(axis, number) for x, axis in pairs]
            results.append(_NonDifferentiable.apply(*item))
        return torch.stack(results), 0


def call_without_derivative(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """Call a function that reads its inputs' memory, in a way that ``torch.func`` accepts."""
    if not transformed():
        return function(*inputs)
    detached = (x.detach() if isinstance(x, Tensor) else x for x in inputs)
    return _NonDifferentiable.apply(function, *detached)


def _edge_blocks(edges: Tensor, width: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each block's slice, sources and targets, if an edge takes ``width`` numbers."""
    step = max(1, _BLOCK_ENTRIES // max(width, 1))
    for start in range(0, max(edges.shape[1], 1), step):
        block = slice(start, start + step)
        yield block, edges[0, block], edges[1, block]


def _add_rows(total: Tensor, rows: Tensor, terms: Tensor) -> Tensor:
    """``total`` with the terms added to those rows: in place, except inside a transform."""
    if transformed():
        return total.index_add(0, rows, terms)
    return total.index_add_(0, rows, terms)


def matvec(g: Tensor, v: Tensor) -> Tensor:
    """The products g_i v_i, for matrices ``[n, F, H]`` or diagonals ``[n, H]`` and v ``[n, H]``."""
    if g.dim() == 2:
        return g * v
    if g.shape[2] == 1:
        return g[..., 0] * v
    return (g * v[:, None]).sum(2)


def outer_shape(a: Tensor, b: Tensor, diagonal: bool) -> tuple[int, ...]:
    return tuple(a.shape) if diagonal else (*a.shape, b.shape[1])


def outer(
    edges: Tensor, w: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor, diagonal: bool
) -> Tensor:
    """Σ_{e→i} w_e δf δhᵀ, ``[targets, F, H]``, or its diagonal ``[targets, F]``."""
    total = f.new_zeros(outer_shape(a, b, diagonal))
    for block, j, i in _edge_blocks(edges, total.shape[1:].numel()):
        weighted_df = w[block, None] * (f[j] - a[i])
        dh = h[j] - b[i]
        terms = weighted_df * dh if diagonal else weighted_df[:, :, None] * dh[:, None]
        total = _add_rows(total, i, terms)
    return total


def spread(edges: Tensor, w: Tensor, g: Tensor, h: Tensor, b: Tensor) -> Tensor:
    """Σ_{j→e} w_e g_i δh, ``[sources, F]``."""
    total = h.new_zeros(len(h), g.shape[1])
    for block, j, i in _edge_blocks(edges, g.shape[1:].numel()):
        total = _add_rows(total, j, matvec(g[i], w[block, None] * (h[j] - b[i])))
    return total


def pairing(edges: Tensor, g: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor) -> Tensor:
    """δfᵀ g_i δh, ``[edges]``."""
    blocks = _edge_blocks(edges, g.shape[1:].numel())
    return torch.cat([((f[j] - a[i]) * matvec(g[i], h[j] - b[i])).sum(1) for _, j, i in blocks])


def normalize(edges: Tensor, w: Tensor, scale: Tensor, sources: int) -> Tensor:
    """The weights, scaled to sum to ``scale[i]`` at each target i that has any."""
    return w * safe_divide(scale, row_sum(w, edges, len(scale))).index_select(0, edges[1])


def row_sum(values: Tensor, edges: Tensor, rows: int) -> Tensor:
    """Sum per-edge values ``[E]`` at their targets, ``[rows]``."""
    return values.new_zeros(rows).scatter_add(0, edges[1], values)


def safe_divide(top: Tensor, bottom: Tensor) -> Tensor:
    """top / bottom, and 0 with finite derivatives where bottom is not positive."""
    positive = bottom > 0
    return top * positive / torch.where(positive, bottom, 1.0)
