"""Bonds, residues and the default selection, from an MDAnalysis topology."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from MDAnalysis.lib.distances import calc_bonds, self_capped_distance
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.selections import select
from pyg_diffgeo.io.trajectories.elements import beads, column
from pyg_diffgeo.structure.bonds import BOND_SLACK, COVALENT_RADIUS
from pyg_diffgeo.structure.molecule import TRACE_BOND, Molecule, amino_acid

_WATER = {"HOH", "WAT", "SOL", "H2O", "DOD", "TIP", "TIP3", "TIP4", "TIP5", "T3P", "T4P", "SPC",
          "W"}  # fmt: skip
_SOLVENT_COPIES = 20  # a kind of free molecule this common is solvent or lipid, not a ligand
_BEADS = ("CA", "BB")
_CHAIN_LINKS, _DISULFIDE = ({"C", "N"}, {"O3'", "P"}), {"SG"}
_MOST_BEADS, _BEAD_BOND = 7, 5.2  # in a Martini residue; Å between its backbone beads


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
    """Water, ions, and molecules with no amino acid that come in many copies, as lipids do."""
    universe = atoms.universe
    residue, names = universe.atoms.resindices, column(universe.residues, "resnames", "")
    links = sparse.csr_matrix((np.ones(len(bonds)), residue[bonds].T), (len(names),) * 2)
    molecule = csgraph.connected_components(links, directed=False)[1]
    sizes, parts = np.bincount(molecule[residue]), defaultdict(list)
    for number, name in zip(molecule.tolist(), names, strict=True):
        parts[number].append(name)
    kinds = [
        tuple(sorted(parts[n])) + ((size,) * (not parts[n][0])) for n, size in enumerate(sizes)
    ]
    copies = Counter(kinds)
    free = {kind: not any(amino_acid(str(name)) for name in kind) for kind in copies}
    common = [
        free[kind]
        and (
            size == 1
            or copies[kind] >= _SOLVENT_COPIES
            or (len(kind) == 1 and kind[0].upper() in _WATER)
        )
        for kind, size in zip(kinds, sizes, strict=True)
    ]
    return np.array(common)[molecule[atoms.resindices]]


def residue_census(atoms: Any) -> str:
    """Residue counts as text, such as ``1 ACE, 2 ALA``."""
    counts = Counter(column(atoms.residues, "resnames", "UNK")).most_common()
    return ", ".join([f"{n} {name}" for name, n in counts[:8]] + ["…"] * (len(counts) > 8))


def find_bonds(universe: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Bonds ``[B, 2]``: the file's own, completed from a structure unless a force field's."""
    atoms = universe.atoms
    stated = np.empty((0, 2), np.int64)
    if hasattr(universe, "bonds") and len(universe.bonds):
        stated = universe.bonds.indices.astype(np.int64)
    if (coarse := beads(atoms)).any():
        return _bead_bonds(atoms, coarse, stated, positions, box)
    if len(stated) and hasattr(atoms, "charges"):  # CONECT records are partial; a force field's not
        return stated
    radius = np.array([COVALENT_RADIUS.get(symbol, np.nan) for symbol in atoms.elements])
    single = np.bincount(atoms.resindices)[atoms.resindices] == 1
    radius[single & np.isin(atoms.elements, ("F", "Cl", "Br", "I"))] = np.nan  # free ions
    able = np.flatnonzero(np.isfinite(radius + positions.sum(1)))
    found = [stated, _chain_links(atoms, positions, box)]
    if len(able) > 1:
        reach = 2 * radius[able].max() + BOND_SLACK
        pairs, length = self_capped_distance(positions[able], reach, min_cutoff=0.4, box=box)
        pairs = able[pairs]
        light = atoms.elements[pairs] == "H"
        pairs = pairs[(length < radius[pairs].sum(1) + BOND_SLACK) & ~light.all(1)]
        crosses = np.linalg.norm(np.diff(positions[pairs], axis=1)[:, 0], axis=1) > 2 * reach
        found.append(pairs if _is_split(atoms, pairs[crosses]) else pairs[~crosses])
    bonds = np.unique(np.sort(np.concatenate(found), 1), axis=0)
    water = [name for name in set(column(atoms.residues, "resnames", "")) if name.upper() in _WATER]
    has_water = np.isin(column(atoms, "resnames", ""), water)[bonds].any(1)
    return bonds[~has_water | (np.ptp(atoms.resindices[bonds], axis=1) == 0)]


def _is_split(atoms: Any, crossing: np.ndarray) -> bool:
    """Whether some pair that only the box brings together is surely a bond.

    If none is, the box cuts no molecule. The pairs are then a crystal's chains that overlap their
    images, as they do once the structure is turned in its cell.
    """
    apart = np.ptp(atoms.resindices[crossing], axis=1)
    ends = [set(pair) for pair in atoms.names[crossing]]
    is_link = np.array([pair in _CHAIN_LINKS for pair in ends], bool) & (apart == 1)
    return bool(((apart == 0) | is_link).any()) or _DISULFIDE in ends


def _bead_bonds(
    atoms: Any,
    coarse: np.ndarray,
    stated: np.ndarray,
    positions: np.ndarray,
    box: np.ndarray | None,
) -> np.ndarray:
    """The backbone, each residue's shortest tree, and stated bonds outside an elastic net."""
    residue, members = atoms.resindices, np.flatnonzero(coarse)
    elastic = (atoms.names[stated] == "BB").all(1) & (abs(np.diff(residue[stated])[:, 0]) > 1)
    pairs = np.concatenate([np.c_[members[:-gap], members[gap:]] for gap in range(1, _MOST_BEADS)])
    pairs = pairs[residue[pairs[:, 0]] == residue[pairs[:, 1]]]
    length = (
        calc_bonds(positions[pairs[:, 0]], positions[pairs[:, 1]], box)
        if len(pairs)
        else np.zeros(0)
    )
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_matrix((length + 1, pairs.T), (len(atoms),) * 2)
    )
    found = [stated[~elastic], np.stack(tree.nonzero(), 1), _chain_links(atoms, positions, box)]
    return np.unique(np.sort(np.concatenate(found), 1), axis=0)


def _chain_links(atoms: Any, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Links between consecutive residues' beads, where ``atoms`` has no backbone to join them."""
    names, residue = atoms.names, atoms.resindices
    joined = np.isin(residue, residue[names == "N"]) & np.isin(residue, residue[names == "C"])
    sites = np.flatnonzero(np.isin(names, _BEADS) & (atoms.elements != "Ca") & ~joined)
    pairs = np.stack([sites[:-1], sites[1:]], 1)
    length = calc_bonds(positions[pairs[:, 0]], positions[pairs[:, 1]], box) if len(pairs) else 0
    reach = np.where(names[pairs[:, 0]] == "BB", _BEAD_BOND, TRACE_BOND + 0.3)
    return pairs[(np.diff(residue[pairs])[:, 0] == 1) & (length < reach)]


def longest_bonds(universe: Any, bonds: np.ndarray) -> np.ndarray:
    """For each bond, a length in Å that no simulation or rough structure exceeds for long."""
    atoms = universe.atoms
    radius = np.array([COVALENT_RADIUS.get(symbol, 2.5) for symbol in atoms.elements])
    wide = np.isin(atoms.names, _BEADS)[bonds].all(1) | ("BB" in atoms.names)
    return np.where(wide, 7.0, radius[bonds].sum(1) + BOND_SLACK + 0.25)


def describe(
    chosen: Any, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> Molecule:
    """The chosen atoms as a ``Molecule``. ``positions`` and ``bonds`` are those of all atoms."""
    place = np.full(len(positions), -1)
    place[chosen.indices] = np.arange(len(chosen))
    inside = place[bonds][(place[bonds] >= 0).all(1)]
    links = _chain_links(chosen, positions[chosen.indices], box)
    chains = zip(column(chosen, "chainIDs", ""), column(chosen, "segids", ""), strict=True)
    labels = [chain or ("A" if segment in ("", "SYSTEM") else segment) for chain, segment in chains]
    residues = column(chosen, "resnames", "UNK"), column(chosen, "resids", 1)
    joined, codes = np.concatenate([inside, links]).tolist(), column(chosen, "icodes", "")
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
    marks, spare = column(atoms, "altLocs", ""), np.zeros(len(atoms), bool)
    marked = np.flatnonzero(marks != "")
    columns = (
        column(atoms, name, "")[marked] for name in ("segids", "chainIDs", "resids", "icodes")
    )
    shares, sites = column(atoms, "occupancies", 1.0), defaultdict(list)
    for atom, site in zip(marked, zip(*columns, strict=True), strict=True):
        sites[site].append(atom)
    for members in map(np.array, sites.values()):
        found = marks[members]
        best = max(dict.fromkeys(found), key=lambda mark: shares[members[found == mark]].mean())
        spare[members[found != best]] = True
    # Old entries give an atom twice in a row with no mark, and share its occupancy out.
    names, owner = column(atoms, "names", ""), atoms.resindices
    is_shared = (marks == "") & (shares > 0) & (shares < 1)
    spare[1:] |= is_shared[1:] & (names[1:] == names[:-1]) & (owner[1:] == owner[:-1])
    return spare
