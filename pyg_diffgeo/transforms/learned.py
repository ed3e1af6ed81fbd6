"""Features of a trained Γ_θ."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._inputs import as_points
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.graphs import MolecularGraph
from pyg_diffgeo.structure.rigid import centered
from pyg_diffgeo.transforms._base import CloudTransform, Features, padded

if TYPE_CHECKING:
    from pyg_diffgeo.learn import LearnedCometric

_RIGID = 1e-8  # a mode with less than this share of the first one's eigenvalue is a rigid motion
_LEAST_MOBILITY = 1e-5  # of the molecule's largest; below it lie the rounding errors of float32
_EQUAL = 2e-3  # eigenvalues this close, as a share of their size, are equal by symmetry
_MOST_EQUAL = 5  # modes, in an icosahedral molecule


@functional_transform("add_learned_geometry")
class AddLearnedGeometry(CloudTransform):
    """Adds what a trained model says at ``pos``; the functional name is ``add_learned_geometry``.

    With a molecular model, ``pos`` is one conformation, and it adds:

    - ``mobility`` ``[atoms, 3]``, the eigenvalues of each atom's own block of Γ, and
      ``participation`` ``[atoms, count]``, its share of each mode. Both are invariant, and
      ``mobility`` is positive.
    - ``modes`` ``[atoms, count, 3]``, Γ's top eigenvectors, which turn with the molecule.
    - ``graph_spectrum`` ``[1, count]``, their eigenvalues.
    - On request ``embedding`` ``[atoms, 128]``, the features of ``pdg.molecules.encoder()``.

    With any other model each row of ``pos`` is a point, and it adds ``learned_spectrum``
    ``[N, count]``, ``learned_tangents`` ``[N, D, count]`` and the mean ``graph_spectrum``. A
    model that was trained on many clouds reads each sample's own.

    With no model it takes the pretrained one, and each graph is its own molecule: ``z`` holds the
    atomic numbers and ``pos`` is in Å. Bonds are the edges that have a bond's length; if there are
    none, or most are longer, they are read from distances. C-alpha traces go in chain order.
    A protein's ``residue_type`` is read if it is there, as the encoder takes it.

    Args:
        model: from ``fit_igm``, ``fit_rmm`` or ``load``; by default the pretrained one, at 1 ps.
            For another lag give ``pretrained().for_molecule(any_molecule, lag)``.
        count: the number of modes. A molecule with fewer is padded with zeros.
        cat: also append the invariant node features to ``x``.
        embedding: also add the pretrained network's features of each atom.
    """

    _takes_graphs = False

    def __init__(
        self,
        model: LearnedCometric | None = None,
        count: int = 3,
        cat: bool = False,
        *,
        embedding: bool = False,
    ) -> None:
        if model is None:
            from pyg_diffgeo.learn.model import pretrained

            model = pretrained()
        self.model, self.count, self.cat = model, as_count(count, "count"), cat
        if embedding and not hasattr(model.backbone, "embed"):
            raise InputError("Only the pretrained model, or one tuned from it, has an embedding.")
        self.embedding = embedding

    def __repr__(self) -> str:
        """Without the default ``embedding``, so that PyG accepts datasets that lack that option."""
        return super().__repr__().replace(", embedding=False", "")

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
        graph = MolecularGraph.of_data(data, rows)
        return self._molecular(
            self.model.for_molecule(graph.molecule("data.pos")),
            as_points(data.pos[rows], "data.pos"),
        )

    @torch.no_grad()
    def _molecular(self, model: LearnedCometric, pos: Tensor) -> Features:
        gamma = model.cometric(pos[None])
        values = gamma.spectrum(min(self.count + _MOST_EQUAL - 1, pos.numel()))[0]
        moving = values > _RIGID * values[0].clamp(min=_RIGID)
        values = values * moving
        modes = (gamma.tangents(len(values))[0] * moving).unflatten(0, (-1, 3)).mT
        variances = torch.linalg.eigvalsh(gamma.diagonal_blocks(3)[0]).flip(1)
        nodes = {
            "mobility": variances.clamp(min=_LEAST_MOBILITY * variances.max().clamp(min=_RIGID)),
            "participation": padded(_participation(values, modes), self.count),
            "modes": _outward(padded(modes, self.count, 1), centered(pos)),
        }
        invariants: tuple[str, ...] = ("mobility", "participation")
        if self.embedding:
            nodes["embedding"] = _embedding(model, pos)
            invariants += ("embedding",)
        return Features(nodes, {"graph_spectrum": padded(values, self.count)}, invariants)


def _participation(values: Tensor, modes: Tensor) -> Tensor:
    """Each atom's share of each mode, averaged over the modes of equal eigenvalue.

    Any mixture of those is an eigenvector too, so only their mean is invariant.
    """
    gaps = (values - values[:, None]) / (_EQUAL * values).clamp(min=torch.finfo(values.dtype).tiny)
    return modes.square().sum(2) @ (-gaps.square()).softmax(0)


def _outward(modes: Tensor, offset: Tensor) -> Tensor:
    """With the signs that move far atoms outwards, which a rotation keeps."""
    outward = torch.einsum("amx,ax->m", modes, offset * offset.square().sum(1, keepdim=True))
    return torch.where(outward[:, None] < 0, -modes, modes)


def _embedding(model: LearnedCometric, pos: Tensor) -> Tensor:
    frame = pos[None].to(next(model.parameters()))
    return model.backbone.embed(frame, model.molecule)[0].to(pos)  # type: ignore[operator]
