"""Runs the pretrained network on one structure, and maps its outputs to the selected atoms."""

import numpy as np
import torch
from scipy.spatial import cKDTree

from pyg_diffgeo._inputs import full_precision
from pyg_diffgeo.io.structures import Atoms
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.nn.backbones.protein_gnn import ProteinGNN
from pyg_diffgeo.structure.marginal import Marginal, SplitMarginal
from pyg_diffgeo.structure.rigid import centered


class Predictor:
    """Predicts covariances and B-factors from the ``seen`` atoms, at a ``lag`` in ps.

    The atoms of the mask ``confident`` are predicted as if the others were not there. A tail of
    unknown shape would otherwise make the network soften the whole protein.
    """

    def __init__(
        self, model: LearnedCometric, lag: float, seen: Atoms, confident: np.ndarray
    ) -> None:
        self.whole = self.confident = _Network(model, lag, seen)
        if not confident.all():
            self.confident = _Network(model, lag, seen.take(np.flatnonzero(confident)))

    def covariance(self, atoms: Atoms, core: np.ndarray) -> Marginal:
        """The covariance of ``atoms`` in Å². The mask ``core`` marks the confident ones."""
        confident_part = self.confident.covariance(atoms, core)
        return (
            confident_part
            if core.all()
            else SplitMarginal(confident_part, self.whole.covariance(atoms, core))
        )

    def b_factors(self, atoms: Atoms, core: np.ndarray) -> np.ndarray:
        """The B-factors of ``atoms`` in Å², ``[atoms]``."""
        confident_part = self.confident.b_factors(atoms)
        return (
            confident_part
            if core.all()
            else np.where(core, confident_part, self.whole.b_factors(atoms))
        )


class _Network:
    """The network on one set of ``seen`` atoms. Any atom gets the output of the nearest of them."""

    def __init__(self, model: LearnedCometric, lag: float, seen: Atoms) -> None:
        self.field = model.for_molecule(seen.molecule, lag)
        self.lag = lag
        self.seen = seen
        self.frame = torch.from_numpy(seen.pos).float()[None]

    def covariance(self, atoms: Atoms, core: np.ndarray) -> Marginal:
        gamma = self.field.cometric(self.frame) * self.lag
        assert isinstance(gamma, SparseCometric)
        carrier = torch.from_numpy(self._nearest(atoms))
        return Marginal(gamma, carrier, torch.from_numpy(atoms.pos).float(), torch.from_numpy(core))

    @full_precision
    def b_factors(self, atoms: Atoms) -> np.ndarray:
        network = self.field.backbone
        assert isinstance(network, ProteinGNN)
        frame = centered(self.frame).to(self.field.rate.device)
        return network.b_factors(frame, self.seen.molecule)[0].cpu().numpy()[self._nearest(atoms)]

    def _nearest(self, atoms: Atoms) -> np.ndarray:
        return cKDTree(self.seen.pos).query(atoms.pos)[1]
