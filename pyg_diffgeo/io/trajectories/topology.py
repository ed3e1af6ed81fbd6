"""Opening a topology in MDAnalysis, from a file, a Universe, or an MDTraj or gemmi object."""

import os
import re
from pathlib import Path
from typing import Any

import MDAnalysis
import numpy as np
from MDAnalysis.lib.util import anyopen

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories.backends import (
    COORDINATE_FORMATS,
    check_installed,
    file_format,
    unreadable,
)
from pyg_diffgeo.io.trajectories.sources import (
    READ_ERRORS,
    existing_file,
    import_mdtraj,
    is_mdtraj,
    mdtraj_frames,
)

_REMEDY = "Give a PDB, GRO, PSF, PRMTOP or TPR file with --top"
_AMBER_FORMATS = ("TOP", "PRMTOP", "PARM7")
_PEEKED_CHARACTERS = 200  # at the start of a .top file, which may be Amber's or GROMACS's


def open_topology(item: Any) -> Any:
    """The atoms as an ``AtomGroup`` of a new Universe, so that the user's is never changed."""
    if isinstance(item, MDAnalysis.Universe | MDAnalysis.AtomGroup):
        return _private_copy(item.universe).atoms[item.atoms.indices]
    if isinstance(item, str | os.PathLike) and Path(item).suffix == ".h5":
        item = import_mdtraj(item).load_frame(str(existing_file(item)), 0)
    if is_mdtraj(item):
        return _from_mdtraj_topology(item).atoms
    path = existing_file(item)
    if is_mmcif(path):
        return from_gemmi(read_mmcif(path)[0]).atoms
    try:
        kind = file_format(path)
        if kind in COORDINATE_FORMATS:
            raise InputError(f"{path} does not name its atoms. Give a topology file with --top.")
        check_installed(path, kind)
        options = {"topology_format": "ITP"} if kind == "TOP" and not _is_amber(path) else {}
        atoms = MDAnalysis.Universe(str(path), to_guess=(), **options).atoms
    except Exception as error:  # its parsers raise many kinds
        raise unreadable(path, "a topology", error, _REMEDY) from error
    if not hasattr(atoms, "names") and not hasattr(atoms, "masses"):
        raise InputError(f"{path} does not name its atoms. Give a topology file with --top.")
    return atoms


def is_mmcif(path: Path) -> bool:
    return bool({".cif", ".mmcif", ".pdbx"} & {ending.lower() for ending in path.suffixes[-2:]})


def read_mmcif(path: Path) -> Any:
    """A gemmi ``Structure``, with the atoms in the file's order, as a trajectory has them."""
    import gemmi

    remedy = "Check that it is complete, and that it holds atoms"
    try:
        structure = gemmi.read_structure(
            str(path), merge_chain_parts=False, format=gemmi.CoorFormat.Mmcif
        )
    except READ_ERRORS as error:
        raise unreadable(path, "mmCIF", error, remedy) from error
    if len(structure) == 0:
        raise InputError(f"{path} cannot be read as mmCIF. {remedy}.")
    return structure


def from_gemmi(model: Any) -> Any:
    """A gemmi ``Model`` as an MDAnalysis Universe."""
    residues = [(chain.name, residue) for chain in model for residue in chain]
    residue_of_atom = [number for number, (_, residue) in enumerate(residues) for _ in residue]
    atoms = [atom for _, residue in residues for atom in residue]
    universe = MDAnalysis.Universe.empty(len(atoms), len(residues), atom_resindex=residue_of_atom)
    attributes = {
        "names": [atom.name for atom in atoms],
        "elements": [atom.element.name.replace("X", "") for atom in atoms],
        "altLocs": [atom.altloc.strip("\0") for atom in atoms],
        "occupancies": [atom.occ for atom in atoms],
        "tempfactors": [atom.b_iso for atom in atoms],
        "chainIDs": [residues[number][0] for number in residue_of_atom],
        "resnames": [residue.name for _, residue in residues],
        "resids": [residue.seqid.num for _, residue in residues],
        "icodes": [residue.seqid.icode.strip() for _, residue in residues],
    }
    for name, values in attributes.items():
        universe.add_TopologyAttr(name, values)
    return universe.load_new(np.array([[atom.pos.tolist() for atom in atoms]], np.float32))


def _private_copy(universe: Any) -> Any:
    copy = MDAnalysis.Universe(universe._topology.copy(), to_guess=())
    if hasattr(universe, "trajectory"):
        copy.load_new(universe.atoms.positions[None], dimensions=universe.dimensions)
    return copy


def _from_mdtraj_topology(trajectory: Any) -> Any:
    """An MDTraj trajectory's topology and first frame as a Universe. Unnamed chains get letters."""
    top = trajectory.topology
    atoms = list(top.atoms)
    residues = list(top.residues)
    chains = [
        (getattr(chain, "chain_id", None) or "").strip() or chr(ord("A") + chain.index % 26)
        for chain in top.chains
    ]
    universe = MDAnalysis.Universe.empty(
        len(atoms), len(residues), atom_resindex=[atom.residue.index for atom in atoms]
    )
    attributes = {
        "names": [atom.name for atom in atoms],
        "elements": [atom.element.symbol if atom.element.number else "" for atom in atoms],
        "chainIDs": [chains[atom.residue.chain.index] for atom in atoms],
        "resnames": [residue.name for residue in residues],
        "resids": [residue.resSeq for residue in residues],
        "bonds": [(a.index, b.index) for a, b in top.bonds],
    }
    for name, values in attributes.items():
        universe.add_TopologyAttr(name, values)
    first = next(mdtraj_frames(trajectory[0]))
    return universe.load_new(first.positions[None], dimensions=first.box)


def _is_amber(path: Any) -> bool:
    with anyopen(str(path), "rt") as file:
        return bool(file.read(_PEEKED_CHARACTERS).lstrip().startswith("%"))


def amber_box_angle(top: Any) -> float | None:
    """The angle in degrees between the box's vectors, if ``top`` is an Amber topology with a box.

    Amber keeps it there, and not in an mdcrd file.
    """
    path = top
    if not isinstance(top, str | os.PathLike):
        path = getattr(getattr(top, "universe", None), "filename", None)
    if not isinstance(path, str | os.PathLike) or file_format(path) not in _AMBER_FORMATS:
        return None
    with anyopen(str(path), "rt") as file:
        match = re.search(r"%FLAG BOX_DIMENSIONS.*\n(?:%.*\n)*\s*(\S+)", file.read())
    return float(match[1]) if match else None
