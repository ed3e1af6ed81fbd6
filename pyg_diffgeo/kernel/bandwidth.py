"""Edge weights and diffusion times: the exact Gaussian, and the automatic one."""

from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import centers, normalize_rows, step_factor
from pyg_diffgeo.kernel.unfused import row_sum, safe_divide, transformed


@dataclass(frozen=True)
class Star:
    """Edges, sorted by target, from data points ``x`` to the points ``y`` where Γ is wanted."""

    edges: Tensor
    x: Tensor
    y: Tensor

    def squared_lengths(self) -> Tensor:
        return ops.squared_lengths(self.edges, self.x, self.y)

    def sum(self, values: Tensor) -> Tensor:
        return row_sum(values, self.edges, len(self.y))

    def at_target(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.edges[1])

    def normalized(self, weight: Tensor) -> Tensor:
        return normalize_rows(weight, self.edges, len(self.x), len(self.y))

    def softmax(self, logits: Tensor) -> Tensor:
        """Rows of exp(logits) that sum to 1, even where every term would underflow."""
        peak = logits.new_full((len(self.y),), -torch.inf)
        peak = peak.scatter_reduce(0, self.edges[1], logits.detach(), "amax")
        return self.normalized((logits - self.at_target(peak)).exp())

    def is_narrow(self) -> bool:
        """Whether D×D matrices take less room than one row per neighbour."""
        dim, mean = self.x.shape[1], self.edges.shape[1] / len(self.y)
        return dim <= mean or dim <= int(torch.bincount(self.edges[1], minlength=1).max())


def cloud_mean(values: Tensor, where: Tensor, batch: Tensor | None, default: float) -> Tensor:
    """At each point, the mean of ``values`` over its cloud's points ``where``, or ``default``."""
    cloud = torch.zeros_like(where, dtype=torch.long) if batch is None else batch
    zeros = values.new_zeros(1 if batch is None else int(batch.max()) + 1, dtype=torch.float64)
    count = zeros.scatter_add(0, cloud, where.double())
    mean = safe_divide(zeros.scatter_add(0, cloud, torch.where(where, values, 0).double()), count)
    return torch.where(count > 0, mean, default).to(values.dtype)[cloud]


def _positive(values: Tensor, batch: Tensor | None) -> Tensor:
    """Replace zeros, from isolated or repeated points, with their cloud's mean."""
    usable = values > 0
    if not transformed() and bool(usable.all()):
        return values
    return torch.where(usable, values, cloud_mean(values, usable, batch, 1.0))


def local_dimension(star: Star, weight: Tensor, length2: Tensor, center: str) -> Tensor:
    """The number of directions that each target's steps share, (tr C)² / tr C², from 1 up.

    Products of a step with itself are left out of both traces, which removes the sampling bias.
    A smooth staircase then draws the result to whole numbers, and keeps it differentiable.
    """
    origin = centers(star.edges, weight, star.x, star.y, center)
    if center != "point":
        length2 = ops.squared_lengths(star.edges, star.x, origin)
    total = star.sum(weight * length2)
    weight = weight * star.at_target(safe_divide(torch.ones_like(total), total))  # now tr C = 1
    if star.is_narrow():
        moment = ops.outer(star.edges, weight, star.x, origin, star.x, origin, False)
    else:
        factor = step_factor(star.edges, weight, star.x, origin)
        moment = factor @ factor.mT
    square, own = moment.square().sum((1, 2)), star.sum((weight * length2).square())
    return _dimension(square, own, star.x.shape[1])


def _dimension(square: Tensor, own: Tensor, ambient: int) -> Tensor:
    # With very few neighbours the correction is all noise, so it may at most halve the trace.
    ratio = safe_divide(1 - own, torch.maximum(square - own, square / 2))
    ratio = ratio.clamp(1, ambient)
    return ratio - torch.sin(2 * torch.pi * ratio) / (2 * torch.pi)


def calibrated_time(
    star: Star, weight: Tensor, length2: Tensor, dim: Tensor, center: str, batch: Tensor | None
) -> Tensor:
    """The time at which tr Γ equals the local dimension, as it does for a tangent projector.

    A Gaussian cut off at k neighbours has less variance than 2t, so its own t would not do.
    """
    if center != "point":
        origin = centers(star.edges, weight, star.x, star.y, center)
        length2 = ops.squared_lengths(star.edges, star.x, origin)
    return _positive(star.sum(weight * length2) / (2 * dim), batch)


def automatic(
    star: Star, radius: float | None, center: str, batch: Tensor | None, measure: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Weights and times from variable bandwidths with density correction, and the data's measure.

    p_ij ∝ exp(−|y_i − x_j|² / s_i) μ_j, where s_i is the mean squared distance to the neighbours
    (half the squared radius on a radius graph), and μ_j is the volume that x_j stands for.
    ``measure`` is μ; it is estimated when None, which needs the targets to be the data.
    """
    tracked = transformed() or (
        torch.is_grad_enabled()
        and any(x is not None and x.requires_grad for x in (star.x, star.y, measure))
    )
    plain = radius is None and center == "point" and not tracked and ops.short(star.x)
    if plain and (loops := ops.loops_for(star.edges)):
        return _fused(loops, star, batch, measure)
    length2 = star.squared_lengths()
    if radius is None:
        spread = _positive(
            safe_divide(star.sum(length2), star.sum(torch.ones_like(length2))), batch
        )
    else:
        spread = length2.new_full((len(star.y),), radius**2 / 2)
    gaussian = (length2 * star.at_target(-1 / spread)).exp()
    dim = local_dimension(star, star.normalized(gaussian), length2, center)
    if measure is None:
        measure = _volumes(spread, star.sum(gaussian), dim, batch)
    weight = star.normalized(gaussian * measure.index_select(0, star.edges[0]))
    return weight, calibrated_time(star, weight, length2, dim, center, batch), measure


def _volumes(spread: Tensor, total: Tensor, dim: Tensor, batch: Tensor | None) -> Tensor:
    """μ: the volume of each Gaussian, over the weight of the points in it."""
    everywhere = torch.ones_like(dim, dtype=torch.bool)
    scale = spread.log() - cloud_mean(spread.log(), everywhere, batch, 0.0)
    return cloud_shares(cloud_mean(dim, everywhere, batch, 1.0) / 2 * scale - total.log(), batch)


def _fused(
    loops: ModuleType, star: Star, batch: Tensor | None, measure: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """``automatic`` in two passes over the edges, for the usual case with no derivatives."""
    edges, x, rows = star.edges, star.x, len(star.y)
    length2, weight = x.new_empty(edges.shape[1]), x.new_empty(edges.shape[1])
    inputs = x, star.y, length2, weight, ops.short(x)
    moments = ops.run(loops.gaussian_moments, x.new_empty(rows, 4), 16, edges, *inputs)
    spread, total, square, own = moments.unbind(1)
    dim = _dimension(square, own, x.shape[1])
    if measure is None:
        measure = _volumes(_positive(spread, batch), total, dim, batch)
    variance = ops.run(loops.reweigh, x.new_empty(rows), 4, edges, measure, length2, weight)
    return weight, _positive(variance / (2 * dim), batch), measure


def cloud_shares(log_mass: Tensor, batch: Tensor | None) -> Tensor:
    """exp(log_mass), scaled to sum to 1 in each cloud and kept clear of underflow."""
    from torch_geometric.utils import softmax

    shares = log_mass.softmax(0) if batch is None else softmax(log_mass, batch)
    return shares.clamp(min=torch.finfo(shares.dtype).tiny ** 0.4)
