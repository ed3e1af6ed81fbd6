"""A terrain cut into states, with the network between them."""

from dataclasses import dataclass, replace

import numpy as np

from pyg_diffgeo.kinetics import checks, states
from pyg_diffgeo.kinetics.dynamics import Predicted, committors
from pyg_diffgeo.kinetics.landscape import Placement
from pyg_diffgeo.kinetics.rates import Network
from pyg_diffgeo.kinetics.resampling import Blocks, interval
from pyg_diffgeo.kinetics.terrain import Terrain

_STRUCTURES = 5
_FAR = 0.7  # of the greatest distance along the slowest coordinate: the path may end from there on


@dataclass(frozen=True)
class State:
    """``samples`` number its structures among the kept frames, the most typical first.

    Times into and out of it are a ``lower_bound`` if too few frames lie on its border.
    """

    population: float
    interval: list[float] | None
    samples: list[int]
    lower_bound: bool


@dataclass(frozen=True)
class Partition:
    """``ends`` are the most populated states at either end of the slowest motion."""

    mixing: np.ndarray
    placement: Placement
    states: list[State]
    ends: list[int]
    network: Network | None
    check: checks.MarkovCheck | None


def partition(
    terrain: Terrain,
    energy: np.ndarray,
    timescales: list[float],
    lag: int,
    count: int | None,
    seed: int,
) -> Partition:
    """``timescales`` are the supported ones, which were predicted or else measured at ``lag``."""
    kept, weight = terrain.landscape.sample_index, terrain.kept_weight
    slow = terrain.basis @ terrain.landscape.modes
    mixing = terrain.mixing(len(timescales), count)
    sizes = np.bincount(states.memberships(slow, mixing).argmax(1), terrain.weight, len(mixing))
    mixing = mixing[:, np.argsort(-sizes, kind="stable")]
    place = replace(terrain.landscape, mixing=mixing).place(terrain.reduced, terrain.basis)
    cores, own = states.cores(slow, mixing), place.state[:, None] == np.arange(len(mixing))
    shares = terrain.weight @ own
    network, check, bounds, spread = None, None, np.zeros(len(mixing), bool), None
    if timescales and shares.all():
        steps = terrain.steps if isinstance(terrain.steps, Predicted) else terrain.measured(lag)
        values = committors(steps, cores)
        network = Network.of(steps, values, place.state, seed)
        spread = interval(network.populations)
        if isinstance(steps, Predicted):
            bounds = checks.barrier_frames(steps, values) < checks.FEW_FRAMES
        else:
            check = checks.chapman_kolmogorov(steps, values, terrain.run, timescales[0], seed)
    elif not terrain.lag or terrain.biased:
        spread = interval(
            Blocks(len(own)).shares(np.arange(len(own)), terrain.weight[:, None] * own, seed)
        )
    found = [
        State(
            float(shares[state]),
            None if spread is None else spread[state].tolist(),
            _structures(cores[kept, state], place.membership[kept, state], energy[kept], weight),
            bool(bounds[state]),
        )
        for state in range(len(mixing))
    ]
    means = (terrain.weight * slow[:, 0]) @ own / shares.clip(min=1e-300)
    far = np.abs(means - means[0])[1:]
    return Partition(
        mixing, place, found, [0, 1 + int((far >= _FAR * far.max()).argmax())], network, check
    )


def _structures(
    core: np.ndarray, share: np.ndarray, energy: np.ndarray, weight: np.ndarray
) -> list[int]:
    """The most crowded frame of a core, and others from even steps of the time spent in it."""
    rows = np.flatnonzero(core if core.any() else share >= share.max())
    marks = (np.arange(_STRUCTURES - 1) + 0.5) / (_STRUCTURES - 1) * weight[rows].sum()
    others = rows[np.searchsorted(weight[rows].cumsum(), marks)]
    return list(dict.fromkeys([int(rows[energy[rows].argmin()]), *others.tolist()]))
