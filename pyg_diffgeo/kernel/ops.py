"""Fused sums over edges, differentiable to any order, with no per-edge outer products.

For an edge e from source j to target i, write δf = f_j − a_i and δh = h_j − b_i. The three
operators are the partial derivatives of one scalar, Σ_e w_e δfᵀ g_i δh:

    outer    by g:  Σ_{e→i} w_e δf δhᵀ      [targets, F, H]
    spread   by f:  Σ_{j→e} w_e g_i δh      [sources, F]
    pairing  by w:  δfᵀ g_i δh              [edges]

So the derivative of each is made of the others. In the diagonal forms g is ``[targets, F]`` and
channels do not mix. Compiled loops serve the CPU; blocked torch code serves other devices, and
the CPU when Numba is absent. The loops check no index, so a user's edges must first pass through
``normalize``.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._threads import split_among
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import unfused
from pyg_diffgeo.kernel.unfused import outer_shape, row_sum, safe_divide

_THREAD_WORK = 2**21  # multiplications below which another thread costs more than it saves
_WIDE_JOB, _WIDE_CHANNELS, _CACHE_BYTES = 16, 16, 2**22
_UNROLLED = 4  # widths up to this get a loop of their own


@functools.cache
def compiled() -> ModuleType | None:
    try:
        from pyg_diffgeo.kernel import _loops
    except ImportError:
        return None
    return _loops


def loops_for(edges: Tensor) -> ModuleType | None:
    """The compiled loops, if they apply."""
    return compiled() if edges.is_cpu else None


def _check_range(index: Tensor, nodes: int, kind: str) -> None:
    if len(index) == 0:
        return
    if index.is_cpu:  # one pass, in which a negative number counts as a huge one
        outside = index.numpy().view("uint64").max() >= nodes
    else:
        outside = ((index < 0) | (index >= nodes)).any()
    if outside:
        raise InputError(
            f"edge_index names {kind} nodes from {int(index.min())} to {int(index.max())}, but "
            f"there are {nodes}. Pass the features of the graph that it belongs to."
        )


def run(loop: Callable[..., None], out: Tensor, width: int, edges: Tensor, *inputs: Any) -> Tensor:
    """Fill ``out`` with a compiled loop, on as many threads as torch may use."""
    arrays = [
        x.detach().contiguous().numpy() if isinstance(x, Tensor) else x for x in (*edges, *inputs)
    ]
    threads = edges.shape[1] * width // _THREAD_WORK
    split_among(threads, len(out), lambda lo, hi: loop(out.numpy(), lo, hi, *arrays))
    return out


def short(x: Tensor) -> tuple[int, ...]:
    return (0,) * x.shape[1] if x.shape[1] <= _UNROLLED else ()


def _outer(
    edges: Tensor, w: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor, diagonal: bool
) -> Tensor:
    """Σ_{e→i} w_e δf δhᵀ, or its diagonal."""
    if not (loops := loops_for(edges)):
        return unfused.outer(edges, w, f, a, h, b, diagonal)
    width = f.shape[1] * (1 if diagonal else h.shape[1])
    if not diagonal and short(f) and short(h):
        out = f.new_zeros(outer_shape(a, b, diagonal))
        return run(loops.outer_small, out, width, edges, w, f, a, h, b, short(f), short(h))
    if not diagonal and f.shape[1] > h.shape[1]:  # keep the long side innermost
        return _outer(edges, w, h, b, f, a, False).mT.clone(memory_format=torch.contiguous_format)
    if not diagonal and short(f) and (found := _wide_outer(edges, w, f, a, h, b)) is not None:
        return found
    loop = loops.outer_diagonal if diagonal else loops.outer
    return run(loop, f.new_zeros(outer_shape(a, b, diagonal)), width, edges, w, f, a, h, b)


def _wide_outer(
    edges: Tensor, w: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor
) -> Tensor | None:
    """None if the job is small, or the edges are not sorted by target."""
    threads = edges.shape[1] * f.shape[1] * h.shape[1] // _THREAD_WORK
    if threads < _WIDE_JOB or h.shape[1] < _WIDE_CHANNELS:
        return None
    from pyg_diffgeo.kernel import _wide

    src, dst, *arrays = (x.detach().contiguous().numpy() for x in (*edges, w, f, a, h, b))
    starts, order = np.empty(len(a) + 1, np.int64), np.arange(len(a) + 1)
    if not _wide.find_starts(starts, dst):
        return None
    if len(h) == len(a) and h.nbytes > _CACHE_BYTES:
        _wide.search(order, src, starts)
    out = np.empty(outer_shape(a, b, False), arrays[1].dtype)  # NumPy asks for huge pages
    lanes = (0,) * (32 if h.shape[1] >= 32 and h.dtype == torch.float32 else _WIDE_CHANNELS)
    split_among(
        threads,
        len(a),
        lambda lo, hi: _wide.outer(out, lo, hi, order, starts, src, *arrays, short(f), lanes),
    )
    return torch.from_numpy(out)


def _spread(edges: Tensor, w: Tensor, g: Tensor, h: Tensor, b: Tensor) -> Tensor:
    """Σ_{j→e} w_e g_i δh."""
    if not (loops := loops_for(edges)):
        return unfused.spread(edges, w, g, h, b)
    out, width = h.new_zeros(len(h), g.shape[1]), g.shape[1:].numel()
    if g.dim() == 2:
        return run(loops.spread_diagonal, out, width, edges, w, g, h, b)
    if g.shape[1] > g.shape[2]:
        return run(loops.spread_transposed, out, width, edges, w, g.mT, h, b)
    return run(loops.spread, out, width, edges, w, g, h, b, short(out), short(h))


def _pairing(edges: Tensor, g: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor) -> Tensor:
    """δfᵀ g_i δh on each edge."""
    if not (loops := loops_for(edges)):
        return unfused.pairing(edges, g, f, a, h, b)
    out, width = f.new_zeros(edges.shape[1]), g.shape[1:].numel()
    if g.dim() == 2:
        return run(loops.pairing_diagonal, out, width, edges, g, f, a, h, b)
    if g.shape[1] > g.shape[2]:
        return run(loops.pairing, out, width, edges, g.mT, h, b, f, a)
    return run(loops.pairing, out, width, edges, g, f, a, h, b)


def _normalize(edges: Tensor, w: Tensor, scale: Tensor, sources: int) -> Tensor:
    """The weights, made to sum to ``scale`` at each target that has any. Checks the edges."""
    _check_range(edges[0], sources, "source")
    _check_range(edges[1], len(scale), "target")
    if not (loops := loops_for(edges)):
        return unfused.normalize(edges, w, scale, sources)
    new = w.new_empty(len(w))
    run(loops.normalize, w.new_zeros(len(scale)), 2, edges, w, scale, new)
    return new


def mean_step(edges: Tensor, w: Tensor, f: Tensor, a: Tensor) -> Tensor:
    """Σ_{e→i} w_e (f_j − a_i), ``[targets, F]``."""
    return outer(edges, w, f.new_ones(len(f), 1), a.new_zeros(len(a), 1), f, a, False)[:, 0]


def squared_lengths(edges: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """|x_j − y_i|² on each edge, from differences, so that it is exact far from the origin."""
    return pairing(edges, torch.ones_like(y), x, y, x, y)


def _flip(g: Tensor) -> Tensor:
    return g if g.dim() == 2 else g.mT


def _side_grads(
    needs: tuple[bool, ...], edges: Tensor, w: Tensor, g: Tensor, h: Tensor, b: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """The derivatives of Σ_e w_e δfᵀ g_i δh by f and by a."""
    by_f = spread(edges, w, g, h, b) if needs[0] else None
    by_a = unfused.times(g, -mean_step(edges, w, h, b)) if needs[1] else None
    return by_f, by_a


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*(x for x in inputs if isinstance(x, Tensor)))


def _outer_backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
    edges, w, f, a, h, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    by_w = pairing(edges, g, f, a, h, b) if needs[1] else None
    first = _side_grads(needs[2:4], edges, w, g, h, b)
    return None, by_w, *first, *_side_grads(needs[4:6], edges, w, _flip(g), f, a), None


def _spread_backward(ctx: Any, f: Tensor) -> tuple[Tensor | None, ...]:
    edges, w, g, h, b = ctx.saved_tensors
    needs, a = ctx.needs_input_grad, f.new_zeros(len(b), f.shape[1])
    by_w = pairing(edges, g, f, a, h, b) if needs[1] else None
    by_g = outer(edges, w, f, a, h, b, g.dim() == 2) if needs[2] else None
    return None, by_w, by_g, *_side_grads(needs[3:5], edges, w, _flip(g), f, a)


def _pairing_backward(ctx: Any, w: Tensor) -> tuple[Tensor | None, ...]:
    edges, g, f, a, h, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    by_g = outer(edges, w, f, a, h, b, g.dim() == 2) if needs[1] else None
    first = _side_grads(needs[2:4], edges, w, g, h, b)
    return None, by_g, *first, *_side_grads(needs[4:6], edges, w, _flip(g), f, a)


def _normalize_backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
    edges, w, scale = ctx.saved_tensors
    total = row_sum(w, edges, len(scale))
    mean = safe_divide(row_sum(g * w, edges, len(scale)), total)
    factor = safe_divide(scale, total).index_select(0, edges[1])
    return None, (g - mean.index_select(0, edges[1])) * factor, mean, None


def _ordinary(inputs: tuple[Any, ...]) -> bool:
    """Whether they are plain tensors on the CPU, and nothing traces or batches their use."""
    return not (torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing()) and all(
        type(x) is Tensor and x.is_cpu and not torch._C._functorch.is_legacy_batchedtensor(x)
        for x in inputs
        if isinstance(x, Tensor)
    )


def _operator(
    function: Callable[..., Tensor], backward: Callable[..., Any], empty: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """Fused and known to ``torch.compile``, or else unfused for the transforms that need that."""
    name = function.__name__.lstrip("_")
    fused = torch.library.custom_op(f"pyg_diffgeo::{name}", function, mutates_args=())
    fused.register_autograd(backward, setup_context=_save)
    fused.register_fake(empty)
    plain = getattr(unfused, name)

    class Direct(torch.autograd.Function):
        """Past the dispatcher, which on a small graph costs as much as the sum."""

        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Tensor:
            _save(ctx, inputs, inputs[0])
            return function(*inputs)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return backward(ctx, grad)

    def call(*inputs: Any) -> Tensor:
        if unfused.transformed():
            return plain(*inputs)
        if torch.compiler.is_compiling() or not _ordinary(inputs):
            return fused(*inputs)
        return Direct.apply(*inputs) if torch.is_grad_enabled() else function(*inputs)

    return functools.wraps(function)(call)


normalize = _operator(_normalize, _normalize_backward, lambda e, w, *_: w.new_empty(w.shape))
outer = _operator(
    _outer, _outer_backward, lambda e, w, f, a, h, b, diag: f.new_empty(outer_shape(a, b, diag))
)
spread = _operator(
    _spread, _spread_backward, lambda e, w, g, h, b: h.new_empty(h.shape[0], g.shape[1])
)
pairing = _operator(_pairing, _pairing_backward, lambda e, g, f, *_: f.new_empty(e.shape[1]))
