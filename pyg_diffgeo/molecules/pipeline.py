"""The whole job: from a trajectory to a Γ, slow motions, states, rates and paths."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from pyg_diffgeo._inputs import Array
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.geometry import Geometry
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.cells import SMOOTH, Cells, own_cell, thinned
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.kinetics.landscape import Landscape
from pyg_diffgeo.kinetics.processes import MOST_PROCESSES
from pyg_diffgeo.kinetics.survey import Survey, survey
from pyg_diffgeo.kinetics.terrain import Terrain
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn.features import frame_features
from pyg_diffgeo.learn.fit import LEARNING_RATE, describe_time, fit
from pyg_diffgeo.learn.source import Source
from pyg_diffgeo.molecules import _arguments, _coordinates, _geometry, _prediction, _summary
from pyg_diffgeo.molecules._atlas import Atlas
from pyg_diffgeo.molecules._changes import changes_among, sentence
from pyg_diffgeo.molecules._findings import measures_spread
from pyg_diffgeo.molecules._projection import Projection, fitted, unfitted
from pyg_diffgeo.molecules._results import Clock, Learned, Results
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure import ligands
from pyg_diffgeo.structure.descriptors import Descriptors
from pyg_diffgeo.structure.rigid import mean_structure, superpose_on

_SURVEYED_FRAMES, _TOPOLOGY_FRAMES, _RMSF_FRAMES = 1000, 1500, 5000
_LEAST_KEPT, _MOST_KEPT, _KEPT_ENTRIES = 500, 6000, 2**22


def analyze(
    trajectory: Trajectory,
    lag: int | str = 1,
    *,
    objective: str = "auto",
    weights: Array | None = None,
    model: LearnedCometric | None = None,
    geometry: PathLike = "auto",
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
    states: int | None = None,
    align: str | None = None,
    side_chains: bool = False,
    surfaces: Sequence[str] = (),
    unordered: bool = False,
    calibration: Trajectory | None = None,
    exact_mobility: bool | None = None,
) -> Analysis:
    """Find slow motions, states, rates and paths, and the Γ_θ that measures them.

    Kinetics are measured if the frames are in time order and have no weights. Otherwise they are
    predicted, from the density of the frames and a Γ at a short lag.

    Args:
        trajectory: from :func:`read`.
        lag: the step that Γ describes, and the shortest lag of the kinetics. It is in frames, or
            text such as ``"10ps"``.
        objective: ``"igm"`` learns from time steps, and ``"rmm"`` from added noise, with no
            kinetics. ``"auto"`` takes IGM if the frames are in time order. If not, a molecule
            gets the pretrained model unless ``steps`` is given, and anything else RMM.
        weights: one for each frame of a biased run, or for each frame of its files.
        model: a Γ_θ trained on this system, to use in place of training. It stays on its device.
        geometry: where Γ_θ comes from if no ``model`` is given. ``"auto"`` tunes the pretrained
            model on a molecule's steps, and trains a new one for a table or by RMM.
            ``"pretrained"`` trains nothing, and neither does the folder of a saved model.
            ``"none"`` uses no network, and gives no mobilities.
        steps, seed, device, checkpoint, progress: as in :func:`pyg_diffgeo.learn.fit_igm`.
        states: their number; by default as many as are clearly apart.
        align: the atoms to superpose on, in MDAnalysis syntax; by default all but ligands.
        side_chains: seek slow motions in the side chains' torsions too.
        surfaces: coordinates for free energies, such as ``["Ala2 phi, Ala2 psi"]``.
            :meth:`Analysis.surface` lists the names.
        unordered: ignore the order of the frames, as for one temperature of a replica exchange.
        calibration: a few short unbiased runs, which set the speed of predicted kinetics.
        exact_mobility: factor Γ_θ at every frame, or else fit a molecule's mobilities to a sample,
            with an error that the findings give. By default only long trajectories are fitted.
    """
    choice = _geometry.Choice(geometry, objective, model, steps)
    states = None if states is None else as_count(states, "states", 2, MOST_PROCESSES + 1)
    pairs, molecule = _arguments.lagged_pairs(trajectory, lag), trajectory.molecule
    frames, weight = pairs.frames, _arguments.frame_weights(weights, trajectory)
    some = frames.take(spaced(len(frames), _SURVEYED_FRAMES))
    if not np.ptp(some.numpy(), axis=0).any():
        raise InputError("All frames are the same, so there is nothing to analyse.")
    titles, named = _coordinates.named(surfaces, molecule, list(trajectory.columns), some[0])
    plain, loose = _described(trajectory, some, align, side_chains)
    slow, reduction, features = fitted(plain, pairs)
    ordered, weighted = reduction.ordered and not unordered, weights is not None
    _arguments.check_calibration(calibration, trajectory, weighted or not ordered)
    run, frame = trajectory.window.numbers([*map(len, trajectory.runs)])
    given = _Given(frames, features, run, weight, weighted, seed)
    if states is not None and ordered and not weighted and geometry != "none":
        _check_states(given.measured(slow, None, pairs.lag), states)
    options: dict[str, Any] = {"steps": steps, "seed": seed, "device": device}
    options |= {"checkpoint": checkpoint, "progress": progress}
    learned = _geometry.learned(trajectory, pairs, ordered, loose, choice, options)

    model, timed, clock = learned.model, ordered and learned.objective == "igm", None
    wanted = (weighted or not ordered) and objective != "rmm"
    if wanted and (short := _short(learned, trajectory, pairs, ordered, weight)):
        projection, found, clock = given.predicted(
            slow, reduction.principal, short, learned, calibration, progress
        )
    elif calibration is not None:
        raise InputError("There is no Γ from time steps to calibrate. Give one with --geometry.")
    else:
        projection = slow if timed else replace(slow, axes=reduction.principal)
        found = given.measured(projection, model, pairs.lag if timed else 0)

    terrain, kept = found.terrain, _atlas(found.terrain, projection, trajectory, frames)
    anchor = projection.anchor
    mobility = frame_features(model, frames, progress, anchor, exact_mobility) if model else None
    arrays = {"run": run, "frame": frame, **(mobility.arrays() if mobility else {})}
    arrays |= {
        "reduced": terrain.reduced,
        "weight": terrain.weight,
        "free_energy": terrain.free_energy(),
    }
    for name, function in named.items():
        arrays[_coordinates.STORED + name] = frames.map(function, np.arange(len(frames))).astype(
            np.float32
        )
    titles = _arguments.existing_surfaces(titles, terrain.landscape.modes.shape[1])
    betti = _visited_topology(terrain.reduced) if model else None
    asked = trajectory, pairs, ordered, weighted, seed, align
    results = Results(
        *asked, learned, mobility, found, clock, _excursions(found, kept, trajectory), betti, titles
    )
    return Analysis(model, arrays, _summary.uncut(results, arrays), kept)._cut(terrain, states)


@dataclass(frozen=True)
class _Given:
    """The frames, and their ``features`` if those are few enough to be kept."""

    frames: Frames
    features: np.ndarray | None
    run: np.ndarray
    weight: np.ndarray
    weighted: bool
    seed: int

    def _terrain(
        self, projection: Projection, model: LearnedCometric | None, lag: int, smooth: bool = False
    ) -> Terrain:
        if self.features is None or projection.folds is not None:
            reduced = projection.of_frames(self.frames)
        else:
            reduced = self.features @ projection.axes - projection.mean @ projection.axes
        cells = Cells.of(
            reduced, model and partial(_prediction.gamma_of, model, projection, self.frames)
        )
        cells = replace(cells, spread=SMOOTH) if smooth else cells
        overlap, size = cells.weights(reduced), int(np.prod(self.frames.shape))
        kept = thinned(
            own_cell(overlap), int(np.clip(_KEPT_ENTRIES // size, _LEAST_KEPT, _MOST_KEPT))
        )
        bare = Landscape(cells, np.zeros(0), np.zeros(0), kept, linear=projection.folds is not None)
        return Terrain(bare, reduced, overlap, self.run, self.weight, lag, self.weighted)

    def measured(self, projection: Projection, model: LearnedCometric | None, lag: int) -> Survey:
        return survey(self._terrain(projection, model, lag), self.seed)

    def predicted(
        self,
        plain: Projection,
        principal: np.ndarray,
        short: LearnedCometric,
        learned: Learned,
        runs: Trajectory | None,
        progress: bool,
    ) -> tuple[Projection, Survey, Clock]:
        projection, unseen = _prediction.axes(plain, principal, short, self.frames, self.weight)
        terrain = self._terrain(projection, short, 0, smooth=unseen is None)
        known = _prediction.diffusion(short, projection, self.frames, terrain, unseen, progress)

        def surveyed(factor: float) -> Survey:
            landscape = replace(terrain.landscape, diffusion=known.faster(factor))
            return survey(replace(terrain, landscape=landscape), self.seed)

        found, info = surveyed(1), short.info
        factor = _prediction.calibration(found, projection, runs) if runs else None
        origin = (
            "the pretrained Γ" if info.get("pretrained") == "untuned" else "the given model's Γ"
        )
        origin = (
            "the Γ of the run's own steps" if short is learned.model and learned.trained else origin
        )
        clock = Clock(origin, "ps" if info["dt"] or runs else "frames", factor)
        return projection, surveyed(factor) if factor else found, clock


def _described(
    trajectory: Trajectory, x: torch.Tensor, align: str | None, side_chains: bool
) -> tuple[Projection, list[np.ndarray]]:
    """A projection with no axes yet, and the atoms of each ligand that comes away."""
    if (molecule := trajectory.molecule) is None:
        if align is not None or side_chains:
            raise InputError("A table has no atoms, so leave out --align and --side-chains.")
        pairs = np.zeros((0, 2), int)
        return unfitted(
            np.zeros((0, 3)), None, Descriptors(np.zeros((0, 4), int), pairs, pairs)
        ), []
    parts = ligands.parts(molecule, x)
    anchor = _arguments.anchor(align, trajectory, parts)
    reference = superpose_on(x, anchor, mean_structure(x[:, anchor])).mean(0).numpy()
    return unfitted(reference, anchor, Descriptors.of(molecule, parts, x, side_chains)), parts.loose


def _short(
    learned: Learned, trajectory: Trajectory, pairs: LaggedPairs, ordered: bool, weight: np.ndarray
) -> LearnedCometric | None:
    """The Γ that predicts kinetics, if there is one and the frames are enough."""
    if learned.model is None or effective_frames(weight) < _arguments.LEAST_EFFECTIVE_FRAMES:
        return None
    if (
        learned.trained
        and learned.objective == "igm"
        and (not ordered or measures_spread(trajectory, pairs))
    ):
        return (
            _prediction.shipped(learned.model, trajectory.molecule) if trajectory.molecule else None
        )
    return _prediction.clock(learned.model, trajectory.molecule, learned.trained)


def _check_states(found: Survey, count: int) -> None:
    """Refuse a number of states before the training, from the kinetics without Γ."""
    found.terrain.mixing(len(found.kinetics.timescales_frames) if found.kinetics else 0, count)


def _atlas(
    terrain: Terrain, projection: Projection, trajectory: Trajectory, frames: Frames
) -> Atlas:
    sample = projection.aligned(frames.take(terrain.landscape.sample_index))
    if trajectory.molecule is None:
        return Atlas(terrain.landscape, projection, sample.numpy(), None)
    marks = (np.arange(_RMSF_FRAMES) + 0.5) / _RMSF_FRAMES
    rows, share = np.unique(np.searchsorted(terrain.weight.cumsum(), marks), return_counts=True)
    if len(frames) <= _RMSF_FRAMES:
        rows, share = np.arange(len(frames)), terrain.weight
    x, share = frames.map(lambda some: projection.aligned(some).float(), rows), share / share.sum()
    rmsf = np.sqrt(share @ np.square(x - np.tensordot(share.astype(x.dtype), x, 1)).sum(2))
    indices = (
        np.r_[trajectory.indices, trajectory.topology_atoms]
        if len(trajectory.indices) == len(rmsf)
        else None
    )
    return Atlas(
        terrain.landscape, projection, sample.float().numpy(), trajectory.molecule, rmsf, indices
    )


def _excursions(found: Survey, kept: Atlas, trajectory: Trajectory) -> list[str]:
    if not found.excursions:
        return []
    changes, rows = (
        changes_among(kept.molecule, list(trajectory.columns), kept.sample),
        kept.landscape.sample_index,
    )
    inside = (
        np.any([(a <= rows) & (rows <= b) for a, b in stays], 0) for stays in found.excursions
    )
    return [
        sentence(changes.between(found.terrain.kept_weight * ~mask, 1.0 * mask)) for mask in inside
    ]


def train(
    trajectories: Sequence[Trajectory],
    lag: int | str = 1,
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> LearnedCometric:
    """One Γ_θ for several molecules, tuned from the pretrained one, at the first's lag.

    ``for_molecule`` takes it to the others. The other arguments are those of :func:`analyze`.
    """
    if not trajectories or any(trajectory.molecule is None for trajectory in trajectories):
        raise InputError("trajectories must be a list of molecular trajectories from read().")
    every = [_arguments.lagged_pairs(trajectory, lag) for trajectory in trajectories]
    both = zip(every, trajectories, strict=True)
    sources = [Source.of(*pairs.split(_geometry.TEST_SHARE), t.molecule, None) for pairs, t in both]
    info = describe_time(every[0].lag, trajectories[0].dt, True)
    return fit(sources, info, None, steps, LEARNING_RATE, seed, device, checkpoint, progress)


def _visited_topology(reduced: np.ndarray) -> list[int] | None:
    """Betti numbers in the first reduced coordinates, if two samples of the frames agree."""
    rows = spaced(len(reduced), 2 * _TOPOLOGY_FRAMES)
    if len(np.unique(reduced[rows], axis=0)) < _TOPOLOGY_FRAMES // 3:
        return None
    with warnings.catch_warnings(record=True) as doubts:  # their remedies are not for a trajectory
        warnings.simplefilter("always", DiffGeoWarning)
        a, b = (Geometry.from_points(reduced[rows[start::2], :3]).topology() for start in (0, 1))
    sure = a.stable and b.stable and all(each.category is not DiffGeoWarning for each in doubts)
    return list(a.betti) if sure and a.betti == b.betti else None
