"""Slow coordinates for a simulation engine."""

import re
import warnings

import numpy as np
import torch

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import EXPORT
from pyg_diffgeo.molecules import _plumed, _summary
from pyg_diffgeo.molecules._slow_module import SlowCoordinates, smooth_terms
from pyg_diffgeo.molecules.analysis import Analysis


def export(analysis: Analysis, folder: PathLike, overwrite: bool = False) -> torch.nn.Module:
    """Write the slow coordinates as ``plumed.dat``, and as TorchScript in ``slow.pt``.

    The module, which is also returned, is differentiable. It takes whole conformations ``[frames,
    atoms, 3]`` in Å, of the analysed atoms or of all in the topology, or else a table's rows. Its
    method ``smooth`` gives a likeness of each coordinate that is fit for a bias.
    """
    kept, summary = analysis._atlas, analysis.summary
    if kept.molecule is not None and (len(kept.projection.atoms) or kept.indices is None):
        raise InputError(
            "This analysis does not know its atoms' numbers in the topology, as in a folder of "
            "format 1. Analyse the files again; --geometry with that folder skips the training."
        )
    count, rows = max(len(_summary.supported(summary)[0]), 1), analysis.kept_frames
    module = SlowCoordinates(kept, count, analysis.features["slow"][rows].astype(float))
    smooth, state = (
        module.smooth(torch.from_numpy(kept.sample).double()).numpy(),
        analysis.features["state"][rows],
    )
    weight = analysis._terrain.kept_weight + 1e-300
    spreads = [
        np.cov(smooth[state == s].T, aweights=weight[state == s], ddof=0)
        .reshape(count, -1)
        .diagonal()
        for s in np.unique(state)
    ]
    widths = np.maximum(np.min(spreads, 0) ** 0.5 / 2, 1e-3 * np.ptp(smooth, axis=0))
    names = [process["description"] for process in summary["processes"][:count]] or [
        "not described"
    ] * count
    notes = (
        []
        if summary["rates"] or summary["timescales_frames"]
        else ["The analysis has no timescale, so its first coordinate is not known to be slow."]
    )
    odd = [
        name
        for name in summary["columns"]
        if not re.fullmatch(r"(cos |sin )?[A-Za-z][\w.-]*", name, re.ASCII)
    ]
    notes += [
        f"PLUMED could not name the column {name!r}, so there is no plumed.dat." for name in odd[:1]
    ]
    with staged(folder, EXPORT.entries, overwrite) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")  # it is still what engines load
        torch.jit.script(module).save(str(scratch / "slow.pt"))
        if not odd:
            text = _plumed.script(module, kept, summary["columns"], names, widths)
            (scratch / "plumed.dat").write_text(text, encoding="utf-8")
        findings = [f"slow{number}: {name}." for number, name in enumerate(names, 1)]
        EXPORT.write(
            scratch,
            {
                "findings": findings,
                "warnings": notes,
                "widths": widths.tolist(),
                "smooth": smooth_terms(module, kept),
            },
        )
    for note in notes:
        warnings.warn(note, DiffGeoWarning, stacklevel=2)
    return module
