"""``AddLearnedGeometry``, which adds the spectrum and modes of a learned cometric Γ."""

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
from pyg_diffgeo.transforms._base import CloudTransform, Features
from pyg_diffgeo.transforms._padding import padded

if TYPE_CHECKING:
    from pyg_diffgeo.learn import LearnedCometric

_RIGID_EIGENVALUE = 1e-8  # of the first eigenvalue: a mode with less is a rigid motion
_MIN_MOBILITY = 1e-5  # of the molecule's largest; below it lie the rounding errors of float32
_DEGENERATE_GAP = 2e-3  # eigenvalues this close, as a share of their size, are equal by symmetry
_MAX_DEGENERACY = 5  # modes of one eigenvalue, in an icosahedral molecule
_HASH_DIGITS = 16  # of the weights' hash, in the repr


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

    _needs_pos = True
    _omitted_if_false = ("embedding",)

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
        self.model = model
        self.count = as_count(count, "count")
        self.cat = cat
        if embedding and not hasattr(model.backbone, "embed"):
            raise InputError("Only the pretrained model, or one tuned from it, has an embedding.")
        self.embedding = embedding

    def _argument_repr(self, name: str) -> str:
        """The model is shown as a hash of its weights, so that PyG notices other weights."""
        if name != "model":
            return super()._argument_repr(name)
        weights = b"".join(x.cpu().numpy().tobytes() for x in self.model.state_dict().values())
        return hashlib.sha256(weights).hexdigest()[:_HASH_DIGITS]

    @torch.no_grad()
    def features(self, pos: Tensor) -> Features:
        if self.model.molecule is not None:
            return self._molecule_features(self.model, pos)
        model = self.model.for_cloud(pos) if self.model.info.get("clouds") else self.model
        gamma = model.cometric(pos)
        spectrum = gamma.spectrum(self.count)
        return Features(
            nodes={"learned_spectrum": spectrum, "learned_tangents": gamma.tangents(self.count)},
            graph={"graph_spectrum": spectrum.mean(0)},
            invariants=("learned_spectrum",),
        )

    def features_in(self, data: Data, rows: Tensor | slice) -> Features:
        if self.model.info.get("pretrained") != "untuned":
            return super().features_in(data, rows)
        # The pretrained model serves any molecule, so each graph is read as its own.
        molecule = MolecularGraph.of_data(data, rows).molecule("data.pos")
        model = self.model.for_molecule(molecule)
        return self._molecule_features(model, as_points(data.pos[rows], "data.pos"))

    @torch.no_grad()
    def _molecule_features(self, model: LearnedCometric, pos: Tensor) -> Features:
        """The features of one conformation, ``[atoms, 3]``."""
        gamma = model.cometric(pos[None])
        # Extra modes complete any set of equal eigenvalues that `count` would cut through.
        values = gamma.spectrum(min(self.count + _MAX_DEGENERACY - 1, pos.numel()))[0]
        is_internal = values > _RIGID_EIGENVALUE * values[0].clamp(min=_RIGID_EIGENVALUE)
        values = values * is_internal
        modes = (gamma.tangents(len(values))[0] * is_internal).unflatten(0, (-1, 3)).mT

        mobility = torch.linalg.eigvalsh(gamma.diagonal_blocks(3)[0]).flip(1)
        mobility_floor = _MIN_MOBILITY * mobility.max().clamp(min=_RIGID_EIGENVALUE)
        nodes = {
            "mobility": mobility.clamp(min=mobility_floor),
            "participation": padded(_participation(values, modes), self.count),
            "modes": _with_outward_signs(padded(modes, self.count, axis=1), centered(pos)),
        }
        invariants: tuple[str, ...] = ("mobility", "participation")
        if self.embedding:
            nodes["embedding"] = _embedding(model, pos)
            invariants += ("embedding",)
        return Features(nodes, {"graph_spectrum": padded(values, self.count)}, invariants)


def _participation(values: Tensor, modes: Tensor) -> Tensor:
    """Each atom's share of each mode, ``[atoms, modes]``, averaged over equal eigenvalues.

    Any mixture of such modes is an eigenvector too, so only their mean is invariant.
    """
    tolerance = (_DEGENERATE_GAP * values).clamp(min=torch.finfo(values.dtype).tiny)
    gaps = (values - values[:, None]) / tolerance
    return modes.square().sum(2) @ (-gaps.square()).softmax(0)


def _with_outward_signs(modes: Tensor, centered_pos: Tensor) -> Tensor:
    """The modes ``[atoms, modes, 3]``, with the signs that move far atoms outwards.

    A rotation of the molecule does not change that choice.
    """
    weighted_pos = centered_pos * centered_pos.square().sum(1, keepdim=True)
    outward = torch.einsum("amx,ax->m", modes, weighted_pos)
    return torch.where(outward[:, None] < 0, -modes, modes)


def _embedding(model: LearnedCometric, pos: Tensor) -> Tensor:
    frame = pos[None].to(next(model.parameters()))
    return model.backbone.embed(frame, model.molecule)[0].to(pos)  # type: ignore[operator]
