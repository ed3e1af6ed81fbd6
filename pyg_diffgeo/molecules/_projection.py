"""Conformations reduced to the few directions that spread far compared with one step."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.kinetics.landscape import Landscape
from pyg_diffgeo.kinetics.tica import Reduction, reduce
from pyg_diffgeo.series.frames import Frames, spaced
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion
from pyg_diffgeo.structure.rigid import best_rotation, centered, mean_structure

_PLACED_ATOMS, _PAIRED_ATOMS = 200, 24  # whose positions, and whose distances, describe a frame
_FITTED_PAIRS = 20_000


@dataclass(frozen=True)
class Projection:
    """From frames to reduced coordinates. ``reference`` is empty if they are no conformations."""

    reference: np.ndarray
    atoms: np.ndarray
    pairs: np.ndarray
    mean: np.ndarray
    axes: np.ndarray

    def aligned(self, x: Tensor) -> Tensor:
        if self.reference.size == 0:
            return x
        return centered(x) @ best_rotation(x.detach(), torch.from_numpy(self.reference))

    def describe(self, x: Tensor) -> Tensor:
        if self.reference.size == 0:
            return x.flatten(1)
        distances = (x[:, self.pairs[:, 0]] - x[:, self.pairs[:, 1]]).norm(dim=2)
        return torch.cat([self.aligned(x)[:, self.atoms].flatten(1), distances], 1)

    def __call__(self, x: Tensor) -> Tensor:
        return (self.describe(x) - torch.from_numpy(self.mean)) @ torch.from_numpy(self.axes)

    def of_frames(self, frames: Frames) -> np.ndarray:
        return frames.map(self, np.arange(len(frames)))


@dataclass(frozen=True)
class Atlas(Landscape):
    """What is kept: the landscape, the way there, and a ``sample`` of aligned frames."""

    projection: Projection
    sample: np.ndarray
    motions: dict[int, Motion] = field(default_factory=dict)


def projections(pairs: LaggedPairs, molecule: Molecule | None) -> tuple[Projection, Reduction]:
    """The projection on the slow axes, and the other axes that it could take."""
    frames, rows = pairs.frames, spaced(len(pairs), _FITTED_PAIRS)
    reference, atoms, paired = np.zeros((0, 3)), np.zeros(0, int), np.zeros((0, 2), int)
    if molecule is not None:
        trace = np.flatnonzero(np.array(molecule.names) == "CA")
        chosen = (
            trace if len(molecule) > _PAIRED_ATOMS and len(trace) >= 6 else np.arange(len(molecule))
        )
        reference = mean_structure(frames.take(spaced(len(frames), 1000))).numpy()
        atoms = chosen[spaced(len(chosen), _PLACED_ATOMS)]
        paired = chosen[spaced(len(chosen), _PAIRED_ATOMS)]
        paired = paired[np.stack(np.triu_indices(len(paired), 1), 1)]
    plain = Projection(reference, atoms, paired, np.zeros(0), np.zeros(0))
    x, y = (frames.map(plain.describe, ends[rows]) for ends in (pairs.first, pairs.second))
    found = reduce(x, y, one_unit=molecule is not None)
    return replace(plain, mean=found.mean, axes=found.slow), found
