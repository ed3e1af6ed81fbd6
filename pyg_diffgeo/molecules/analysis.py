"""The whole job: from a trajectory to a trained, scored Γ and features of every frame."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree

from pyg_diffgeo._folders import PathLike, staged, write_manifest
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn._objectives import LaggedPairs, spaced
from pyg_diffgeo.learn.fitting import describe_time, fit_pairs
from pyg_diffgeo.metric._rigid import superpose
from pyg_diffgeo.molecules import _clock, _features, _scores
from pyg_diffgeo.molecules.reading import Trajectory

FORMAT_VERSION = 1
ENTRIES = ("model", "features.npz", "report.html", "summary.json")

_TEST_SHARE = 0.1  # of the pairs, for the scores alone: early stopping never sees them
_VALIDATION_SHARE = 0.05
_LEAST_PAIRS = 10  # fewer leave nothing to validate or to score on
_FEW_PAIRS = 1000  # below this the scores rest on under 100 pairs


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """What :func:`analyze` found. ``docs/file-formats.md`` lists the keys.

    Attributes:
        model: the trained Γ_θ.
        features: the arrays of ``features.npz``.
        summary: the content of ``summary.json``.
    """

    model: LearnedCometric
    features: dict[str, np.ndarray]
    summary: dict[str, Any]

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the model, features and summary. ``pdg.plot.report`` adds the page."""
        with staged(folder, ENTRIES, overwrite) as scratch:
            write_files(self, scratch)


def write_files(analysis: Analysis, folder: Path) -> None:
    """Write an analysis into an empty folder."""
    analysis.model.save(folder / "model")
    np.savez(folder / "features.npz", allow_pickle=False, **analysis.features)
    write_manifest(folder / "summary.json", "analysis", FORMAT_VERSION, analysis.summary)


def analyze(
    trajectory: Trajectory,
    lag: int | str = 1,
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = True,
) -> Analysis:
    """Train Γ_θ on a trajectory, score it on held-out time blocks, and describe every frame.

    Args:
        trajectory: from :func:`read`.
        lag: the step that Γ describes, in frames or as text such as ``"10ps"``.
        steps: the most optimiser steps to take.
        seed: fixes the training.
        device: where to train.
        progress: show progress on standard error.
    """
    dt, molecule = trajectory.dt, trajectory.molecule
    frames_apart = _clock.lag_frames(lag, dt)
    pairs = LaggedPairs.of(trajectory.runs, frames_apart, dt or 1.0, rigid=True)
    notes = [*trajectory.warnings, *_sampling_notes(trajectory, pairs)]
    known, test = pairs.split(_TEST_SHARE)
    training, validation = known.split(_VALIDATION_SHARE)
    model = fit_pairs(
        training, validation, molecule, steps=steps, seed=seed, device=device, progress=progress
    )
    model.info |= describe_time(frames_apart, dt, True) | {"selection": trajectory.selection}
    scores = _scores.held_out_scores(model, known, test, progress)
    reference, axes = _features.map_axes(pairs.frames)
    features = _features.frame_features(model, pairs.frames, reference, axes, progress)
    typical = pairs.frames.take(np.array([_most_typical(features["map"])]))
    features["structure"] = superpose(typical, reference)[0].float().numpy()
    summary = {
        "findings": _findings(model, scores, features),
        "warnings": notes + _score_notes(scores),
        "selection": trajectory.selection,
        "runs": [
            {"name": name, "frames": len(run)}
            for name, run in zip(trajectory.names, trajectory.runs, strict=True)
        ],
        "atoms": len(molecule),
        "frames": len(pairs.frames),
        "dt_ps": dt,
        "lag_frames": frames_apart,
        "lag_ps": dt and dt * frames_apart,
        "units": model.info["units"],
        "seed": seed,
        "scores": scores,
    }
    return Analysis(model, features, summary)


def _sampling_notes(trajectory: Trajectory, pairs: LaggedPairs) -> list[str]:
    if len(pairs) < _LEAST_PAIRS:
        raise InputError(
            f"There are {len(pairs)} pairs of frames {pairs.lag} apart, and at least "
            f"{_LEAST_PAIRS} are needed. Give longer runs or a shorter lag."
        )
    notes = [
        f"{name} has {len(run)} frames, too few for the lag of {pairs.lag}; it gives no pairs."
        for name, run in zip(trajectory.names, trajectory.runs, strict=True)
        if len(run) <= pairs.lag
    ]
    if len(pairs) < _FEW_PAIRS:
        notes.append(f"There are only {len(pairs)} pairs of frames, so Γ and its scores are rough.")
    return notes


def _score_notes(scores: dict[str, Any]) -> list[str]:
    return [
        f"The {name} baseline has a better held-out {label} than the learned Γ. More frames or "
        "more training steps may help."
        for name in ("constant", "kernel")
        for key, label, sign in (("explained", "explained share", 1), ("nll", "NLL", -1))
        if sign * scores[name][key] > sign * scores["learned"][key]
    ]


def _most_typical(points: np.ndarray) -> int:
    """A frame in the most crowded part of the map."""
    sample = spaced(len(points), 4000)
    reach = cKDTree(points[sample]).query(points[sample], [max(2, len(sample) // 50)])[0]
    return int(sample[reach.argmin()])


def _findings(
    model: LearnedCometric, scores: dict[str, Any], features: dict[str, np.ndarray]
) -> list[str]:
    molecule, units = model.molecule, model.info["units"]
    assert molecule is not None
    learned, kernel, constant = scores["learned"], scores["kernel"], scores["constant"]
    by_atom = features["atom_mobility"].mean(0)
    atom = int(by_atom.argmax())
    low, high = np.quantile(features["mobility"], [0.05, 0.95])
    return [
        f"On held-out steps the learned Γ explains {learned['explained']:.1%} of the variation; "
        f"the best kernel explains {kernel['explained']:.1%} and a constant matrix "
        f"{constant['explained']:.1%}. Their NLLs are {learned['nll']:.1f}, {kernel['nll']:.1f} "
        f"and {constant['nll']:.1f} nats (lower is better).",
        f"A step moves the molecule in about {np.median(features['effective_dimension']):.1f} "
        f"effective directions, of {max(3 * len(molecule) - 6, 1)} internal ones.",
        f"Mobility per atom ranges from {low:.3g} to {high:.3g} {units} over 90% of the frames. "
        f"The most mobile atom is {molecule.names[atom]} of {molecule.residue_names[atom]} "
        f"{molecule.residue_ids[atom]} ({by_atom[atom]:.3g} {units}).",
    ]
