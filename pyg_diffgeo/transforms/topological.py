"""Transforms that add topological features: Betti numbers, harmonic forms and circular coordinates.

The number of loops and voids varies between samples, so their features are padded and masked.
"""

import warnings

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.transforms._base import Features, GeometryTransform
from pyg_diffgeo.transforms._padding import padded, padding_mask
from pyg_diffgeo.transforms._samples import geometry_of


def _padded_with_mask(name: str, values: Tensor, count: int) -> Features:
    """The node attribute ``name``, padded from ``[N, classes, ...]`` to ``count``, and its mask."""
    classes = values.shape[1]
    if classes > count:
        message = f"A cloud has {classes} classes, and {name} keeps {count}. Raise count."
        warnings.warn(message, DiffGeoWarning, stacklevel=2)
    return Features(
        nodes={name: padded(values, count, axis=1)},
        graph={f"{name}_mask": padding_mask(classes, count, values)},
    )


def _edge_flows(geo: Geometry, edge_index: Tensor) -> Tensor:
    """The harmonic 1-forms on the edges, ``[E, forms]``; 0 on a self-loop or an edge of no weight.

    The complex lists each edge once, from its lower node to its higher, in sorted order.
    """
    simplices = torch.from_numpy(geo.complex().simplices(1))
    nodes = len(geo.pos)
    simplex_keys = simplices[:, 0] * nodes + simplices[:, 1]
    source, target = edge_index.cpu()
    edge_keys = torch.minimum(source, target) * nodes + torch.maximum(source, target)
    simplex = torch.searchsorted(simplex_keys, edge_keys).clamp(max=len(simplex_keys) - 1)
    sign = (target - source).sign() * torch.isin(edge_keys, simplex_keys)
    flows = [sign * form.coefficients()[simplex] for form in geo.harmonic_forms(1)]
    return torch.stack(flows, 1) if flows else torch.zeros(len(source), 0)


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
        self._set_geometry_options(dim, k, keep_edges)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        if geo is None:  # a single point
            betti, is_stable = torch.tensor([1, 0, 0]), True
        else:
            topology = geo.topology()
            betti, is_stable = torch.tensor(topology.betti), topology.stable
        return Features(
            graph={
                "betti": betti.to(pos.device),
                "betti_stable": torch.tensor(is_stable, device=pos.device),
            }
        )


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
        self.degree = as_count(degree, "degree", most=2)
        self.count = as_count(count, "count")
        self._set_geometry_options(dim, k, keep_edges)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        if geo is not None and sample.pos is None and self.degree == 1:
            flows = _edge_flows(geo, sample.edge_index).to(pos)
            features = _padded_with_mask("edge_flows", flows, self.count)
            return Features(graph=features.graph, edges=features.nodes)
        if sample.pos is None:
            raise InputError("2-forms at nodes need data.pos. Use Geometry for those on triangles.")
        forms = [] if geo is None else [form.dense() for form in geo.harmonic_forms(self.degree)]
        if forms:
            values = torch.stack(forms, 1)
        else:
            form_shape = (pos.shape[1],) * self.degree
            values = pos.new_zeros(len(pos), 0, *form_shape)
        name = "one_forms" if self.degree == 1 else "two_forms"
        return _padded_with_mask(name, values, self.count)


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
        self._set_geometry_options(dim, k, keep_edges)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        angles = pos[:, :0] if geo is None else geo.circular_coordinates()
        return _padded_with_mask("angles", angles, self.count)
