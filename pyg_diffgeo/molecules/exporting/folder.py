"""``export``: writes PLUMED's input, a TorchScript module, and their description to a folder."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import EXPORT
from pyg_diffgeo.molecules.analysis.result import Analysis, results_of
from pyg_diffgeo.molecules.exporting.module import SlowCoordinates, smooth_terms
from pyg_diffgeo.molecules.exporting.plumed import plumed_input
from pyg_diffgeo.molecules.records import Results

_PLUMED_LABEL = re.compile(r"(cos |sin )?[A-Za-z][\w.-]*", re.ASCII)
_SAFE_CONTACT = 10.0  # Å: a box is at least twice the usual cutoff wide
_LEAST_HILL_WIDTH = 1e-3  # of a coordinate's range


def export(
    analysis: Analysis,
    folder: PathLike,
    overwrite: bool = False,
    *,
    coordinates: Sequence[int] | str | None = None,
) -> torch.nn.Module:
    """Write the slow coordinates as ``plumed.dat``, and as TorchScript in ``slow.pt``.

    The module, which is also returned, is differentiable. It takes whole conformations ``[frames,
    atoms, 3]`` in Å, of the analysed atoms or of all in the topology, or else a table's rows. Its
    method ``smooth`` gives an approximation of each coordinate that is suited to biasing.

    Args:
        analysis: from ``analyze``.
        folder: where the files go.
        overwrite: replace an earlier export there.
        coordinates: which to write, by their numbers from 1 as the report has them: ``[1, 3]``,
            or text such as ``"1-3"``. By default those that the report lists. The suggested bias
            acts on the first two.
    """
    results = results_of(analysis)
    reference = results.study.reference
    if reference.molecule and (len(reference.projection.atoms) or reference.indices is None):
        raise InputError(
            "This analysis does not know its atoms' numbers in the topology, as in a folder of "
            "format 1. Analyse the files again; --geometry with that folder skips the training."
        )
    processes = results.study.estimator.processes
    numbers = list(range(1, processes.listed + 1))
    if coordinates is not None:
        numbers = _parse_coordinates(coordinates, processes.eigenvectors.shape[1])
    with staged(folder, EXPORT, overwrite=overwrite) as scratch:
        module = SlowCoordinates(results.study, [number - 1 for number in numbers])
        notes = _write(module, results, numbers, scratch)
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return module


def _parse_coordinates(coordinates: Sequence[int] | str, count: int) -> list[int]:
    """Parse the ``coordinates`` of ``export`` into numbers from 1 to ``count``, with no repeats."""
    numbers: list[int] = []
    for item in coordinates.split(",") if isinstance(coordinates, str) else np.ravel(coordinates):
        match = re.fullmatch(r"\s*(?:slow)?(\d+)(?:\s*[-–]\s*(\d+))?\s*", str(item))
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= count:
            numbers = []
            break
        numbers += range(first, last + 1)
    if not numbers:
        raise InputError(
            f"The analysis has the slow coordinates 1 to {count}, so {coordinates!r} cannot be "
            "exported. Give numbers among those, such as 1 or 1,2."
        )
    return list(dict.fromkeys(numbers))


def _write(
    module: SlowCoordinates, results: Results, numbers: list[int], folder: Path
) -> list[str]:
    """Write the files into an empty folder. Returns the warnings."""
    study = results.study
    described = dict(enumerate(results.process_descriptions, 1))
    descriptions = {number: described.get(number, "not described") for number in numbers}
    widths = _hill_widths(module, results)
    notes = []
    if not len(results.kinetics.timescales) and "Γ" not in study.evidence:
        notes.append(
            "The analysis has no timescale, so its first coordinate is not known to be slow."
        )
    columns = study.settings.columns
    unnamed = [name for name in columns if not _PLUMED_LABEL.fullmatch(name)]
    if unnamed:
        notes.append(f"PLUMED could not name the column {unnamed[0]!r}, so there is no plumed.dat.")
    else:
        script = plumed_input(module, study.reference, columns, descriptions, widths)
        (folder / "plumed.dat").write_text(script.text, encoding="utf-8")
        if script.longest_contact > _SAFE_CONTACT:
            notes.append(
                f"Parts of the selection are up to {script.longest_contact:.0f} Å apart. PLUMED "
                f"joins them only in a box more than {2 * script.longest_contact:.0f} Å wide."
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")  # it is still what engines load
        # Through memory, since torch aborts the process if its own write fails.
        (folder / "slow.pt").write_bytes(torch.jit.script(module).save_to_buffer())
    manifest = {
        "findings": [f"slow{number}: {text}." for number, text in descriptions.items()],
        "warnings": notes,
        "coordinates": numbers,
        "widths": widths.tolist(),
        "smooth": smooth_terms(module, study.reference),
    }
    EXPORT.write(folder, manifest)
    return notes


def _hill_widths(module: SlowCoordinates, results: Results) -> np.ndarray:
    """The metadynamics hill width of each smooth coordinate: half its narrowest state's spread."""
    ensemble = results.study.ensemble
    smooth = module.smooth(torch.from_numpy(results.study.reference.sample).double()).numpy()
    state = results.fit.assignment.state[ensemble.sample]
    variances = []
    for number in np.unique(state):
        values = smooth[state == number]
        weight = ensemble.sample_weight[state == number] + 1e-300
        variances.append(np.average((values - np.average(values, 0, weight)) ** 2, 0, weight))
    return np.maximum(np.min(variances, 0) ** 0.5 / 2, _LEAST_HILL_WIDTH * np.ptp(smooth, axis=0))
