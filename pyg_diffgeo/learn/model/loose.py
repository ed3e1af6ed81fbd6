"""Ligands that come away. A network would learn their flight as motion of the whole molecule.

So it sees only the atoms that are held, and each loose atom moves alone, by the size of its
measured steps where its ligand touches the rest, or by that where it does not.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.ligands import TOUCHING, gap
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import superpose_on

_MEASURED_ENTRIES = 2**23
_MEDIAN_OF_MEAN = 0.789  # of the squared length of a Gaussian step in 3-D


@dataclass(frozen=True)
class Loose:
    """The atoms of each ligand, and for each atom its Γ per axis when apart and when touching."""

    ligands: list[list[int]]
    rates: list[list[list[float]]]

    @classmethod
    def measured(cls, ligands: list[np.ndarray], pairs: LaggedPairs, unit: float) -> Loose:
        """By medians, which the steps of leaving do not sway. The rates are divided by ``unit``."""
        rows = spaced(len(pairs), max(_MEASURED_ENTRIES // int(np.prod(pairs.frames.shape)), 200))
        x, y = (pairs.frames.take(ends[rows]) for ends in (pairs.first, pairs.second))
        held, rates = np.setdiff1d(np.arange(x.shape[1]), np.concatenate(ligands)), []
        x = x - x[:, held].mean(1, keepdim=True)
        squares = (superpose_on(y, held, x[:, held]) - x).square().mean(2)
        each = squares / _MEDIAN_OF_MEAN / (2 * unit * torch.from_numpy(pairs.t[rows, None]))
        for atoms in ligands:
            near = gap(x, atoms, held) < TOUCHING
            kinds = (mask if mask.any() else ~mask for mask in (~near, near))
            rates.append(
                [each[mask][:, atoms].median(0).values.clamp(min=1e-9).tolist() for mask in kinds]
            )
        return cls([atoms.tolist() for atoms in ligands], rates)

    def held(self, atoms: int) -> np.ndarray:
        return np.setdiff1d(np.arange(atoms), np.concatenate(self.ligands))

    def variance(self, x: Tensor) -> Tensor:
        """At each atom of the conformations, ``[M, atoms]``; 1 at those that are held."""
        result, held = x.new_ones(x.shape[:2]), self.held(x.shape[1])
        for atoms, rates in zip(self.ligands, self.rates, strict=True):
            near = gap(x.detach(), np.array(atoms), held) < TOUCHING
            result[:, atoms] = x.new_tensor(rates)[near.long()]
        return result


@functools.lru_cache(8)
def part_of(molecule: Molecule, atoms: tuple[int, ...]) -> Molecule:
    return molecule.take(atoms)
