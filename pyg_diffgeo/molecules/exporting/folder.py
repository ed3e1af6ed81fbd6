"""The folder of an export: PLUMED's input, a TorchScript module, and their description."""

import re
import warnings

import numpy as np
import torch

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import EXPORT
from pyg_diffgeo.molecules.analysis.result import Analysis, results_of
from pyg_diffgeo.molecules.exporting import plumed
from pyg_diffgeo.molecules.exporting.module import SlowCoordinates, smooth_terms
from pyg_diffgeo.molecules.records import Results

_PLUMED_LABEL = re.compile(r"(cos |sin )?[A-Za-z][\w.-]*", re.ASCII)


def export(analysis: Analysis, folder: PathLike, overwrite: bool = False) -> torch.nn.Module:
    """Write the slow coordinates as ``plumed.dat``, and as TorchScript in ``slow.pt``.

    The module, which is also returned, is differentiable. It takes whole conformations ``[frames,
    atoms, 3]`` in Å, of the analysed atoms or of all in the topology, or else a table's rows. Its
    method ``smooth`` gives a likeness of each coordinate that is fit for a bias.
    """
    results = results_of(analysis)
    study, reference = results.study, results.study.reference
    if reference.molecule and (len(reference.projection.atoms) or reference.indices is None):
        raise InputError(
            "This analysis does not know its atoms' numbers in the topology, as in a folder of "
            "format 1. Analyse the files again; --geometry with that folder skips the training."
        )
    count = study.estimator.processes.listed
    module = SlowCoordinates(study, count)
    widths = _hill_widths(module, results)
    names = results.process_descriptions[:count] or ["not described"] * count
    notes = []
    if not len(results.kinetics.timescales) and "Γ" not in study.evidence:
        notes.append(
            "The analysis has no timescale, so its first coordinate is not known to be slow."
        )
    columns = study.settings.columns
    unnamed = [name for name in columns if not _PLUMED_LABEL.fullmatch(name)]
    if unnamed:
        notes.append(f"PLUMED could not name the column {unnamed[0]!r}, so there is no plumed.dat.")
    with staged(folder, EXPORT.entries, overwrite) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")  # it is still what engines load
        torch.jit.script(module).save(str(scratch / "slow.pt"))
        if not unnamed:
            text = plumed.script(module, reference, columns, names, widths)
            (scratch / "plumed.dat").write_text(text, encoding="utf-8")
        manifest = {
            "findings": [f"slow{number}: {name}." for number, name in enumerate(names, 1)],
            "warnings": notes,
            "widths": widths.tolist(),
            "smooth": smooth_terms(module, reference),
        }
        EXPORT.write(scratch, manifest)
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return module


def _hill_widths(module: SlowCoordinates, results: Results) -> np.ndarray:
    """For each smooth coordinate, half its spread within the state where that is least."""
    ensemble = results.study.ensemble
    smooth = module.smooth(torch.from_numpy(results.study.reference.sample).double()).numpy()
    state = results.fit.assignment.state[ensemble.sample]
    variances = []
    for number in np.unique(state):
        values = smooth[state == number]
        weight = ensemble.sample_weight[state == number] + 1e-300
        variances.append(np.average((values - np.average(values, 0, weight)) ** 2, 0, weight))
    return np.maximum(np.min(variances, 0) ** 0.5 / 2, 1e-3 * np.ptp(smooth, axis=0))
