"""The ``pyg-diffgeo`` command: the arguments and the help of each sub-command.

The work is done in this package's other modules. They are imported only when a command runs, so
that ``--help`` answers at once.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

from pyg_diffgeo.cli._console import Commands, ManyAgainst, refusals

DEMO_MODEL = Path(__file__).parent / "demo_model"  # benchmarks/tune_demo.py trains it

app = typer.Typer(
    cls=Commands,
    help="Diffusion geometry of molecular trajectories and point clouds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Files = Annotated[list[Path], typer.Argument(help="Trajectory files or tables, one per run.")]
Saved = Annotated[Path, typer.Argument(help="The folder of an earlier analysis.")]
Top = Annotated[Path | None, typer.Option(help="Topology file (PDB, GRO, PSF, TPR...).")]
_SELECT = "Atoms in MDAnalysis syntax, or a table's columns. Default: the solute, without H."
_ATOMS = "Atoms in MDAnalysis syntax. Default: the solute, without H."
Select = Annotated[str | None, typer.Option("--select", "--columns", help=_SELECT)]
_GEOMETRY = (
    "auto takes the pretrained Γ, and tunes it only if it is poor here. tune always does. "
    "pretrained, or a saved folder, trains nothing. none skips Γ."
)
_WEIGHTS = (
    "A table with a column named weight or logweight, or with the bias of PLUMED or Colvars. Give "
    "one for all files, or repeat it for each."
)
_COLUMN = "The column of weights, log weights or bias, if its name does not show it."
_UNIT = "Of biases and force constants: kJ/mol or kcal/mol. Default: kJ/mol."
_RESTRAINTS = "Umbrella windows, a line each: its table, its centre, and k in ½k(x − centre)²."
_SAME_BIAS = "All runs had the same bias, apart from harmonic restraints."
_KELVIN = "In K. It turns the bias in --log-weights, or in the analysed tables, into weights."
_SURFACE = "Coordinates for a free energy, such as 'Ala2 phi,Ala2 psi'. May be repeated."
_ALIGN = "Atoms to superpose on, in MDAnalysis syntax. Default: all but ligands."
_WITHOUT = "A ligand, chain or domain in MDAnalysis syntax. Shows what changes without it."
_AGAINST = "Crystal structures, ensembles, trajectories or other conformations to compare with."
_AGAINST_TOP = "The topology of the trajectories in --against. Default: the structure."
_COORDINATES = "The slow coordinates to write, by number: 2, 1-3 or 1,4. Default: those listed."
_DEMO_STEPS = "Tune Γ now, for so many steps. Default: use a Γ that was tuned on these runs."
States = Annotated[
    int | None, typer.Option(help="Their number. Default: as many as have barriers.")
]
Step = Annotated[str | None, typer.Option(help="Time between frames, such as 1ps.")]
Out = Annotated[Path, typer.Option(help="Folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result there.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the training.")]
Steps = Annotated[int | None, typer.Option(min=1, help="The most optimiser steps to take.")]
Device = Annotated[str, typer.Option(help="Where the network runs, such as cpu or cuda.")]
_EXACT = "Factor Γ at every frame, or fit mobilities to a sample. Default: fit only long runs."
Exact = Annotated[bool | None, typer.Option("--exact-mobility/--fitted-mobility", help=_EXACT)]
End = Annotated[
    str, typer.Option(help="A state (0), a run and frame from 0 (2:150), or a structure file.")
]


@app.command()
def analyze(
    files: Files,
    out: Out,
    top: Top = None,
    select: Select = None,
    dt: Step = None,
    lag: Annotated[str, typer.Option(help="The step that Γ describes: 10ps, or frames.")] = "1",
    objective: Annotated[str, typer.Option(help="igm, rmm (no time order), or auto.")] = "auto",
    log_weights: Annotated[list[Path] | None, typer.Option(help=_WEIGHTS)] = None,
    seed: Seed = 0,
    steps: Steps = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    geometry: Annotated[str, typer.Option(help=_GEOMETRY)] = "auto",
    states: States = None,
    start: Annotated[str, typer.Option(help="Each file's first frame to read: 100, or 5ns.")] = "0",
    stop: Annotated[str | None, typer.Option(help="The first frame to leave out.")] = None,
    stride: Annotated[int, typer.Option(help="Read one frame in so many.")] = 1,
    align: Annotated[str | None, typer.Option(help=_ALIGN)] = None,
    side_chains: Annotated[
        bool, typer.Option("--side-chains", help="Seek slow motions in χ torsions too.")
    ] = False,
    surface: Annotated[list[str] | None, typer.Option(help=_SURFACE)] = None,
    temperature: Annotated[float | None, typer.Option(help=_KELVIN)] = None,
    unordered: Annotated[
        bool, typer.Option("--unordered", help="Ignore the order of the frames.")
    ] = False,
    calibrate: Annotated[
        list[Path] | None,
        typer.Option(help="A short unbiased run that calibrates predicted times. May be repeated."),
    ] = None,
    exact_mobility: Exact = None,
    energy_unit: Annotated[str | None, typer.Option(help=_UNIT)] = None,
    weight_column: Annotated[str | None, typer.Option(help=_COLUMN)] = None,
    restraints: Annotated[Path | None, typer.Option(help=_RESTRAINTS)] = None,
    same_bias: Annotated[bool, typer.Option("--same-bias", help=_SAME_BIAS)] = False,
) -> None:
    """Find a trajectory's slow motions, states, rates and paths, and learn its geometry."""
    with refusals():
        from pyg_diffgeo.cli import _trajectories

        options: dict[str, Any] = {
            "lag": lag,
            "objective": objective,
            "geometry": geometry,
            "seed": seed,
            "steps": steps,
            "device": device,
            "states": states,
            "align": align,
            "side_chains": side_chains,
            "surfaces": surface or (),
            "unordered": unordered,
            "exact_mobility": exact_mobility,
        }
        weights = _trajectories.WeightOptions(
            tables=tuple(log_weights or ()),
            temperature=temperature,
            energy_unit=energy_unit,
            column=weight_column,
            restraints=restraints,
            same_bias=same_bias,
        )
        window = {"start": start, "stop": stop, "stride": stride}
        inputs = _trajectories.Inputs(files, top, select, dt, window, weights, calibrate or ())
        _trajectories.analyze(inputs, out, overwrite, options)


@app.command(name="states")
def cut(
    analysis: Saved,
    out: Out,
    states: States = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Cut a saved analysis into another number of states, with no training."""
    with refusals():
        from pyg_diffgeo.cli import _saved

        _saved.cut(analysis, states, device, out, overwrite)


@app.command()
def compare(
    analyses: Annotated[list[Path], typer.Argument(help="Folders of one molecule or its mutants.")],
    out: Out,
    overwrite: Overwrite = False,
) -> None:
    """Give several analyses shared states, and find their differences by residue."""
    with refusals():
        from pyg_diffgeo.cli import _saved

        _saved.compare(analyses, out, overwrite)


@app.command()
def export(
    analysis: Saved,
    out: Out,
    overwrite: Overwrite = False,
    coordinates: Annotated[str | None, typer.Option(help=_COORDINATES)] = None,
) -> None:
    """Write the slow coordinates for PLUMED, and as TorchScript."""
    with refusals():
        from pyg_diffgeo.cli import _saved

        _saved.export(analysis, coordinates, out, overwrite)


@app.command(cls=ManyAgainst)
def flex(
    structures: Annotated[list[Path], typer.Argument(help="PDB or mmCIF files.")],
    out: Out,
    select: Annotated[str | None, typer.Option(help=_ATOMS)] = None,
    lag: Annotated[
        str | None, typer.Option(help="The time over which motions count. Default: 2ns.")
    ] = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    samples: Annotated[int, typer.Option(min=0, help="Write so many conformations.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the samples.")] = 0,
    without: Annotated[str | None, typer.Option(help=_WITHOUT)] = None,
    against: Annotated[list[Path] | None, typer.Option(help=_AGAINST)] = None,
    top: Annotated[Path | None, typer.Option(help=_AGAINST_TOP)] = None,
    assembly: Annotated[
        bool, typer.Option("--assembly", help="Build the file's first biological assembly.")
    ] = False,
) -> None:
    """Predict RMSF, modes, couplings and ensembles from single structures."""
    with refusals():
        from pyg_diffgeo.cli import _flex

        options = _flex.Options(
            select=select, without=without, against=against or (), top=top, assembly=assembly
        )
        _flex.flex(
            structures, options, lag=lag, samples=samples, seed=seed, device=device, out=out,
            overwrite=overwrite,
        )  # fmt: skip


@app.command()
def morph(
    start: Annotated[Path, typer.Argument(help="A PDB or mmCIF file.")],
    end: Annotated[Path, typer.Argument(help="Another structure of the same protein.")],
    out: Out,
    select: Annotated[str | None, typer.Option(help=_ATOMS)] = None,
    count: Annotated[int, typer.Option(min=2, help="Frames, with the two ends.")] = 40,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Make a path of valid conformations between two structures."""
    with refusals():
        from pyg_diffgeo.cli import _flex

        _flex.morph(start, end, select, count, device, out, overwrite)


@app.command()
def demo(
    out: Out = Path("pyg-diffgeo-demo"),
    seed: Seed = 0,
    steps: Annotated[int | None, typer.Option(min=1, help=_DEMO_STEPS)] = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Analyse the bundled alanine dipeptide trajectory."""
    from pyg_diffgeo.datasets import alanine_dipeptide

    files, top = alanine_dipeptide()
    geometry = "tune"
    if steps is None:
        geometry = str(DEMO_MODEL)
        typer.echo("Γ was tuned on these runs beforehand. To tune it now, give --steps.", err=True)
    analyze(
        files, out, top, geometry=geometry, seed=seed, steps=steps, device=device,
        overwrite=overwrite, exact_mobility=False,
    )  # fmt: skip


@app.command()
def inspect(files: Files, top: Top = None, select: Select = None, dt: Step = None) -> None:
    """Say what would be read, and what an analysis would need."""
    with refusals():
        from pyg_diffgeo.cli import _inspect

        _inspect.inspect(files, top, select, dt)


@app.command()
def path(
    analysis: Saved,
    start: End,
    end: End,
    out: Out,
    count: Annotated[int, typer.Option(min=3, help="Steps along the path.")] = 40,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Find the transition path between any two ends, from a saved analysis."""
    with refusals():
        from pyg_diffgeo.cli import _saved

        _saved.path(analysis, start, end, count, device, out, overwrite)


@app.command()
def apply(
    analysis: Saved,
    files: Files,
    out: Out,
    top: Top = None,
    select: Select = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    exact_mobility: Exact = None,
    dt: Step = None,
) -> None:
    """Describe new runs by a saved analysis, with no training."""
    with refusals():
        from pyg_diffgeo.cli import _trajectories

        inputs = _trajectories.Inputs(files, top, select, dt)
        _trajectories.apply(analysis, inputs, device, out, overwrite, exact_mobility)


@app.command()
def cloud(
    file: Annotated[
        Path, typer.Argument(help="An OBJ, PLY, OFF or STL file, or a table of points.")
    ],
    out: Out = Path("pyg-diffgeo-cloud"),
    columns: Annotated[
        str | None, typer.Option(help="Names, or numbers from 1, with commas.")
    ] = None,
    dim: Annotated[int | None, typer.Option(min=1, help="The dimension, if it is known.")] = None,
    landmarks: Annotated[
        int | None, typer.Option(min=1, help="Fix the resolution of the topology.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the dimension, spectrum, curvature and topology of a point cloud or a mesh."""
    with refusals():
        from pyg_diffgeo.cli import _cloud

        _cloud.cloud(file, columns, dim, landmarks, out, overwrite)
