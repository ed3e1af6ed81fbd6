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
    target = as_device(device)
    analysis = Analysis.load(folder)
    if analysis.model is not None:
        analysis.model.to(target)
    return analysis


def deliver(analysis: Analysis, scratch: Path) -> None:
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
        found = molecules.compare(list(folders))
        comparison.write(found, scratch)
        plot.report(found, scratch / "report.html")
    conclude(found.summary, f"Report: {(out / 'report.html').resolve()}")


def export(folder: Path, coordinates: str | None, out: Path, overwrite: bool) -> None:
    molecules.export(Analysis.load(folder), out, overwrite, coordinates=coordinates)
    written = (str((out / name).resolve()) for name in EXPORT.entries[:2] if (out / name).exists())
    conclude(EXPORT.read(out) | {"warnings": []}, f"Written: {', '.join(written)}")


def path(
    folder: Path, start: str, end: str, count: int, device: str, out: Path, overwrite: bool
) -> None:
    with staged(out, PATH, overwrite=overwrite, inputs=[start, end]) as scratch:
        analysis = opened(folder, device)
        found = analysis.paths(_end(start, analysis), _end(end, analysis), count)
        saving.write_paths(results_of(analysis), found, scratch)
        PATH.write(scratch, {"start": start, "end": end, "shares": [each.share for each in found]})
    for number, each in enumerate(found):
        name = f"That of channels/path_{number + 1}" if number else "The path"
        share = f", with {phrases.percent(each.share or 0)} of the flux," if len(found) > 1 else ""
        typer.echo(f"{name}{share} {phrases.climb(each)}.")
    typer.echo(f"Path: {(out / ('path.pdb' if analysis.molecule else 'path.csv')).resolve()}")


def _end(text: str, analysis: Analysis) -> End:
    if match := re.fullmatch(r"(\d+)(?::(\d+))?", text):
        return int(match[1]) if match[2] is None else (int(match[1]), int(match[2]))
    given = molecules.read(Path(text), select=results_of(analysis).study.settings.select, dt=1)
    molecule = analysis.molecule
    if molecule is None or given.molecule is None or given.molecule.names != molecule.names:
        raise InputError(
            f"{text} does not hold the analysed atoms in their order. {given.selection}"
        )
    return given.runs[0][0]
