"""Metastable states: their memberships, their cores, and which of them exchange."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from pyg_diffgeo.kinetics import pcca
from pyg_diffgeo.kinetics.barriers import BarrierSearch
from pyg_diffgeo.kinetics.crossings import LEAST_TRANSITIONS, Visits, visits
from pyg_diffgeo.kinetics.ensemble import Ensemble
from pyg_diffgeo.kinetics.tpt import fitted_indicators, state_committors

_CORE_MEMBERSHIP = 0.8  # above this share of its highest membership, a frame is in a state's core
_CONTAINED = 0.8  # a state lies within another that holds more than this share of its weight


@dataclass(frozen=True, eq=False)
class Assignment:
    """The assignment of an ensemble's frames to k metastable states.

    Memberships are combinations of the L basis functions, with ``coefficients`` ``[L, k]``. A frame
    is in the state of its largest membership.
    """

    ensemble: Ensemble
    coefficients: np.ndarray

    @classmethod
    def by_barriers(cls, ensemble: Ensemble, eigenvectors: np.ndarray, lag: int) -> Assignment:
        """The states that barriers along these ``eigenvectors`` part, and that outlast ``lag``."""
        labels = BarrierSearch(
            reduced=ensemble.reduced,
            microstate=ensemble.microstate,
            weight=ensemble.weight,
            slow=ensemble.basis @ eigenvectors,
            runs=ensemble.runs,
            lag=lag,
            windows=ensemble.windows,
        ).states()
        masks = labels[:, None] == np.arange(labels.max() + 1)
        while masks.shape[1] > 1:
            assignment = cls(ensemble, _membership_coefficients(ensemble, masks))
            if assignment.populations.all():
                return assignment.by_population()
            masks = masks[:, assignment.populations > 0]  # the basis cannot tell the others apart
        return cls.single(ensemble)

    @classmethod
    def by_pcca(cls, ensemble: Ensemble, eigenvectors: np.ndarray, count: int) -> Assignment:
        """``count`` states by PCCA+, whether or not there are barriers between them."""
        if count == 1:
            return cls.single(ensemble)
        slow = ensemble.basis[ensemble.sample] @ eigenvectors
        matrix = pcca.transformation(slow, ensemble.sample_weight, count)
        return cls(ensemble, pcca.coefficients(eigenvectors, matrix)).by_population()

    @classmethod
    def single(cls, ensemble: Ensemble) -> Assignment:
        """One state that holds all frames."""
        return cls(ensemble, np.ones((ensemble.basis.shape[1], 1)))

    def by_population(self) -> Assignment:
        """The same states, numbered from the most populated."""
        order = np.argsort(-self.populations, kind="stable")
        return Assignment(self.ensemble, self.coefficients[:, order])

    def keeps_whole(self, finer: Assignment) -> bool:
        """Whether these states are unions of the ``finer`` ones, but for their borders."""
        overlap = (finer.masks * self.ensemble.weight[:, None]).T @ self.masks
        return len(self) <= len(finer) and bool(
            (overlap.max(1) > _CONTAINED * overlap.sum(1)).all()
        )

    def __len__(self) -> int:
        return self.coefficients.shape[1]

    @functools.cached_property
    def _raw_memberships(self) -> np.ndarray:
        """The memberships ``[n, k]``, which may overshoot 0 and 1."""
        return self.ensemble.basis @ self.coefficients

    @functools.cached_property
    def state(self) -> np.ndarray:
        """The state of each frame, ``[n]``."""
        return self._raw_memberships.argmax(1)

    @property
    def memberships(self) -> np.ndarray:
        """The share of each frame in each state, ``[n, k]``."""
        return as_probabilities(self._raw_memberships)

    @property
    def masks(self) -> np.ndarray:
        """Whether each frame is in each state, ``[n, k]``."""
        return self.state[:, None] == np.arange(len(self))

    @functools.cached_property
    def cores(self) -> np.ndarray:
        """Masks ``[n, k]`` of the frames that are in each state for certain."""
        own = self.masks & (self.ensemble.weight > 0)[:, None]
        highest = np.minimum((self._raw_memberships * own).max(0), 1)
        return own & (self._raw_memberships >= _CORE_MEMBERSHIP * highest)

    @functools.cached_property
    def populations(self) -> np.ndarray:
        return np.bincount(self.state, self.ensemble.weight, len(self))

    @functools.cached_property
    def visits(self) -> Visits:
        ensemble = self.ensemble
        in_core = self.cores.sum(1) > 0
        return visits(self.state, in_core, ensemble.runs, counted=ensemble.weight > 0)

    @functools.cached_property
    def transition_counts(self) -> np.ndarray:
        return self.visits.transition_counts(len(self))

    @property
    def slowest_exchange(self) -> float:
        """In frames, the longest timescale that the counts give any state against all others."""
        if len(self) == 1:
            return np.inf
        variances = self.populations * (1 - self.populations)
        return len(self.state) * (variances / self.transition_counts.sum(1).clip(min=1)).max()

    @functools.cached_property
    def connected_set(self) -> np.ndarray:
        """A label for each state, equal among those that the runs lead to and from each other."""
        if not self.ensemble.lag:  # with no time order, nothing speaks against an equilibrium
            return np.zeros(len(self), int)
        return connected_components(self.transition_counts, connection="strong")[1]

    @property
    def all_apart(self) -> bool:
        """Whether no two states are in one connected set."""
        return bool(np.bincount(self.connected_set).max() == 1)

    @functools.cached_property
    def well_sampled(self) -> np.ndarray:
        """Whether each state was often entered and left within its set, or is the only one."""
        counts = self.transition_counts * (self.connected_set[:, None] == self.connected_set)
        round_trips = np.minimum(counts.sum(0), counts.sum(1))
        return (2 * round_trips >= LEAST_TRANSITIONS) | (len(self) == 1)


def as_probabilities(memberships: np.ndarray) -> np.ndarray:
    """Memberships ``[n, k]``, which may overshoot, clipped at 0 and scaled to a sum of 1."""
    shares = memberships.clip(min=1e-30)
    return (shares / shares.sum(1, keepdims=True)).astype(np.float32)


def _membership_coefficients(ensemble: Ensemble, masks: np.ndarray) -> np.ndarray:
    """Coefficients of smooth memberships for crisp states: committors, or with no dynamics fits."""
    if ensemble.dynamics is None:
        return fitted_indicators(ensemble, masks)
    return state_committors(ensemble, ensemble.dynamics, masks)
