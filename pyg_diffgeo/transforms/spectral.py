"""Features from the Laplacian's eigenpairs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.transforms._base import Features, GeometryTransform, geometry_of, mask, padded

_FADED = 4 * math.log(10)  # at t = this / λ, a mode has fallen to 1e-4 (Sun, Ovsjanikov and Guibas)


class _Spectra(NamedTuple):
    """Those of each connected component, as ``Geometry.component_eigenpairs`` gives them."""

    values: Tensor  # [components, count]
    vectors: Tensor  # [N, count]
    component: Tensor  # [N]
    volume: Tensor  # [N]

    @classmethod
    def of(cls, geo: Geometry | None, pos: Tensor, count: int) -> "_Spectra":
        if geo is None:
            vectors, volume = pos.new_ones(len(pos), 1), pos.new_full((len(pos),), 1 / len(pos))
            return cls(pos.new_zeros(1, count), padded(vectors, count), 0 * volume.long(), volume)
        return cls(*geo.component_eigenpairs(count), geo.components(), geo.measure())

    @property
    def exists(self) -> Tensor:
        """Which of the values are no padding."""
        return self.totals(self.vectors.abs()) > 0

    def totals(self, x: Tensor) -> Tensor:
        """Of values at the nodes, over each component."""
        return x.new_zeros(len(self.values), *x.shape[1:]).index_add(0, self.component, x)

    def lowest(self) -> tuple[Tensor, Tensor]:
        """Up to ``count`` pairs of the whole. If zeros would fill half, one stands for all."""
        (pieces, count), candidates = self.values.shape, self.exists
        if pieces == 1:
            return self.values[candidates], self.vectors[:, candidates[0]]
        is_crowded = 2 * pieces > count
        candidates[:, 0] = not is_crowded
        chosen = self.values[candidates].argsort(stable=True)[: count - 1 if is_crowded else count]
        piece, mode = candidates.nonzero()[chosen].T
        values = self.values[piece, mode]
        vectors = self.vectors[:, mode] * (self.component[:, None] == piece)
        if is_crowded:
            constant = self.volume.sum().rsqrt().expand(len(vectors), 1)
            return torch.cat([values.new_zeros(1), values]), torch.cat([constant, vectors], 1)
        return values, vectors


@functional_transform("add_eigenbasis")
class AddEigenbasis(GeometryTransform):
    """Adds the Laplacian's lowest eigenpairs; the functional name is ``add_eigenbasis``.

    They are ``eigenvalues`` ``[1, count]`` and ``eigenvectors`` ``[N, count]``, orthonormal in the
    ``volume`` ``[N]`` of each point. A cloud with too few points is padded with zeros, where
    ``eigen_mask`` ``[1, count]`` is False. The same cloud always gets the same signs.

    Each connected component has an eigenvalue 0. Where those would fill over half of the pairs, the
    constant function stands for them all. ``component`` ``[N]`` numbers the ``component_count``
    components. If there are several, ``component_eigenvalues`` and ``component_eigenvectors`` are
    those of ``Geometry.component_eigenpairs``; for a connected shape they have no rows.

    Args:
        count: the number of eigenpairs.
        dim: the dimension of the data; by default it is estimated.
        k: neighbours per point of a cloud; by default as in ``Geometry.from_points``.
        keep_edges: keep diffusion to the edges that are there, as a graph with no ``pos`` does.
    """

    def __init__(
        self,
        count: int = 16,
        dim: int | None = None,
        k: int | None = None,
        keep_edges: bool = False,
    ) -> None:
        self.count = as_count(count, "count")
        self._choose(dim, k, keep_edges)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        spectra = _Spectra.of(geometry_of(sample, self.dim, self.k), pos, self.count)
        values, vectors = spectra.lowest()
        own = slice(None) if len(spectra.values) > 1 else slice(0)
        return Features(
            nodes={
                "eigenvectors": padded(vectors, self.count),
                "volume": spectra.volume,
                "component": spectra.component,
            },
            graph={
                "eigenvalues": padded(values, self.count),
                "eigen_mask": mask(len(values), self.count, pos),
                "component_count": spectra.component.max() + 1,
            },
            lists={
                "component_eigenvalues": spectra.values[own],
                "component_eigenvectors": spectra.vectors[own],
            },
        )


@functional_transform("add_heat_kernel_signature")
class AddHeatKernelSignature(GeometryTransform):
    """Adds ``hks`` ``[N, T]``: Σ e^{−tλ} φ², the heat left at a point, over its mean on the cloud.

    Each connected component has its own ``count`` eigenpairs. Unless the times are given, it has
    its own times and mean too. The functional name is ``add_heat_kernel_signature``.

    Args:
        times: the times, or how many to spread over the range that each cloud's eigenvalues
            resolve; the signature then does not depend on the cloud's size.
        count: the number of eigenpairs in the sum.
        dim: the dimension of the data; by default it is estimated.
        cat: also append the signature to ``x``.
        k: neighbours per point of a cloud; by default as in ``Geometry.from_points``.
        keep_edges: keep diffusion to the edges that are there, as a graph with no ``pos`` does.
    """

    def __init__(
        self,
        times: int | Sequence[float] = 8,
        count: int = 64,
        dim: int | None = None,
        cat: bool = False,
        k: int | None = None,
        keep_edges: bool = False,
    ) -> None:
        self.times = (
            as_count(times, "times")
            if isinstance(times, int)
            else tuple(as_positive(t, "times") for t in times)
        )
        self.count, self.cat = as_count(count, "count", least=2), cat
        self._choose(dim, k, keep_edges)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        spectra = _Spectra.of(geometry_of(sample, self.dim, self.k), pos, self.count)
        values, squares = spectra.values, spectra.vectors.square()
        if isinstance(self.times, int):
            times = _resolved_times(values, self.times)
        else:
            times = pos.new_tensor(self.times).expand(len(values), -1)
        exists, volume, columns = spectra.exists, spectra.totals(spectra.volume), []
        for time in times.T:
            decay = (-values * time[:, None]).exp() * exists
            if isinstance(self.times, int):
                mean = (decay.sum(1) / volume)[spectra.component]
            else:
                mean = decay.sum() / volume.sum()
            columns.append((squares * decay[spectra.component]).sum(1) / mean)
        return Features({"hks": torch.stack(columns, 1)}, invariants=("hks",))


def _resolved_times(values: Tensor, count: int) -> Tensor:
    """For each row of eigenvalues, from when the last mode has faded to when the first has."""
    fastest = values.amax(1, keepdim=True)
    fastest = fastest.where(fastest > 0, 1)  # a single point has no rate
    slowest = values[:, 1:2].where(values[:, 1:2] > 0, 1)
    shortest = _FADED / fastest
    longest = torch.maximum(2 / slowest, shortest)
    return shortest * (longest / shortest) ** torch.linspace(0, 1, count).to(values)
