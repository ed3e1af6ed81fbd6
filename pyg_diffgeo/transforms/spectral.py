"""Features from the Laplacian's eigenpairs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.geometry import Geometry, distinct_points
from pyg_diffgeo.transforms._base import Features, GeometryTransform, geometry_of, mask, padded

_FADED = 4 * math.log(10)  # at t = this / λ, a mode has fallen to 1e-4 (Sun, Ovsjanikov and Guibas)


def _eigenbasis(geo: Geometry | None, pos: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """As many of the eigenpairs as there are, and the measure."""
    if geo is None:
        return pos.new_zeros(1), pos.new_ones(len(pos), 1), pos.new_full((len(pos),), 1 / len(pos))
    return *geo.eigenpairs(min(count, distinct_points(geo))), geo.measure()


@functional_transform("add_eigenbasis")
class AddEigenbasis(GeometryTransform):
    """Adds the Laplacian's lowest eigenpairs; the functional name is ``add_eigenbasis``.

    They are ``eigenvalues`` ``[1, count]`` and ``eigenvectors`` ``[N, count]``, orthonormal in the
    ``volume`` ``[N]`` of each point. A cloud with too few points is padded with zeros, where
    ``eigen_mask`` ``[1, count]`` is False. The same cloud always gets the same signs.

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
        values, vectors, volume = _eigenbasis(
            geometry_of(sample, self.dim, self.k), pos, self.count
        )
        nodes = {"eigenvectors": padded(vectors, self.count), "volume": volume}
        real = mask(len(values), self.count, pos)
        return Features(nodes, {"eigenvalues": padded(values, self.count), "eigen_mask": real})


@functional_transform("add_heat_kernel_signature")
class AddHeatKernelSignature(GeometryTransform):
    """Adds ``hks`` ``[N, T]``: Σ e^{−tλ} φ², the heat left at a point, over its mean on the cloud.

    The functional name is ``add_heat_kernel_signature``.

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
        values, vectors, volume = _eigenbasis(
            geometry_of(sample, self.dim, self.k), pos, self.count
        )
        if isinstance(self.times, int):
            rates = values[values > 0].tolist() or [1.0]
            faded = _FADED / rates[-1]
            shortest, longest = math.log10(faded), math.log10(max(2 / rates[0], faded))
            times = torch.logspace(shortest, longest, self.times).to(pos)
        else:
            times = pos.new_tensor(self.times)
        decay = (-values[:, None] * times).exp()
        return Features(
            {"hks": vectors.square() @ decay * (volume.sum() / decay.sum(0))}, invariants=("hks",)
        )
