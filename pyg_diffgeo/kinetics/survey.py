"""From reduced coordinates to slow processes, with the evidence for them."""

from dataclasses import dataclass, replace

import numpy as np

from pyg_diffgeo.kinetics import checks, processes
from pyg_diffgeo.kinetics.crossings import visits
from pyg_diffgeo.kinetics.dynamics import Predicted
from pyg_diffgeo.kinetics.terrain import Terrain


@dataclass(frozen=True)
class Timescales:
    """The supported ones at one lag, and how often each process was crossed."""

    lag_frames: int
    timescales_frames: list[float]
    intervals_frames: list[list[float]]
    transitions: list[int]


@dataclass(frozen=True)
class Kinetics(Timescales):
    """Measured, at the reported lag."""

    scan: list[Timescales]
    excursions: int
    converged: bool


@dataclass(frozen=True)
class Prediction:
    """In Γ's unit of time. With too few ``barrier_frames``, a timescale is a ``lower_bound``."""

    timescales: list[float]
    intervals: list[list[float]]
    barrier_frames: list[float]
    lower_bound: list[bool]


@dataclass(frozen=True)
class Survey:
    """The ``terrain`` has its modes and equilibrium weights, and no states yet.

    Each excursion that was set aside is a list of stays, by first and last row.
    """

    terrain: Terrain
    kinetics: Kinetics | None = None
    prediction: Prediction | None = None
    excursions: tuple[list[tuple[int, int]], ...] = ()


def survey(terrain: Terrain, seed: int) -> Survey:
    """With no dynamics at all, the main axis stands in for a slow one."""
    if terrain.landscape.diffusion is not None:
        steps = terrain.steps
        assert isinstance(steps, Predicted)
        found = processes.predicted(steps)
        frames = checks.barrier_frames(steps, found.modes)
        parts = found.timescales, checks.timescale_intervals(found, seed), frames
        prediction = Prediction(*(p.tolist() for p in (*parts, frames < checks.FEW_FRAMES)))
        return Survey(_with(terrain, found.modes, terrain.weight), prediction=prediction)
    if not terrain.lag:
        return Survey(_with(terrain, terrain.landscape.cells.centers[:, :1], terrain.weight))
    tried, found, converged = processes.scan(terrain.overlap, terrain.run, terrain.lag)
    if terrain.biased:  # its times are not the system's
        return Survey(_with(terrain, found.modes, terrain.weight))
    scan = [_timescales(each, seed) for each in tried]
    chosen = next(each for each in scan if each.lag_frames == found.dynamics.lag)
    stays = tuple(
        visits(function, terrain.run) for function in (terrain.overlap @ found.excursions).T
    )
    kinetics = Kinetics(**vars(chosen), scan=scan, excursions=len(stays), converged=converged)
    return Survey(_with(terrain, found.modes, found.dynamics.weight), kinetics, None, stays)


def _with(terrain: Terrain, modes: np.ndarray, weight: np.ndarray) -> Terrain:
    return replace(terrain, landscape=replace(terrain.landscape, modes=modes), weight=weight)


def _timescales(found: processes.Processes, seed: int) -> Timescales:
    parts = found.timescales[: found.supported], checks.timescale_intervals(found, seed)
    return Timescales(found.dynamics.lag, *(part.tolist() for part in (*parts, found.transitions)))
