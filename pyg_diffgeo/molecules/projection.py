"""Conformations reduced to the few directions that spread far compared with one step."""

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
from pyg_diffgeo.structure.descriptors import Descriptors, waves
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import mean_structure, superpose_on


@dataclass(frozen=True)
class Projection:
    """From frames to reduced coordinates: (``describe`` − ``mean``) @ ``axes``.

    Conformations are fitted on ``reference`` by the atoms ``anchor``; it is empty for a table. They
    are described by torsions, distances and contacts, and by where some ``atoms`` are.
    With ``folds`` ``[lengths + 1, angles]``, the lengths become further angles, by an affine map.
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
        if self.folds is None:
            return 1
        return len(self.mean) // (2 * (len(self.torsions) + self.folds.shape[1]))

    def aligned(self, x: Tensor) -> Tensor:
        if self.reference.size == 0:
            return x
        anchor = slice(None) if self.anchor is None else self.anchor
        return superpose_on(x, anchor, torch.from_numpy(self.reference[anchor]).to(x))

    def angles(self, x: Tensor) -> Tensor:
        turned = self.descriptors.angles(x)
        if self.folds is None or not self.folds.size:
            return turned
        folds = torch.from_numpy(self.folds).to(x)
        return torch.cat([turned, self.descriptors.lengths(x) @ folds[:-1] + folds[-1]], 1)

    def describe(self, x: Tensor) -> Tensor:
        if self.reference.size == 0:
            return x.flatten(1)
        parts = [self.aligned(x)[:, self.atoms].flatten(1)] if len(self.atoms) else []
        parts.append(waves(self.angles(x), self.harmonics))
        return torch.cat([*parts, self.descriptors.lengths(x)] if self.folds is None else parts, 1)

    def jacobian(self, x: Tensor) -> Tensor:
        """That of ``describe`` at one superposed conformation, ``[3·atoms, F]``; with no ``folds``.

        The turn of the superposition is left out, since Γ has no rigid motion for it to undo.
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


def described(
    molecule: Molecule | None,
    x: Tensor,
    choose_anchor: Callable[[ligands.Parts], np.ndarray] = lambda parts: parts.polymer,
    *,
    side_chains: bool = False,
) -> tuple[Projection, ligands.Parts | None]:
    """A projection with no axes yet, and a molecule's parts, from some of its conformations."""
    none = np.zeros(0, int)
    if molecule is None:
        return Projection(np.zeros((0, 3)), none, np.zeros((0, 2), int), none, none), None
    parts = ligands.parts(molecule, x)
    anchor = choose_anchor(parts)
    descriptors = Descriptors.of(molecule, parts, x, side_chains)
    projection = Projection(
        reference=superpose_on(x, anchor, mean_structure(x[:, anchor])).mean(0).numpy(),
        atoms=none,
        pairs=descriptors.pairs,
        mean=none,
        axes=none,
        torsions=descriptors.torsions,
        contacts=descriptors.contacts,
        anchor=anchor,
    )
    return projection, parts


@dataclass(frozen=True, eq=False)
class TicaFit:
    """The TICA of a trajectory's descriptors, which are kept as ``features`` if they are few.

    ``evidence`` says what found the axes of ``projection``.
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
        ends = pairs.first[rows], pairs.second[rows]
        features = None
        if len(rows) == len(pairs):
            features = frames.map(projection.describe, np.arange(len(frames)))
            x, y = (features[each] for each in ends)
        else:
            x, y = (frames.map(projection.describe, each) for each in ends)
        reduction = reduce(x, y, most_axes(len(frames)), one_unit=projection.reference.size > 0)
        fitted = replace(projection, mean=reduction.mean, axes=reduction.slow)
        return cls(fitted, reduction, frames, features)

    @property
    def principal(self) -> TicaFit:
        """On the principal axes, in place of the slow ones."""
        return self.on(self.reduction.mean, self.reduction.principal, "spread")

    def on(self, mean: np.ndarray, axes: np.ndarray, evidence: str) -> TicaFit:
        """On other axes among the same descriptors."""
        projection = replace(self.projection, mean=mean, axes=axes)
        return replace(self, projection=projection, evidence=evidence)

    @functools.cached_property
    def slow(self) -> np.ndarray:
        """All frames on the axes of ``projection``."""
        if self.features is None:
            return self.projection.of_frames(self.frames)
        return self.features @ self.projection.axes - self.projection.mean @ self.projection.axes
