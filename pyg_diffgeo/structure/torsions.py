"""The torsions of a molecule, from its bonds, with a chemist's names."""

from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.structure.coordinates import dihedrals
from pyg_diffgeo.structure.molecule import Molecule, residue_titles

_BACKBONE = {("N", "CA"): "φ", ("CA", "C"): "ψ", ("C", "N"): "ω"}
_SIDE = {"AB": "χ1", "BG": "χ2", "GD": "χ3", "DE": "χ4"}
_MAIN_CHAIN = ("N", "CA", "C", "BB", "P")
_PLANAR = -0.85  # the cosine between two branches of a flat group is −1, and of a tetrahedron −0.5
_COLOR_ROUNDS = 4


@dataclass(frozen=True)
class Torsions:
    """``atoms`` ``[T, 4]``, and a name such as ``Leu4 φ`` for each. ``side`` marks side chains."""

    atoms: np.ndarray
    names: list[str]
    side: np.ndarray


def torsions(molecule: Molecule, pos: np.ndarray) -> Torsions:
    """One about each bond between heavy atoms that both have another heavy neighbour.

    Flat groups that look the same after half a turn, such as a phenyl ring, have none: their flips
    are slow, and change nothing. ``pos`` is any conformation, which tells which groups are flat.
    """
    names, titles = molecule.names, residue_titles(molecule)
    bonds = [bond for bond in molecule.bonds if "H" not in (molecule.elements[a] for a in bond)]
    around: list[list[int]] = [[] for _ in names]
    for a, b in bonds:
        around[a].append(b)
        around[b].append(a)
    colors = _colors(molecule, around)

    def branches(atom: int, away: int) -> list[int]:
        others = (other for other in around[atom] if other != away)
        return sorted(others, key=lambda other: (names[other] not in _MAIN_CHAIN, names[other]))

    def symmetric(a: int, b: int, c: int) -> bool:
        ends = branches(c, b)
        if len(ends) != 2 or colors[ends[0]] != colors[ends[1]]:
            return False
        first, second = dihedrals(pos, [[a, b, c, end] for end in ends])
        return bool((first - second).cos() < _PLANAR)

    found = []
    for b, c in bonds:
        b, c = (c, b) if (names[c], names[b]) in _BACKBONE else (b, c)
        if (before := branches(b, c)) and (after := branches(c, b)):
            a, d = before[0], after[0]
            a = next((n for n in before if names[n] == "N" and names[b] == "CA"), a)
            if a != d and not symmetric(a, b, c) and not symmetric(d, c, b):
                found.append((a, b, c, d))
    labels = [_name(molecule, titles, chain) for chain in found]
    side = np.array([" χ" in label for label in labels], bool)
    return Torsions(np.array(found, int).reshape(-1, 4), labels, side)


def _colors(molecule: Molecule, around: list[list[int]]) -> list[int]:
    """Equal for atoms whose surroundings are bonded alike."""
    keys: list[object] = list(molecule.elements)
    for _ in range(_COLOR_ROUNDS):
        numbers: dict[object, int] = {}
        colors = [numbers.setdefault(key, len(numbers)) for key in keys]
        keys = [(colors[a], *sorted(colors[b] for b in near)) for a, near in enumerate(around)]
    return colors


def _name(molecule: Molecule, titles: list[str], chain: tuple[int, ...]) -> str:
    _, b, c, _ = chain
    axis = molecule.names[b], molecule.names[c]
    if molecule.residue_names[b] == "UNK":
        return f"torsion {'-'.join(map(str, chain))}"
    if axis in _BACKBONE:
        return f"{titles[c if axis[0] == 'C' else b]} {_BACKBONE[axis]}"
    if titles[b] != titles[c]:
        return f"{titles[b]}–{titles[c]} torsion"
    levels = axis[0][1:2] + axis[1][1:2]
    return f"{titles[b]} {_SIDE.get(levels) or '-'.join(axis) + ' torsion'}"
