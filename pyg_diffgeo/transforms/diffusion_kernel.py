"""``DiffusionKernel``, which builds the edges, weights and diffusion times that layers take."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, as_positive, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.kernel.backends import BACKENDS
from pyg_diffgeo.kernel.gamma import CENTERS
from pyg_diffgeo.transforms._base import Transform, set_attribute
from pyg_diffgeo.transforms._samples import sample_of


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

    Examples:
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
        edge_choices = [k is not None, radius is not None, keep_edges]
        if sum(edge_choices) > 1 or (keep_edges and center != "point"):
            raise InputError("Give one of k, radius and keep_edges; the last takes no center.")
        self.k = None if k is None else as_count(k, "k")
        self.radius = None if radius is None else as_positive(radius, "radius")
        self.t = None if t is None else as_positive(t, "t")
        self.keep_edges = keep_edges
        self.center = center
        self.backend = backend

    def forward(self, data: Data) -> Data:
        has_options = (self.k, self.radius, self.t, self.center) != (None, None, None, "point")
        if data.pos is None and has_options:
            raise InputError(
                "k, radius, t and center need data.pos. A graph without keeps its edges."
            )
        if self.keep_edges or data.pos is None:
            kernel = self._kernel_on_own_edges(data)
            original_order = data.edge_index[1].argsort(stable=True).argsort()
            _store_kernel(data, kernel, data.edge_index, kernel.edge_weight[original_order])
            return data

        if not has_options and getattr(data, "face", None) is not None:
            kernel = _mesh_kernel(data)
        else:
            kernel = MarkovKernel.from_points(
                data.pos,
                self.k,
                radius=self.radius,
                t=self.t,
                batch=data.batch,
                center=self.center,
                backend=self.backend,
            )
        _drop_edge_attributes(data)
        _store_kernel(data, kernel, kernel.edge_index, kernel.edge_weight)
        return data

    def _kernel_on_own_edges(self, data: Data) -> MarkovKernel:
        """The kernel on the edges of ``data``. Any stored times and measure are ignored."""
        graph = Data(
            pos=data.pos,
            batch=data.batch,
            edge_index=data.edge_index,
            edge_weight=data.edge_weight,
            num_nodes=data.num_nodes,
        )
        if self.t is not None and data.edge_index is not None:
            from torch_geometric.utils import softmax

            source, target = data.edge_index
            graph.diffusion_time = data.pos.new_full((len(data.pos),), self.t)
            if data.edge_weight is None:
                logits = (data.pos[source] - data.pos[target]).square().sum(1) / (-4 * self.t)
                graph.edge_weight = softmax(logits, target, num_nodes=len(data.pos))
        return MarkovKernel.from_data(graph)


def _store_kernel(data: Data, kernel: MarkovKernel, edges: Tensor, weight: Tensor) -> None:
    """Set the kernel's attributes on ``data``, with the edges and weights in the given order."""
    rule = kernel.to_data().diffusion_rule
    node_counts = edge_counts = rule_counts = first_nodes = None
    if hasattr(data, "_slice_dict"):  # a Batch, which must know each graph's share
        node_counts = data.ptr.diff()
        edge_counts = torch.bincount(data.batch[edges[1]], minlength=len(node_counts))
        rule_counts = torch.ones_like(node_counts)
        first_nodes = data.ptr[:-1]
        rule = [rule] * len(node_counts)
        # Forget the edge attributes that were dropped.
        data._slice_dict = {key: value for key, value in data._slice_dict.items() if key in data}
    set_attribute(data, "edge_index", edges, edge_counts, increments=first_nodes)
    set_attribute(data, "edge_weight", weight, edge_counts)
    set_attribute(data, "diffusion_time", kernel.diffusion_time, node_counts)
    set_attribute(data, "measure", kernel.measure, node_counts)
    set_attribute(data, "diffusion_rule", rule, rule_counts)


def _drop_edge_attributes(data: Data) -> None:
    """Delete the attributes of the old edges.

    PyG recognises those by their size, which may agree by chance, so the name must say so too.
    """
    if data.edge_index is not None:
        for name in data.edge_attrs():
            if "edge" in name:
                del data[name]
    data.edge_attr = None


def _mesh_kernel(data: Data) -> MarkovKernel:
    """The kernel of a mesh's own Laplacian, or those of a batch of meshes joined into one."""
    if data.batch is None:
        return Geometry.from_data(data).kernel
    node_order = data.batch.argsort(stable=True)
    kernels, edge_lists = [], []
    for rows in node_order.split(data.batch.bincount().tolist()):
        kernel = Geometry.from_data(sample_of(data, rows, keep_edges=False)).kernel
        kernels.append(kernel)
        edge_lists.append(rows[kernel.edge_index])
    edges = torch.cat(edge_lists, 1)
    by_target = edges[1].argsort(stable=True)
    original_order = node_order.argsort()
    return MarkovKernel(
        pos=data.pos,
        edge_index=edges[:, by_target],
        edge_weight=torch.cat([kernel.edge_weight for kernel in kernels])[by_target],
        diffusion_time=torch.cat([kernel.diffusion_time for kernel in kernels])[original_order],
        measure=torch.cat([kernel.measure for kernel in kernels])[original_order],
        batch=data.batch,
    )
