"""Features of a trained Γ_θ."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._inputs import as_edges, as_points
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.bonds import check_conformation, from_numbers
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import centered
from pyg_diffgeo.transforms._base import CloudTransform, Features, padded

if TYPE_CHECKING:
    from pyg_diffgeo.learn import LearnedCometric

_RIGID = 1e-8  # a mode with less than this share of the first one's eigenvalue is a rigid motion


@functional_transform("add_learned_geometry")
class AddLearnedGeometry(CloudTransform):
    """Adds what a trained model says at ``pos``; the functional name is ``add_learned_geometry``.

    With a molecular model, ``pos`` is one conformation, and it adds:

    - ``mobility`` ``[atoms, 3]``, the eigenvalues of each atom's own block of Γ, and
      ``participation`` ``[atoms, count]``, its share of each mode. Both are invariant.
    - ``modes`` ``[atoms, count, 3]``, Γ's top eigenvectors, which turn with the molecule.
    - ``graph_spectrum`` ``[1, count]``, their eigenvalues.

    With any other model each row of ``pos`` is a point, and it adds ``learned_spectrum``
    ``[N, count]``, ``learned_tangents`` ``[N, D, count]`` and the mean ``graph_spectrum``. A
    model that was trained on many clouds reads each sample's own.

    With no model it takes the pretrained one, and each graph is its own molecule: ``z`` holds the
    atomic numbers and ``pos`` is in Å. Bonds are the edges that have a bond's length; if there are
    none, or most are longer, they are read from distances. C-alpha traces go in chain order.

    Args:
        model: from ``fit_igm``, ``fit_rmm`` or ``load``; by default the pretrained one, at 1 ps.
            For another lag give ``pretrained().for_molecule(any_molecule, lag)``.
        count: the number of modes. A molecule with fewer is padded with zeros.
        cat: also append the invariant node features to ``x``.
    """

    _takes_graphs = False

    def __init__(
        self, model: LearnedCometric | None = None, count: int = 3, cat: bool = False
    ) -> None:
        if model is None:
            from pyg_diffgeo.learn.model import pretrained

            model = pretrained()
        self.model, self.count, self.cat = model, as_count(count, "count"), cat

    def _shown(self, name: str) -> str:
        if name != "model":
            return super()._shown(name)
        weights = b"".join(x.cpu().numpy().tobytes() for x in self.model.state_dict().values())
        return hashlib.sha256(weights).hexdigest()[:16]  # so that PyG notices other weights

    @torch.no_grad()
    def features(self, pos: Tensor) -> Features:
        if self.model.molecule is None:
            gamma = (
                self.model.for_cloud(pos) if self.model.info.get("clouds") else self.model
            ).cometric(pos)
            values = gamma.spectrum(self.count)
            nodes = {"learned_spectrum": values, "learned_tangents": gamma.tangents(self.count)}
            return Features(nodes, {"graph_spectrum": values.mean(0)}, ("learned_spectrum",))
        return self._molecular(self.model, pos)

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        if self.model.info.get("pretrained") != "untuned":
            return super().features_in(data, rows)
        pos = as_points(data.pos[rows], "data.pos", 3)
        molecule = _molecule(data, rows, pos.detach().cpu().double().numpy())
        return self._molecular(self.model.for_molecule(molecule), pos)

    @torch.no_grad()
    def _molecular(self, model: LearnedCometric, pos: Tensor) -> Features:
        gamma, offset = model.cometric(pos[None]), centered(pos)
        values = gamma.spectrum(min(self.count, pos.numel()))[0]
        moving = values > _RIGID * values[0].clamp(min=_RIGID)
        modes = (gamma.tangents(len(values))[0] * moving).unflatten(0, (-1, 3)).mT
        values, modes = padded(values * moving, self.count), padded(modes, self.count, 1)
        outward = torch.einsum("amx,ax->m", modes, offset * offset.square().sum(1, keepdim=True))
        nodes = {
            "mobility": torch.linalg.eigvalsh(gamma.diagonal_blocks(3)[0]).flip(1),
            "participation": modes.square().sum(2),
            "modes": torch.where(outward[:, None] < 0, -modes, modes),  # a sign that rotation keeps
        }
        return Features(nodes, {"graph_spectrum": values}, ("mobility", "participation"))


def _molecule(data: Data, rows: Tensor | slice, pos: np.ndarray) -> Molecule:
    z = data.z if "z" in data else None
    if not isinstance(z, Tensor) or z.numel() != len(data.pos) or bool((z != z.long()).any()):
        raise InputError(
            "The pretrained model needs data.z, one atomic number for each node: 6 for a C-alpha "
            "atom, and 0 if it is unknown."
        )
    edges = None
    if data.edge_index is not None:
        place = torch.full((len(data.pos),), -1, device=data.pos.device)
        place[rows] = torch.arange(len(pos), device=place.device)
        ends = place[as_edges(data.edge_index, "data.edge_index", len(place))].T.cpu().numpy()
        edges = ends[(ends >= 0).all(1)]
    molecule = from_numbers(z.flatten()[rows].long().cpu().numpy(), pos, edges)
    check_conformation(molecule, pos, "data.pos")
    return molecule
