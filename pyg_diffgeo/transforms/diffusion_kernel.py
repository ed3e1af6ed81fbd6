"""The graph, weights and times that the layers take."""

import torch
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.kernel.backends import BACKENDS
from pyg_diffgeo.kernel.gamma import CENTERS
from pyg_diffgeo.transforms._base import Transform, put, sample_of


@functional_transform("diffusion_kernel")
class DiffusionKernel(Transform):
    """Sets ``edge_index``, ``edge_weight``, ``diffusion_time`` and ``measure``.

    New edges replace the old ones, and ``edge_attr``, ``edge_type`` and other edge attributes go
    with those. With no options, a mesh gets the kernel of its own Laplacian, and a graph with no
    ``pos`` keeps its edges. The functional name is ``diffusion_kernel``.

    Args:
        k, radius, t, center, backend: as in ``pyg_diffgeo.MarkovKernel.from_points``.
        keep_edges: use the edges that are there, in their order. Their weights are normalised if
            they have any, and come from the positions if not.

    Example:
        >>> DiffusionKernel(k=4)(Data(pos=torch.rand(10, 3))).edge_index.shape
        torch.Size([2, 40])
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        radius: float | None = None,
        t: float | None = None,
        keep_edges: bool = False,
        center: str = "point",
        backend: str = "auto",
    ) -> None:
        check_choice(center, "center", CENTERS)
        check_choice(backend, "backend", BACKENDS)
        if (k is not None) + (radius is not None) + keep_edges > 1 or (
            keep_edges and center != "point"
        ):
            raise InputError("Give one of k, radius and keep_edges; the last takes no center.")
        self.k = None if k is None else as_count(k, "k")
        self.radius = None if radius is None else as_positive(radius, "radius")
        self.t = None if t is None else as_positive(t, "t")
        self.keep_edges, self.center, self.backend = keep_edges, center, backend

    def forward(self, data: Data) -> Data:
        plain = (self.k, self.radius, self.t, self.center) == (None, None, None, "point")
        if data.pos is None and not plain:
            raise InputError(
                "k, radius, t and center need data.pos. A graph without keeps its edges."
            )
        if self.keep_edges or data.pos is None:
            kernel = MarkovKernel.from_data(self._given(data))
            edges = data.edge_index
            weight = kernel.edge_weight[data.edge_index[1].argsort(stable=True).argsort()]
        elif plain and getattr(data, "face", None) is not None:
            kernel = _of_meshes(data)
            edges, weight = kernel.edge_index, kernel.edge_weight
            _drop_edge_attributes(data)
        else:
            options = {name: getattr(self, name) for name in ("radius", "t", "center", "backend")}
            kernel = MarkovKernel.from_points(data.pos, self.k, batch=data.batch, **options)
            edges, weight = kernel.edge_index, kernel.edge_weight
            _drop_edge_attributes(data)
        rule, nodes, links = kernel.to_data().diffusion_rule, None, None
        if hasattr(data, "_slice_dict"):
            nodes = data.ptr.diff()
            links = torch.bincount(data.batch[edges[1]], minlength=len(nodes))
            rule = [rule] * len(nodes)
            data._slice_dict = {
                key: value for key, value in data._slice_dict.items() if key in data
            }
        put(data, "edge_index", edges, links, None if nodes is None else data.ptr[:-1])
        put(data, "edge_weight", weight, links)
        put(data, "diffusion_time", kernel.diffusion_time, nodes)
        put(data, "measure", kernel.measure, nodes)
        put(data, "diffusion_rule", rule, None if nodes is None else nodes**0)
        return data

    def _given(self, data: Data) -> Data:
        given = Data(
            pos=data.pos,
            batch=data.batch,
            edge_index=data.edge_index,
            edge_weight=data.edge_weight,
            num_nodes=data.num_nodes,
        )
        if self.t is not None and data.edge_index is not None:
            from torch_geometric.utils import softmax

            source, target = data.edge_index
            given.diffusion_time = torch.full((len(data.pos),), self.t)
            if data.edge_weight is None:
                logits = (data.pos[source] - data.pos[target]).square().sum(1) / (-4 * self.t)
                given.edge_weight = softmax(logits, target, num_nodes=len(data.pos))
        return given


def _drop_edge_attributes(data: Data) -> None:
    """Those that PyG takes for such, if their name says so too: a size may agree by chance."""
    if data.edge_index is not None:
        for name in data.edge_attrs():
            if "edge" in name:
                del data[name]
    data.edge_attr = None


def _of_meshes(data: Data) -> MarkovKernel:
    if data.batch is None:
        return Geometry.from_data(data).kernel
    groups = data.batch.argsort(stable=True).split(data.batch.bincount().tolist())
    kernels = [Geometry.from_data(sample_of(data, rows, False)).kernel for rows in groups]
    edges = torch.cat(
        [rows[each.edge_index] for rows, each in zip(groups, kernels, strict=True)], 1
    )
    weight, time, measure = (
        torch.cat([getattr(each, name) for each in kernels])
        for name in ("edge_weight", "diffusion_time", "measure")
    )
    order, back = edges[1].argsort(stable=True), torch.cat(groups).argsort()
    return MarkovKernel(
        data.pos, edges[:, order], weight[order], time[back], measure[back], data.batch
    )
