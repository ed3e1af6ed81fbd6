"""Elements, bonds and the default selection, from an MDAnalysis topology."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from MDAnalysis.guesser.tables import SYMB2Z
from MDAnalysis.lib.distances import calc_bonds, self_capped_distance

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.selections import select
from pyg_diffgeo.structure.bonds import BOND_SLACK, COVALENT_RADIUS
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, amino_acid

_WATER = {"HOH", "WAT", "SOL", "H2O", "DOD", "TIP", "TIP3", "TIP4", "TIP5", "T3P", "T4P", "SPC",
          "W"}  # fmt: skip
_ION_NAMES = {"SOD": "Na", "CLA": "Cl", "POT": "K", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}
_SOLVENT_COPIES = 20  # a kind of free molecule this common is solvent or lipid, not a ligand
_BEADS = ("CA", "BB")


def complete_elements(universe: Any) -> None:
    """Give every atom an element, from its name where the file has none."""
    atoms = universe.atoms
    sizes = np.bincount(atoms.resindices)[atoms.resindices]
    keys = list(zip(atoms.names, _column(atoms, "resnames", ""), sizes == 1, strict=True))
    guesses = {key: _guess_element(*key) for key in set(keys)}
    stated = _column(atoms, "elements", "")
    elements = [known.capitalize() or guesses[key] for known, key in zip(stated, keys, strict=True)]
    elements = ["H" if symbol == "D" else symbol for symbol in elements]  # deuterium
    universe.add_TopologyAttr("elements", elements)
    if not hasattr(atoms, "types") or not all(atoms.types):
        universe.add_TopologyAttr("types", [symbol.upper() for symbol in elements])


def _guess_element(name: str, residue: str, alone: bool) -> str:
    letters = "".join(filter(str.isalpha, name)).upper()
    if alone and not amino_acid(residue):  # an ion: here CA is calcium
        symbol = _ION_NAMES.get(letters, letters.capitalize())
        if symbol in SYMB2Z:
            return symbol
    if letters[:2] in ("CL", "BR", "FE", "ZN", "MG", "SE"):
        return letters[:2].capitalize()
    return letters[0] if letters[:1] in COVALENT_RADIUS else ""


def _column(atoms: Any, name: str, default: Any) -> Any:
    return getattr(atoms, name) if hasattr(atoms, name) else np.full(len(atoms), default, object)


def select_atoms(atoms: Any, selection: str | None, bonds: np.ndarray) -> Any:
    """The chosen atoms; by default the solute without hydrogens."""
    if selection is None:
        chosen = atoms[~_solvent(atoms, bonds) & (atoms.elements != "H")]
    else:
        chosen = select(atoms, selection)
    if len(chosen) < 2:
        what = "The default selection" if selection is None else f"The selection {selection!r}"
        raise InputError(
            f"{what} keeps {len(chosen)} of {len(atoms)} atoms, and a shape needs at least 2. "
            f"Choose with --select among the residues {residue_census(atoms)}."
        )
    return chosen


def _solvent(atoms: Any, bonds: np.ndarray) -> np.ndarray:
    """Water, ions, and residues that are bonded to no other and come in many copies."""
    everything = atoms.universe.atoms
    residue, names = everything.resindices, _column(atoms.universe.residues, "resnames", "")
    ends = residue[bonds]
    free = ~np.isin(np.arange(len(names)), ends[ends[:, 0] != ends[:, 1]])
    free &= np.array([amino_acid(name) is None for name in names])
    copies = Counter(names[free])
    common = np.array([copies[name] >= _SOLVENT_COPIES or name.upper() in _WATER for name in names])
    return (free & (common | (np.bincount(residue) == 1)))[atoms.resindices]


def residue_census(atoms: Any) -> str:
    """Residue counts as text, such as ``1 ACE, 2 ALA``."""
    counts = Counter(_column(atoms.residues, "resnames", "UNK")).most_common()
    return ", ".join([f"{n} {name}" for name, n in counts[:8]] + ["…"] * (len(counts) > 8))


def find_bonds(universe: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Bonds ``[B, 2]``: the file's own, completed from a structure unless a force field's."""
    atoms = universe.atoms
    stated = np.empty((0, 2), np.int64)
    if hasattr(universe, "bonds") and len(universe.bonds):
        stated = universe.bonds.indices.astype(np.int64)
        if hasattr(atoms, "charges"):  # CONECT records are partial; a force field's list is not
            return stated
    radius = np.array([COVALENT_RADIUS.get(symbol, np.nan) for symbol in atoms.elements])
    able = np.flatnonzero(np.isfinite(radius + positions.sum(1)))
    found = [stated, _chain_links(atoms, positions, box)]
    if len(able) > 1:
        reach = 2 * radius[able].max() + BOND_SLACK
        pairs, length = self_capped_distance(positions[able], reach, min_cutoff=0.4, box=box)
        pairs = able[pairs]
        light = atoms.elements[pairs] == "H"
        found.append(pairs[(length < radius[pairs].sum(1) + BOND_SLACK) & ~light.all(1)])
    return np.unique(np.sort(np.concatenate(found), 1), axis=0)


def _chain_links(atoms: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Links between consecutive residues' beads, where ``atoms`` has no backbone to join them."""
    names, residue = atoms.names, atoms.resindices
    joined = np.isin(residue, residue[names == "N"]) & np.isin(residue, residue[names == "C"])
    beads = np.flatnonzero(np.isin(names, _BEADS) & (atoms.elements != "Ca") & ~joined)
    pairs = np.stack([beads[:-1], beads[1:]], 1)
    length = calc_bonds(positions[pairs[:, 0]], positions[pairs[:, 1]], box) if len(pairs) else 0
    return pairs[(np.diff(residue[pairs])[:, 0] == 1) & (length < TRACE_BOND + 0.3)]


def longest_bonds(universe: Any, bonds: np.ndarray) -> np.ndarray:
    """For each bond, a length in Å that no simulation or rough structure exceeds for long."""
    atoms = universe.atoms
    radius = np.array([COVALENT_RADIUS.get(symbol, 2.5) for symbol in atoms.elements])
    beads = np.isin(atoms.names, _BEADS)[bonds].all(1) | ("BB" in atoms.names)
    return np.where(beads, 7.0, radius[bonds].sum(1) + BOND_SLACK + 0.25)


def describe(
    chosen: Any, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> Molecule:
    """The chosen atoms as a ``Molecule``. ``positions`` and ``bonds`` are those of all atoms."""
    place = np.full(len(positions), -1)
    place[chosen.indices] = np.arange(len(chosen))
    inside = place[bonds][(place[bonds] >= 0).all(1)]
    links = _chain_links(chosen, positions[chosen.indices], box)
    chains = zip(_column(chosen, "chainIDs", ""), _column(chosen, "segids", ""), strict=True)
    labels = [chain or ("A" if segment in ("", "SYSTEM") else segment) for chain, segment in chains]
    residues = _column(chosen, "resnames", "UNK"), _column(chosen, "resids", 1)
    joined, codes = np.concatenate([inside, links]).tolist(), _column(chosen, "icodes", "")
    copies: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for atom, key in enumerate(zip(labels, *residues, codes, chosen.names, strict=True)):
        copies[key].append(atom)
    owner = chosen.resindices
    for atoms in copies.values():  # a file with no chains may hold a homodimer, numbered alike
        if len(atoms) > 1:
            for atom, copy in zip(
                atoms, np.unique(owner[atoms], return_inverse=True)[1], strict=True
            ):
                labels[atom] += str(copy + 1) if copy else ""
    return Molecule(chosen.elements, joined, chosen.names, *residues, labels, codes)


def spare_locations(atoms: Any) -> np.ndarray:
    """A mask of the atoms of each residue's alternate locations, other than its most occupied."""
    marks, spare = _column(atoms, "altLocs", ""), np.zeros(len(atoms), bool)
    marked = np.flatnonzero(marks != "")
    columns = (
        _column(atoms, name, "")[marked] for name in ("segids", "chainIDs", "resids", "icodes")
    )
    shares, sites = _column(atoms, "occupancies", 1.0), defaultdict(list)
    for atom, site in zip(marked, zip(*columns, strict=True), strict=True):
        sites[site].append(atom)
    for members in map(np.array, sites.values()):
        found = marks[members]
        best = max(dict.fromkeys(found), key=lambda mark: shares[members[found == mark]].mean())
        spare[members[found != best]] = True
    return spare
