"""Gradients, descent and geodesics in the metric of any ``CometricField``."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import paths
from pyg_diffgeo.metric.cometric import CometricField

_LBFGS_ITERATIONS = 150  # for a geodesic, at each damping
# A stiff problem stalls far from its solution, so a straight line relaxes at these dampings first.
_WARM_UP_DAMPINGS = (0.3, 0.03)


def intrinsic_gradient(field: CometricField, f: Callable[[Tensor], Tensor], x: Array) -> Tensor:
    """The Riemannian gradient Γ(x) ∇f(x) at the points ``x`` ``[M, ...]``, in the same shape.

    ``f`` gives one number per point, and must be differentiable by torch.
    """
    points = as_float(x, "x")
    with torch.enable_grad():
        tracked = points if points.requires_grad else points.detach().requires_grad_()
        values = f(tracked)
        if not isinstance(values, Tensor) or not values.requires_grad:
            raise InputError("f must compute its result from its argument with torch operations.")
        (euclidean,) = torch.autograd.grad(values.sum(), tracked, create_graph=points.requires_grad)
    return field.cometric(points).apply(euclidean.flatten(1)).view_as(points)


def pushforward(field: CometricField, f: Callable[[Tensor], Tensor], x: Array) -> Tensor:
    """Express Γ in the F new coordinates that ``f`` gives each point.

    The result is Γ(f, f) = J Γ Jᵀ, ``[M, F, F]``, where J is the Jacobian of ``f`` at ``x``.
    """
    points = as_float(x, "x").detach().requires_grad_()
    with torch.enable_grad():
        coordinates = f(points).reshape(len(points), -1).T
        gradients = [
            torch.autograd.grad(coordinate.sum(), points, retain_graph=True)[0]
            for coordinate in coordinates
        ]
    jacobian = torch.stack(gradients, -1).flatten(1, -2)  # Jᵀ, [M, D, F]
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
    step_size = as_positive(step_size, "step_size")
    path = [as_float(x, "x").detach()]
    for _ in range(as_count(steps, "steps")):
        midpoint = path[-1] - step_size / 2 * intrinsic_gradient(field, f, path[-1]).detach()
        path.append(path[-1] - step_size * intrinsic_gradient(field, f, midpoint).detach())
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
    first, last, points = _checked_points(start, end, data)
    nodes = torch.cat([first[None], last[None], points])
    graph = paths.connecting(field, nodes, as_positive(damping, "damping"))
    route = paths.shortest(graph)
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
    first, last, _ = _checked_points(start, end, data)
    count = as_count(count, "count", least=3)
    damping = as_positive(damping, "damping")
    if data is None:
        path = paths.resampled(torch.stack([first, last]), count)
        warm_up = [larger for larger in _WARM_UP_DAMPINGS if larger > damping]
    else:
        path = interpolate(field, first, last, data, count)
        warm_up = []
    return _minimise_energy(field, path, [*warm_up, damping])


def _minimise_energy(field: CometricField, path: Tensor, dampings: list[float]) -> Tensor:
    """Move the inner points of a path to its least energy, by L-BFGS at each damping in turn.

    Lengths are in units of the initial path's, and Γ in units of its top eigenvalue.
    """
    length = float(path.diff(dim=0).flatten(1).norm(dim=1).sum()) or 1.0
    top_eigenvalue = float(field.cometric(path).spectrum(1).mean())
    displacement = torch.zeros_like(path[1:-1], requires_grad=True)

    def current_path() -> Tensor:
        return torch.cat([path[:1], path[1:-1] + length * displacement, path[-1:]])

    def energy_with_gradient(damping: float) -> Tensor:
        points = current_path()
        steps = points.diff(dim=0).flatten(1) / length
        gamma = field.cometric((points[1:] + points[:-1]) / 2)
        squared_lengths = steps * gamma.solve(steps, damping * top_eigenvalue)
        energy = len(path) * top_eigenvalue * squared_lengths.sum()
        (displacement.grad,) = torch.autograd.grad(energy, displacement)
        return energy.detach()

    for damping in dampings:
        optimizer = torch.optim.LBFGS(
            [displacement], max_iter=_LBFGS_ITERATIONS, line_search_fn="strong_wolfe"
        )
        optimizer.step(functools.partial(energy_with_gradient, damping))
    return current_path().detach()


def _checked_points(start: Array, end: Array, data: Array | None) -> tuple[Tensor, Tensor, Tensor]:
    """The two ends of a path and its data, as tensors of one dtype and with matching shapes."""
    first = as_float(start, "start").detach()
    last = as_float(end, "end").detach().to(first)
    points = first[None] if data is None else as_float(data, "data").detach().to(first)
    if first.shape != last.shape or points.shape[1:] != first.shape or first.dim() == 0:
        raise InputError(
            f"start, end and each row of data must have one shape, but have {list(first.shape)}, "
            f"{list(last.shape)} and {list(points.shape[1:])}."
        )
    return first, last, points
