"""``morph``, its result ``Morph``, and the folder that the result is saved in."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_diffgeo._inputs import as_device
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.io import viewers
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import MORPH
from pyg_diffgeo.io.spreadsheets import residue_columns, write_csv
from pyg_diffgeo.learn.model import LearnedCometric, pretrained
from pyg_diffgeo.molecules.flex import LAG
from pyg_diffgeo.molecules.flex.ensembles import checked_count
from pyg_diffgeo.molecules.morphing import findings
from pyg_diffgeo.molecules.morphing.ends import Ends, read_ends
from pyg_diffgeo.molecules.morphing.path import meeting_path, step_count
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residue_rmsf
from pyg_diffgeo.structure.motion import mode_overlap
from pyg_diffgeo.structure.repair import Restraints, attainable
from pyg_diffgeo.structure.rigid import SAME_CONFORMATION
from pyg_diffgeo.structure.trace import are_linked, linked_trace

_MODES = 10
_MOST_FRAMES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Morph:
    """The result of ``morph``: a path of conformations from one structure to another.

    Attributes:
        frames: ``[count, atoms, 3]`` in Å. The first is the start, and the last is the end; all
            are superposed on the start by their C-alpha atoms.
        molecule: the atoms that both structures have, named as the start has them.
        overlap: the overlap of the change with the span of the 1, 2, ... 10 softest modes of the
            start and of the end, ``[2, 10]``. Its square is the share of the change that they
            explain. It is NaN if the two have the same conformation.
        end_residues: the end's name for each residue.
        summary: the content of ``summary.json``, which says what was left out.
    """

    frames: np.ndarray
    molecule: Molecule
    overlap: np.ndarray
    end_residues: list[str]
    summary: dict[str, Any]

    @property
    def displacement(self) -> np.ndarray:
        """How far each residue's C-alpha atom moves from the start to the end, in Å, ``[R]``."""
        return residue_rmsf(self.molecule, np.linalg.norm(self.frames[-1] - self.frames[0], axis=1))

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the morph to a folder. ``pdg.plot.report`` adds the HTML report."""
        inputs = self.summary["start"], self.summary["end"]
        with staged(folder, MORPH, overwrite=overwrite, inputs=inputs) as scratch:
            write(self, scratch)


@torch.no_grad()
def morph(
    start: Any,
    end: Any,
    select: str | None = None,
    count: int = 40,
    *,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Morph:
    """A path of valid conformations between two structures, along the soft modes of Γ_θ.

    It shows one way in which the change can go. It is no simulated path, and has no energy or time.

    Args:
        start, end: PDB or mmCIF files, or MDAnalysis Universes, of one protein. They are matched
            by sequence, so loops may be missing, and residues mutated or numbered otherwise.
        select: the atoms of both, in MDAnalysis syntax; by default the solute's heavy atoms.
            Hydrogens are left out.
        count: the number of frames, with the two ends.
        device: where the network runs.
        progress: show progress on standard error.
    """
    device = as_device(device)
    ends = read_ends(start, end, select)
    molecule = ends.molecule
    trace = alpha_carbons(molecule)
    count = checked_count(count, "count", len(molecule), least=2, most=_MOST_FRAMES)
    field = _trace_field(ends, device)
    steps = step_count(count)
    restraints = [attainable(Restraints.of(molecule, x[None]), x) for x in ends.pos]
    with progress_bar("Morph", steps, progress) as advance:
        path = meeting_path(field, molecule, restraints, ends.pos, steps, advance)
    frames = path[:: steps // (count - 1)].astype(np.float32)
    overlap = _overlap(field, path[[0, -1]][:, trace])
    notes = ends.notes + findings.cautions(molecule, restraints, path)
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=3)
    summary = findings.summary(ends, frames, overlap, notes)
    return Morph(frames, molecule, overlap, ends.end_labels, summary)


def _trace_field(ends: Ends, device: torch.device) -> LearnedCometric:
    """The pretrained Γ of the C-alpha trace, which is linked only where both ends are."""
    trace = alpha_carbons(ends.molecule)
    links = are_linked(ends.pos[0, trace]) & are_linked(ends.pos[1, trace])
    return pretrained().to(device).for_molecule(linked_trace(ends.molecule.take(trace), links), LAG)


def _overlap(field: LearnedCometric, traces: np.ndarray) -> np.ndarray:
    """``Morph.overlap``, from the two ends' superposed C-alpha traces ``[2, R, 3]``."""
    internal_dimensions = traces[0].size - 6
    count = min(_MODES, internal_dimensions)
    if findings.rmsd(traces) < SAME_CONFORMATION:
        return np.full((2, count), np.nan)
    gamma = field.cometric(torch.from_numpy(traces).float())
    modes_at_ends = gamma.tangents(count).mT.unflatten(2, (-1, 3)).numpy()
    return np.array([mode_overlap(modes, traces[1] - traces[0]) for modes in modes_at_ends])


def write(morph: Morph, folder: Path) -> None:
    """Write a morph into an empty folder."""
    frames = viewers.within_pdb_columns(morph.frames)
    viewers.write_pdb(folder / "morph.pdb", morph.molecule, frames)
    columns = {
        "at_the_end": morph.end_residues,
        "displacement_angstrom": morph.displacement.astype(float).round(3),
    }
    write_csv(folder / "residues.csv", [*residue_columns(morph.molecule), *columns.items()])
    MORPH.write(folder, morph.summary)
