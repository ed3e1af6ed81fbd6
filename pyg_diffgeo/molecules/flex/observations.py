"""Reads evidence of motion from files: B-factors, ensembles, and other conformations.

Each kind becomes one value for each C-alpha atom that the file shares with the structure.
"""

import math
import os
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.structures import Structure, is_structure_file, read_structure
from pyg_diffgeo.io.tables import is_table
from pyg_diffgeo.io.trajectories import names_its_atoms, read
from pyg_diffgeo.molecules.flex.confidence import confident_atoms, plddt
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons
from pyg_diffgeo.structure.rigid import SAME_CONFORMATION, centered, mean_structure, superpose
from pyg_diffgeo.structure.sequences import match_residues

Kind = Literal["B-factors", "ensemble", "conformation"]

_LEAST_RESIDUES = 5  # for a correlation
_LEAST_MODELS = 3  # for a spread
_MOST_FRAMES = 2000  # evenly spaced; more would not change an RMSF


@dataclass(frozen=True)
class Observation:
    """One kind of evidence from one file.

    Attributes:
        atoms: indices among the structure's selected atoms.
        values: at each, the B-factor, the root mean square fluctuation, or the distance to the
            other conformation.
        frames: the number of conformations in an ensemble.
        change: the displacement ``[atoms, 3]`` to the other conformation, if that is the kind.
    """

    source: str
    kind: Kind
    atoms: np.ndarray
    values: np.ndarray
    frames: int = 1
    change: np.ndarray | None = None


def in_own_file(structure: Structure, core: np.ndarray, is_predicted: bool) -> list[Observation]:
    """The evidence in the structure's own file. A predicted structure has no B-factors."""
    alpha = _trace(structure, core)
    b_column = None if is_predicted else structure.atoms.b_column[alpha]
    return _observations(structure.name, structure, alpha, structure.models[:, alpha], b_column)


def in_other_file(
    file: Any, top: Any, structure: Structure, core: np.ndarray, progress: bool
) -> list[Observation]:
    """The evidence in another file, at the residues that match by sequence."""
    name = str(file) if isinstance(file, str | os.PathLike) else f"a {type(file).__name__}"
    alpha = _trace(structure, core)
    if is_table(file) or len(alpha) < _LEAST_RESIDUES:
        raise InputError(
            f"{structure.name} cannot be set against {name}. That takes the C-alpha atoms of at "
            f"least {_LEAST_RESIDUES} residues, in a structure or a trajectory."
        )
    if is_structure_file(file):
        trace, frames, b_column = _read_structure_trace(file)
    else:
        trace, frames = _read_trajectory_trace(file, top, progress)
        b_column = None
    traces = structure.atoms.molecule.take(alpha), trace
    ours, theirs = match_residues(
        traces, structure.atoms.pos[alpha], frames[0], (structure.name, name)
    ).T
    b_column = None if b_column is None else b_column[theirs]
    observations = _observations(name, structure, alpha[ours], frames[:, theirs], b_column)
    if not observations:
        raise InputError(
            f"{name} holds no evidence of motion: it has no B-factors, and the conformation of "
            f"{structure.name}. Give a crystal structure, an ensemble, a trajectory or another "
            "conformation."
        )
    return observations


def _trace(structure: Structure, core: np.ndarray) -> np.ndarray:
    """The C-alpha atoms within the mask ``core``."""
    alpha = alpha_carbons(structure.atoms.molecule)
    return alpha[core[alpha]]


def _read_structure_trace(file: Any) -> tuple[Molecule, np.ndarray, np.ndarray | None]:
    """A structure file's confident C-alpha atoms, their models, and their B-factors if any."""
    other = read_structure(file, "name CA")
    confidence = plddt(other.atoms)
    alpha = _trace(other, confident_atoms(other.atoms, confidence))
    b_column = other.atoms.b_column[alpha] if confidence is None else None
    return other.atoms.molecule.take(alpha), other.models[:, alpha], b_column


def _read_trajectory_trace(file: Any, top: Any, progress: bool) -> tuple[Molecule, np.ndarray]:
    """A trajectory's C-alpha atoms, and their positions in evenly spaced frames."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DiffGeoWarning)  # they are about time, which is not used
        trajectory = read(
            file, None if names_its_atoms(file) else top, "name CA", progress=progress
        )
    assert trajectory.molecule is not None
    alpha = alpha_carbons(trajectory.molecule)
    total = sum(map(len, trajectory.runs))
    parts = [
        run[spaced(len(run), math.ceil(_MOST_FRAMES * len(run) / total))] for run in trajectory.runs
    ]
    return trajectory.molecule.take(alpha), np.concatenate(parts)[:, alpha]


def _observations(
    name: str,
    structure: Structure,
    atoms: np.ndarray,
    frames: np.ndarray,
    b_column: np.ndarray | None,
) -> list[Observation]:
    """What a file shows: an ensemble, or else B-factors and a change of conformation."""
    if len(atoms) < _LEAST_RESIDUES:
        return []
    if not np.isfinite(frames).all():
        raise InputError(f"{name} has coordinates that are not finite. Remove those models.")
    observations = []
    if b_column is not None and len(frames) == 1:
        measured = b_column > 0  # modelled loops have none
        if measured.sum() >= _LEAST_RESIDUES and np.ptp(b_column[measured]) > 0:
            observations.append(Observation(name, "B-factors", atoms[measured], b_column[measured]))
    y = torch.from_numpy(frames).double()
    if len(y) >= _LEAST_MODELS:
        rmsf = superpose(y, mean_structure(y)).var(0, correction=0).sum(1).sqrt()
        if rmsf.square().mean() > SAME_CONFORMATION**2:
            return [Observation(name, "ensemble", atoms, rmsf.numpy(), len(y))]
    x = centered(torch.from_numpy(structure.atoms.pos[atoms]).double())
    change = max((superpose(y, x) - x).numpy(), key=np.linalg.norm)
    distances = np.linalg.norm(change, axis=1)
    if np.mean(distances**2) > SAME_CONFORMATION**2:
        observations.append(Observation(name, "conformation", atoms, distances, change=change))
    return observations
