"""``AddOperators``, which stores a shape's sparse differential operators as tensors that batch."""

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
from pyg_diffgeo.transforms._base import Features
from pyg_diffgeo.transforms._padding import padded
from pyg_diffgeo.transforms._samples import geometry_of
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
    _omitted_if_false = ("oriented",)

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

    def forward(self, data: Data) -> Data:
        if data.batch is not None and bool((data.batch.diff() < 0).any()):
            raise InputError("data.batch must ascend. Transform the samples before batching them.")
        return super().forward(data)

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        geo = geometry_of(sample, self.dim, self.k)
        if geo is None:
            raise InputError("A single point has no operators. Filter such samples out.")
        ops = operators_of(geo)
        features = super()._sample_features(sample, pos)
        site_of_point = _add_sites(features, geo)
        features.nodes["operator_node"] = torch.arange(len(pos), device=pos.device).int()
        features.graph["operator_rows"] = torch.tensor(len(pos), device=pos.device)
        _add_time_units(features, geo)

        operators = matrices.of_points(ops)
        if ops.has_coordinates:
            _add_pose(features, geo)
            if geo.pos.shape[1] == 3:
                _add_normals(features, geo, oriented=self.oriented)
        if self.forms:
            operators |= matrices.of_forms(exterior_of(geo), self.forms)
            self._add_form_bases(features, geo)
        if 1 in self.forms and ops.has_coordinates:
            operators |= matrices.of_flows(exterior_of(geo))

        for name, matrix in operators.items():
            matrix = matrix.renumbered(site_of_point)
            size = [*matrix.shape, len(matrix.places)]
            features.lists[f"{name}_entries"] = ops.space.cast(matrix.places).int()
            features.lists[f"{name}_values"] = ops.space.cast(matrix.values)
            features.graph[f"{name}_size"] = torch.tensor(size, device=pos.device)
        return features

    def _add_form_bases(self, features: Features, geo: Geometry) -> None:
        """Add the Hodge Laplacian's lowest eigenvalues and eigenforms, for each degree."""
        space = operators_of(geo).space
        for degree in self.forms:
            values, vectors = matrices.form_basis(exterior_of(geo), degree, self.count)
            is_truncated = self.count == len(values) and len(values) < len(vectors)
            if self.count > 1 and is_truncated and not values.any():
                warnings.warn(
                    f"All {self.count} lowest {degree}-forms are harmonic, since the shape has so "
                    "many loops or voids. FormDiffusion will change nothing. Give a larger count.",
                    DiffGeoWarning,
                    stacklevel=2,
                )
            features.graph[f"eigenvalues{degree}"] = padded(space.cast(values.copy()), self.count)
            features.lists[f"eigenforms{degree}"] = padded(space.cast(vectors.copy()), self.count)


def _add_sites(features: Features, geo: Geometry) -> np.ndarray:
    """Number the geometry's distinct points as they first appear among the nodes.

    These *sites* are the rows of the stored matrices. It adds each node's site, and each site's
    anchor, which is the first site of its connected component. It returns each point's site.
    """
    ops = operators_of(geo)
    _, first_node = np.unique(ops.space.index.numpy(), return_index=True)
    point_of_site = first_node.argsort()
    site_of_point = point_of_site.argsort()
    component = ops.laplacian.components[point_of_site]
    _, first_site = np.unique(component, return_index=True)
    features.nodes["site"] = ops.space.to_rows(site_of_point)
    features.lists["site_anchor"] = ops.space.cast(first_site[component])
    return site_of_point


def _add_pose(features: Features, geo: Geometry) -> None:
    """Add the tangent projectors, and a copy of the points to tell how they are moved later."""
    pos = geo.pos
    check_size((*pos.shape, pos.shape[1]), "The projectors", "Use fewer coordinates")
    frames = geo.tangents()
    dim = operators_of(geo).laplacian.dim
    features.nodes["projector"] = frames @ frames.mT
    features.nodes["operator_pos"] = pos.clone()
    features.graph["operator_dim"] = torch.tensor(dim, device=pos.device)


def _add_normals(features: Features, geo: Geometry, *, oriented: bool) -> None:
    """Add the normals of a shape in R³: zeros, unless it is ``oriented`` or its faces are."""
    ops = operators_of(geo)
    pos = geo.pos
    has_winding = ops.faces is not None and meshes.is_oriented(ops.faces)
    is_open = has_winding and bool(ops.laplacian.boundary.any())
    normals = geo.normals() if has_winding or oriented else torch.zeros_like(pos)
    if has_winding and not is_open:
        # Outward, so that a mirror image is told as one however its faces are wound.
        outward_flux = (normals * (pos - pos.mean(0))).sum(1) @ geo.measure()
        normals = normals if outward_flux >= 0 else -normals
    features.nodes["operator_normal"] = normals
    features.graph["operator_is_wound"] = torch.tensor(is_open, device=pos.device)


def _add_time_units(features: Features, geo: Geometry) -> None:
    """Add the unit of diffusion time of the whole shape, and of its components if it has several.

    With coordinates it is volume^(2/d). For a graph it is the time of ``_GRAPH_STEPS`` steps.
    """
    ops = operators_of(geo)
    component = geo.components().cpu().numpy()
    component_volumes = np.bincount(component, geo.measure().double().cpu().numpy())
    volumes = np.r_[ops.laplacian.mass.sum(), component_volumes]  # the whole shape comes first
    if ops.has_coordinates:
        units = volumes ** (2 / ops.laplacian.dim)
    else:
        component_degrees = np.bincount(component, ops.laplacian.stiffness.diagonal())
        degrees = np.r_[component_degrees.sum(), component_degrees]
        units = _GRAPH_STEPS * volumes / np.where(degrees > 0, degrees, 1)
    whole_unit, component_units = ops.space.cast(units).tensor_split([1])
    if len(component_units) == 1:
        component_units = component_units[:0]
    features.graph["time_unit"] = whole_unit[0]
    features.lists["component_time_unit"] = component_units
