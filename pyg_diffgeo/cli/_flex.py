"""The command ``flex``."""

from collections.abc import Sequence
from pathlib import Path

import typer

from pyg_diffgeo import plot
from pyg_diffgeo._inputs import as_device
from pyg_diffgeo.cli._console import conclude
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import check_free, staged
from pyg_diffgeo.io.formats import FLEXIBILITY
from pyg_diffgeo.molecules.flex import LAG, checked, predict, write
from pyg_diffgeo.series.clock import duration_ps


def flex(
    files: Sequence[Path],
    select: str | None,
    lag: str | None,
    device: str,
    out: Path,
    overwrite: bool,
) -> None:
    """Several structures get a folder each. All are checked before any is computed."""
    time, where = duration_ps(lag or LAG, "--lag"), as_device(device)
    folders = [out / name for name in _names(files)] if len(files) > 1 else [out]
    inputs = {file.resolve() for file in files}
    for folder in folders:
        if (folder / "features.npz").exists():
            raise InputError(
                f"{folder} holds an analysis, which this would damage. Choose another --out."
            )
        if any((folder / name).resolve() in inputs for name in FLEXIBILITY.entries):
            raise InputError(f"A result in {folder} would replace its input. Choose another --out.")
        check_free(folder, FLEXIBILITY.entries, overwrite)
    for structure, folder in zip([checked(file, select) for file in files], folders, strict=True):
        typer.echo(f"{structure.name}: {structure.selection}", err=True)
        with staged(folder, FLEXIBILITY.entries, overwrite) as scratch:
            found = predict(structure, time, where, progress=True)
            write(found, scratch)
            plot.report(found, scratch / "report.html")
        conclude(found.summary, f"Report: {(folder / 'report.html').resolve()}")


def _names(files: Sequence[Path]) -> list[str]:
    """The files' stems, numbered if two are alike."""
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    alike = len({stem.casefold() for stem in stems}) < len(stems)
    return [f"{number}-{stem}" if alike else stem for number, stem in enumerate(stems, 1)]
