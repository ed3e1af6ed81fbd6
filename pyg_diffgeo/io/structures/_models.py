"""A structure file as one conformation, its further models, and the assembly that it describes.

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
from pyg_diffgeo.io.trajectories.sources import READ_ERRORS, existing
from pyg_diffgeo.io.trajectories.topology import from_gemmi, is_mmcif, read_mmcif

_PDB_NAME = re.compile(r".*\.(pdb\d*|ent)(\.gz|\.bz2)?", re.IGNORECASE)
_ATOM_RECORDS = ("ATOM", "HETATM")
_COLLIDING = 2.0  # Å between atoms of two models
_OVERLAP = 0.05  # of a model's atoms. A few waters and ions may lie on an axis of symmetry
_TOUCHING = 8.0  # Å, as the C-alpha atoms of an interface are
_REMEDY = "Check that it is complete, and that it holds atoms"


@dataclass(frozen=True)
class Models:
    """What a file holds.

    Attributes:
        first: the conformation to use, as anything that ``open_topology`` takes.
        others: the positions ``[atoms, 3]`` of the same atoms in each further model.
        made: a sentence on how ``first`` was put together, if it was.
        notes: what the user may have wanted instead.
    """

    first: Any
    others: Sequence[np.ndarray] = ()
    made: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Model:
    labels: list[str]  # of the atoms
    pos: np.ndarray
    universe: Callable[[], Any]


def is_structure_file(file: Any) -> bool:
    """Whether its name is that of a PDB or mmCIF file."""
    if not isinstance(file, str | os.PathLike):
        return False
    return is_mmcif(Path(file)) or bool(_PDB_NAME.fullmatch(Path(file).name))


def read_models(file: Any, assembly: bool) -> Models:
    """With ``assembly``, the file's first biological assembly is built."""
    if not is_structure_file(file):
        if assembly:
            raise InputError("Only a PDB or mmCIF file describes an assembly. Give such a file.")
        return Models(file)
    path = existing(file)
    try:
        if is_mmcif(path):
            header = read_mmcif(path)
            models = [*map(_mmcif_model, header)]
        else:
            with anyopen(str(path), "rb") as stream:
                lines = stream.read().decode("utf-8-sig", "replace").splitlines()
            # Gemmi is stricter about atoms than MDAnalysis, so it gets them only if it must.
            needed = lines if assembly else [line for line in lines if line[:10] == "REMARK 350"]
            header = gemmi.read_pdb_string("\n".join([*needed, "END"]))
            models = _pdb_models(lines)
        if not models:
            raise InputError(f"{path} holds no atoms. Give a PDB or mmCIF file of a structure.")
        if len(models) > 1 and _are_parts(models):
            return _joined(models)
        if assembly:
            return _assembly(path, header)
        others = [model.pos for model in models[1:] if model.labels == models[0].labels]
        made = f"Used the first of {len(models)} models." if len(models) > 1 else ""
        return Models(models[0].universe(), others, made, _assembly_notes(header))
    except READ_ERRORS as error:
        raise unreadable(path, "mmCIF" if is_mmcif(path) else "PDB", error, _REMEDY) from error


def _mmcif_model(model: gemmi.Model) -> _Model:
    sites = list(model.all())
    pos = np.array([site.atom.pos.tolist() for site in sites], np.float32)
    return _Model([*map(str, sites)], pos, lambda: from_gemmi(model))


def _pdb_models(lines: list[str]) -> list[_Model]:
    """In a file with no MODEL records, each END closes one."""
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
    runs = itertools.groupby(records, lambda line: line.startswith(_ATOM_RECORDS))
    return [model(list(run)) for are_atoms, run in runs if are_atoms]


def _are_parts(models: list[_Model]) -> bool:
    """No two overlap. Copies of one molecule must touch too, or they are frames of its flight."""
    trees: list[cKDTree] = []
    touching = sparse.lil_matrix((len(models), len(models)))
    for new, model in enumerate(models):
        pos = np.nan_to_num(model.pos)  # refused later, by name
        for old, tree in enumerate(trees):
            gaps = tree.query(pos, distance_upper_bound=_TOUCHING)[0]
            if (gaps < _COLLIDING).mean() > _OVERLAP:
                return False
            touching[old, new] = np.isfinite(gaps).any()
        trees.append(cKDTree(pos))
    are_copies = all(model.labels == models[0].labels for model in models)
    return not are_copies or connected_components(touching, directed=False)[0] == 1


def _joined(models: list[_Model]) -> Models:
    """A chain whose name is taken gets the next free one."""
    parts = [model.universe().atoms for model in models]
    names = [part.chainIDs.copy() for part in parts]
    written = set(np.concatenate(names))
    letters = string.ascii_uppercase + string.ascii_lowercase
    spare = (a + b for a in ("", *letters) for b in letters if a + b not in written)
    taken: set[str] = set()
    for part, chains in zip(parts, names, strict=True):
        for name in dict.fromkeys(chains):
            if name in taken or not name:
                part[chains == name].chainIDs = next(spare)
        taken.update(chains)
    whole = MDAnalysis.Merge(*parts)
    whole.segments.segids = [segment.atoms.chainIDs[0] for segment in whole.segments]
    listed = ", ".join(dict.fromkeys(whole.atoms.chainIDs))
    return Models(whole, made=f"Joined the file's {len(parts)} parts, as chains {listed}.")


def _assembly(path: Path, structure: gemmi.Structure) -> Models:
    if not structure.assemblies:
        raise InputError(f"{path} describes no assembly. Leave out --assembly.")
    name = structure.assemblies[0].name
    structure.transform_to_assembly(name, gemmi.HowToNameCopiedChain.Short)
    listed = ", ".join(dict.fromkeys(chain.name for chain in structure[0]))
    return Models(from_gemmi(structure[0]), made=f"Built assembly {name}, with chains {listed}.")


def _assembly_notes(header: gemmi.Structure) -> list[str]:
    if not header.assemblies:
        return []
    copies = max((len(step.operators) for step in header.assemblies[0].generators), default=1)
    if copies < 2:
        return []
    return [
        f"The file says that its biological assembly has {copies} copies of these chains. Without "
        "the others, their interfaces count as free. Give --assembly (assembly=True in Python) to "
        "build it."
    ]
