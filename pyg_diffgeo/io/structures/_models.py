"""Reading the models of a PDB or mmCIF file, and building its biological assembly.

Models are either states of one molecule, as in an NMR ensemble, or parts of one complex, as in the
assembly files of the Protein Data Bank. Parts do not overlap, which tells the two apart.
"""

import io
import itertools
import os
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gemmi
import MDAnalysis
import numpy as np
from MDAnalysis.lib.util import NamedStream, anyopen
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories.backends import unreadable
from pyg_diffgeo.io.trajectories.sources import READ_ERRORS, existing_file
from pyg_diffgeo.io.trajectories.topology import from_gemmi, is_mmcif, read_mmcif

_PDB_NAME = re.compile(r".*\.(pdb\d*|ent)(\.gz|\.bz2)?", re.IGNORECASE)
_ATOM_RECORDS = ("ATOM", "HETATM")
_CLASH_DISTANCE = 2.0  # Å between atoms of two models
# Two models overlap if more than this share of one's atoms clash with the other. A few waters and
# ions may clash in any case, by lying on an axis of symmetry.
_OVERLAP_SHARE = 0.05
_CONTACT_DISTANCE = 8.0  # Å, within which the C-alpha atoms of an interface lie
_REMEDY = "Check that it is complete, and that it holds atoms"


@dataclass(frozen=True)
class Models:
    """The conformations in a structure file.

    Attributes:
        first: the conformation to use, as anything that ``open_topology`` takes.
        others: the positions ``[atoms, 3]`` of the same atoms in each further model.
        origin: a sentence on how ``first`` was put together, if it was.
        notes: what the user may have wanted instead.
    """

    first: Any
    others: Sequence[np.ndarray] = ()
    origin: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Model:
    """One model: its atoms' labels and positions, and a function that builds its Universe."""

    labels: list[str]
    pos: np.ndarray
    universe: Callable[[], Any]


def is_structure_file(file: Any) -> bool:
    """Whether its name is that of a PDB or mmCIF file."""
    if not isinstance(file, str | os.PathLike):
        return False
    return is_mmcif(Path(file)) or bool(_PDB_NAME.fullmatch(Path(file).name))


def read_models(file: Any, assembly: bool) -> Models:
    """Read a file's models. With ``assembly``, its first biological assembly is built.

    Anything but a PDB or mmCIF file is passed on as it is, as a single model.
    """
    if not is_structure_file(file):
        if assembly:
            raise InputError("Only a PDB or mmCIF file describes an assembly. Give such a file.")
        return Models(file)
    path = existing_file(file)
    try:
        if is_mmcif(path):
            structure = read_mmcif(path)
            models = [_mmcif_model(model) for model in structure]
        else:
            structure, models = _read_pdb(path, with_atoms=assembly)
        if not models:
            raise InputError(f"{path} holds no atoms. Give a PDB or mmCIF file of a structure.")
        if len(models) > 1 and _are_parts(models):
            return _join_parts(models)
        if assembly:
            return _build_assembly(path, structure)
        others = [model.pos for model in models[1:] if model.labels == models[0].labels]
        origin = f"Used the first of {len(models)} models." if len(models) > 1 else ""
        return Models(models[0].universe(), others, origin, _assembly_notes(structure))
    except READ_ERRORS as error:
        raise unreadable(path, "mmCIF" if is_mmcif(path) else "PDB", error, _REMEDY) from error


def _read_pdb(path: Path, *, with_atoms: bool) -> tuple[gemmi.Structure, list[_Model]]:
    """A gemmi ``Structure`` with the file's assemblies, and the file's models.

    Gemmi is stricter about atoms than MDAnalysis, so it gets them only if it must.
    """
    with anyopen(str(path), "rb") as stream:
        lines = stream.read().decode("utf-8-sig", "replace").splitlines()
    records = lines if with_atoms else [line for line in lines if line.startswith("REMARK 350")]
    return gemmi.read_pdb_string("\n".join([*records, "END"])), _pdb_models(lines)


def _mmcif_model(model: gemmi.Model) -> _Model:
    sites = list(model.all())
    pos = np.array([site.atom.pos.tolist() for site in sites], np.float32)
    return _Model([*map(str, sites)], pos, lambda: from_gemmi(model))


def _pdb_models(lines: list[str]) -> list[_Model]:
    """Split a PDB file's atoms into models: at MODEL records, or if there are none at each END."""
    divider = "MODEL" if any(line.startswith("MODEL") for line in lines) else "END"
    cell = [line for line in lines if line.startswith("CRYST1")][:1]
    bonds = [line for line in lines if line.startswith("CONECT")]

    def model(atoms: list[str]) -> _Model:
        def universe() -> Any:
            text = io.StringIO("\n".join([*cell, *atoms, *bonds, "END\n"]))
            return MDAnalysis.Universe(NamedStream(text, "model.pdb"), to_guess=())

        pos = np.array([(line[30:38], line[38:46], line[46:54]) for line in atoms], np.float32)
        return _Model([line[12:27] for line in atoms], pos, universe)

    records = (line for line in lines if line.startswith((divider, *_ATOM_RECORDS)))
    groups = itertools.groupby(records, lambda line: line.startswith(_ATOM_RECORDS))
    return [model(list(group)) for are_atoms, group in groups if are_atoms]


def _are_parts(models: list[_Model]) -> bool:
    """Whether the models are parts of one complex, which is so if no two overlap.

    Copies of one molecule must also touch, or else they are frames of a molecule that moves.
    """
    trees: list[cKDTree] = []
    touching = sparse.lil_matrix((len(models), len(models)))
    for new, model in enumerate(models):
        pos = np.nan_to_num(model.pos)  # refused later, by name
        for old, tree in enumerate(trees):
            gaps = tree.query(pos, distance_upper_bound=_CONTACT_DISTANCE)[0]
            if (gaps < _CLASH_DISTANCE).mean() > _OVERLAP_SHARE:
                return False
            touching[old, new] = np.isfinite(gaps).any()
        trees.append(cKDTree(pos))
    are_copies = all(model.labels == models[0].labels for model in models)
    return not are_copies or connected_components(touching, directed=False)[0] == 1


def _join_parts(models: list[_Model]) -> Models:
    """Merge the models into one Universe. A chain whose name is taken gets the next free one."""
    parts = [model.universe().atoms for model in models]
    chain_ids = [part.chainIDs.copy() for part in parts]
    in_file = set(np.concatenate(chain_ids))
    letters = string.ascii_uppercase + string.ascii_lowercase
    free_names = (a + b for a in ("", *letters) for b in letters if a + b not in in_file)
    taken: set[str] = set()
    for part, chains in zip(parts, chain_ids, strict=True):
        for name in dict.fromkeys(chains):
            if name in taken or not name:
                part[chains == name].chainIDs = next(free_names)
        taken.update(chains)
    whole = MDAnalysis.Merge(*parts)
    whole.segments.segids = [segment.atoms.chainIDs[0] for segment in whole.segments]
    listed = ", ".join(dict.fromkeys(whole.atoms.chainIDs))
    return Models(whole, origin=f"Joined the file's {len(parts)} parts, as chains {listed}.")


def _build_assembly(path: Path, structure: gemmi.Structure) -> Models:
    if not structure.assemblies:
        raise InputError(f"{path} describes no assembly. Leave out --assembly.")
    name = structure.assemblies[0].name
    structure.transform_to_assembly(name, gemmi.HowToNameCopiedChain.Short)
    listed = ", ".join(dict.fromkeys(chain.name for chain in structure[0]))
    return Models(from_gemmi(structure[0]), origin=f"Built assembly {name}, with chains {listed}.")


def _assembly_notes(structure: gemmi.Structure) -> list[str]:
    """A warning if the first biological assembly has more copies of the chains than the file."""
    if not structure.assemblies:
        return []
    generators = structure.assemblies[0].generators
    copies = max((len(generator.operators) for generator in generators), default=1)
    if copies < 2:
        return []
    return [
        f"The file says that its biological assembly has {copies} copies of these chains. Without "
        "the others, their interfaces count as free. Give --assembly (assembly=True in Python) to "
        "build it."
    ]
