"""The network of states: transition matrix, passage times and reactive pathways."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import networkx
import numpy as np
from scipy import linalg

from pyg_diffgeo.kinetics.dynamics import Dynamics, stationary
from pyg_diffgeo.kinetics.resampling import interval

_TRACE = 1e-6  # of the least flux through a state: it keeps every state within reach
_MOST_PATHWAYS, _LEAST_SHARE = 6, 0.01


@dataclass(frozen=True)
class Pathway:
    """The ``share`` of the reactive flux that visits these ``states``, and its 95% interval."""

    states: list[int]
    share: float
    interval: list[float]


@dataclass(frozen=True)
class Network:
    """Populations ``[R, k]``, and the flux ``[R, k, k]`` between states in a unit of time.

    Row 0 of each is the estimate, and the others come from resampling blocks of frames.
    """

    populations: np.ndarray
    flux: np.ndarray

    @classmethod
    def of(cls, dynamics: Dynamics, values: np.ndarray, state: np.ndarray, seed: int) -> Network:
        """The flux between states is −E(q_i, q_j), for committors with these ``values``."""
        count, blocks = values.shape[1], dynamics.blocks
        left, right = dynamics.exchange(values)
        sums = [blocks.sums(dynamics.origin, column[:, None] * right, seed) for column in left.T]
        flux = np.stack(sums, 1) / dynamics.lag * (1 - np.eye(count))
        own = dynamics.weight[:, None] * (state[:, None] == np.arange(count))
        shares = blocks.sums(np.arange(len(state)), own, seed)
        flux = flux.clip(min=_TRACE * np.abs(flux[0]).sum(1).min() + 1e-300) * (1 - np.eye(count))
        # Each resample has its own equilibrium, which is taken relative to that of all the data.
        factors = stationary(flux).clip(min=1e-300)
        factors /= factors[0]
        factors /= (factors * shares).sum(1, keepdims=True)
        flux = factors[..., None] * flux
        return cls(factors * shares, (flux + flux.mT) / 2)

    def rates(self) -> np.ndarray:
        """The generator: from row to column, with rows that sum to 0."""
        rates = self.flux / self.populations[..., None]
        return rates - rates.sum(2, keepdims=True) * np.eye(rates.shape[1])

    def transition_matrix(self, lag: float, stepwise: bool) -> np.ndarray:
        """``stepwise`` says that the flux was counted in steps of this very lag."""
        rates, same = lag * self.rates(), np.eye(self.flux.shape[1])
        return same + rates if stepwise and (same + rates).min() >= 0 else linalg.expm(rates)

    def passage_times(self) -> np.ndarray:
        """Mean first passage times from row to column."""
        rates = self.rates()
        times = np.zeros_like(rates)
        for end in range(rates.shape[1]):
            others = np.delete(np.arange(rates.shape[1]), end)
            block = rates[:, others][:, :, others]
            times[:, others, end] = np.linalg.solve(-block, np.ones(len(others)))
        return times

    def pathways(self, start: int, end: int) -> list[Pathway]:
        """By transition path theory: at each state the net flux divides among its exits."""
        rates, count = self.rates(), self.flux.shape[1]
        rates[:, [start, end]] = np.eye(count)[[start, end]]
        committor = np.linalg.solve(rates, np.eye(count)[end])
        net = (self.flux * (committor[:, None] - committor[..., None])).clip(min=0)
        branch = net / net.sum(2, keepdims=True).clip(min=1e-300)
        graph = networkx.DiGraph()
        edges = zip(*branch[0].nonzero(), strict=True)
        graph.add_weighted_edges_from((int(a), int(b), -np.log(branch[0, a, b])) for a, b in edges)
        routes = networkx.shortest_simple_paths(graph, start, end, "weight")
        found: list[Pathway] = []
        for route in itertools.islice(routes, _MOST_PATHWAYS):
            shares = branch[:, route[:-1], route[1:]].prod(1)
            if shares[0] >= _LEAST_SHARE or not found:
                found.append(Pathway(route, float(shares[0]), interval(shares).tolist()))
        return found
