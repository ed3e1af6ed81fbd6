"""A simple model of Γ for ligands that unbind during a trajectory.

A network would learn their flight as motion of the whole molecule. So it sees only the other atoms,
and each atom of such a ligand moves independently and isotropically. The size of its steps is
measured twice: where the ligand touches the other atoms, and where it does not.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.ligands import TOUCHING, min_distance
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import superpose_on

_MEASURED_ENTRIES = 2**23  # coordinates in the pairs whose steps are measured
_LEAST_MEASURED_PAIRS = 200
_MEDIAN_OVER_MEAN = 0.789  # of the squared length of a Gaussian step in 3-D
_LEAST_RATE = 1e-9  # keeps Γ positive definite


@dataclass(frozen=True)
class FreeLigands:
    """The ligands that unbind. The fields are saved under their names, in ``info["loose"]``.

    Attributes:
        ligands: the atom indices of each ligand.
        rates: for each ligand, two lists with each atom's Γ per axis: when the ligand is apart
            from the other atoms, and when it touches them.
    """

    ligands: list[list[int]]
    rates: list[list[list[float]]]

    @classmethod
    def measured(cls, ligands: list[np.ndarray], pairs: LaggedPairs, unit: float) -> FreeLigands:
        """Measure the rates, in multiples of ``unit``.

        They are medians, which the large steps of unbinding do not sway.
        """
        affordable = _MEASURED_ENTRIES // int(np.prod(pairs.frames.shape))
        rows = spaced(len(pairs), max(affordable, _LEAST_MEASURED_PAIRS))
        x = pairs.frames.take(pairs.first[rows])
        y = pairs.frames.take(pairs.second[rows])
        core = np.setdiff1d(np.arange(x.shape[1]), np.concatenate(ligands))
        x = x - x[:, core].mean(1, keepdim=True)
        squares = (superpose_on(y, core, x[:, core]) - x).square().mean(2)
        times = torch.from_numpy(pairs.t[rows, None])
        step_rates = squares / _MEDIAN_OVER_MEAN / (2 * unit * times)

        def median_rates(atoms: np.ndarray, in_state: Tensor) -> list[float]:
            if not in_state.any():  # a state that never occurs takes the rates of the other
                in_state = ~in_state
            return step_rates[in_state][:, atoms].median(0).values.clamp(min=_LEAST_RATE).tolist()

        rates = []
        for atoms in ligands:
            is_touching = min_distance(x, atoms, core) < TOUCHING
            rates.append([median_rates(atoms, ~is_touching), median_rates(atoms, is_touching)])
        return cls([atoms.tolist() for atoms in ligands], rates)

    def other_atoms(self, num_atoms: int) -> np.ndarray:
        """Return the indices of the atoms that are in no free ligand, which the network sees."""
        return np.setdiff1d(np.arange(num_atoms), np.concatenate(self.ligands))

    def variance(self, x: Tensor) -> Tensor:
        """Return Γ per axis ``[M, atoms]`` at the conformations ``x``; 1 at the other atoms."""
        variance = x.new_ones(x.shape[:2])
        core = self.other_atoms(x.shape[1])
        for atoms, rates in zip(self.ligands, self.rates, strict=True):
            is_touching = min_distance(x.detach(), np.array(atoms), core) < TOUCHING
            variance[:, atoms] = x.new_tensor(rates)[is_touching.long()]
        return variance


@functools.lru_cache(8)
def part_of(molecule: Molecule, atoms: tuple[int, ...]) -> Molecule:
    """Return the molecule of some atoms, cached for the next call."""
    return molecule.take(atoms)
