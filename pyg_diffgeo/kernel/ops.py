"""Fused sums over edges: message passing for Γ that stores no outer product per edge.

An edge e of weight w_e runs from source j to target i. The values f ``[sources, F]`` and
h ``[sources, H]`` are measured from the targets' values a ``[targets, F]`` and b ``[targets, H]``:
δf = f_j − a_i and δh = h_j − b_i. With a matrix g_i ``[F, H]`` at each target, three operators are
the partial derivatives of one scalar, Σ_e w_e δfᵀ g_i δh:

    outer    by g:  Σ_{e→i} w_e δf δhᵀ      [targets, F, H]
    spread   by f:  Σ_{j→e} w_e g_i δh      [sources, F]
    pairing  by w:  δfᵀ g_i δh              [edges]

So the derivative of each is made of the others, to any order. In the diagonal forms g is
``[targets, F]`` and channels do not mix. A fourth operator, ``normalize``, scales the weights at
each target. All four take positional arguments only.

Compiled loops serve the CPU; blocked torch code serves other devices, and the CPU when Numba is
absent. The loops check no index, so a user's edges must first pass through ``normalize``.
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

FULL_MATRIX = False  # the last argument of `outer`, `diagonal`, when all of the matrix is wanted

_THREAD_WORK = 2**21  # multiplications below which another thread costs more than it saves
_NORMALIZE_WORK_PER_EDGE = 2
_MAX_UNROLLED_WIDTH = 4  # widths up to this get a loop of their own

# The loops of `_wide`, for many channels.
_MIN_WIDE_THREADS = 16  # they take only jobs with enough work for this many threads
_LANES = 16  # channels that they sum at once, and so the fewest that they accept
_FLOAT32_LANES = 32
_CACHE_BYTES = 2**22  # with more bytes of channels, targets are taken in breadth-first order


@functools.cache
def compiled() -> ModuleType | None:
    """The module of Numba loops, or None if Numba is absent."""
    try:
        from pyg_diffgeo.kernel import _loops
    except ImportError:
        return None
    return _loops


def loops_for(edges: Tensor) -> ModuleType | None:
    """The module of Numba loops, or None if they cannot serve these edges."""
    return compiled() if edges.is_cpu else None


def run_loop(
    loop: Callable[..., None], out: Tensor, work_per_edge: int, edges: Tensor, *inputs: Any
) -> Tensor:
    """Fill ``out`` with a compiled loop, on as many threads as the work is worth and torch allows.

    ``work_per_edge`` counts multiplications. The loop gets tensors as contiguous arrays.
    """
    arrays = [
        x.detach().contiguous().numpy() if isinstance(x, Tensor) else x for x in (*edges, *inputs)
    ]
    threads = edges.shape[1] * work_per_edge // _THREAD_WORK
    split_among(threads, len(out), lambda lo, hi: loop(out.numpy(), lo, hi, *arrays))
    return out


def is_unrolled(x: Tensor) -> bool:
    """Whether ``x`` has so few columns that a loop is compiled for just that number."""
    return 0 < x.shape[1] <= _MAX_UNROLLED_WIDTH


def static_width(x: Tensor) -> tuple[int, ...]:
    """A loop's argument ``short``: a tuple as long as ``x`` is wide, or empty if not unrolled."""
    return (0,) * x.shape[1] if is_unrolled(x) else ()


# The forward passes. Each operator is registered with torch under its function's name.


def _outer(
    edges: Tensor, w: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor, diagonal: bool
) -> Tensor:
    """Σ_{e→i} w_e δf δhᵀ, ``[targets, F, H]``, or its diagonal ``[targets, F]``."""
    loops = loops_for(edges)
    if loops is None:
        return unfused.outer(edges, w, f, a, h, b, diagonal)
    shape = outer_shape(a, b, diagonal)
    inputs = edges, w, f, a, h, b
    if diagonal:
        return run_loop(loops.outer_diagonal, f.new_zeros(shape), f.shape[1], *inputs)
    work = f.shape[1] * h.shape[1]
    if is_unrolled(f) and is_unrolled(h):
        widths = static_width(f), static_width(h)
        return run_loop(loops.outer_small, f.new_zeros(shape), work, *inputs, *widths)
    if f.shape[1] > h.shape[1]:  # keep the long side innermost
        transposed = _outer(edges, w, h, b, f, a, diagonal=False)
        return transposed.mT.clone(memory_format=torch.contiguous_format)
    if is_unrolled(f):
        result = _wide_outer(*inputs)
        if result is not None:
            return result
    return run_loop(loops.outer, f.new_zeros(shape), work, *inputs)


def _wide_outer(
    edges: Tensor, w: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor
) -> Tensor | None:
    """``outer`` for many channels of h. None if the job is small or the targets are not sorted."""
    targets = len(a)
    channels = h.shape[1]
    threads = edges.shape[1] * f.shape[1] * channels // _THREAD_WORK
    if threads < _MIN_WIDE_THREADS or channels < _LANES:
        return None
    from pyg_diffgeo.kernel import _wide

    src, dst, *arrays = (x.detach().contiguous().numpy() for x in (*edges, w, f, a, h, b))
    starts = np.empty(targets + 1, np.int64)
    if not _wide.find_starts(starts, dst):
        return None
    order = np.arange(targets + 1)
    if len(h) == targets and h.nbytes > _CACHE_BYTES:
        _wide.search(order, src, starts)

    # NumPy allocates the result, since it asks for huge pages.
    out = np.empty(outer_shape(a, b, diagonal=False), arrays[1].dtype)
    lanes = _FLOAT32_LANES if channels >= _FLOAT32_LANES and h.dtype == torch.float32 else _LANES

    def fill(lo: int, hi: int) -> None:
        _wide.outer(out, lo, hi, order, starts, src, *arrays, static_width(f), (0,) * lanes)

    split_among(threads, targets, fill)
    return torch.from_numpy(out)


def _spread(edges: Tensor, w: Tensor, g: Tensor, h: Tensor, b: Tensor) -> Tensor:
    """Σ_{j→e} w_e g_i δh, ``[sources, F]``."""
    loops = loops_for(edges)
    if loops is None:
        return unfused.spread(edges, w, g, h, b)
    out = h.new_zeros(len(h), g.shape[1])
    work = g.shape[1:].numel()
    if _is_diagonal(g):
        return run_loop(loops.spread_diagonal, out, work, edges, w, g, h, b)
    if g.shape[1] > g.shape[2]:  # keep the long side innermost
        return run_loop(loops.spread_transposed, out, work, edges, w, g.mT, h, b)
    return run_loop(loops.spread, out, work, edges, w, g, h, b, static_width(out), static_width(h))


def _pairing(edges: Tensor, g: Tensor, f: Tensor, a: Tensor, h: Tensor, b: Tensor) -> Tensor:
    """δfᵀ g_i δh, ``[edges]``."""
    loops = loops_for(edges)
    if loops is None:
        return unfused.pairing(edges, g, f, a, h, b)
    out = f.new_zeros(edges.shape[1])
    work = g.shape[1:].numel()
    if _is_diagonal(g):
        return run_loop(loops.pairing_diagonal, out, work, edges, g, f, a, h, b)
    if g.shape[1] > g.shape[2]:  # keep the long side innermost
        return run_loop(loops.pairing, out, work, edges, g.mT, h, b, f, a)
    return run_loop(loops.pairing, out, work, edges, g, f, a, h, b)


def _normalize(edges: Tensor, w: Tensor, scale: Tensor, sources: int) -> Tensor:
    """The weights, scaled to sum to ``scale[i]`` at each target i that has any.

    It also checks that the edges name only nodes that exist.
    """
    _check_range(edges[0], sources, "source")
    _check_range(edges[1], len(scale), "target")
    loops = loops_for(edges)
    if loops is None:
        return unfused.normalize(edges, w, scale, sources)
    normalized = w.new_empty(len(w))
    totals = w.new_zeros(len(scale))
    run_loop(loops.normalize, totals, _NORMALIZE_WORK_PER_EDGE, edges, w, scale, normalized)
    return normalized


def _check_range(index: Tensor, nodes: int, kind: str) -> None:
    if len(index) == 0:
        return
    if index.is_cpu:  # one pass, in which a negative number counts as a huge one
        is_outside = index.numpy().view("uint64").max() >= nodes
    else:
        is_outside = ((index < 0) | (index >= nodes)).any()
    if is_outside:
        raise InputError(
            f"edge_index names {kind} nodes from {int(index.min())} to {int(index.max())}, but "
            f"there are {nodes}. Pass the features of the graph that it belongs to."
        )


def _is_diagonal(g: Tensor) -> bool:
    return g.dim() == 2


def _transposed(g: Tensor) -> Tensor:
    return g if _is_diagonal(g) else g.mT


# The backward passes. The incoming gradient takes the place, and the name, of the variable by
# which the operator differentiates Σ_e w_e δfᵀ g_i δh.


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*(x for x in inputs if isinstance(x, Tensor)))


def _step_gradients(
    needs: tuple[bool, ...], edges: Tensor, w: Tensor, g: Tensor, h: Tensor, b: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """The derivatives of Σ_e w_e δfᵀ g_i δh by f and by a, each only if ``needs`` asks for it."""
    by_f = spread(edges, w, g, h, b) if needs[0] else None
    by_a = unfused.matvec(g, -mean_step(edges, w, h, b)) if needs[1] else None
    return by_f, by_a


def _outer_backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
    edges, w, f, a, h, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    by_w = pairing(edges, g, f, a, h, b) if needs[1] else None
    by_f, by_a = _step_gradients(needs[2:4], edges, w, g, h, b)
    by_h, by_b = _step_gradients(needs[4:6], edges, w, _transposed(g), f, a)
    return None, by_w, by_f, by_a, by_h, by_b, None


def _spread_backward(ctx: Any, f: Tensor) -> tuple[Tensor | None, ...]:
    edges, w, g, h, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    a = f.new_zeros(len(b), f.shape[1])
    by_w = pairing(edges, g, f, a, h, b) if needs[1] else None
    by_g = outer(edges, w, f, a, h, b, _is_diagonal(g)) if needs[2] else None
    by_h, by_b = _step_gradients(needs[3:5], edges, w, _transposed(g), f, a)
    return None, by_w, by_g, by_h, by_b


def _pairing_backward(ctx: Any, w: Tensor) -> tuple[Tensor | None, ...]:
    edges, g, f, a, h, b = ctx.saved_tensors
    needs = ctx.needs_input_grad
    by_g = outer(edges, w, f, a, h, b, _is_diagonal(g)) if needs[1] else None
    by_f, by_a = _step_gradients(needs[2:4], edges, w, g, h, b)
    by_h, by_b = _step_gradients(needs[4:6], edges, w, _transposed(g), f, a)
    return None, by_g, by_f, by_a, by_h, by_b


def _normalize_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    edges, w, scale = ctx.saved_tensors
    total = row_sum(w, edges, len(scale))
    by_scale = safe_divide(row_sum(grad * w, edges, len(scale)), total)
    factor = safe_divide(scale, total).index_select(0, edges[1])
    by_w = (grad - by_scale.index_select(0, edges[1])) * factor
    return None, by_w, by_scale, None


# Registration with torch.


def _can_skip_dispatcher(inputs: tuple[Any, ...]) -> bool:
    """Whether the inputs are plain tensors on the CPU, and nothing traces or batches their use."""
    if torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
        return False
    return all(
        type(x) is Tensor and x.is_cpu and not torch._C._functorch.is_legacy_batchedtensor(x)
        for x in inputs
        if isinstance(x, Tensor)
    )


def _register(
    function: Callable[..., Tensor], backward: Callable[..., Any], fake: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """Register a custom operator, and return a function that picks the way to run it.

    ``torch.func`` gets the unfused version, and ``torch.compile`` the custom operator, for which
    ``fake`` makes an empty result of the right shape. Eager calls on the CPU go to ``function``.
    """
    name = function.__name__.lstrip("_")
    custom_op = torch.library.custom_op(f"pyg_diffgeo::{name}", function, mutates_args=())
    custom_op.register_autograd(backward, setup_context=_save_inputs)
    custom_op.register_fake(fake)
    unfused_function = getattr(unfused, name)

    class Direct(torch.autograd.Function):
        """Bypasses torch's dispatcher, which on a small graph costs as much as the sum."""

        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Tensor:
            _save_inputs(ctx, inputs, inputs[0])
            return function(*inputs)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return backward(ctx, grad)

    def call(*inputs: Any) -> Tensor:
        if unfused.transformed():
            return unfused_function(*inputs)
        if torch.compiler.is_compiling() or not _can_skip_dispatcher(inputs):
            return custom_op(*inputs)
        return Direct.apply(*inputs) if torch.is_grad_enabled() else function(*inputs)

    return functools.wraps(function)(call)


normalize = _register(_normalize, _normalize_backward, lambda e, w, *_: w.new_empty(w.shape))
outer = _register(
    _outer, _outer_backward, lambda e, w, f, a, h, b, diag: f.new_empty(outer_shape(a, b, diag))
)
spread = _register(
    _spread, _spread_backward, lambda e, w, g, h, b: h.new_empty(h.shape[0], g.shape[1])
)
pairing = _register(_pairing, _pairing_backward, lambda e, g, f, *_: f.new_empty(e.shape[1]))


def mean_step(edges: Tensor, w: Tensor, f: Tensor, a: Tensor) -> Tensor:
    """Σ_{e→i} w_e (f_j − a_i), ``[targets, F]``."""
    ones, zeros = f.new_ones(len(f), 1), a.new_zeros(len(a), 1)
    return outer(edges, w, ones, zeros, f, a, FULL_MATRIX)[:, 0]


def squared_lengths(edges: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """|x_j − y_i|² on each edge, from differences, so that it is exact far from the origin."""
    return pairing(edges, torch.ones_like(y), x, y, x, y)
