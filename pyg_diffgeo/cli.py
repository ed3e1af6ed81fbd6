"""The ``pyg-diffgeo`` command. Heavy imports wait until a command runs."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pyg_diffgeo._folders import staged
from pyg_diffgeo.errors import DiffGeoError, DiffGeoWarning

_DEMO_STEPS = 500  # a third of a full training, and enough to beat the baselines

app = typer.Typer(
    help="Diffusion geometry of molecular trajectories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path, typer.Option(help="Folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result there.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the training.")]
Steps = Annotated[int | None, typer.Option(min=1, help="The most optimiser steps to take.")]
Device = Annotated[str, typer.Option(help="Where to train, such as cpu or cuda.")]


@app.command()
def analyze(
    files: Annotated[list[Path], typer.Argument(help="Trajectory files, one per run.")],
    out: Out,
    top: Annotated[Path | None, typer.Option(help="Topology file (PDB, GRO, PSF, TPR...).")] = None,
    select: Annotated[
        str | None,
        typer.Option(help="Atoms, in MDAnalysis syntax. Default: the solute, without H."),
    ] = None,
    dt: Annotated[str | None, typer.Option(help="Time between frames, such as 1ps.")] = None,
    lag: Annotated[str, typer.Option(help="The step that Γ describes: 10ps, or frames.")] = "1",
    seed: Seed = 0,
    steps: Steps = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Learn the geometry of a trajectory, and write a model, features and a report."""
    with _refusals():
        options = {"lag": lag, "seed": seed, "steps": steps, "device": device}
        _analyze(files, top, select, dt, out, overwrite, options)


@app.command()
def demo(
    out: Out = Path("pyg-diffgeo-demo"),
    seed: Seed = 0,
    steps: Steps = _DEMO_STEPS,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Analyse the bundled alanine dipeptide trajectory."""
    from pyg_diffgeo.datasets import alanine_dipeptide

    with _refusals():
        options = {"seed": seed, "steps": steps, "device": device}
        _analyze(*alanine_dipeptide(), None, None, out, overwrite, options)


def _analyze(
    files: Sequence[Path],
    top: Path | None,
    select: str | None,
    dt: str | None,
    out: Path,
    overwrite: bool,
    options: dict[str, Any],
) -> None:
    from pyg_diffgeo import molecules, plot
    from pyg_diffgeo.molecules.analysis import ENTRIES, write_files

    with staged(out, ENTRIES, overwrite) as scratch:
        trajectory = molecules.read(list(files), top, select, dt, progress=True)
        typer.echo(trajectory.selection, err=True)
        analysis = molecules.analyze(trajectory, **options)
        write_files(analysis, scratch)
        plot.report(analysis, scratch / "report.html")
    _conclude(analysis.summary, out)


def _conclude(summary: dict[str, Any], out: Path) -> None:
    for title in ("findings", "warnings"):
        if summary[title]:
            typer.secho(f"\n{title.capitalize()}", bold=True)
        for text in summary[title]:
            typer.echo(textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  "))
    typer.echo(f"\nReport: {(out / 'report.html').resolve()}")


@contextmanager
def _refusals() -> Iterator[None]:
    """Show warnings as they come, and a refusal as one message with exit status 1."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", DiffGeoWarning)
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            yield
        except (DiffGeoError, OSError) as error:
            typer.secho(f"Error: {error}", fg="red", err=True)
            raise typer.Exit(1) from None
