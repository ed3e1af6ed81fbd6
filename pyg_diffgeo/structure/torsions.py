"""Enumeration of a molecule's torsions from its bonds, with the usual names φ, ψ, ω and χ."""

from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.structure.coordinates import dihedrals
from pyg_diffgeo.structure.molecule import Molecule, residue_titles

# Backbone torsions go by the names of their two middle atoms. Those of a side chain go by the
# second letters of these names, so the bond from CA to CB is "AB".
_BACKBONE_NAMES = {("N", "CA"): "φ", ("CA", "C"): "ψ", ("C", "N"): "ω"}
_SIDE_CHAIN_NAMES = {"AB": "χ1", "BG": "χ2", "GD": "χ3", "DE": "χ4"}
_MAIN_CHAIN = ("N", "CA", "C", "BB", "P")  # these atoms are preferred as the ends of a torsion
_PLANAR = -0.85  # the cosine between two branches of a flat group is −1, and of a tetrahedron −0.5
_COLOR_ROUNDS = 4  # atoms are equivalent if their surroundings agree up to one bond fewer than this


@dataclass(frozen=True)
class Torsions:
    """A molecule's named torsions.

    Attributes:
        atoms: the four atom numbers of each, ``[T, 4]``.
        names: a name for each, such as ``Leu4 φ``.
        side: a mask of the side chains' χ angles, ``[T]``.
    """

    atoms: np.ndarray
    names: list[str]
    side: np.ndarray


def torsions(molecule: Molecule, pos: np.ndarray) -> Torsions:
    """Find one torsion about each bond between heavy atoms that both have another heavy neighbour.

    Flat groups that look the same after half a turn, such as a phenyl ring, have none: their flips
    are slow, and change nothing. ``pos`` is any conformation, which tells which groups are flat.
    """
    graph = _HeavyAtomGraph(molecule)
    chains = []
    for bond in graph.bonds:
        chain = graph.chain_about(*bond)
        if chain is None:
            continue
        a, b, c, d = chain
        if graph.is_symmetric_rotor(a, b, c, pos) or graph.is_symmetric_rotor(d, c, b, pos):
            continue
        chains.append(chain)
    titles = residue_titles(molecule)
    names = [_name(molecule, titles, chain) for chain in chains]
    is_side_chain = np.array([" χ" in name for name in names], bool)
    return Torsions(np.array(chains, int).reshape(-1, 4), names, is_side_chain)


class _HeavyAtomGraph:
    """The bonds of a molecule that involve no hydrogen."""

    def __init__(self, molecule: Molecule) -> None:
        elements = molecule.elements
        self.names = molecule.names
        self.bonds = [(a, b) for a, b in molecule.bonds if "H" not in (elements[a], elements[b])]
        self.neighbors: list[list[int]] = [[] for _ in elements]
        for a, b in self.bonds:
            self.neighbors[a].append(b)
            self.neighbors[b].append(a)
        self.colors = _refined_colors(molecule, self.neighbors)

    def branches(self, atom: int, away_from: int) -> list[int]:
        """An atom's other neighbours: those of the main chain first, and then by name."""
        others = (other for other in self.neighbors[atom] if other != away_from)
        return sorted(
            others, key=lambda other: (self.names[other] not in _MAIN_CHAIN, self.names[other])
        )

    def chain_about(self, b: int, c: int) -> tuple[int, int, int, int] | None:
        """The four atoms that define the torsion about a bond, or None if it has none."""
        if (self.names[c], self.names[b]) in _BACKBONE_NAMES:
            b, c = c, b
        before = self.branches(b, away_from=c)
        after = self.branches(c, away_from=b)
        if not before or not after:
            return None
        a = before[0]
        if self.names[b] == "CA":  # by convention χ1 starts at the nitrogen
            a = next((atom for atom in before if self.names[atom] == "N"), a)
        d = after[0]
        return None if a == d else (a, b, c, d)  # they coincide in a ring of three

    def is_symmetric_rotor(self, a: int, b: int, c: int, pos: np.ndarray) -> bool:
        """Whether the group at c is flat, and looks the same after half a turn about b–c."""
        ends = self.branches(c, away_from=b)
        if len(ends) != 2 or self.colors[ends[0]] != self.colors[ends[1]]:
            return False
        first, second = dihedrals(pos, [[a, b, c, end] for end in ends])
        return bool((first - second).cos() < _PLANAR)


def _refined_colors(molecule: Molecule, neighbors: list[list[int]]) -> list[int]:
    """Weisfeiler–Lehman colours, which are equal for atoms whose surroundings are bonded alike."""
    signatures: list[object] = list(molecule.elements)
    for _ in range(_COLOR_ROUNDS):
        palette: dict[object, int] = {}
        colors = [palette.setdefault(signature, len(palette)) for signature in signatures]
        signatures = [
            (colors[atom], *sorted(colors[other] for other in others))
            for atom, others in enumerate(neighbors)
        ]
    return colors


def _name(molecule: Molecule, titles: list[str], chain: tuple[int, ...]) -> str:
    """Name the torsion of four atoms, given the ``residue_titles``."""
    _, b, c, _ = chain
    axis = (molecule.names[b], molecule.names[c])
    if molecule.residue_names[b] == "UNK":
        return f"torsion {'-'.join(map(str, chain))}"
    if axis in _BACKBONE_NAMES:
        symbol = _BACKBONE_NAMES[axis]
        title = titles[c] if symbol == "ω" else titles[b]  # ω goes by the residue after the bond
        return f"{title} {symbol}"
    if titles[b] != titles[c]:
        return f"{titles[b]}–{titles[c]} torsion"
    second_letters = axis[0][1:2] + axis[1][1:2]
    if second_letters in _SIDE_CHAIN_NAMES:
        return f"{titles[b]} {_SIDE_CHAIN_NAMES[second_letters]}"
    return f"{titles[b]} {'-'.join(axis)} torsion"
