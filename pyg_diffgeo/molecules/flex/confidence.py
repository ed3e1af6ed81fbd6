"""Detects whether a structure file's B-factor column holds a prediction's confidence.

AlphaFold and ESMFold write the predicted local distance difference test (pLDDT) there.
"""

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.io.structures import Atoms
from pyg_diffgeo.structure.molecule import alpha_carbons, residues

LOW_PLDDT = 50.0  # below it, AlphaFold's makers advise against reading the coordinates
_BURIAL_RADIUS = 10.0  # Å; a residue's burial is the number of C-alpha atoms this near
_BURIED_QUANTILE = 0.75  # of burial, above which residues form the core
_LEAST_CORRELATION = 0.1  # with burial. Of 1,121 crystals, none has B-factors that reach it
_LEAST_RESIDUES = 20  # fewer have nothing buried


def plddt(atoms: Atoms) -> np.ndarray | None:
    """The pLDDT of each residue, from 0 to 100; None if the B column holds something else.

    Headers seldom say, so the values decide: confidence is high in the core, and B-factors low.
    """
    alpha = alpha_carbons(atoms.molecule)
    column = atoms.b_column * (100 if atoms.b_column.max() <= 1 else 1)  # ESMFold gives shares
    values = column[alpha]
    if len(alpha) < _LEAST_RESIDUES or np.ptp(values) == 0 or values.max() > 100:
        return None
    x = atoms.pos[alpha]
    burial = cKDTree(x).query_ball_point(x, _BURIAL_RADIUS, return_length=True)
    in_core = np.median(values[burial >= np.quantile(burial, _BURIED_QUANTILE)])
    if in_core < LOW_PLDDT or not np.corrcoef(burial, values)[0, 1] > _LEAST_CORRELATION:
        return None
    residue = residues(atoms.molecule)[0]
    by_residue = np.bincount(residue, column) / np.bincount(residue)
    by_residue[residue[alpha]] = values
    return by_residue


def confident_atoms(atoms: Atoms, confidence: np.ndarray | None) -> np.ndarray:
    """A mask of the atoms whose residue has no low pLDDT; all of them if there is no pLDDT."""
    if confidence is None:
        return np.ones(len(atoms), bool)
    return confidence[residues(atoms.molecule)[0]] >= LOW_PLDDT
