"""What each particle is: an atom of some element, a coarse-grained bead, or a virtual site."""

import re
from typing import Any

import numpy as np
from MDAnalysis.guesser.tables import SYMB2Z, masses
from MDAnalysis.lib.distances import capped_distance

from pyg_diffgeo.structure.bonds import COVALENT_RADIUS
from pyg_diffgeo.structure.molecule import amino_acid

_ION_NAMES = {"SOD": "Na", "CLA": "Cl", "POT": "K", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}
_TWO_LETTERS = ("CL", "BR", "FE", "ZN", "MG", "SE")
_VIRTUAL = re.compile(r"M[WCNHT]?\d*|M[CN][A-Z]\w*|MTRP\d|(EP|LP|VS|DUM|DM)\w*|D[CNOS]\w*")
_BY_MASS = ("H", "C", "N", "O", "F", "Na", "Mg", "P", "S", "Cl", "K", "Ca", "Fe", "Zn", "Br", "I")
_SAME_MASS = 0.1
_CARBON_BOND = 1.62  # Å: to carbon or nitrogen, carbon's bonds are shorter and chlorine's longer


def column(atoms: Any, name: str, default: Any) -> Any:
    return getattr(atoms, name) if hasattr(atoms, name) else np.full(len(atoms), default, object)


def beads(atoms: Any) -> np.ndarray:
    """A mask of the particles of Martini's amino acids."""
    return np.isin(atoms.resindices, atoms.resindices[atoms.names == "BB"])


def virtual_sites(atoms: Any) -> np.ndarray:
    """A mask of the dummy masses, lone pairs, Drude particles and markers of a membrane."""
    named = [name for name in set(atoms.names) if _VIRTUAL.fullmatch(name.upper())]
    is_marker = column(atoms, "resnames", "") == "DUM"
    return is_marker | ((atoms.elements == "") & np.isin(atoms.names, named) & ~beads(atoms))


def settle(universe: Any, positions: np.ndarray, box: np.ndarray | None) -> None:
    """Give every atom an element: the file's own, or by its name, or with no names by its mass."""
    atoms = universe.atoms
    if not hasattr(atoms, "names"):
        gaps = abs(atoms.masses[:, None] - [masses.get(s) or masses[s.upper()] for s in _BY_MASS])
        found = np.where(gaps.min(1) < _SAME_MASS, np.array(_BY_MASS)[gaps.argmin(1)], "")
        universe.add_TopologyAttr("names", [symbol.upper() or "X" for symbol in found])
    sizes = np.bincount(atoms.resindices)[atoms.resindices]
    keys = list(zip(atoms.names, column(atoms, "resnames", ""), sizes == 1, strict=True))
    guesses = {key: _guess(*key) for key in set(keys)}
    stated = (known.capitalize() for known in column(atoms, "elements", ""))
    elements = np.array(
        [
            known if known in SYMB2Z or known == "D" else guesses[key]
            for known, key in zip(stated, keys, strict=True)
        ],
        object,
    )
    elements[elements == "D"], elements[beads(atoms)] = "H", ""  # deuterium
    doubtful = np.flatnonzero((elements == "Cl") & (sizes > 1))
    if len(doubtful) and len(partners := np.flatnonzero(np.isin(elements, ("C", "N", "Cl")))):
        x = np.nan_to_num(positions)
        pairs = capped_distance(
            x[doubtful], x[partners], _CARBON_BOND, 0.9, box, return_distances=False
        )
        elements[doubtful[pairs[:, 0]]] = "C"
    universe.add_TopologyAttr("elements", elements)
    if not hasattr(atoms, "types") or not all(atoms.types):
        universe.add_TopologyAttr("types", [symbol.upper() for symbol in elements])


def _guess(name: str, residue: str, alone: bool) -> str:
    letters = "".join(filter(str.isalpha, name)).upper()
    if alone and not amino_acid(residue):  # an ion: here CA is calcium
        symbol = _ION_NAMES.get(letters, letters.capitalize())
        if symbol in SYMB2Z:
            return symbol
    if letters[:2] in _TWO_LETTERS:
        return letters[:2].capitalize()
    return letters[0] if letters[:1] in COVALENT_RADIUS else ""
