"""The commands that read trajectories: ``analyze`` and ``apply``."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from pyg_diffgeo import molecules
from pyg_diffgeo._inputs import as_device
from pyg_diffgeo._ranks import rank_and_world
from pyg_diffgeo.cli._console import conclude
from pyg_diffgeo.cli._saved import deliver, opened
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.io.folders import staged
from pyg_diffgeo.io.formats import ANALYSIS, APPLIED, MODEL, Format
from pyg_diffgeo.io.tables.columns import BIASED
from pyg_diffgeo.learn.features import uses_surrogate
from pyg_diffgeo.learn.model import is_untuned
from pyg_diffgeo.learn.training.checkpoints import Checkpoints
from pyg_diffgeo.molecules.analysis.geometry import IfTrained
from pyg_diffgeo.molecules.analysis.result import Analysis, results_of
from pyg_diffgeo.molecules.report.findings import novelty_warning
from pyg_diffgeo.molecules.report.phrases import percent
from pyg_diffgeo.molecules.reweighting.reading import WeightFiles
from pyg_diffgeo.molecules.reweighting.weights import Weights, reweighted
from pyg_diffgeo.series.clock import duration_ps
from pyg_diffgeo.series.frames import Frames

_CHECKPOINTS = "checkpoint"


@contextmanager
def _output(
    out: Path, kind: Format, inputs: Sequence[Path | None], *, overwrite: bool
) -> Iterator[Path | None]:
    """Under ``torchrun`` only the first rank writes; the others get None."""
    if rank_and_world()[0]:
        yield None
    else:
        with staged(out, kind, overwrite=overwrite, inputs=inputs) as scratch:
            yield scratch


@dataclass(frozen=True, kw_only=True)
class WeightOptions:
    """The options of ``analyze`` that are arguments of ``read_weights``."""

    tables: Sequence[Path] = ()
    temperature: float | None = None
    energy_unit: str | None = None
    column: str | None = None
    restraints: Path | None = None
    same_bias: bool = False

    def read(self, runs: Sequence[Path]) -> WeightFiles | None:
        """None if no option asks for weights."""
        if self == WeightOptions():
            return None
        return WeightFiles.read(
            runs,
            self.tables,
            temperature=self.temperature,
            energy_unit=self.energy_unit,
            column=self.column,
            restraints=self.restraints,
        )


@dataclass(frozen=True)
class Inputs:
    """The files of ``analyze`` or ``apply``, and how to read them."""

    files: Sequence[Path]
    top: Path | None
    select: str | None
    dt: str | None
    window: dict[str, Any] = field(default_factory=dict)
    weights: WeightOptions = field(default_factory=WeightOptions)
    calibrate: Sequence[Path] = ()

    @property
    def paths(self) -> list[Path | None]:
        """All the files that are named."""
        weights = [*self.weights.tables, self.weights.restraints]
        return [*self.files, self.top, *weights, *self.calibrate]

    def weighted_trajectory(self, *, progress: bool) -> tuple[molecules.Trajectory, Weights | None]:
        """The tables of weights are read first, since they are quicker to refuse."""
        tables = self.weights.read(self.files)
        with warnings.catch_warnings():
            if tables is not None:
                warnings.filterwarnings("ignore", f".*{BIASED}")
            trajectory = molecules.read(
                list(self.files), self.top, self.select, self.dt, progress=progress, **self.window
            )
        if tables is None:
            return trajectory, None
        weights = tables.matched(trajectory, same_bias=self.weights.same_bias)
        for note in weights.warnings:
            warnings.warn(note, DiffGeoWarning, stacklevel=1)
        return reweighted(trajectory, replace(weights, warnings=())), weights

    def calibration(self) -> molecules.Trajectory | None:
        """The runs of ``--calibrate``. ``--dt`` serves them only if they store no time step."""
        if not self.calibrate:
            return None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*no reliable time step")
            runs = molecules.read(list(self.calibrate), self.top, self.select)
        return runs if runs.dt or not self.dt else replace(runs, dt=duration_ps(self.dt, "dt"))


def analyze(inputs: Inputs, out: Path, overwrite: bool, options: dict[str, Any]) -> None:
    """Read the inputs, run ``molecules.analyze`` with the ``options``, and write its folder."""
    as_device(options["device"])
    geometry = Path(options["geometry"])
    model_files = [folder / MODEL.entries[-1] for folder in (geometry, geometry / "model")]
    with _output(out, ANALYSIS, [*inputs.paths, *model_files], overwrite=overwrite) as scratch:
        progress = scratch is not None
        calibration = inputs.calibration()
        trajectory, weights = inputs.weighted_trajectory(progress=progress)
        typer.echo(trajectory.selection, err=True)
        analysis = molecules.analyze(
            trajectory,
            weights=weights,
            calibration=calibration,
            checkpoint=IfTrained(out / _CHECKPOINTS),
            progress=progress,
            **options,
        )
        if scratch is None:
            return
        deliver(analysis, scratch)
    may_train = options["geometry"] in ("auto", "tune")
    if may_train and analysis.model and not is_untuned(analysis.model):
        Checkpoints(out / _CHECKPOINTS).discard()
    conclude(analysis.summary, f"Report: {(out / 'report.html').resolve()}")


def apply(
    folder: Path, inputs: Inputs, device: str, out: Path, overwrite: bool, exact: bool | None
) -> None:
    """Describe new runs by the analysis in ``folder``, and write their features."""
    with _output(out, APPLIED, inputs.paths, overwrite=overwrite) as scratch:
        analysis = opened(folder, device)
        settings = results_of(analysis).study.settings
        select = inputs.select or settings.select
        trajectory = molecules.read(
            list(inputs.files), inputs.top, select, inputs.dt, progress=scratch is not None
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*marked as novel")  # it is listed at the end
            features = analysis.apply(trajectory, exact_mobility=exact)
        if scratch is None:
            return
        findings = [f"Described {len(features['run'])} frames. {trajectory.selection}"]
        if (
            analysis.model
            and trajectory.molecule
            and uses_surrogate(analysis.model, Frames(trajectory.runs), exact)
        ):
            findings.append(
                "Most mobilities are fitted to a sample; --exact-mobility takes every frame."
            )
        notes = list(trajectory.warnings)
        if "state" in features:
            novel = features["novel"]
            counts = np.bincount(features["state"][~novel], minlength=len(analysis.kinetics.states))
            shares = ", ".join(map(percent, counts / len(novel)))
            findings.append(f"The states hold {shares} of them, and {novel.sum()} are novel.")
            notes += filter(None, [novelty_warning(features)])
        else:
            advice = _advice_on_another_molecule(analysis)
            notes.append(f"This is another molecule, so only Γ applies.{advice}")
        runs = list(trajectory.names)
        summary = {"findings": findings, "warnings": notes, "runs": runs, "units": settings.units}
        np.savez(scratch / "features.npz", allow_pickle=False, **features)
        APPLIED.write(scratch, summary)
    conclude(summary, f"Features: {(out / 'features.npz').resolve()}")


def _advice_on_another_molecule(analysis: Analysis) -> str:
    if analysis.model and analysis.model.info.get("pretrained"):
        return " For its own states and kinetics, analyse it."
    return (
        " Do not rely on it: this model has seen one molecule. Use analyze --geometry pretrained."
    )
