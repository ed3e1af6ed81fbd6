"""The commands on single structures: ``flex`` and ``morph``."""

from collections.abc import Sequence
from pathlib import Path

import typer

from pyg_diffgeo import molecules, plot
from pyg_diffgeo._inputs import as_device
from pyg_diffgeo.cli._console import conclude
from pyg_diffgeo.io.folders import check_output, staged
from pyg_diffgeo.io.formats import FLEXIBILITY, MORPH
from pyg_diffgeo.molecules.flex import saving
from pyg_diffgeo.molecules.flex.inputs import Options, read_request
from pyg_diffgeo.molecules.flex.prediction import LAG, predict
from pyg_diffgeo.molecules.morphing.result import write as write_morph
from pyg_diffgeo.series.clock import duration_ps


def flex(
    files: Sequence[Path],
    options: Options,
    *,
    lag: str | None,
    samples: int,
    seed: int,
    device: str,
    out: Path,
    overwrite: bool,
) -> None:
    """Several structures get a folder each. All are checked before any is computed."""
    lag_ps = duration_ps(lag or LAG, "--lag")
    target = as_device(device)
    folders = [out / name for name in _names(files)] if len(files) > 1 else [out]
    inputs = [*files, *options.against, options.top]
    for folder in folders:
        check_output(folder, FLEXIBILITY, overwrite=overwrite, inputs=inputs)
    requests = [read_request(file, options, progress=True) for file in files]
    for request in requests:
        saving.check_samples(samples, "--samples", len(request.structure.atoms))
    for request, folder in zip(requests, folders, strict=True):
        typer.echo(f"{request.structure.name}: {request.structure.selection}", err=True)
        with staged(folder, FLEXIBILITY, overwrite=overwrite, inputs=inputs) as scratch:
            result = predict(request, lag_ps, target, progress=True)
            saving.write(result, scratch, samples, seed, progress=True)
            plot.report(result, scratch / "report.html")
        conclude(result.summary, f"Report: {(folder / 'report.html').resolve()}")


def morph(
    start: Path, end: Path, select: str | None, count: int, device: str, out: Path, overwrite: bool
) -> None:
    as_device(device)
    with staged(out, MORPH, overwrite=overwrite, inputs=[start, end]) as scratch:
        result = molecules.morph(start, end, select, count, device=device, progress=True)
        write_morph(result, scratch)
        plot.report(result, scratch / "report.html")
    conclude(result.summary, f"Report: {(out / 'report.html').resolve()}")


def _names(files: Sequence[Path]) -> list[str]:
    """The files' stems, numbered if two are alike."""
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    alike = len({stem.casefold() for stem in stems}) < len(stems)
    return [f"{number}-{stem}" if alike else stem for number, stem in enumerate(stems, 1)]
