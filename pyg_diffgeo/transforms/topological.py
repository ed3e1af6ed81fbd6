"""Features of a cloud's loops and voids. Their number varies, so they are padded and masked."""

import warnings

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.transforms._base import Features, GeometryTransform, geometry_of, mask, padded


def _fixed_width(name: str, values: Tensor, count: int) -> Features:
    if values.shape[1] > count:
        message = f"A cloud has {values.shape[1]} classes, and {name} keeps {count}. Raise count."
        warnings.warn(message, DiffGeoWarning, stacklevel=2)
    return Features(
        {name: padded(values, count, 1)}, {f"{name}_mask": mask(values.shape[1], count, values)}
    )


def _flows(geo: Geometry, edge_index: Tensor) -> Tensor:
    """The harmonic 1-forms on the listed edges; 0 on one that is a loop or has no weight."""
    known, nodes = torch.from_numpy(geo.complex().simplices(1)), len(geo.pos)
    keys, (i, j) = known[:, 0] * nodes + known[:, 1], edge_index.cpu()
    wanted = torch.minimum(i, j) * nodes + torch.maximum(i, j)
    place, sign = (
        torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1),
        (j - i).sign() * torch.isin(wanted, keys),
    )
    flows = [sign * form.coefficients()[place] for form in geo.harmonic_forms(1)]
    return torch.stack(flows, 1) if flows else torch.zeros(len(i), 0)


@functional_transform("add_betti_numbers")
class AddBettiNumbers(GeometryTransform):
    """Adds ``betti`` ``[1, 3]``, and ``betti_stable`` ``[1]``, which says if scales agree on it.

    The functional name is ``add_betti_numbers``.

    Args:
        dim: the dimension of the data; by default it is estimated.
        k: neighbours per point of a cloud; by default as in ``Geometry.from_points``.
        keep_edges: keep diffusion to the edges that are there, as a graph with no ``pos`` does.
    """

    def __init__(
        self, dim: int | None = None, k: int | None = None, keep_edges: bool = False
    ) -> None:
        self._choose(dim, k, keep_edges)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        found = ((1, 0, 0), True) if geo is None else (geo.topology().betti, geo.topology().stable)
        betti, stable = (torch.tensor(value, device=pos.device) for value in found)
        return Features(graph={"betti": betti, "betti_stable": stable})


@functional_transform("add_harmonic_forms")
class AddHarmonicForms(GeometryTransform):
    """Adds ``one_forms`` ``[N, count, D]`` or ``two_forms`` ``[N, count, D, D]``, orthonormal.

    ``one_forms_mask`` or ``two_forms_mask`` ``[1, count]`` marks those that exist. A graph with no
    ``pos`` gets ``edge_flows`` ``[E, count]``, from each edge's source to its target, and their
    mask. The functional name is ``add_harmonic_forms``.

    Args:
        degree: 1 for loops, 2 for voids.
        count: the most forms that a cloud may have.
        dim: the dimension of the data; by default it is estimated.
        k: neighbours per point of a cloud; by default as in ``Geometry.from_points``.
        keep_edges: keep diffusion to the edges that are there, as a graph with no ``pos`` does.
    """

    def __init__(
        self,
        degree: int = 1,
        count: int = 4,
        dim: int | None = None,
        k: int | None = None,
        keep_edges: bool = False,
    ) -> None:
        self.degree, self.count = as_count(degree, "degree", most=2), as_count(count, "count")
        self._choose(dim, k, keep_edges)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        if geo is not None and sample.pos is None and self.degree == 1:
            found = _fixed_width("edge_flows", _flows(geo, sample.edge_index).to(pos), self.count)
            return Features(graph=found.graph, edges=found.nodes)
        if sample.pos is None:
            raise InputError("2-forms at nodes need data.pos. Use Geometry for those on triangles.")
        forms = [] if geo is None else [form.dense() for form in geo.harmonic_forms(self.degree)]
        empty = pos.new_zeros(len(pos), 0, *[pos.shape[1]] * self.degree)
        values = torch.stack(forms, 1) if forms else empty
        return _fixed_width("one_forms" if self.degree == 1 else "two_forms", values, self.count)


@functional_transform("add_circular_coordinates")
class AddCircularCoordinates(GeometryTransform):
    """Adds ``angles`` ``[N, count]``, one from 0 to 2π for each loop, and ``angles_mask``.

    The functional name is ``add_circular_coordinates``.

    Args:
        count: the most loops that a cloud may have.
        dim: the dimension of the data; by default it is estimated.
        k: neighbours per point of a cloud; by default as in ``Geometry.from_points``.
        keep_edges: keep diffusion to the edges that are there, as a graph with no ``pos`` does.
    """

    def __init__(
        self, count: int = 4, dim: int | None = None, k: int | None = None, keep_edges: bool = False
    ) -> None:
        self.count = as_count(count, "count")
        self._choose(dim, k, keep_edges)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        return _fixed_width(
            "angles", pos[:, :0] if geo is None else geo.circular_coordinates(), self.count
        )
