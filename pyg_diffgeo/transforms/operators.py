"""A shape's calculus, as tensors that batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._inputs import check_size
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.exterior import matrices
from pyg_diffgeo.geometry import exterior_of, operators_of
from pyg_diffgeo.transforms._base import Features, geometry_of, padded
from pyg_diffgeo.transforms.spectral import AddEigenbasis

_GRAPH_STEPS = 100  # of the random walk: for a graph, as long a time as its area is for a surface


@functional_transform("add_operators")
class AddOperators(AddEigenbasis):
    """Adds the sparse operators and eigenbases that :class:`pyg_diffgeo.nn.Operators` reads.

    All are plain tensors, which PyG's ``DataLoader`` batches. Apply it last, once the points have
    their place and their number. The functional name is ``add_operators``.

    Args:
        count: the number of eigenpairs, of functions and of each degree of forms.
        forms: the degrees of the forms to prepare, of 1 and 2. Hodge decomposition needs 1.
        dim, k, keep_edges: as in :class:`AddEigenbasis`, whose attributes are set too.
    """

    def __init__(
        self,
        count: int = 64,
        forms: Sequence[int] = (),
        dim: int | None = None,
        k: int | None = None,
        keep_edges: bool = False,
    ) -> None:
        super().__init__(count, dim, k, keep_edges)
        degrees = forms if isinstance(forms, Sequence) else [forms]
        self.forms = tuple(sorted({as_count(p, "Each of forms", most=2) for p in degrees}))

    def forward(self, data: Data) -> Data:
        if data.batch is not None and bool((data.batch.diff() < 0).any()):
            raise InputError("data.batch must ascend. Transform the samples before batching them.")
        return super().forward(data)

    def _of(self, sample: Data, pos: Tensor) -> Features:
        if (geo := geometry_of(sample, self.dim, self.k)) is None:
            raise InputError("A single point has no operators. Filter such samples out.")
        ops, found = operators_of(geo), super()._of(sample, pos)
        laplacian, sparse = ops.laplacian, matrices.of_points(ops)
        first = np.unique(laplacian.components, return_index=True)[1][laplacian.components]
        found.nodes["site"] = ops.space.cast(ops.space.index)
        found.lists["site_anchor"] = ops.space.cast(first)
        unit = _GRAPH_STEPS * len(pos) / (laplacian.stiffness.diagonal().sum() or 1)
        if ops.has_coordinates:
            check_size((*pos.shape, pos.shape[1]), "The projectors", "Use fewer coordinates")
            frames, unit = geo.tangents(), laplacian.mass.sum() ** (2 / laplacian.dim)
            found.nodes["projector"] = frames @ frames.mT
        found.graph["time_unit"] = pos.new_tensor(unit)
        if self.forms:
            sparse |= matrices.of_forms(exterior_of(geo), self.forms)
        if 1 in self.forms and ops.has_coordinates:
            sparse |= matrices.of_flows(exterior_of(geo))
        for degree in self.forms:
            basis = matrices.form_basis(exterior_of(geo), degree, self.count)
            values, vectors = (padded(ops.space.cast(x.copy()), self.count) for x in basis)
            found.graph[f"eigenvalues{degree}"], found.lists[f"eigenforms{degree}"] = (
                values,
                vectors,
            )
        for name, matrix in sparse.items():
            found.lists[f"{name}_entries"] = ops.space.cast(matrix.places).int()
            found.lists[f"{name}_values"] = ops.space.cast(matrix.values)
            found.graph[f"{name}_size"] = torch.tensor(
                [*matrix.shape, len(matrix.places)], device=pos.device
            )
        return found
