"""Reading one conformation from a structure file, with its B-factors and its further models."""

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

_SPLIT_MARGIN = 5.0  # Å beyond a bond's longest length; its ends are then across a periodic box


@dataclass(frozen=True)
class Atoms:
    """Some atoms of a structure file.

    Attributes:
        molecule: their labels and bonds.
        pos: their positions ``[atoms, 3]`` in Å.
        b_column: their values in the file's column of B-factors; 0 if it has none.
        rows: their numbers in the file, from 0.
    """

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
    """The selected atoms of a structure file, as ``read_structure`` gives them.

    Attributes:
        name: the file's name, for messages.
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
    """Read a structure, and make its molecules whole.

    A periodic box is used only if it splits a bond, so a crystal's chains stay in place.

    Args:
        file: a PDB or mmCIF file, or another file or object that has atom names and positions.
        select: the atoms to keep, in MDAnalysis syntax; by default the solute's heavy atoms.
        assembly: build the file's first biological assembly.
    """
    name = str(file) if isinstance(file, str | os.PathLike) else "The structure"
    if hasattr(file, "shape"):
        raise InputError("An array names no atoms. Give a PDB or mmCIF file, or a Universe.")
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="MDAnalysis")
        try:
            models = read_models(file, assembly)
            system = System(models.first, top=None, select=select, stack=stack)
        except InputError as error:  # a structure is its own topology
            raise InputError(str(error).replace(" with --top", "")) from None
    frames = np.stack([_made_whole(system, x) for x in (system.positions, *models.others)])
    b_column = column(system.universe.atoms, "tempfactors", 0).astype(float)

    def checked_atoms(molecule: Molecule, rows: np.ndarray) -> Atoms:
        if len(rows):
            check_conformation(molecule, frames[0, rows], name)
        return Atoms(molecule, frames[0, rows], b_column[rows], rows)

    return Structure(
        name=name,
        atoms=checked_atoms(system.molecule, system.chosen),
        heavy=checked_atoms(*system.heavy_atoms()),
        models=frames[:, system.chosen],
        selection=f"{models.origin} {system.selection}".strip(),
        notes=models.notes,
        universe=system.universe,
    )


def _made_whole(system: System, positions: np.ndarray) -> np.ndarray:
    """A copy of the positions of all atoms, unwrapped if the box splits a selected molecule."""
    assert system.unwrapper is not None
    atoms = system.unwrapper.atoms
    whole = positions.copy()
    is_split = (system.bond_lengths(positions[atoms]) > system.longest + _SPLIT_MARGIN).any()
    if system.box is not None and is_split:
        cell = triclinic_vectors(system.box)
        whole[atoms] = system.unwrapper.whole(positions[atoms][None], cell[None])[0]
    return whole
