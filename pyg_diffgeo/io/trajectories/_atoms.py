"""Choosing the atoms of an MDAnalysis topology that are kept, and making a ``Molecule`` of them."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.selections import select
from pyg_diffgeo.io.trajectories._bonds import backbone_links
from pyg_diffgeo.io.trajectories.elements import WATER_NAMES, column
from pyg_diffgeo.structure.molecule import Molecule, amino_acid

_SOLVENT_COPIES = 20  # a kind of free molecule this common is solvent or lipid, not a ligand
_LISTED_RESIDUES = 8  # kinds of residue in a message


def select_atoms(atoms: Any, selection: str | None, bonds: np.ndarray) -> Any:
    """The atoms that match a selection; by default the solute without hydrogens."""
    if selection is None:
        chosen = atoms[~_is_solvent(atoms, bonds) & (atoms.elements != "H")]
    else:
        chosen = select(atoms, selection)
    if len(chosen) < 2:
        what = "The default selection" if selection is None else f"The selection {selection!r}"
        raise InputError(
            f"{what} keeps {len(chosen)} of {len(atoms)} atoms, and a shape needs at least 2. "
            f"Choose with --select among the residues {residue_counts(atoms)}."
        )
    return chosen


def _is_solvent(atoms: Any, bonds: np.ndarray) -> np.ndarray:
    """A mask of water, ions, and molecules with no amino acid and many copies, such as lipids."""
    universe = atoms.universe
    residue_of_atom = universe.atoms.resindices
    residue_names = column(universe.residues, "resnames", "")
    shape = len(residue_names), len(residue_names)
    links = sparse.csr_matrix((np.ones(len(bonds)), residue_of_atom[bonds].T), shape)
    molecule_of_residue = csgraph.connected_components(links, directed=False)[1]
    sizes = np.bincount(molecule_of_residue[residue_of_atom])
    names_by_molecule = defaultdict(list)
    for molecule, name in zip(molecule_of_residue.tolist(), residue_names, strict=True):
        names_by_molecule[molecule].append(name)

    # A molecule's kind is the sorted names of its residues, and its size if they have no name.
    kinds = []
    for molecule, size in enumerate(sizes):
        names = names_by_molecule[molecule]
        kinds.append(tuple(sorted(names)) if names[0] else (*sorted(names), size))
    copies = Counter(kinds)
    is_peptide = {kind: any(amino_acid(str(name)) for name in kind) for kind in copies}

    def is_solvent(kind: tuple[Any, ...], size: int) -> bool:
        if is_peptide[kind]:
            return False
        is_water = len(kind) == 1 and kind[0].upper() in WATER_NAMES
        return size == 1 or copies[kind] >= _SOLVENT_COPIES or is_water

    by_molecule = np.array(
        [is_solvent(kind, size) for kind, size in zip(kinds, sizes, strict=True)]
    )
    return by_molecule[molecule_of_residue[atoms.resindices]]


def residue_counts(atoms: Any) -> str:
    """The counts of the most common residues as text, such as ``2 ALA, 1 ACE``."""
    counts = Counter(column(atoms.residues, "resnames", "UNK")).most_common()
    listed = [f"{count} {name}" for name, count in counts[:_LISTED_RESIDUES]]
    if len(counts) > _LISTED_RESIDUES:
        listed.append("…")
    return ", ".join(listed)


def as_molecule(
    chosen: Any, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> Molecule:
    """The chosen atoms as a ``Molecule``. ``positions`` and ``bonds`` are those of all atoms."""
    place = np.full(len(positions), -1)
    place[chosen.indices] = np.arange(len(chosen))
    own_bonds = place[bonds][(place[bonds] >= 0).all(1)]
    links = backbone_links(chosen, positions[chosen.indices], box)
    return Molecule(
        elements=chosen.elements,
        bonds=np.concatenate([own_bonds, links]).tolist(),
        names=chosen.names,
        residue_names=column(chosen, "resnames", "UNK"),
        residue_ids=column(chosen, "resids", 1),
        chains=_chain_labels(chosen),
        insertions=column(chosen, "icodes", ""),
    )


def _chain_labels(atoms: Any) -> list[str]:
    """Each atom's chain, or else its segment, or else A.

    A file with no chains may hold a homodimer whose halves are numbered alike. Where all labels of
    an atom recur in another residue, the later copies get the chains A2, A3, and so on.
    """
    segments = ["A" if name in ("", "SYSTEM") else name for name in column(atoms, "segids", "")]
    stated = column(atoms, "chainIDs", "")
    chains = [chain or segment for chain, segment in zip(stated, segments, strict=True)]
    identities = zip(
        chains,
        column(atoms, "resnames", "UNK"),
        column(atoms, "resids", 1),
        column(atoms, "icodes", ""),
        atoms.names,
        strict=True,
    )
    namesakes: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for atom, identity in enumerate(identities):
        namesakes[identity].append(atom)
    residue = atoms.resindices
    for group in namesakes.values():
        if len(group) > 1:
            copy_numbers = np.unique(residue[group], return_inverse=True)[1]
            for atom, copy in zip(group, copy_numbers, strict=True):
                if copy > 0:
                    chains[atom] += str(copy + 1)
    return chains


def minor_locations(atoms: Any) -> np.ndarray:
    """A mask of the atoms in each residue's alternate locations, other than its most occupied."""
    location = column(atoms, "altLocs", "")
    occupancy = column(atoms, "occupancies", 1.0)
    marked = np.flatnonzero(location != "")
    labels = [
        column(atoms, name, "")[marked] for name in ("segids", "chainIDs", "resids", "icodes")
    ]
    marked_by_residue = defaultdict(list)
    for atom, residue_label in zip(marked, zip(*labels, strict=True), strict=True):
        marked_by_residue[residue_label].append(atom)

    is_minor = np.zeros(len(atoms), bool)
    for members in map(np.array, marked_by_residue.values()):
        marks = location[members]
        major = max(dict.fromkeys(marks), key=lambda mark: occupancy[members[marks == mark]].mean())
        is_minor[members[marks != major]] = True

    # Old entries give an atom twice in a row with no mark, and share its occupancy out.
    names = column(atoms, "names", "")
    residue = atoms.resindices
    is_partial = (location == "") & (occupancy > 0) & (occupancy < 1)
    is_minor[1:] |= is_partial[1:] & (names[1:] == names[:-1]) & (residue[1:] == residue[:-1])
    return is_minor
