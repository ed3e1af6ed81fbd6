"""One conformation from a structure file, with what else the file says of its atoms."""

from __future__ import annotations

import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from MDAnalysis.lib.mdamath import triclinic_vectors

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.selections import select
from pyg_diffgeo.io.structures._models import is_structure_file as is_structure_file
from pyg_diffgeo.io.structures._models import read_models
from pyg_diffgeo.io.trajectories.elements import column
from pyg_diffgeo.io.trajectories.system import System
from pyg_diffgeo.structure.bonds import check_conformation
from pyg_diffgeo.structure.molecule import Molecule

_SPLIT = 5.0  # Å beyond a bond's longest: its ends are on opposite sides of a periodic box


@dataclass(frozen=True)
class Atoms:
    """Some atoms of a file: their positions in Å, their B column, and their numbers in it."""

    molecule: Molecule
    pos: np.ndarray
    b_column: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, atoms: np.ndarray) -> Atoms:
        return Atoms(
            self.molecule.take(atoms), self.pos[atoms], self.b_column[atoms], self.rows[atoms]
        )


@dataclass(frozen=True)
class Structure:
    """What ``read_structure`` gives.

    Attributes:
        name: the file's, for messages.
        atoms: the selected atoms.
        heavy: all the heavy atoms of their residues.
        models: the selected atoms in each model of the file, ``[models, atoms, 3]``.
        selection: what was kept and what was dropped, in words.
        notes: what the user should be warned of.
        universe: all atoms of the file, in MDAnalysis.
    """

    name: str
    atoms: Atoms
    heavy: Atoms
    models: np.ndarray
    selection: str
    notes: list[str]
    universe: Any

    def rows_of(self, selection: str) -> np.ndarray:
        """The numbers in the file of the atoms that match."""
        return select(self.universe.atoms, selection).indices


def read_structure(file: Any, select: str | None, assembly: bool = False) -> Structure:
    """A box is used only if it splits a bond, so a crystal's chains stay in place."""
    name = str(file) if isinstance(file, str | os.PathLike) else "The structure"
    if hasattr(file, "shape"):
        raise InputError("An array names no atoms. Give a PDB or mmCIF file, or a Universe.")
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="MDAnalysis")
        try:
            models = read_models(file, assembly)
            system = System(models.first, None, select, stack)
        except InputError as error:  # a structure is its own topology
            raise InputError(str(error).replace(" with --top", "")) from None
    frames = np.stack([_whole(system, x) for x in (system.positions, *models.others)])
    b_column = column(system.universe.atoms, "tempfactors", 0).astype(float)

    def checked(molecule: Molecule, rows: np.ndarray) -> Atoms:
        if len(rows):
            check_conformation(molecule, frames[0, rows], name)
        return Atoms(molecule, frames[0, rows], b_column[rows], rows)

    return Structure(
        name=name,
        atoms=checked(system.molecule, system.chosen),
        heavy=checked(*system.heavy_atoms()),
        models=frames[:, system.chosen],
        selection=f"{models.made} {system.selection}".strip(),
        notes=models.notes,
        universe=system.universe,
    )


def _whole(system: System, positions: np.ndarray) -> np.ndarray:
    assert system.unwrapper is not None
    atoms = system.unwrapper.atoms
    x, whole = positions[atoms], positions.copy()
    length = np.linalg.norm(x[system.bonds[:, 0]] - x[system.bonds[:, 1]], axis=1)
    if system.box is not None and (length > system.longest + _SPLIT).any():
        whole[atoms] = system.unwrapper.whole(x[None], triclinic_vectors(system.box)[None])[0]
    return whole
