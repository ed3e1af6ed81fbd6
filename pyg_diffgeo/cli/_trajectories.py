"""The commands ``analyze``, ``path`` and ``apply``."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import typer

from pyg_diffgeo import molecules, plot
from pyg_diffgeo._inputs import as_device
from pyg_diffgeo.cli._console import conclude
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import staged
from pyg_diffgeo.io.formats import ANALYSIS, APPLIED
from pyg_diffgeo.io.tables import last_column
from pyg_diffgeo.molecules.analysis import Analysis, End
from pyg_diffgeo.molecules.files import write, write_path

_CHECKPOINTS = "checkpoint"


@contextmanager
def _output(out: Path, entries: Sequence[str], overwrite: bool) -> Iterator[Path | None]:
    """Under ``torchrun`` only the first rank writes; the others get None."""
    if os.environ.get("RANK", "0") != "0":
        yield None
    else:
        with staged(out, entries, overwrite) as scratch:
            yield scratch


def analyze(
    files: Sequence[Path],
    top: Path | None,
    select: str | None,
    dt: str | None,
    log_weights: Path | None,
    out: Path,
    overwrite: bool,
    options: dict[str, Any],
) -> None:
    as_device(options["device"])
    with _output(out, ANALYSIS.entries, overwrite) as scratch:
        if log_weights is not None:
            logs = last_column(log_weights)
            options["weights"] = np.exp(logs - logs.max())
        trajectory = molecules.read(list(files), top, select, dt, progress=scratch is not None)
        typer.echo(trajectory.selection, err=True)
        analysis = molecules.analyze(
            trajectory, checkpoint=out / _CHECKPOINTS, progress=scratch is not None, **options
        )
        if scratch is None:
            return
        write(analysis, scratch)
        plot.report(analysis, scratch / "report.html")
    shutil.rmtree(out / _CHECKPOINTS, ignore_errors=True)
    conclude(analysis.summary, f"Report: {(out / 'report.html').resolve()}")


def _open(folder: Path, device: str, out: Path) -> Analysis:
    if (out / "model").exists() and (out / "landscape.npz").exists():
        raise InputError(f"{out} holds an analysis, which this would damage. Choose another --out.")
    analysis = Analysis.load(folder)
    analysis.model.to(as_device(device))
    return analysis


def path(
    folder: Path, start: str, end: str, count: int, device: str, out: Path, overwrite: bool
) -> None:
    analysis = _open(folder, device, out)
    with staged(out, ("path.pdb", "path.csv"), overwrite) as scratch:
        found = analysis.path(_end(start, analysis), _end(end, analysis), count)
        write_path(analysis, found, scratch / "path")
    typer.echo(f"The path climbs {found.free_energy.max() - found.free_energy[0]:.1f} kT.")
    typer.echo(f"Path: {(out / ('path.pdb' if analysis.model.molecule else 'path.csv')).resolve()}")


def _end(text: str, analysis: Analysis) -> End:
    if match := re.fullmatch(r"(\d+)(?::(\d+))?", text):
        return int(match[1]) if match[2] is None else (int(match[1]), int(match[2]))
    given = molecules.read(Path(text), select=analysis.summary["select"], dt=1)
    molecule = analysis.model.molecule
    if molecule is None or given.molecule is None or given.molecule.names != molecule.names:
        raise InputError(
            f"{text} does not hold the analysed atoms in their order. {given.selection}"
        )
    return given.runs[0][0]


def apply(
    folder: Path,
    files: Sequence[Path],
    top: Path | None,
    select: str | None,
    device: str,
    out: Path,
    overwrite: bool,
) -> None:
    analysis = _open(folder, device, out)
    with _output(out, APPLIED.entries, overwrite) as scratch:
        trajectory = molecules.read(
            list(files), top, select or analysis.summary["select"], progress=scratch is not None
        )
        features = analysis.apply(trajectory)
        if scratch is None:
            return
        findings = [f"Described {len(features['run'])} frames. {trajectory.selection}"]
        notes = list(trajectory.warnings)
        if "state" in features:
            shares = np.bincount(
                features["state"], minlength=len(analysis.summary["states"])
            ) / len(features["state"])
            findings.append(
                f"The states hold {', '.join(f'{share:.0%}' for share in shares)} of them."
            )
        else:
            notes.append("This is another molecule, so only Γ applies." + _transfer(analysis))
        runs, units = list(trajectory.names), analysis.summary["units"]
        summary = {"findings": findings, "warnings": notes, "runs": runs, "units": units}
        np.savez(scratch / "features.npz", allow_pickle=False, **features)
        APPLIED.write(scratch, summary)
    conclude(summary, f"Features: {(out / 'features.npz').resolve()}")


def _transfer(analysis: Analysis) -> str:
    if analysis.model.info.get("pretrained"):
        return " For its own states and kinetics, analyse it."
    return (
        " Do not rely on it: this model has seen one molecule. Use analyze --geometry pretrained."
    )
