"""Pools the sampled frames of several analyses, and assigns them to states that all share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.molecules.comparing.matching import common_atoms
from pyg_diffgeo.molecules.records import Results
from pyg_diffgeo.molecules.report.changes import Changes
from pyg_diffgeo.structure import ligands
from pyg_diffgeo.structure.descriptors import Descriptors, fourier_features
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import mean_structure, superpose_on

_SHRINK = 0.01  # of the mean variance, added to each feature's within the states
_SURVEYED_FRAMES = 500  # from which the descriptors and the mean structure are chosen
_LEAST_ANCHOR_ATOMS = 3  # fewer do not fix a rotation


@dataclass(frozen=True, eq=False)
class Pool:
    """The samples of all analyses, end to end.

    Attributes:
        molecule: the shared atoms; None for tables.
        x: the frames, superposed on one reference.
        weight: the weight of each frame within its own analysis.
        owner, own_state: each frame's analysis, and its state there.
    """

    analyses: list[Results]
    molecule: Molecule | None
    x: np.ndarray
    weight: np.ndarray
    owner: np.ndarray
    own_state: np.ndarray

    @classmethod
    def of(cls, analyses: list[Results], names: list[str]) -> Pool:
        ensembles = [analysis.study.ensemble for analysis in analyses]
        sizes = [len(ensemble.sample) for ensemble in ensembles]
        molecule, x = _superposed(analyses, names)
        return cls(
            analyses=analyses,
            molecule=molecule,
            x=x,
            weight=np.concatenate([ensemble.sample_weight for ensemble in ensembles]),
            owner=np.repeat(np.arange(len(analyses)), sizes),
            own_state=np.concatenate(
                [
                    analysis.fit.assignment.state[analysis.study.ensemble.sample]
                    for analysis in analyses
                ]
            ),
        )

    def shared_states(self, changes: Changes) -> np.ndarray:
        """Each frame's weight in each shared state ``[frames, states]``, the largest first."""
        label = self._reassigned(self._merged_labels(changes))
        sizes = np.bincount(label, self.weight)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        return self.weight[:, None] * (label[:, None] == order)

    def _merged_labels(self, changes: Changes) -> np.ndarray:
        """Each frame's shared state.

        A state joins the most similar earlier one, unless a coordinate clearly tells them apart.
        Two states of one analysis stay apart if it has barriers or timescales.
        """
        label = np.full(len(self.owner), -1)
        for number, analysis in enumerate(self.analyses):
            own = self.owner == number
            kinetics = analysis.kinetics
            states_are_distinct = kinetics.has_barriers or len(kinetics.timescales) > 0
            for state in np.unique(self.own_state[own & (self.weight > 0)]):
                frames = own & (self.own_state == state)
                taken = label[own] if states_are_distinct else []
                separations = {
                    other: changes.separation(self.weight * (label == other), self.weight * frames)
                    for other in np.setdiff1d(np.arange(label.max() + 1), taken)
                }
                closest = min(separations, key=separations.__getitem__, default=None)
                if closest is not None and separations[closest] < 1:
                    label[frames] = closest
                else:
                    label[frames] = label.max() + 1
        return label.clip(min=0)

    def _reassigned(self, label: np.ndarray) -> np.ndarray:
        """Move the frames that look most like a state which their own analysis did not find.

        Likeness is by linear discriminant analysis of the descriptors.
        """
        features = self._features()
        shares = (self.weight + 1e-300)[:, None] * (label[:, None] == np.arange(label.max() + 1))
        shares /= shares.sum(0)
        centers = shares.T @ features
        offsets = (features - centers[label]) * shares.mean(1, keepdims=True) ** 0.5
        within_covariance = offsets.T @ offsets
        within_covariance += (
            _SHRINK * within_covariance.diagonal().mean() * np.eye(len(within_covariance))
        )
        slopes = np.linalg.solve(within_covariance, centers.T)
        best = (features @ slopes - (centers.T * slopes).sum(0) / 2).argmax(1)
        has_state = np.zeros((len(self.analyses), len(centers)), bool)
        has_state[self.owner, label] = True
        return np.where(has_state[self.owner, best], label, best)

    def _features(self) -> np.ndarray:
        if self.molecule is None:
            return self.x / self.x.std(0).clip(min=1e-300)
        frames = torch.from_numpy(self.x)
        surveyed = frames[:: 1 + len(frames) // _SURVEYED_FRAMES]
        parts = ligands.find_parts(self.molecule, surveyed)
        descriptors = Descriptors.of(self.molecule, parts, surveyed, side_chains=False)
        chunks = [
            torch.cat([fourier_features(descriptors.angles(part), 1), descriptors.lengths(part)], 1)
            for part in frames.split(_SURVEYED_FRAMES)
        ]
        return torch.cat(chunks).double().numpy()


def _superposed(analyses: list[Results], names: list[str]) -> tuple[Molecule | None, np.ndarray]:
    """The shared atoms, and all sampled frames on them, superposed on their mean structure."""
    columns = [analysis.study.settings.columns for analysis in analyses]
    for name, own in zip(names, columns, strict=True):
        if own != columns[0]:
            raise InputError(
                f"{name} takes {own or 'a molecule'}, but {names[0]} takes "
                f"{columns[0] or 'a molecule'}. Compare like with like."
            )
    references = [analysis.study.reference for analysis in analyses]
    molecules = [reference.molecule for reference in references if reference.molecule is not None]
    if not molecules:
        return None, np.concatenate([reference.sample for reference in references])
    atoms = common_atoms(molecules, names)
    if references[0].held is not None:  # where a ligand wanders is no difference of the polymer
        atoms = [shared[np.isin(atoms[0], references[0].held)] for shared in atoms]
    samples = [
        reference.sample[:, shared] for reference, shared in zip(references, atoms, strict=True)
    ]
    x = torch.from_numpy(np.concatenate(samples))
    molecule = molecules[0].take(atoms[0])
    surveyed = x[:: 1 + len(x) // _SURVEYED_FRAMES]
    first_anchor = references[0].projection.anchor
    anchor = np.flatnonzero(np.isin(atoms[0], [] if first_anchor is None else first_anchor))
    if len(anchor) < _LEAST_ANCHOR_ATOMS:
        anchor = ligands.find_parts(molecule, surveyed).polymer
    return molecule, superpose_on(x, anchor, mean_structure(surveyed[:, anchor])).numpy()
