"""A shape's calculus, as tensors that batch."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo._options import as_count
from pyg_diffgeo.calculus import meshes
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.exterior import matrices
from pyg_diffgeo.geometry import Geometry, exterior_of, operators_of
from pyg_diffgeo.transforms._base import Features, geometry_of, padded
from pyg_diffgeo.transforms.spectral import AddEigenbasis

_GRAPH_STEPS = 100  # of the random walk: for a graph, as long a time as its area is for a surface


@functional_transform("add_operators")
class AddOperators(AddEigenbasis):
    """Adds the sparse operators and eigenbases that ``pyg_diffgeo.nn.Operators`` reads.

    All are plain tensors, which PyG's ``DataLoader`` batches. The layers follow later
    rotations, mirrors, translations and uniform scales of ``pos``, and refuse any other change of
    the points. The functional name is ``add_operators``.

    Args:
        count: the number of eigenpairs, of functions and of each degree of forms.
        forms: the degrees of the forms to prepare, of 1 and 2. Hodge decomposition needs 1.
        dim, k, keep_edges: as in ``AddEigenbasis``, whose attributes are set too.
        oriented: also find the normals of a cloud, or of a mesh whose faces are not wound alike,
            for layers with ``oriented=True``. Other meshes in 3-D always get theirs.
    """

    oriented = False  # of transforms that were pickled before the option existed

    def __init__(
        self,
        count: int = 64,
        forms: Sequence[int] = (),
        dim: int | None = None,
        k: int | None = None,
        keep_edges: bool = False,
        oriented: bool = False,
    ) -> None:
        super().__init__(count, dim, k, keep_edges)
        self.oriented = oriented
        degrees = forms if isinstance(forms, Sequence) else [forms]
        self.forms = tuple(sorted({as_count(p, "Each of forms", most=2) for p in degrees}))

    def __repr__(self) -> str:
        # PyG compares this text with that of a processed dataset, which may predate the option.
        return super().__repr__().replace(", oriented=False", "")

    def forward(self, data: Data) -> Data:
        if data.batch is not None and bool((data.batch.diff() < 0).any()):
            raise InputError("data.batch must ascend. Transform the samples before batching them.")
        return super().forward(data)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        if (geo := geometry_of(sample, self.dim, self.k)) is None:
            raise InputError("A single point has no operators. Filter such samples out.")
        ops, found = operators_of(geo), super()._of(sample, pos)
        # The matrices number their points as they first appear among the nodes.
        order = np.unique(ops.space.index.numpy(), return_index=True)[1].argsort()
        site, labels = order.argsort(), ops.laplacian.components[order]
        found.nodes["site"] = ops.space.result(site)
        found.lists["site_anchor"] = ops.space.cast(np.unique(labels, return_index=True)[1][labels])
        found.nodes["operator_node"] = torch.arange(len(pos), device=pos.device).int()
        found.graph["operator_rows"] = torch.tensor(len(pos), device=pos.device)
        _add_time_units(found, geo)
        sparse = matrices.of_points(ops)
        if ops.has_coordinates:
            self._add_pose(found, geo)
        if self.forms:
            sparse |= matrices.of_forms(exterior_of(geo), self.forms)
            self._add_form_bases(found, geo)
        if 1 in self.forms and ops.has_coordinates:
            sparse |= matrices.of_flows(exterior_of(geo))
        for name, matrix in sparse.items():
            matrix = matrix.renumbered(site)
            found.lists[f"{name}_entries"] = ops.space.cast(matrix.places).int()
            found.lists[f"{name}_values"] = ops.space.cast(matrix.values)
            size = [*matrix.shape, len(matrix.places)]
            found.graph[f"{name}_size"] = torch.tensor(size, device=pos.device)
        return found

    def _add_pose(self, found: Features, geo: Geometry) -> None:
        """The tangent planes and normals, and a copy of the points to tell how they move later."""
        ops, pos = operators_of(geo), geo.pos
        check_size((*pos.shape, pos.shape[1]), "The projectors", "Use fewer coordinates")
        frames = geo.tangents()
        found.nodes["projector"] = frames @ frames.mT
        found.nodes["operator_pos"] = pos.clone()
        found.graph["operator_dim"] = torch.tensor(ops.laplacian.dim, device=pos.device)
        if pos.shape[1] != 3:
            return
        has_winding = ops.faces is not None and meshes.is_oriented(ops.faces)
        is_open = has_winding and bool(ops.laplacian.boundary.any())
        normals = geo.normals() if has_winding or self.oriented else torch.zeros_like(pos)
        if has_winding and not is_open:
            # Outward, so that a mirror image is told as one however its faces are wound.
            outward = (normals * (pos - pos.mean(0))).sum(1) @ geo.measure()
            normals = normals if outward >= 0 else -normals
        found.nodes["operator_normal"] = normals
        found.graph["operator_is_wound"] = torch.tensor(is_open, device=pos.device)

    def _add_form_bases(self, found: Features, geo: Geometry) -> None:
        for degree in self.forms:
            values, vectors = matrices.form_basis(exterior_of(geo), degree, self.count)
            if 1 < self.count == len(values) < len(vectors) and not values.any():
                warnings.warn(
                    f"All {self.count} lowest {degree}-forms are harmonic, since the shape has so "
                    "many loops or voids. FormDiffusion will change nothing. Give a larger count.",
                    DiffGeoWarning,
                    stacklevel=2,
                )
            cast = operators_of(geo).space.cast
            found.graph[f"eigenvalues{degree}"] = padded(cast(values.copy()), self.count)
            found.lists[f"eigenforms{degree}"] = padded(cast(vectors.copy()), self.count)


def _add_time_units(found: Features, geo: Geometry) -> None:
    """Of the whole shape, and of its components if there are several."""
    ops, component = operators_of(geo), geo.components().cpu().numpy()
    volumes = np.bincount(component, geo.measure().double().cpu().numpy())
    volumes = np.r_[ops.laplacian.mass.sum(), volumes]
    if ops.has_coordinates:
        units = volumes ** (2 / ops.laplacian.dim)
    else:
        degrees = np.bincount(component, ops.laplacian.stiffness.diagonal())
        degrees = np.r_[degrees.sum(), degrees]
        units = _GRAPH_STEPS * volumes / np.where(degrees > 0, degrees, 1)
    whole, own = ops.space.cast(units).tensor_split([1])
    found.graph["time_unit"] = whole[0]
    found.lists["component_time_unit"] = own if len(own) > 1 else own[:0]
