"""``flexibility``: predicts the fluctuations of one structure with the pretrained Γ."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from pyg_diffgeo._inputs import as_device
from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.learn.limits import training_range_warnings
from pyg_diffgeo.learn.model import pretrained
from pyg_diffgeo.molecules.flex import findings
from pyg_diffgeo.molecules.flex.evidence import compare_with
from pyg_diffgeo.molecules.flex.fluctuations import Origin
from pyg_diffgeo.molecules.flex.hinges import hinges
from pyg_diffgeo.molecules.flex.inputs import Options, Request, read_request
from pyg_diffgeo.molecules.flex.network import Predictor
from pyg_diffgeo.molecules.flex.removal import removal
from pyg_diffgeo.molecules.flex.result import Flexibility
from pyg_diffgeo.series.clock import duration_ps
from pyg_diffgeo.structure.molecule import alpha_carbons, residue_rmsf, residues
from pyg_diffgeo.structure.motion import describe_marginal

LAG = "2ns"
_MODES = 10
_HINGE_MODES = 3  # the softest, in which hinges are sought
_DETACHED = 8.0  # Å between two parts, beyond which neither holds the other


def flexibility(
    structure: Any,
    select: str | None = None,
    *,
    lag: float | str = LAG,
    without: str | None = None,
    against: Any = (),
    top: Any = None,
    assembly: bool = False,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Flexibility:
    """Predict a structure's fluctuations, modes, couplings and B-factors with the pretrained Γ_θ.

    Args:
        structure: a PDB or mmCIF file, or an MDAnalysis Universe. Of an ensemble, the first
            model is used.
        select: the atoms, in MDAnalysis syntax; by default the solute's heavy atoms. Their
            residues are taken to be alone in water. Hydrogens move with their nearest heavy atom.
        lag: the time over which motions count, in ps or as text. The covariance of the
            fluctuations is half that of a step of this length, which is lag·Γ.
        without: a ligand, chain or domain, in MDAnalysis syntax. The result's ``without`` says
            what changes when it is taken away.
        against: files or Universes of the same protein, to set the prediction against: crystal
            structures, ensembles, trajectories or other conformations.
        top: the topology of those trajectories that name no atoms; by default ``structure``.
        assembly: build the file's first biological assembly.
        device: where the network runs.
        progress: show progress on standard error.
    """
    lag_ps = duration_ps(lag, "lag")
    device = as_device(device)
    others = against if isinstance(against, list | tuple) else [against]
    options = Options(select=select, without=without, against=others, top=top, assembly=assembly)
    flex = predict(read_request(structure, options, progress), lag_ps, device, progress)
    flex._covariance.release()  # so that many results can be held
    return flex


@torch.no_grad()
def predict(request: Request, lag: float, device: torch.device, progress: bool) -> Flexibility:
    """Run the network on a checked request, at a ``lag`` in ps."""
    atoms = request.structure.atoms
    seen = request.seen
    remainder = request.remainder
    molecule = atoms.molecule
    owner = residues(molecule)[0]
    model = pretrained().to(device)
    notes = _input_warnings(request)
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=3)
    with progress_bar("Flexibility", 2 if remainder is None else 3, progress) as advance:
        whole = Predictor(model, lag, seen, request.seen_core)
        covariance = whole.covariance(atoms, request.core)
        b_factors = whole.b_factors(atoms, request.core)
        advance()
        motion = describe_marginal(covariance, molecule, _MODES)
        evidence = [
            compare_with(observed, covariance, b_factors, owner)
            for observed in request.observations
        ]
        advance()
        without = None
        if remainder is not None:
            kept = remainder.seen
            rest = Predictor(model, lag, seen.take(kept), request.seen_core[kept])
            alone = rest.covariance(atoms.take(remainder.atoms), request.core[remainder.atoms])
            without = removal(molecule, remainder, covariance, alone)
            advance()
    rmsf = np.einsum("aii->a", motion.ellipsoids) ** 0.5
    trace = np.intersect1d(alpha_carbons(molecule), np.flatnonzero(request.core))
    hinge_places = [hinges(atoms.pos[trace], mode[trace]) for mode in motion.modes[:_HINGE_MODES]]
    notes = training_range_warnings(seen.molecule, lag) + notes
    return Flexibility(
        **vars(motion),
        rmsf=rmsf,
        residue_rmsf=residue_rmsf(molecule, rmsf),
        molecule=molecule,
        b_factors=b_factors,
        hinges=[owner[trace[places]] for places in hinge_places],
        plddt=request.confidence,
        evidence=evidence,
        without=without,
        _covariance=covariance,
        _origin=Origin(request.structure.name, request.structure.selection, lag, notes),
    )


def _input_warnings(request: Request) -> list[str]:
    """The reader's warnings, and those on low confidence and on parts that do not touch."""
    notes = list(request.structure.notes)
    if not request.core.all():
        notes.append(findings.low_confidence(request.structure.atoms.molecule, request.core))
    parts = {"The selection": request.seen.pos}
    if request.remainder is not None:
        parts["What --without leaves"] = request.seen.pos[request.remainder.seen]
    for subject, pos in parts.items():
        tree = cKDTree(pos)
        count = connected_components(tree.sparse_distance_matrix(tree, _DETACHED))[0]
        if count > 1:
            notes.append(
                f"{subject} falls into {count} parts that are over {_DETACHED:g} Å apart. "
                "Their motion against each other means nothing, and inflates the rest. Select one "
                "part at a time."
            )
    return notes
