"""The commands that need only saved analyses: ``states``, ``path``, ``compare`` and ``export``."""

import re
from collections.abc import Sequence
from pathlib import Path

import typer

from pyg_diffgeo import molecules, plot
from pyg_diffgeo._inputs import as_device
from pyg_diffgeo.cli._console import conclude
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import staged
from pyg_diffgeo.io.formats import ANALYSIS, COMPARISON, EXPORT, PATH
from pyg_diffgeo.molecules.analysis import saving
from pyg_diffgeo.molecules.analysis.result import Analysis, End, results_of
from pyg_diffgeo.molecules.comparing import comparison
from pyg_diffgeo.molecules.report import phrases


def opened(folder: Path, device: str) -> Analysis:
    """Load an analysis, with its network on the device."""
    target = as_device(device)
    analysis = Analysis.load(folder)
    if analysis.model is not None:
        analysis.model.to(target)
    return analysis


def deliver(analysis: Analysis, scratch: Path) -> None:
    """Write an analysis and its report into a staged folder."""
    saving.write(analysis, results_of(analysis), scratch)
    plot.report(analysis, scratch / "report.html")


def cut(folder: Path, count: int | None, device: str, out: Path, overwrite: bool) -> None:
    """``out`` may be ``folder`` itself: the new cut holds all that the analysis found."""
    with staged(out, ANALYSIS, overwrite=overwrite) as scratch:
        analysis = opened(folder, device).with_states(count)
        deliver(analysis, scratch)
    conclude(analysis.summary, f"Report: {(out / 'report.html').resolve()}")


def compare(folders: Sequence[Path], out: Path, overwrite: bool) -> None:
    with staged(out, COMPARISON, overwrite=overwrite) as scratch:
        result = molecules.compare(list(folders))
        comparison.write(result, scratch)
        plot.report(result, scratch / "report.html")
    conclude(result.summary, f"Report: {(out / 'report.html').resolve()}")


def export(folder: Path, coordinates: str | None, out: Path, overwrite: bool) -> None:
    molecules.export(Analysis.load(folder), out, overwrite, coordinates=coordinates)
    written = (str((out / name).resolve()) for name in EXPORT.entries[:2] if (out / name).exists())
    conclude(EXPORT.read(out) | {"warnings": []}, f"Written: {', '.join(written)}")


def path(
    folder: Path, start: str, end: str, count: int, device: str, out: Path, overwrite: bool
) -> None:
    with staged(out, PATH, overwrite=overwrite, inputs=[start, end]) as scratch:
        analysis = opened(folder, device)
        paths = analysis.paths(_end(start, analysis), _end(end, analysis), count)
        saving.write_paths(results_of(analysis), paths, scratch)
        PATH.write(scratch, {"start": start, "end": end, "shares": [way.share for way in paths]})
    for number, way in enumerate(paths):
        name = f"That of channels/path_{number + 1}" if number else "The path"
        share = f", with {phrases.percent(way.share or 0)} of the flux," if len(paths) > 1 else ""
        typer.echo(f"{name}{share} {phrases.climb(way)}.")
    typer.echo(f"Path: {(out / ('path.pdb' if analysis.molecule else 'path.csv')).resolve()}")


def _end(text: str, analysis: Analysis) -> End:
    """The end of a path as typed: a state, ``run:frame``, or a structure file."""
    if match := re.fullmatch(r"(\d+)(?::(\d+))?", text):
        return int(match[1]) if match[2] is None else (int(match[1]), int(match[2]))
    structure = molecules.read(Path(text), select=results_of(analysis).study.settings.select, dt=1)
    molecule = analysis.molecule
    if molecule is None or structure.molecule is None or structure.molecule.names != molecule.names:
        raise InputError(
            f"{text} does not hold the analysed atoms in their order. {structure.selection}"
        )
    return structure.runs[0][0]
