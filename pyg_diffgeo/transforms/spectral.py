"""Transforms that add the Laplacian's eigenpairs, and the heat kernel signature made from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.transforms._base import Features, GeometryTransform
from pyg_diffgeo.transforms._padding import padded, padding_mask
from pyg_diffgeo.transforms._samples import geometry_of

# The range of the signature's times, as t·λ. At the shortest, the last mode has fallen to 1e-4
# (Sun, Ovsjanikov and Guibas). At the longest, the first nonzero one has fallen to e⁻².
_LAST_MODE_DECAY = 4 * math.log(10)
_FIRST_MODE_DECAY = 2


class _ComponentSpectra(NamedTuple):
    """The eigenpairs of each connected component, as ``Geometry.component_eigenpairs`` gives them.

    Attributes:
        values: ``[components, count]``.
        vectors: ``[N, count]``; each node holds the eigenvectors of its own component.
        component: the component of each node, ``[N]``.
        volume: the volume of each node, ``[N]``.
    """

    values: Tensor
    vectors: Tensor
    component: Tensor
    volume: Tensor

    @classmethod
    def from_geometry(cls, geo: Geometry | None, pos: Tensor, count: int) -> "_ComponentSpectra":
        """With no geometry all points coincide, and the only eigenvector is the constant."""
        if geo is not None:
            return cls(*geo.component_eigenpairs(count), geo.components(), geo.measure())
        nodes = len(pos)
        return cls(
            values=pos.new_zeros(1, count),
            vectors=padded(pos.new_ones(nodes, 1), count),
            component=pos.new_zeros(nodes, dtype=torch.long),
            volume=pos.new_full((nodes,), 1 / nodes),
        )

    def exists(self) -> Tensor:
        """A mask ``[components, count]`` of the eigenpairs that are not padding."""
        return self.sum_by_component(self.vectors.abs()) > 0

    def sum_by_component(self, x: Tensor) -> Tensor:
        """Sum values at the nodes ``[N, ...]`` over each component, ``[components, ...]``."""
        return x.new_zeros(len(self.values), *x.shape[1:]).index_add(0, self.component, x)

    def lowest(self) -> tuple[Tensor, Tensor]:
        """Up to ``count`` of the lowest eigenvalues and eigenvectors of the whole shape.

        Each component has an eigenvalue 0. If those would fill over half of the places, the
        constant function stands for them all.
        """
        components, count = self.values.shape
        is_candidate = self.exists()
        if components == 1:
            return self.values[is_candidate], self.vectors[:, is_candidate[0]]
        merge_zeros = 2 * components > count
        is_candidate[:, 0] = not merge_zeros
        places = count - 1 if merge_zeros else count
        chosen = self.values[is_candidate].argsort(stable=True)[:places]
        component, mode = is_candidate.nonzero()[chosen].T
        values = self.values[component, mode]
        vectors = self.vectors[:, mode] * (self.component[:, None] == component)
        if merge_zeros:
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
        self._set_geometry_options(dim, k, keep_edges)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        spectra = _ComponentSpectra.from_geometry(geo, pos, self.count)
        values, vectors = spectra.lowest()
        component_rows = slice(None) if len(spectra.values) > 1 else slice(0)  # none if connected
        return Features(
            nodes={
                "eigenvectors": padded(vectors, self.count),
                "volume": spectra.volume,
                "component": spectra.component,
            },
            graph={
                "eigenvalues": padded(values, self.count),
                "eigen_mask": padding_mask(len(values), self.count, pos),
                "component_count": spectra.component.max() + 1,
            },
            lists={
                "component_eigenvalues": spectra.values[component_rows],
                "component_eigenvectors": spectra.vectors[component_rows],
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
        self.count = as_count(count, "count", least=2)
        self.cat = cat
        self._set_geometry_options(dim, k, keep_edges)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        spectra = _ComponentSpectra.from_geometry(geo, pos, self.count)
        if isinstance(self.times, int):
            times = _resolved_times(spectra.values, self.times)
        else:
            times = pos.new_tensor(self.times).expand(len(spectra.values), -1)
        squares = spectra.vectors.square()
        exists = spectra.exists()
        component_volume = spectra.sum_by_component(spectra.volume)

        columns = []
        for time in times.T:
            decay = (-spectra.values * time[:, None]).exp() * exists
            # The eigenvectors are orthonormal, so the heat's integral is the sum of the decays.
            if isinstance(self.times, int):
                mean = (decay.sum(1) / component_volume)[spectra.component]
            else:
                mean = decay.sum() / component_volume.sum()
            columns.append((squares * decay[spectra.component]).sum(1) / mean)
        return Features(nodes={"hks": torch.stack(columns, 1)}, invariants=("hks",))


def _resolved_times(values: Tensor, count: int) -> Tensor:
    """Log-spaced times ``[components, count]`` over the range that the eigenvalues resolve.

    It runs from when the last mode has faded to when the first has.
    """
    fastest = values.amax(1, keepdim=True)
    fastest = fastest.where(fastest > 0, 1)  # a single point has no rate
    slowest = values[:, 1:2].where(values[:, 1:2] > 0, 1)
    shortest = _LAST_MODE_DECAY / fastest
    longest = torch.maximum(_FIRST_MODE_DECAY / slowest, shortest)
    return shortest * (longest / shortest) ** torch.linspace(0, 1, count).to(values)
