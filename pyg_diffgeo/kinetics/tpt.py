"""Transition path theory: committors, and the rates, passage times and pathways that they give."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import networkx
import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kinetics.basis import products
from pyg_diffgeo.kinetics.dynamics import Dynamics, Predicted, stationary_factors
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.series.resampling import interval

_INDICATOR_RIDGE = 1e-3  # pulls each fitted coefficient to the mean of its microstate
_STATE_RIDGE = 1e-9  # settles the committors of states in microstates that no step reaches
_FIXED_ENDS_RIDGE = 1e-6  # the same for a committor with fixed ends
_FLUX_FLOOR = 1e-6  # of the least flux through a state: it keeps every state of a set within reach
_MOST_PATHWAYS = 6
_LEAST_PATHWAY_SHARE = 0.01  # of the reactive flux
_FITTING_ROUNDS = 30  # of the fit of non-negative fluxes
_LEAST_FITTED_SHARE = 0.01  # that fit leaves each flux at least this share of its starting value


def fitted_indicators(ensemble: Ensemble, masks: np.ndarray) -> np.ndarray:
    """Coefficients ``[L, k]`` of the least-squares fits to some values ``[n, k]`` of the frames."""
    basis = ensemble.basis
    counted = (ensemble.weight > 0).astype(float)
    gram = products(basis, counted)
    moments = basis.T @ (masks * counted[:, None])
    if ensemble.linear:
        return np.linalg.lstsq(gram, moments)[0]
    ridge = _INDICATOR_RIDGE * np.diag(gram.diagonal() + 1)
    means = moments / gram.sum(0).clip(min=1e-300)[:, None]
    return np.linalg.solve(gram + ridge, moments + ridge @ means)


def state_committors(ensemble: Ensemble, dynamics: Dynamics, cores: np.ndarray) -> np.ndarray:
    """Coefficients ``[L, k]`` of the slowest functions with mean 1 on one core and 0 on the rest.

    ``cores`` ``[n, k]`` are masks of the frames, and the functions sum to 1. Their variance within
    a core costs as much as if it decayed at that core's rate of exit. Otherwise a still slower
    process could supply the mean from one corner of the core, with no flux.
    """
    mass, stiffness = dynamics.matrices
    weights = cores * dynamics.weight[:, None]
    sizes = weights.sum(0)
    means = dynamics.basis.T @ weights / sizes
    indicators = fitted_indicators(ensemble, cores)
    exit_rates = (indicators * (stiffness @ indicators)).sum(0) / sizes
    second_moments = products(dynamics.basis, weights @ exit_rates)
    variance_cost = second_moments - means * (exit_rates * sizes) @ means.T
    ridge = _STATE_RIDGE * np.diag(
        stiffness.diagonal() + mass.diagonal() * stiffness.trace() + 1e-12
    )
    # This term gives the constant function a cost. The means fix it, so it moves no minimum.
    total = means.sum(1)
    constant_cost = stiffness.trace() * np.outer(total, total)
    cost = stiffness + variance_cost + ridge + constant_cost
    # The minimum of the cost at the given means, by Lagrange multipliers.
    solved = linalg.solve(cost, means, assume_a="sym")
    return solved @ np.linalg.pinv(means.T @ solved)


@dataclass(frozen=True)
class Committor:
    """The probability of reaching one set of frames before another.

    Attributes:
        probability: its value at each frame.
        coefficients: the coefficients ``[L]`` of a smooth function that is close to it.
        activity: the square of its change in a step at each frame, which the reactive flux follows.
    """

    probability: np.ndarray
    coefficients: np.ndarray
    activity: np.ndarray


def committor(ensemble: Ensemble, start: np.ndarray, end: np.ndarray) -> Committor:
    """The forward committor, which is 0 on the mask ``start`` and 1 on the mask ``end``.

    Among such functions it has the least Dirichlet energy: it changes least in a step.
    """
    dynamics = ensemble.dynamics
    frames = len(ensemble.runs)
    if dynamics is None:
        raise InputError(
            "These frames have no time order and no Γ that predicts one, so they have no "
            "committor. Analyse them with a geometry that was learned from time steps."
        )
    if not ensemble.weight[start].any() or not ensemble.weight[end].any() or (start & end).any():
        raise InputError(
            "start and end must each hold some frames, and share none. Choose ends further apart."
        )
    if isinstance(dynamics, Predicted):
        coefficients = state_committors(ensemble, dynamics, np.c_[start, end])[:, 1]
        probability = np.where(start | end, end, dynamics.basis @ coefficients).clip(0, 1)
        origins = dynamics.origin[: dynamics.slopes.shape[0]]
        activity = np.bincount(origins, (dynamics.slopes @ coefficients) ** 2, frames)
        return Committor(probability, coefficients, activity)
    probability = _committor_with_fixed_ends(dynamics, start, end)
    ends = dynamics.origin, dynamics.origin + dynamics.lag
    squares = (probability[ends[1]] - probability[ends[0]]) ** 2
    activity = np.bincount(np.concatenate(ends), np.tile(squares, 2), frames)
    return Committor(probability, fitted_indicators(ensemble, probability[:, None])[:, 0], activity)


def _committor_with_fixed_ends(
    dynamics: Dynamics, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """A committor in a basis that is cut off at the two ends, so that they may have any shape."""
    first = dynamics.origin
    second = first + dynamics.lag
    between = dynamics.basis.copy()
    between.data *= np.repeat(~start & ~end, np.diff(between.indptr))
    stiffness = replace(dynamics, basis=between).matrices[1]
    jump = dynamics.flux * (end[second].astype(float) - end[first])
    load = between.T @ (np.bincount(second, jump, len(end)) - np.bincount(first, jump, len(end)))
    # A microstate that no step links to either end gets the undecided value, one half.
    ridge = _FIXED_ENDS_RIDGE * stiffness.diagonal().max() + 1e-18
    coefficients = np.linalg.solve(stiffness + ridge * np.eye(len(stiffness)), ridge / 2 - load)
    return np.where(start | end, end, dynamics.basis @ coefficients).clip(0, 1)


def directed_flux(dynamics: Dynamics, committors: np.ndarray, seed: int) -> np.ndarray:
    """The flux from state i to state j in a unit of time, ``[1 + resamples, k, k]``.

    It is −E(q_i, q_j), where E is the Dirichlet form and q are the ``committors`` ``[L, k]``.
    """
    left, right = dynamics.exchange(committors)
    rows = [dynamics.blocks.sums(dynamics.origin, q[:, None] * right, seed) for q in left.T]
    return np.stack(rows, 1) / dynamics.lag * (1 - np.eye(committors.shape[1]))


@dataclass(frozen=True)
class Pathway:
    """One route between two states.

    Attributes:
        states: the states that it visits, in order.
        share: its share of the reactive flux.
        interval: the 95% interval of that share.
    """

    states: list[int]
    share: float
    interval: list[float]


@dataclass(frozen=True)
class Network:
    """A kinetic network: the states' populations ``[R, k]``, and their flux ``[R, k, k]``.

    The flux is symmetric, and in a unit of time. Row 0 of each is the estimate, and the others come
    from resampling blocks of frames. There is no flux between connected sets.
    """

    populations: np.ndarray
    flux: np.ndarray

    @classmethod
    def of(
        cls,
        populations: np.ndarray,
        directed: np.ndarray,
        connected_set: np.ndarray,
        *,
        in_equilibrium: bool,
    ) -> Network:
        """The reversible network with the rates of a ``directed`` flux, within each connected set.

        Unless the ``populations`` are ``in_equilibrium``, the network gets those that its rates
        lead to.
        """
        populations = populations.copy()
        flux = np.zeros_like(directed)
        for members in _exchanging_sets(connected_set):
            block: Any = (slice(None), *np.ix_(members, members))
            shares = populations[:, members]
            floor = _FLUX_FLOOR * np.abs(directed[block][0]).sum(1).min() + 1e-300
            within = directed[block].clip(min=floor) * (1 - np.eye(len(members)))
            factors = stationary_factors(within).clip(min=1e-300)
            if in_equilibrium:  # each resample's own is then taken relative to that of all the data
                factors /= factors[0]
            factors *= shares.sum(1, keepdims=True) / (factors * shares).sum(1, keepdims=True)
            populations[:, members] = factors * shares
            clipped = factors[..., None] * within
            signed = factors[..., None] * directed[block]
            flux[block] = _non_negative_flux((signed + signed.mT) / 2, (clipped + clipped.mT) / 2)
        return cls(populations, flux)

    @property
    def connected_set(self) -> np.ndarray:
        """A label for each state, equal among those that the flux joins."""
        return connected_components(self.flux[0] > 0)[1]

    def rates(self) -> np.ndarray:
        """The rate matrices ``[R, k, k]`` from row to column, with rows that sum to 0."""
        rates = self.flux / self.populations[..., None]
        return rates - rates.sum(2, keepdims=True) * np.eye(rates.shape[1])

    def transition_matrix(self, lag: float, *, counted_at_lag: bool) -> np.ndarray:
        """The transition matrices ``[R, k, k]`` for a time ``lag``, from the rate matrices K.

        Rates that were ``counted_at_lag`` give 1 + lag K, unless that has a negative entry. All
        others give exp(lag K).
        """
        rates = lag * self.rates()
        stepwise = np.eye(self.flux.shape[1]) + rates
        if not counted_at_lag or stepwise[0].min() < 0:
            return linalg.expm(rates)
        return stepwise.clip(0, 1)

    def passage_times(self) -> np.ndarray:
        """Mean first passage times ``[R, k, k]`` from row to column; NaN between connected sets."""
        rates = self.rates()
        times = np.where(np.eye(rates.shape[1]), 0, np.full_like(rates, np.nan))
        for members in _exchanging_sets(self.connected_set):
            for end in members:
                others = members[members != end]
                block = rates[:, others][:, :, others]
                times[:, others, end] = np.linalg.solve(-block, np.ones(len(others)))
        return times

    def pathways(self, start: int, end: int) -> list[Pathway]:
        """The main routes of the net reactive flux, which divides among the exits of each state."""
        identity = np.eye(self.flux.shape[1])
        fixed = self.connected_set != self.connected_set[start]
        if fixed[end]:
            raise InputError(
                f"States {start} and {end} were not seen to exchange in both directions, so there "
                "is no flux between them. Choose two states of one connected set."
            )
        fixed[[start, end]] = True
        equations = np.where(fixed[:, None], identity, self.rates())
        committors = np.linalg.solve(equations, identity[end])
        net_flux = (self.flux * (committors[:, None] - committors[..., None])).clip(min=0)
        branching = net_flux / net_flux.sum(2, keepdims=True).clip(min=1e-300)
        # With these lengths, the shortest paths are those with the largest shares.
        graph = networkx.DiGraph()
        for a, b in np.argwhere(branching[0]).tolist():
            graph.add_edge(a, b, weight=-np.log(branching[0, a, b]))
        routes = networkx.shortest_simple_paths(graph, start, end, "weight")
        pathways: list[Pathway] = []
        for route in itertools.islice(routes, _MOST_PATHWAYS):
            shares = branching[:, route[:-1], route[1:]].prod(1)
            if shares[0] >= _LEAST_PATHWAY_SHARE or not pathways:
                pathways.append(Pathway(route, float(shares[0]), interval(shares).tolist()))
        return pathways


def _exchanging_sets(connected_set: np.ndarray) -> Iterator[np.ndarray]:
    """The states of each connected set that has several."""
    for label in np.unique(connected_set):
        members = np.flatnonzero(connected_set == label)
        if len(members) > 1:
            yield members


def _non_negative_flux(signed: np.ndarray, clipped: np.ndarray) -> np.ndarray:
    """The fluxes ``[R, k, k]`` of 0 or more whose commute times best fit those of ``signed`` ones.

    Where a broad state lies between two others, their direct flux comes out negative: it stands
    for the time that crossing that state takes. Merely to drop it, as in ``clipped``, would speed
    up every route. Commute times are effective resistances, with fluxes as conductances. Their
    relative errors are minimised by multiplicative updates.
    """
    grounded = np.stack([_laplacian(signed), _laplacian(clipped)])[..., 1:, 1:]
    spectra = np.linalg.eigvalsh(grounded)
    is_invertible = (spectra[..., 0] > _FLUX_FLOOR**2 * spectra[..., -1]).all(0)
    fitted = np.flatnonzero(is_invertible & (signed < 0).any((1, 2)))
    identity = np.eye(signed.shape[1])  # is added to keep the unused diagonal from being 0
    target = _difference_form(_grounded_inverse(signed[fitted])) + identity
    flux = clipped[fitted]
    for _ in range(_FITTING_ROUNDS):
        inverse = _grounded_inverse(flux)
        resistance = _difference_form(inverse)
        # The two parts of the gradient of Σ (resistance / target − 1)², which balance at its least.
        too_slow = _difference_form(inverse @ _laplacian(resistance / target**2) @ inverse)
        too_fast = _difference_form(inverse @ _laplacian((1 - identity) / target) @ inverse)
        update = np.sqrt((too_slow + identity) / (too_fast + identity))
        flux = np.maximum(flux * update, _LEAST_FITTED_SHARE * clipped[fitted])
    result = clipped.copy()
    result[fitted] = flux
    return result


def _laplacian(weights: np.ndarray) -> np.ndarray:
    return weights.sum(2, keepdims=True) * np.eye(weights.shape[1]) - weights


def _grounded_inverse(flux: np.ndarray) -> np.ndarray:
    """The inverse of the Laplacian, with the first state grounded."""
    return np.pad(np.linalg.inv(_laplacian(flux)[:, 1:, 1:]), ((0, 0), (1, 0), (1, 0)))


def _difference_form(matrix: np.ndarray) -> np.ndarray:
    """(e_i − e_j)ᵀ M (e_i − e_j) for all i and j; for a Laplacian's inverse, the resistances."""
    diagonal = matrix.diagonal(axis1=1, axis2=2)
    return (diagonal[:, None] + diagonal[..., None] - (matrix + matrix.mT)).clip(min=0)
