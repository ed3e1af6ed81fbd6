"""Telling a predicted structure's confidence, the pLDDT, from B-factors in the same column."""

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.io.structures import Atoms
from pyg_diffgeo.structure.molecule import alpha_carbons, residues

LOW_PLDDT = 50.0  # below it, AlphaFold's makers advise against reading the coordinates
_NEIGHBOURHOOD = 10.0  # Å
_RISING = 0.1  # correlation with burial. Of 1,121 crystals, none has B-factors that reach it
_LEAST_RESIDUES = 20  # fewer have nothing buried


def plddt(atoms: Atoms) -> np.ndarray | None:
    """Of each residue, from 0 to 100; None if the B column holds something else.

    Headers seldom say, so the values decide: confidence is high in the core, and B-factors low.
    """
    alpha = alpha_carbons(atoms.molecule)
    column = atoms.b_column * (100 if atoms.b_column.max() <= 1 else 1)  # ESMFold gives shares
    values = column[alpha]
    if len(alpha) < _LEAST_RESIDUES or np.ptp(values) == 0 or values.max() > 100:
        return None
    x = atoms.pos[alpha]
    burial = cKDTree(x).query_ball_point(x, _NEIGHBOURHOOD, return_length=True)
    in_core = np.median(values[burial >= np.quantile(burial, 0.75)])
    if in_core < LOW_PLDDT or not np.corrcoef(burial, values)[0, 1] > _RISING:
        return None
    owner = residues(atoms.molecule)[0]
    by_residue = np.bincount(owner, column) / np.bincount(owner)
    by_residue[owner[alpha]] = values
    return by_residue


def confident_atoms(atoms: Atoms, confidence: np.ndarray | None) -> np.ndarray:
    """A mask, from what ``plddt`` gave."""
    if confidence is None:
        return np.ones(len(atoms), bool)
    return confidence[residues(atoms.molecule)[0]] >= LOW_PLDDT
