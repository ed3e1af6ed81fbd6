"""The commands ``analyze`` and ``apply``."""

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
from pyg_diffgeo.cli._console import conclude, protect
from pyg_diffgeo.cli._saved import deliver, opened
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import staged
from pyg_diffgeo.io.formats import ANALYSIS, APPLIED
from pyg_diffgeo.io.tables import is_table, log_weights
from pyg_diffgeo.learn.features import is_fitted
from pyg_diffgeo.learn.training.checkpoints import Checkpoints
from pyg_diffgeo.molecules.analysis.geometry import IfTrained
from pyg_diffgeo.molecules.analysis.result import Analysis, results_of
from pyg_diffgeo.molecules.report.findings import novelty_warning
from pyg_diffgeo.molecules.report.phrases import percent
from pyg_diffgeo.series.clock import duration_ps
from pyg_diffgeo.series.frames import Frames

_CHECKPOINTS = "checkpoint"


@contextmanager
def _output(out: Path, entries: Sequence[str], overwrite: bool) -> Iterator[Path | None]:
    """Under ``torchrun`` only the first rank writes; the others get None."""
    if rank_and_world()[0]:
        yield None
    else:
        with staged(out, entries, overwrite) as scratch:
            yield scratch


@dataclass(frozen=True)
class Inputs:
    """The files of ``analyze`` or ``apply``, and how to read them."""

    files: Sequence[Path]
    top: Path | None
    select: str | None
    dt: str | None
    window: dict[str, Any] = field(default_factory=dict)
    log_weights: Path | None = None
    temperature: float | None = None
    calibrate: Sequence[Path] | None = None

    def weights(self) -> np.ndarray | None:
        tables = self.files if self.log_weights is None else [self.log_weights]
        if self.log_weights is None and self.temperature is None:
            return None
        if self.log_weights is None and not all(map(is_table, tables)):
            raise InputError("--temperature needs a bias. Name PLUMED's COLVAR with --log-weights.")
        logs = np.concatenate([log_weights(table, self.temperature) for table in tables])
        return np.exp(logs - logs[np.isfinite(logs)].max(initial=-np.inf))

    def calibration(self) -> molecules.Trajectory | None:
        """``--dt`` is for the main files, and serves these only if they have no step."""
        if not self.calibrate:
            return None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*no reliable time step")
            runs = molecules.read(list(self.calibrate), self.top, self.select)
        return runs if runs.dt or not self.dt else replace(runs, dt=duration_ps(self.dt, "dt"))


def analyze(inputs: Inputs, out: Path, overwrite: bool, options: dict[str, Any]) -> None:
    as_device(options["device"])
    with _output(out, ANALYSIS.entries, overwrite) as scratch:
        options |= {
            "weights": inputs.weights(),
            "calibration": inputs.calibration(),
            "progress": scratch is not None,
        }
        given = list(inputs.files), inputs.top, inputs.select, inputs.dt
        trajectory = molecules.read(*given, progress=options["progress"], **inputs.window)
        typer.echo(trajectory.selection, err=True)
        analysis = molecules.analyze(
            trajectory, checkpoint=IfTrained(out / _CHECKPOINTS), **options
        )
        if scratch is None:
            return
        deliver(analysis, scratch)
    Checkpoints(out / _CHECKPOINTS).discard()
    conclude(analysis.summary, f"Report: {(out / 'report.html').resolve()}")


def apply(
    folder: Path, inputs: Inputs, device: str, out: Path, overwrite: bool, exact: bool | None
) -> None:
    protect(out)
    analysis = opened(folder, device)
    settings = results_of(analysis).study.settings
    with _output(out, APPLIED.entries, overwrite) as scratch:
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
            and is_fitted(analysis.model, Frames(trajectory.runs), exact)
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
            notes.append("This is another molecule, so only Γ applies." + _transfer(analysis))
        runs = list(trajectory.names)
        summary = {"findings": findings, "warnings": notes, "runs": runs, "units": settings.units}
        np.savez(scratch / "features.npz", allow_pickle=False, **features)
        APPLIED.write(scratch, summary)
    conclude(summary, f"Features: {(out / 'features.npz').resolve()}")


def _transfer(analysis: Analysis) -> str:
    if analysis.model and analysis.model.info.get("pretrained"):
        return " For its own states and kinetics, analyse it."
    return (
        " Do not rely on it: this model has seen one molecule. Use analyze --geometry pretrained."
    )
