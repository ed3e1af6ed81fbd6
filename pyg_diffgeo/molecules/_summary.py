"""The one place where results become ``summary.json`` and ``features.npz``."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pyg_diffgeo.molecules._findings import cautions, findings
from pyg_diffgeo.molecules._results import Results


def features(found: Results) -> dict[str, np.ndarray]:
    last = {"weight": found.weight, "free_energy": found.survey.free_energy}
    return vars(found.features) | vars(found.survey.placement) | last


def summary(found: Results, units: str) -> dict[str, Any]:
    source, lag, dt = found.trajectory, found.pairs.lag, found.trajectory.dt
    times = found.kinetics.timescales_frames if found.kinetics else []
    runs = zip(source.names, source.runs, strict=True)
    unordered = found.objective == "igm" and not found.ordered
    return {
        "findings": findings(found),
        "warnings": [*source.warnings, *cautions(found), *found.notes],
        "timescales_ps": [dt * time for time in times] if dt else [],
        "timescales_frames": times,
        "kinetics": found.kinetics and asdict(found.kinetics),
        "states": [*map(asdict, found.survey.states)],
        "betti": found.betti,
        "scores": found.scores and asdict(found.scores),
        "objective": "igm, unordered" if unordered else found.objective,
        "weighted": found.weighted,
        "selection": source.selection,
        "select": source.select,
        "columns": list(source.columns),
        "runs": [{"name": name, "frames": len(run)} for name, run in runs],
        "atoms": len(source.molecule or ()),
        "frames": len(found.weight),
        "dt_ps": dt,
        "lag_frames": lag,
        "lag_ps": dt and dt * lag,
        "units": units,
        "seed": found.seed,
        "path_states": found.survey.ends,
    }
