"""What each particle is: an atom of some element, a coarse-grained bead, or a virtual site.

``atoms`` is always an MDAnalysis ``AtomGroup``.
"""

import re
from typing import Any

import numpy as np
from MDAnalysis.guesser.tables import SYMB2Z, masses
from MDAnalysis.lib.distances import capped_distance

from pyg_diffgeo.structure.bonds import COVALENT_RADIUS
from pyg_diffgeo.structure.molecule import amino_acid

WATER_NAMES = {"HOH", "WAT", "SOL", "H2O", "DOD", "TIP", "TIP3", "TIP4", "TIP5", "T3P", "T4P",
               "SPC", "W"}  # fmt: skip
_ION_NAMES = {"SOD": "Na", "CLA": "Cl", "POT": "K", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}
_TWO_LETTER_ELEMENTS = ("CL", "BR", "FE", "ZN", "MG", "SE")  # as atom names start with them
_VIRTUAL_SITE = re.compile(r"M[WCNHT]?\d*|M[CN][A-Z]\w*|MTRP\d|(EP|LP|VS|DUM|DM)\w*|D[CNOS]\w*")
_KNOWN_BY_MASS = ("H", "C", "N", "O", "F", "Na", "Mg", "P", "S", "Cl", "K", "Ca", "Fe", "Zn", "Br",
                  "I")  # fmt: skip
_MASS_TOLERANCE = 0.1  # Da
_LONGEST_CARBON_BOND = 1.62  # Å; to carbon or nitrogen, chlorine's bonds are longer
_SHORTEST_CARBON_BOND = 0.9  # Å; it keeps an atom from being paired with itself


def column(atoms: Any, name: str, default: Any) -> Any:
    """A topology attribute of atoms or residues, or ``default`` for each if the file has none."""
    return getattr(atoms, name) if hasattr(atoms, name) else np.full(len(atoms), default, object)


def residue_sizes(atoms: Any) -> np.ndarray:
    """For each atom, the number of atoms in its residue."""
    return np.bincount(atoms.resindices)[atoms.resindices]


def martini_beads(atoms: Any) -> np.ndarray:
    """A mask of the particles of Martini's amino acids, which have a backbone bead named BB."""
    return np.isin(atoms.resindices, atoms.resindices[atoms.names == "BB"])


def virtual_sites(atoms: Any) -> np.ndarray:
    """A mask of the dummy masses, lone pairs, Drude particles and markers of a membrane."""
    virtual_names = [name for name in set(atoms.names) if _VIRTUAL_SITE.fullmatch(name.upper())]
    is_marker = column(atoms, "resnames", "") == "DUM"
    has_no_element = (atoms.elements == "") & ~martini_beads(atoms)
    return is_marker | (has_no_element & np.isin(atoms.names, virtual_names))


def assign_elements(universe: Any, positions: np.ndarray, box: np.ndarray | None) -> None:
    """Give every atom an element: the file's own, or by its name, or with no names by its mass.

    Deuterium counts as hydrogen. Beads and particles of no known element get an empty string.
    """
    atoms = universe.atoms
    if not hasattr(atoms, "names"):
        universe.add_TopologyAttr("names", _names_by_mass(atoms))
    is_alone = residue_sizes(atoms) == 1
    clues = list(zip(atoms.names, column(atoms, "resnames", ""), is_alone, strict=True))
    guesses = {clue: _guess_element(*clue) for clue in set(clues)}
    stated = (symbol.capitalize() for symbol in column(atoms, "elements", ""))
    symbols = [
        symbol if symbol in SYMB2Z or symbol == "D" else guesses[clue]
        for symbol, clue in zip(stated, clues, strict=True)
    ]
    elements = np.array(symbols, object)
    elements[elements == "D"] = "H"
    elements[martini_beads(atoms)] = ""
    elements[_carbons_taken_for_chlorine(elements, is_alone, positions, box)] = "C"
    universe.add_TopologyAttr("elements", elements)
    if not hasattr(atoms, "types") or not all(atoms.types):
        universe.add_TopologyAttr("types", [symbol.upper() for symbol in elements])


def _names_by_mass(atoms: Any) -> list[str]:
    """The symbol of the element with each atom's mass, in capitals; X if there is none."""
    known = [masses.get(symbol) or masses[symbol.upper()] for symbol in _KNOWN_BY_MASS]
    gaps = abs(atoms.masses[:, None] - known)
    nearest = np.array(_KNOWN_BY_MASS)[gaps.argmin(1)]
    return [symbol.upper() for symbol in np.where(gaps.min(1) < _MASS_TOLERANCE, nearest, "X")]


def _guess_element(atom_name: str, residue_name: str, alone_in_residue: bool) -> str:
    letters = "".join(filter(str.isalpha, atom_name)).upper()
    if alone_in_residue and not amino_acid(residue_name):  # an ion: here CA is calcium
        symbol = _ION_NAMES.get(letters, letters.capitalize())
        if symbol in SYMB2Z:
            return symbol
    if letters[:2] in _TWO_LETTER_ELEMENTS:
        return letters[:2].capitalize()
    return letters[0] if letters[:1] in COVALENT_RADIUS else ""


def _carbons_taken_for_chlorine(
    elements: np.ndarray, is_alone: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> np.ndarray:
    """The numbers of the supposed chlorines that have a bond too short for chlorine."""
    chlorines = np.flatnonzero((elements == "Cl") & ~is_alone)
    if not len(chlorines):
        return chlorines
    partners = np.flatnonzero(np.isin(elements, ("C", "N", "Cl")))
    positions = np.nan_to_num(positions)
    pairs = capped_distance(
        positions[chlorines],
        positions[partners],
        max_cutoff=_LONGEST_CARBON_BOND,
        min_cutoff=_SHORTEST_CARBON_BOND,
        box=box,
        return_distances=False,
    )
    return chlorines[pairs[:, 0]]
