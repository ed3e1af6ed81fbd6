"""From reduced coordinates to slow processes, states and free energies."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.kinetics import checks
from pyg_diffgeo.kinetics.cells import Cells
from pyg_diffgeo.kinetics.landscape import Landscape, Placement, even_sample, state_mixing
from pyg_diffgeo.kinetics.processes import Processes, scan
from pyg_diffgeo.series.frames import Frames


@dataclass(frozen=True)
class Kinetics(checks.Timescales):
    """At the reported lag, with the evidence for it."""

    scan: list[checks.Timescales]
    chapman_kolmogorov: checks.MarkovCheck | None
    excursions: int
    converged: bool


@dataclass(frozen=True)
class State:
    """Its structure is number ``sample`` of the kept frames."""

    population: float
    sample: int
    run: int
    frame: int


@dataclass(frozen=True)
class Survey:
    """``ends`` are the most populated states on either side of the slowest motion."""

    landscape: Landscape
    placement: Placement
    free_energy: np.ndarray
    kinetics: Kinetics | None
    states: list[State]
    ends: list[int]


def survey(
    reduced: np.ndarray, cells: Cells, frames: Frames, weight: np.ndarray, lag: int, seed: int
) -> Survey:
    """With a ``lag`` of 0 the frames have no order, and the main axis stands in for a slow one."""
    basis, kinetics = cells.weights(reduced), None
    found = Processes(1, cells.centers[:, :1], np.zeros(1), np.full(1, np.nan), np.zeros(1), 0)
    if lag:
        tried, found, converged = scan(basis, frames, lag)
    mixing = state_mixing(basis @ found.modes, found)
    if lag:
        times = {each.lag: checks.timescales(basis, frames, each, seed) for each in tried}
        known = np.isfinite(found.timescales[0])
        check = checks.chapman_kolmogorov(basis, frames, found, mixing) if known else None
        evidence = [*times.values()], check, found.excursions, converged
        kinetics = Kinetics(*vars(times[found.lag]).values(), *evidence)  # type: ignore[call-arg]
    kept = even_sample(basis, frames)
    landscape = Landscape(cells, found.modes, mixing, kept)
    place = landscape.place(reduced, basis)
    energy = landscape.free_energy(reduced[kept], reduced, weight)
    energy = (energy - energy.min())[cKDTree(reduced[kept]).query(reduced)[1]].astype(np.float32)
    states = []
    for state, share in enumerate(place.membership[kept].T):
        best = int(np.where(share >= 0.8 * share.max(), energy[kept], np.inf).argmin())
        run, population = int(frames.run_of(kept[best])), float(weight[place.state == state].sum())
        states.append(State(population, best, run, int(kept[best] - frames.starts[run])))
    side = np.sign(place.slow[:, 0] @ place.membership)
    first, *rest = sorted(range(len(states)), key=lambda state: -states[state].population)
    ends = [first, next((state for state in rest if side[state] != side[first]), rest[0])]
    return Survey(landscape, place, energy, kinetics, states, ends)
