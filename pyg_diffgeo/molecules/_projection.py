"""Conformations reduced to the few directions that spread far compared with one step."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.kinetics.cells import most_axes
from pyg_diffgeo.kinetics.tica import Reduction, reduce
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.descriptors import Descriptors, waves
from pyg_diffgeo.structure.rigid import superpose_on

_LEAST_FITTED_PAIRS, _FITTED_ENTRIES = 20_000, 2**23


@dataclass(frozen=True)
class Projection:
    """From frames to reduced coordinates: (``describe`` − ``mean``) @ ``axes``.

    Conformations are fitted on ``reference`` by the atoms ``anchor``; it is empty for a table. They
    are described by torsions, distances and contacts, and in format 1 by where some ``atoms`` are.
    With ``folds`` ``[lengths + 1, angles]``, the lengths become further angles, by an affine map.
    """

    reference: np.ndarray
    atoms: np.ndarray
    pairs: np.ndarray
    mean: np.ndarray
    axes: np.ndarray
    torsions: np.ndarray = field(default_factory=partial(np.zeros, (0, 4), int))
    contacts: np.ndarray = field(default_factory=partial(np.zeros, (0, 2), int))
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
        return superpose_on(x, anchor, torch.from_numpy(self.reference[anchor]))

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

    def __call__(self, x: Tensor) -> Tensor:
        return (self.describe(x) - torch.from_numpy(self.mean)) @ torch.from_numpy(self.axes)

    def of_frames(self, frames: Frames) -> np.ndarray:
        return frames.map(self, np.arange(len(frames)))


def unfitted(reference: np.ndarray, anchor: np.ndarray | None, found: Descriptors) -> Projection:
    """One that describes frames, and has no axes yet."""
    none = np.zeros(0, int)
    return Projection(
        reference, none, found.pairs, none, none, found.torsions, found.contacts, anchor
    )


def fitted(
    plain: Projection, pairs: LaggedPairs
) -> tuple[Projection, Reduction, np.ndarray | None]:
    """On the slow axes; the other axes that it could take; and, if few, all frames' features."""
    frames = pairs.frames
    width = plain.describe(frames.take(np.zeros(1, int))).shape[1]
    rows = spaced(len(pairs), max(_FITTED_ENTRIES // width, _LEAST_FITTED_PAIRS))
    every = frames.map(plain.describe, np.arange(len(frames))) if len(rows) == len(pairs) else None
    x, y = (
        frames.map(plain.describe, ends[rows]) if every is None else every[ends]
        for ends in (pairs.first, pairs.second)
    )
    found = reduce(x, y, plain.reference.size > 0, most_axes(len(frames)))
    return replace(plain, mean=found.mean, axes=found.slow), found, every
