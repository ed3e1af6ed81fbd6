"""Edge weights and diffusion times of a variable-bandwidth Gaussian kernel.

``automatic`` takes each point's bandwidth from its neighbours, divides out the sampling density,
and calibrates the diffusion time so that Γ of the coordinates tends to the tangent projector.
"""

from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from pyg_diffgeo.kernel import ops
from pyg_diffgeo.kernel.gamma import centers, normalize_rows, step_factor
from pyg_diffgeo.kernel.unfused import row_sum, safe_divide, transformed

# The work per edge of the two compiled passes, which sets their number of threads.
_MOMENTS_WORK_PER_EDGE = 16
_REWEIGH_WORK_PER_EDGE = 4
# No share is below the smallest normal number to this power, which keeps it clear of underflow.
_LEAST_SHARE_EXPONENT = 0.4


@dataclass(frozen=True)
class Bipartite:
    """A bipartite neighbour graph, from the data to the points where Γ is wanted.

    Attributes:
        edges: ``[2, E]``, from rows of ``x`` to rows of ``y``, sorted by target.
        x: the data, ``[N, D]``.
        y: the targets, ``[M, D]``. They may be the data.
    """

    edges: Tensor
    x: Tensor
    y: Tensor

    def squared_lengths(self) -> Tensor:
        return ops.squared_lengths(self.edges, self.x, self.y)

    def sum(self, values: Tensor) -> Tensor:
        """Sum values on the edges ``[E]`` at their targets, ``[M]``."""
        return row_sum(values, self.edges, len(self.y))

    def at_target(self, values: Tensor) -> Tensor:
        """Copy values at the targets ``[M]`` to their edges, ``[E]``."""
        return values.index_select(0, self.edges[1])

    def normalized(self, weight: Tensor) -> Tensor:
        """The weights ``[E]``, scaled to sum to 1 at each target."""
        return normalize_rows(weight, self.edges, len(self.x), len(self.y))

    def softmax(self, logits: Tensor) -> Tensor:
        """exp(logits), scaled to sum to 1 at each target, even where every term would underflow."""
        peak = logits.new_full((len(self.y),), -torch.inf)
        peak = peak.scatter_reduce(0, self.edges[1], logits.detach(), "amax")
        return self.normalized((logits - self.at_target(peak)).exp())

    def prefers_dense(self) -> bool:
        """Whether D×D matrices take no more room than factors with one row per neighbour."""
        dim = self.x.shape[1]
        mean_degree = self.edges.shape[1] / len(self.y)
        return dim <= mean_degree or dim <= int(torch.bincount(self.edges[1], minlength=1).max())


def automatic(
    graph: Bipartite,
    radius: float | None,
    center: str,
    batch: Tensor | None,
    measure: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights ``[E]``, the times ``[M]`` and the data's measure ``[N]``.

    The weights are p_ij ∝ exp(−|y_i − x_j|² / s_i) μ_j. The bandwidth s_i is the mean squared
    distance to the neighbours, or half the squared radius on a radius graph. μ_j is the volume that
    x_j stands for, which corrects for the sampling density. ``measure`` is μ; it is estimated when
    None, which needs the targets to be the data. ``batch`` gives the cloud of each target.
    """
    needs_derivatives = transformed() or (
        torch.is_grad_enabled()
        and any(x is not None and x.requires_grad for x in (graph.x, graph.y, measure))
    )
    if radius is None and center == "point" and not needs_derivatives and ops.is_unrolled(graph.x):
        loops = ops.loops_for(graph.edges)
        if loops is not None:
            return _automatic_compiled(loops, graph, batch, measure)

    length2 = graph.squared_lengths()
    if radius is None:
        mean_length2 = safe_divide(graph.sum(length2), graph.sum(torch.ones_like(length2)))
        bandwidth = _fill_zeros(mean_length2, batch)
    else:
        bandwidth = length2.new_full((len(graph.y),), radius**2 / 2)
    gaussian = (length2 * graph.at_target(-1 / bandwidth)).exp()
    dim = local_dimension(graph, graph.normalized(gaussian), length2, center)
    if measure is None:
        measure = _estimate_measure(bandwidth, graph.sum(gaussian), dim, batch)
    weight = graph.normalized(gaussian * measure.index_select(0, graph.edges[0]))
    return weight, calibrated_time(graph, weight, length2, dim, center, batch), measure


def _automatic_compiled(
    loops: ModuleType, graph: Bipartite, batch: Tensor | None, measure: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """``automatic`` in two compiled passes over the edges, for kNN graphs with no derivatives."""
    edges, x, y = graph.edges, graph.x, graph.y
    length2 = x.new_empty(edges.shape[1])
    weight = x.new_empty(edges.shape[1])
    moments = x.new_empty(len(y), 4)
    inputs = x, y, length2, weight, ops.static_width(x)
    ops.run_loop(loops.gaussian_moments, moments, _MOMENTS_WORK_PER_EDGE, edges, *inputs)
    bandwidth, gaussian_sum, trace_of_square, self_terms = moments.unbind(1)
    dim = _dimension_from_traces(trace_of_square, self_terms, x.shape[1])
    if measure is None:
        measure = _estimate_measure(_fill_zeros(bandwidth, batch), gaussian_sum, dim, batch)
    variance = x.new_empty(len(y))
    ops.run_loop(loops.reweigh, variance, _REWEIGH_WORK_PER_EDGE, edges, measure, length2, weight)
    return weight, _fill_zeros(variance / (2 * dim), batch), measure


def local_dimension(graph: Bipartite, weight: Tensor, length2: Tensor, center: str) -> Tensor:
    """The dimension ``[M]`` at each target: (tr C)² / tr C² for its steps' second moment C.

    Products of a step with itself are left out of both traces, which removes the sampling bias.
    A smooth staircase then draws the result to whole numbers from 1 up, and keeps it
    differentiable.
    """
    origin = centers(graph.edges, weight, graph.x, graph.y, center)
    if center != "point":
        length2 = ops.squared_lengths(graph.edges, graph.x, origin)
    trace = graph.sum(weight * length2)
    weight = weight * graph.at_target(safe_divide(torch.ones_like(trace), trace))  # now tr C = 1
    if graph.prefers_dense():
        moment = ops.outer(graph.edges, weight, graph.x, origin, graph.x, origin, ops.FULL_MATRIX)
    else:
        factor = step_factor(graph.edges, weight, graph.x, origin)
        moment = factor @ factor.mT  # smaller than C, with the same nonzero eigenvalues
    trace_of_square = moment.square().sum((1, 2))
    self_terms = graph.sum((weight * length2).square())
    return _dimension_from_traces(trace_of_square, self_terms, graph.x.shape[1])


def _dimension_from_traces(trace_of_square: Tensor, self_terms: Tensor, ambient: int) -> Tensor:
    """The estimate of ``local_dimension`` for tr C = 1, from tr C² and the steps' own terms."""
    # With very few neighbours the correction is all noise, so it may at most halve the trace.
    corrected = torch.maximum(trace_of_square - self_terms, trace_of_square / 2)
    ratio = safe_divide(1 - self_terms, corrected).clamp(1, ambient)
    return ratio - torch.sin(2 * torch.pi * ratio) / (2 * torch.pi)


def calibrated_time(
    graph: Bipartite,
    weight: Tensor,
    length2: Tensor,
    dim: Tensor,
    center: str,
    batch: Tensor | None,
) -> Tensor:
    """The times ``[M]`` at which tr Γ equals the local dimension, as for a tangent projector.

    A Gaussian cut off at k neighbours has less variance than 2t, so its own t would not do.
    """
    if center != "point":
        origin = centers(graph.edges, weight, graph.x, graph.y, center)
        length2 = ops.squared_lengths(graph.edges, graph.x, origin)
    return _fill_zeros(graph.sum(weight * length2) / (2 * dim), batch)


def _estimate_measure(
    bandwidth: Tensor, gaussian_sum: Tensor, dim: Tensor, batch: Tensor | None
) -> Tensor:
    """μ_i ∝ s_i^(d/2) / Σ_j exp(−|x_i − x_j|² / s_i), the inverse of a kernel density estimate."""
    everywhere = torch.ones_like(dim, dtype=torch.bool)
    log_bandwidth = bandwidth.log() - _cloud_mean(bandwidth.log(), everywhere, batch, default=0.0)
    mean_dim = _cloud_mean(dim, everywhere, batch, default=1.0)
    return cloud_shares(mean_dim / 2 * log_bandwidth - gaussian_sum.log(), batch)


def cloud_shares(log_mass: Tensor, batch: Tensor | None) -> Tensor:
    """exp(log_mass), scaled to sum to 1 in each cloud and kept clear of underflow."""
    from torch_geometric.utils import softmax

    shares = log_mass.softmax(0) if batch is None else softmax(log_mass, batch)
    return shares.clamp(min=torch.finfo(shares.dtype).tiny ** _LEAST_SHARE_EXPONENT)


def _cloud_mean(values: Tensor, mask: Tensor, batch: Tensor | None, default: float) -> Tensor:
    """At each point, the mean over its cloud's points in ``mask``, or ``default`` with none."""
    cloud = torch.zeros_like(mask, dtype=torch.long) if batch is None else batch
    cloud_count = 1 if batch is None else int(batch.max()) + 1
    zeros = values.new_zeros(cloud_count, dtype=torch.float64)
    count = zeros.scatter_add(0, cloud, mask.double())
    total = zeros.scatter_add(0, cloud, torch.where(mask, values, 0).double())
    return torch.where(count > 0, safe_divide(total, count), default).to(values.dtype)[cloud]


def _fill_zeros(values: Tensor, batch: Tensor | None) -> Tensor:
    """Replace zeros, from isolated or repeated points, with their cloud's mean."""
    is_positive = values > 0
    if not transformed() and bool(is_positive.all()):
        return values
    return torch.where(is_positive, values, _cloud_mean(values, is_positive, batch, default=1.0))
