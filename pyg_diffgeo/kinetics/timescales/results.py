"""The slow processes of an ensemble, and their implied timescales."""

from dataclasses import dataclass

import numpy as np

MOST_PROCESSES = 10  # that get a timescale
LEAST_LISTED = 4  # eigenfunctions that are kept, with or without a timescale


@dataclass(frozen=True, eq=False, repr=False)
class ImpliedTimescales:
    """The implied timescales that the data support at one lag.

    Attributes:
        lag: in frames; 0 if the timescales are predicted.
        timescales: slowest first, in frames or in Γ's unit of time.
        intervals: 95% intervals, ``[timescales, 2]``.
        transitions: how often each process was crossed, and then each that has no timescale.
    """

    lag: int
    timescales: np.ndarray
    intervals: np.ndarray
    transitions: np.ndarray


@dataclass(frozen=True, eq=False)
class SlowProcesses:
    """The eigenfunctions of an ensemble's dynamics.

    Attributes:
        eigenvectors: coefficients ``[L, r]`` of functions of variance 1. Those with a timescale
            come first, then the ``unsampled`` ones, then some that are too fast to resolve.
        implied: their timescales at the model's lag; None if the frames give no rates.
        unsampled: how many slow processes were seen too seldom, or only in one direction.
        apparent: the timescales in frames that those show in these runs, which are too short.
        scan: the timescales at each lag that was tried.
        converged: whether the slowest timescales had stopped growing with the lag.
        barrier_frames: if predicted, the effective number of frames on each process's barrier.
    """

    eigenvectors: np.ndarray
    implied: ImpliedTimescales | None = None
    unsampled: int = 0
    apparent: tuple[float, ...] = ()
    scan: tuple[ImpliedTimescales, ...] = ()
    converged: bool = False
    barrier_frames: np.ndarray | None = None

    @property
    def supported(self) -> int:
        """How many processes have a timescale."""
        return 0 if self.implied is None else len(self.implied.timescales)

    @property
    def listed(self) -> int:
        """How many eigenfunctions are described: the slow processes, or the first few."""
        if self.implied is None:
            return min(self.eigenvectors.shape[1], LEAST_LISTED)
        return max(self.supported + self.unsampled, 1)
