"""Features of a trained Γ_θ."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._inputs import as_count
from pyg_diffgeo.structure.rigid import centered
from pyg_diffgeo.transforms._base import CloudTransform, Features

if TYPE_CHECKING:
    from pyg_diffgeo.learn import LearnedCometric


@functional_transform("add_learned_geometry")
class AddLearnedGeometry(CloudTransform):
    """Adds what a trained model says at ``pos``; the functional name is ``add_learned_geometry``.

    With a molecular model, ``pos`` is one conformation, and it adds:

    - ``mobility`` ``[atoms, 3]``, the eigenvalues of each atom's own block of Γ, and
      ``participation`` ``[atoms, count]``, its share of each mode. Both are invariant.
    - ``modes`` ``[atoms, count, 3]``, Γ's top eigenvectors, which turn with the molecule.
    - ``graph_spectrum`` ``[1, count]``, their eigenvalues.

    With any other model each row of ``pos`` is a point, and it adds ``learned_spectrum``
    ``[N, count]``, ``learned_tangents`` ``[N, D, count]`` and the mean ``graph_spectrum``.

    Args:
        model: from ``fit_igm``, ``fit_rmm`` or ``load``.
        count: the number of modes.
        cat: also append the invariant node features to ``x``.
    """

    def __init__(self, model: LearnedCometric, count: int = 3, cat: bool = False) -> None:
        self.model, self.count, self.cat = model, as_count(count, "count"), cat

    def _shown(self, name: str) -> str:
        if name != "model":
            return super()._shown(name)
        weights = b"".join(x.cpu().numpy().tobytes() for x in self.model.state_dict().values())
        return hashlib.sha256(weights).hexdigest()[:16]  # so that PyG notices other weights

    @torch.no_grad()
    def features(self, pos: Tensor) -> Features:
        if self.model.molecule is None:
            gamma = self.model.cometric(pos)
            values = gamma.spectrum(self.count)
            nodes = {"learned_spectrum": values, "learned_tangents": gamma.tangents(self.count)}
            return Features(nodes, {"graph_spectrum": values.mean(0)}, ("learned_spectrum",))
        gamma, offset = self.model.cometric(pos[None]), centered(pos)
        modes = gamma.tangents(self.count)[0].unflatten(0, (-1, 3)).mT
        outward = torch.einsum("amx,ax->m", modes, offset * offset.square().sum(1, keepdim=True))
        nodes = {
            "mobility": torch.linalg.eigvalsh(gamma.diagonal_blocks(3)[0]).flip(1),
            "participation": modes.square().sum(2),
            "modes": torch.where(outward[:, None] < 0, -modes, modes),  # a sign that rotation keeps
        }
        return Features(
            nodes, {"graph_spectrum": gamma.spectrum(self.count)[0]}, ("mobility", "participation")
        )
