"""The projection of conformations on a few slow axes.

A conformation is first described by torsions, distances and contacts. The axes are linear in those
descriptors, and by default come from time-lagged independent component analysis (TICA).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.kinetics.basis import most_axes
from pyg_diffgeo.kinetics.tica import Reduction, fitted_pairs, reduce
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure import ligands
from pyg_diffgeo.structure.descriptors import Descriptors, fourier_features
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import mean_structure, superpose_on


@dataclass(frozen=True)
class Projection:
    """The map from frames to reduced coordinates: (``describe(x)`` − ``mean``) @ ``axes``.

    The fields are saved under their own names. A table's descriptors are its columns.

    Attributes:
        reference: the structure ``[atoms, 3]`` in Å to superpose on; empty for a table.
        atoms: the atoms whose superposed positions are descriptors.
        pairs: the atom pairs ``[n, 2]`` whose distances are descriptors.
        mean: the mean of the F descriptors.
        axes: ``[F, reduced coordinates]``.
        torsions: the atoms ``[n, 4]`` of each torsion.
        contacts: the atom pairs ``[n, 2]`` whose smooth contact functions are descriptors.
        anchor: the atoms to superpose on; None stands for all.
        folds: an affine map ``[lengths + 1, angles]``. If there is one, it turns the distances and
            contacts (together, the lengths) into further angles, which replace them.
    """

    reference: np.ndarray
    atoms: np.ndarray
    pairs: np.ndarray
    mean: np.ndarray
    axes: np.ndarray
    torsions: np.ndarray = field(default_factory=functools.partial(np.zeros, (0, 4), int))
    contacts: np.ndarray = field(default_factory=functools.partial(np.zeros, (0, 2), int))
    anchor: np.ndarray | None = None
    folds: np.ndarray | None = None

    @property
    def descriptors(self) -> Descriptors:
        return Descriptors(self.torsions, self.pairs, self.contacts)

    @property
    def harmonics(self) -> int:
        """How many multiples of each angle have their cosine and sine among the descriptors."""
        if self.folds is None:
            return 1
        return len(self.mean) // (2 * (len(self.torsions) + self.folds.shape[1]))

    def aligned(self, x: Tensor) -> Tensor:
        """The conformations ``x``, superposed on the reference. A table's rows are unchanged."""
        if self.reference.size == 0:
            return x
        anchor = slice(None) if self.anchor is None else self.anchor
        return superpose_on(x, anchor, torch.from_numpy(self.reference[anchor]).to(x))

    def angles(self, x: Tensor) -> Tensor:
        """The torsions, followed by the angles that ``folds`` gives, in radians."""
        torsion_angles = self.descriptors.angles(x)
        if self.folds is None or not self.folds.size:
            return torsion_angles
        folds = torch.from_numpy(self.folds).to(x)
        return torch.cat([torsion_angles, self.descriptors.lengths(x) @ folds[:-1] + folds[-1]], 1)

    def describe(self, x: Tensor) -> Tensor:
        """The descriptors ``[frames, F]``: positions, cosines and sines of angles, and lengths."""
        if self.reference.size == 0:
            return x.flatten(1)
        blocks = []
        if len(self.atoms):
            blocks.append(self.aligned(x)[:, self.atoms].flatten(1))
        blocks.append(fourier_features(self.angles(x), self.harmonics))
        if self.folds is None:
            blocks.append(self.descriptors.lengths(x))
        return torch.cat(blocks, 1)

    def jacobian(self, x: Tensor) -> Tensor:
        """The Jacobian ``[3·atoms, F]`` of ``describe`` at one superposed conformation.

        It holds only with no ``folds``. The rotation of the superposition is left out, since Γ has
        no rigid motion for it to undo.
        """
        positions = x.new_zeros(x.numel(), 3 * len(self.atoms))
        coordinates = (3 * self.atoms[:, None] + np.arange(3)).ravel()
        positions[coordinates, np.arange(len(coordinates))] = 1
        return torch.cat([positions, self.descriptors.jacobian(x)], 1)

    def __call__(self, x: Tensor) -> Tensor:
        return (self.describe(x) - torch.from_numpy(self.mean)) @ torch.from_numpy(self.axes)

    def of_frames(self, frames: Frames) -> np.ndarray:
        return frames.map(self, np.arange(len(frames)))


def map_plane(reduced: np.ndarray) -> np.ndarray:
    """The first two reduced coordinates; the second is 0 if there is only one."""
    return np.pad(reduced, ((0, 0), (0, 1)))[:, :2].astype(np.float32)


def unfitted_projection(
    molecule: Molecule | None,
    x: Tensor,
    choose_anchor: Callable[[ligands.Parts], np.ndarray] = lambda parts: parts.polymer,
    *,
    side_chains: bool = False,
) -> tuple[Projection, ligands.Parts | None]:
    """Choose the descriptors and the reference structure from some conformations ``x``.

    Returns a projection that has no axes yet, and a molecule's split into polymer and ligands.
    """
    empty = np.zeros(0, int)
    if molecule is None:
        no_pairs = np.zeros((0, 2), int)
        return Projection(
            np.zeros((0, 3)), atoms=empty, pairs=no_pairs, mean=empty, axes=empty
        ), None
    parts = ligands.find_parts(molecule, x)
    anchor = choose_anchor(parts)
    descriptors = Descriptors.of(molecule, parts, x, side_chains)
    projection = Projection(
        reference=superpose_on(x, anchor, mean_structure(x[:, anchor])).mean(0).numpy(),
        atoms=empty,
        pairs=descriptors.pairs,
        mean=empty,
        axes=empty,
        torsions=descriptors.torsions,
        contacts=descriptors.contacts,
        anchor=anchor,
    )
    return projection, parts


@dataclass(frozen=True, eq=False)
class TicaFit:
    """The TICA of a trajectory's descriptors.

    Attributes:
        features: the descriptors of all frames ``[frames, F]``; None if they are too many to keep.
        evidence: what found the axes of ``projection``, as in ``Study.evidence``.
    """

    projection: Projection
    reduction: Reduction
    frames: Frames
    features: np.ndarray | None
    evidence: str = "time"

    @classmethod
    def of(cls, projection: Projection, pairs: LaggedPairs) -> TicaFit:
        frames = pairs.frames
        width = projection.describe(frames.take(np.zeros(1, int))).shape[1]
        rows = fitted_pairs(len(pairs), width)
        first, second = pairs.first[rows], pairs.second[rows]
        features = None
        if len(rows) == len(pairs):
            features = frames.map(projection.describe, np.arange(len(frames)))
            x, y = features[first], features[second]
        else:
            x = frames.map(projection.describe, first)
            y = frames.map(projection.describe, second)
        reduction = reduce(x, y, most_axes(len(frames)), one_unit=projection.reference.size > 0)
        fitted = replace(projection, mean=reduction.mean, axes=reduction.slow)
        return cls(fitted, reduction, frames, features)

    @property
    def principal(self) -> TicaFit:
        """The same fit, with the principal axes in place of the slow ones."""
        return self.with_axes(self.reduction.mean, self.reduction.principal, "spread")

    def with_axes(self, mean: np.ndarray, axes: np.ndarray, evidence: str) -> TicaFit:
        """The same fit, with other axes among the same descriptors."""
        projection = replace(self.projection, mean=mean, axes=axes)
        return replace(self, projection=projection, evidence=evidence)

    @functools.cached_property
    def slow(self) -> np.ndarray:
        """The reduced coordinates of all frames, ``[frames, axes]``."""
        if self.features is None:
            return self.projection.of_frames(self.frames)
        return self.features @ self.projection.axes - self.projection.mean @ self.projection.axes
