"""Gradients, descent and geodesics in the metric of any ``CometricField``."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import paths
from pyg_diffgeo.metric.cometric import CometricField

_GEODESIC_ROUNDS = 150
_SOFT_START = (0.3, 0.03)  # dampings to pass through, since a stiff problem stalls far from its end


def intrinsic_gradient(field: CometricField, f: Callable[[Tensor], Tensor], x: Array) -> Tensor:
    """Γ(x) ∇f(x) at the points ``x`` ``[M, ...]``, where ``f`` gives one number per point."""
    points = as_float(x, "x")
    with torch.enable_grad():
        tracked = points if points.requires_grad else points.detach().requires_grad_()
        values = f(tracked)
        if not isinstance(values, Tensor) or not values.requires_grad:
            raise InputError("f must compute its result from its argument with torch operations.")
        (plain,) = torch.autograd.grad(values.sum(), tracked, create_graph=points.requires_grad)
    return field.cometric(points).apply(plain.flatten(1)).view_as(points)


def pushforward(field: CometricField, f: Callable[[Tensor], Tensor], x: Array) -> Tensor:
    """Γ(f, f) = J Γ Jᵀ, ``[M, F, F]``: Γ in the F coordinates that ``f`` gives a point."""
    points = as_float(x, "x").detach().requires_grad_()
    with torch.enable_grad():
        columns = f(points).reshape(len(points), -1).T
        rows = [torch.autograd.grad(c.sum(), points, retain_graph=True)[0] for c in columns]
    jacobian = torch.stack(rows, -1).flatten(1, -2)
    return jacobian.mT @ field.cometric(points.detach()).apply(jacobian)


def descend(
    field: CometricField,
    f: Callable[[Tensor], Tensor],
    x: Array,
    steps: int = 100,
    step_size: float = 0.05,
) -> Tensor:
    """Riemannian gradient descent on ``f`` from ``x``: all iterates, ``[steps + 1, M, ...]``.

    Each step is taken with the gradient at its own midpoint, so that it bends with the data.
    """
    size, path = as_positive(step_size, "step_size"), [as_float(x, "x").detach()]
    for _ in range(as_count(steps, "steps")):
        middle = path[-1] - size / 2 * intrinsic_gradient(field, f, path[-1]).detach()
        path.append(path[-1] - size * intrinsic_gradient(field, f, middle).detach())
    return torch.stack(path)


def interpolate(
    field: CometricField,
    start: Array,
    end: Array,
    data: Array,
    count: int = 32,
    damping: float = 0.05,
) -> Tensor:
    """A path ``[count, ...]`` from ``start`` to ``end`` that stays on the ``data`` ``[N, ...]``.

    It is the shortest path through data points in the field's metric, smoothed by local means.
    ``damping`` is the share of Γ's top eigenvalue that all other directions get.
    """
    first, last, points = _ends(start, end, data)
    nodes = torch.cat([first[None], last[None], points])
    route = paths.shortest(paths.connecting(field, nodes, as_positive(damping, "damping")))
    return paths.smoothed(nodes[route], points, as_count(count, "count", least=2))


def geodesic(
    field: CometricField,
    start: Array,
    end: Array,
    data: Array | None = None,
    count: int = 32,
    damping: float = 0.005,
) -> Tensor:
    """The path ``[count, ...]`` of least energy Σ δᵀ(Γ + damping)⁻¹δ between two points.

    It starts from ``interpolate`` if there is ``data``, and else from the straight line. A
    learned Γ means nothing far from its data, so give that, or use ``interpolate`` itself.
    """
    first, last, _ = _ends(start, end, data)
    count, damping = as_count(count, "count", least=3), as_positive(damping, "damping")
    line = paths.resampled(torch.stack([first, last]), count)
    path = line if data is None else interpolate(field, first, last, data, count)
    size = float(path.diff(dim=0).flatten(1).norm(dim=1).sum()) or 1.0
    top = float(field.cometric(path).spectrum(1).mean())
    change = torch.zeros_like(path[1:-1], requires_grad=True)

    def current() -> Tensor:
        return torch.cat([path[:1], path[1:-1] + size * change, path[-1:]])

    for share in (*(soft for soft in _SOFT_START if soft > damping and data is None), damping):
        optimizer = torch.optim.LBFGS(
            [change], max_iter=_GEODESIC_ROUNDS, line_search_fn="strong_wolfe"
        )

        def energy(share: float = share) -> Tensor:
            points = current()
            steps = points.diff(dim=0).flatten(1) / size
            gamma = field.cometric((points[1:] + points[:-1]) / 2)
            total = count * top * (steps * gamma.solve(steps, share * top)).sum()
            (change.grad,) = torch.autograd.grad(total, change)
            return total.detach()

        optimizer.step(energy)
    return current().detach()


def _ends(start: Array, end: Array, data: Array | None) -> tuple[Tensor, Tensor, Tensor]:
    first = as_float(start, "start").detach()
    last = as_float(end, "end").detach().to(first)
    points = first[None] if data is None else as_float(data, "data").detach().to(first)
    if first.shape != last.shape or points.shape[1:] != first.shape or first.dim() == 0:
        raise InputError(
            f"start, end and each row of data must have one shape, but have {list(first.shape)}, "
            f"{list(last.shape)} and {list(points.shape[1:])}."
        )
    return first, last, points
