"""Takes one sample out of a PyG ``Data`` or ``Batch``, and builds its ``Geometry``."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_diffgeo._inputs import as_points, points_of
from pyg_diffgeo.cloud.space import warn_if_tracked
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.geometry import Geometry

# The most recent geometry and its inputs, which the next transform of a `Compose` usually needs.
_cache: list[tuple[dict[str, Any], Geometry]] = []


def sample_of(data: Data, rows: Tensor | slice, *, keep_edges: bool) -> Data:
    """The part of ``data`` that defines the geometry of the nodes ``rows``, numbered from 0.

    That is the points, with their faces if there are any. It is the edges and their weights in
    place of the faces if ``keep_edges`` is set or there are no points.
    """
    if keep_edges and data.edge_index is None:
        raise InputError("keep_edges needs data.edge_index. Add edges first, or leave it out.")
    pos = None if data.pos is None else as_points(data.pos[rows], "data.pos")
    uses_edges = keep_edges or pos is None
    if not uses_edges and getattr(data, "face", None) is None:
        return Data(pos=pos)

    name = "edge_index" if uses_edges else "face"
    all_points = points_of(data)
    cells, own_cells = _cells_among(data[name], rows, len(all_points))
    sample = Data(pos=pos, num_nodes=len(all_points[rows]), **{name: cells})
    if uses_edges and data.edge_weight is not None:
        sample.edge_weight = data.edge_weight[own_cells]
        for key in ("diffusion_time", "measure"):
            if key in data:
                sample[key] = data[key][rows]
    return sample


def _cells_among(cells: Tensor, rows: Tensor | slice, nodes: int) -> tuple[Tensor, Tensor | slice]:
    """The edges or faces whose last node is in ``rows``, renumbered, and their place in ``cells``.

    Any other node in them becomes −1, which ``Geometry`` refuses. A slice stands for all nodes.
    """
    if not isinstance(rows, Tensor):
        return cells, slice(None)
    new_number = cells.new_full((nodes,), -1).index_copy(0, rows, torch.arange(len(rows)).to(cells))
    renumbered = new_number[cells.clamp(0, nodes - 1)]
    is_own = renumbered[-1] >= 0
    is_in_range = (cells >= 0) & (cells < nodes)
    return torch.where(is_in_range, renumbered, -1)[:, is_own], is_own


def geometry_of(sample: Data, dim: int | None, k: int | None) -> Geometry | None:
    """The geometry of a sample from ``sample_of``, or None if all of its points coincide."""
    has_points_and_no_faces = sample.pos is not None and "face" not in sample
    if has_points_and_no_faces and bool((sample.pos == sample.pos[0]).all()):
        return None
    warn_if_tracked(sample.pos)
    options = {"dim": dim, "k": k}
    for cached_inputs, geometry in _cache:
        if _same_inputs(cached_inputs, sample.to_dict() | options):
            return geometry

    sample = sample.clone().detach()
    if "face" in sample or "edge_index" in sample:
        geometry = Geometry.from_data(sample, dim=dim)
    else:
        geometry = Geometry.from_points(sample.pos, dim=dim, k=k)
    _cache[:] = [(sample.to_dict() | options, geometry)]
    return geometry


def _same_inputs(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return a.keys() == b.keys() and all(_same_value(a[name], b[name]) for name in b)


def _same_value(a: Any, b: Any) -> bool:
    if not isinstance(a, Tensor):
        return a == b
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
