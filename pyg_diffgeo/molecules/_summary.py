"""The one place where results become ``summary.json``."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pyg_diffgeo.io.formats import ANALYSIS
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.kinetics.partition import Partition
from pyg_diffgeo.kinetics.rates import Network
from pyg_diffgeo.kinetics.resampling import interval
from pyg_diffgeo.molecules import _findings, wording
from pyg_diffgeo.molecules._results import Results

Summary = dict[str, Any]
_MATRIX_LAG = 0.1  # of the slowest predicted timescale


def uncut(found: Results, features: dict[str, np.ndarray]) -> Summary:
    """All that does not depend on the states."""
    source, lag, dt = found.trajectory, found.pairs.lag, found.trajectory.dt
    survey, learned, window = found.survey, found.learned, found.trajectory.window
    times = survey.kinetics.timescales_frames if survey.kinetics else []
    predicted = (
        survey.prediction and found.clock and asdict(survey.prediction) | asdict(found.clock)
    )
    unordered = learned.objective == "igm" and not found.ordered
    excursions = [
        {"description": text, "stays": [_stay(features, *rows) for rows in stays]}
        for text, stays in zip(found.excursions, survey.excursions, strict=True)
    ]
    summary = dict.fromkeys(ANALYSIS.keys.split()) | {
        "timescales_ps": [dt * time for time in times] if dt else [],
        "timescales_frames": times,
        "predicted_timescales_ps": predicted["timescales"]
        if predicted and predicted["unit"] == "ps"
        else [],
        "kinetics": survey.kinetics and asdict(survey.kinetics),
        "prediction": predicted,
        "excursions": excursions,
        "surfaces": found.surfaces,
        "betti": found.betti,
        "scores": learned.scores and asdict(learned.scores),
        "objective": "igm, unordered" if unordered else learned.objective,
        "weighted": found.weighted,
        "effective_frames": effective_frames(survey.terrain.weight),
        "selection": source.selection,
        "select": source.select,
        "align": found.align,
        "columns": list(source.columns),
        "runs": [
            {"name": name, "frames": len(run)}
            for name, run in zip(source.names, source.runs, strict=True)
        ],
        "window": {"start": window.start, "stop": window.stop, "stride": window.stride},
        "atoms": len(source.molecule or ()),
        "frames": len(survey.terrain.weight),
        "dt_ps": dt,
        "lag_frames": lag,
        "lag_ps": dt and dt * lag,
        "units": learned.model and learned.model.info["units"],
        "seed": found.seed,
        "state_notes": [],
    }
    notes = [*source.warnings, *_findings.cautions(found, summary)]
    return summary | {"findings": _findings.findings(found), "warnings": notes}


def _stay(features: dict[str, np.ndarray], first: int, last: int) -> dict[str, int]:
    frames = features["frame"][[first, last]].tolist()
    return {"run": int(features["run"][first]), "first": frames[0], "last": frames[1]}


def supported(summary: Summary) -> tuple[list[float], int]:
    """The timescales that states may rest on, and the lag of measured ones."""
    if summary["prediction"]:
        return summary["prediction"]["timescales"], 0
    return summary["timescales_frames"], (summary["kinetics"] or summary)["lag_frames"]


def with_states(
    summary: Summary,
    found: Partition,
    places: list[dict[str, int]],
    states: list[str],
    processes: list[str],
) -> Summary:
    """``places`` has the run and frame of each kept frame. The last two are descriptions."""
    rates = found.network and _rates(summary, found.network, found.ends)
    check = {"chapman_kolmogorov": found.check and asdict(found.check)}
    return summary | {
        "kinetics": summary["kinetics"] and summary["kinetics"] | check,
        "processes": [{"description": text} for text in processes],
        "states": [
            {
                "description": text,
                "population": state.population,
                "population_interval": state.interval,
                "lower_bound": state.lower_bound,
                "sample": state.samples[0],
                **places[state.samples[0]],
                "structures": [{"sample": sample, **places[sample]} for sample in state.samples],
            }
            for state, text in zip(found.states, states, strict=True)
        ],
        "mfpt_ps": rates["mfpt"] if rates and rates["unit"] == "ps" else [],
        "rates": rates,
        "path_states": found.ends,
    }


def _rates(summary: Summary, network: Network, ends: list[int]) -> Summary:
    (times, steps), prediction = supported(summary), summary["prediction"]
    size = 1.0 if prediction else summary["dt_ps"] or 1.0
    lag = steps or float(f"{_MATRIX_LAG * times[0]:.0e}")
    samples = {
        "transition_matrix": network.transition_matrix(lag, stepwise=not prediction),
        "rate_matrix": network.rates() / size,
        "mfpt": network.passage_times() * size,
    }
    return {
        "unit": prediction["unit"] if prediction else "ps" if summary["dt_ps"] else "frames",
        "predicted": bool(prediction),
        "lag": lag * size,
        **{name: values[0].tolist() for name, values in samples.items()},
        **{f"{name}_intervals": interval(values).tolist() for name, values in samples.items()},
        "pathways": [*map(asdict, network.pathways(*ends))],
    }


def concluded(summary: Summary, channels: list[Summary], no_path: str | None) -> Summary:
    """With the sentences about the states, in place of those of an earlier cut."""
    summary = summary | {"channels": channels}
    (first, *rest), notes = (
        [text for text in summary[key] if text not in summary["state_notes"]]
        for key in ("findings", "warnings")
    )
    said = wording.findings(summary)
    doubted = wording.cautions(summary) + [
        f"There is no path between the main states. {no_path}"
    ] * bool(no_path)
    return summary | {
        "findings": [first, *said, *rest],
        "warnings": notes + doubted,
        "state_notes": said + doubted,
    }
