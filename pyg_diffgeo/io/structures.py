"""One conformation from a structure file."""

import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from MDAnalysis.lib.mdamath import triclinic_vectors

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io._system import System
from pyg_diffgeo.structure.bonds import check_conformation
from pyg_diffgeo.structure.molecule import Molecule

_SPLIT = 5.0  # Å beyond a bond's longest: its ends are on opposite sides of a periodic box


@dataclass(frozen=True)
class Structure:
    """The selected atoms, and all the heavy atoms of their residues."""

    name: str
    molecule: Molecule
    pos: np.ndarray
    selection: str
    heavy: Molecule
    heavy_pos: np.ndarray


def read_structure(file: Any, select: str | None) -> Structure:
    """The first model. A box is used only if it splits a bond: a crystal's chains stay in place."""
    name = str(file) if isinstance(file, str | os.PathLike) else "The structure"
    if hasattr(file, "shape"):
        raise InputError("An array names no atoms. Give a PDB or mmCIF file, or a Universe.")
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="MDAnalysis")
        try:
            system = System(file, None, select, stack)
        except InputError as error:  # a structure is its own topology
            raise InputError(str(error).replace(" with --top", "")) from None
    assert system.unwrapper is not None
    atoms = system.unwrapper.atoms
    x = system.positions[atoms]
    length = np.linalg.norm(x[system.bonds[:, 0]] - x[system.bonds[:, 1]], axis=1)
    if system.box is not None and (length > system.longest + _SPLIT).any():
        x = system.unwrapper.whole(x[None], triclinic_vectors(system.box)[None])[0]
    whole = system.positions.copy()
    whole[atoms] = x
    heavy, rows = system.heavy_atoms()
    for molecule, pos in ((system.molecule, whole[system.chosen]), (heavy, whole[rows])):
        if len(pos):
            check_conformation(molecule, pos, name)
    return Structure(
        name, system.molecule, whole[system.chosen], system.selection, heavy, whole[rows]
    )
