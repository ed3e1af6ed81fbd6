"""One cover of a space together with its nerve, barcode, Betti numbers and cocycles."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyg_diffgeo.exterior.covers import persistence
from pyg_diffgeo.exterior.covers.nerve import MAX_DEGREE, Nerve
from pyg_diffgeo.exterior.covers.partition import largest_entries

Betti = tuple[int, int, int]

# A class counts if it lives from the first of these levels down to the second. A void is born only
# when the widest gap in its sampling is covered, which can be as late as 0.015.
HIGH_LEVEL = 0.008
LOW_LEVEL = 0.002
PATCHES_PER_POINT = 10  # only so many of the largest λ at a point are used


@dataclass(frozen=True)
class Resolution:
    """A cover at one resolution, and its topology.

    Attributes:
        weights: the partition of unity λ, ``[members, patches]``.
        nerve: its nerve, down to ``LOW_LEVEL``.
        barcode: a row (degree, birth, death) for each class of the nerve.
    """

    weights: sparse.csr_matrix
    nerve: Nerve
    barcode: np.ndarray

    @classmethod
    def of_cover(cls, weights: sparse.csr_matrix) -> Resolution:
        nerve = Nerve.of_cover(*largest_entries(weights, PATCHES_PER_POINT), LOW_LEVEL)
        return cls(weights, nerve, persistence.barcode(nerve))

    @property
    def patch_count(self) -> int:
        return self.weights.shape[1]

    @property
    def betti(self) -> Betti:
        """The Betti numbers of the classes that count."""
        return self.persistent_betti(HIGH_LEVEL, LOW_LEVEL)

    @functools.cached_property
    def cocycles(self) -> dict[int, np.ndarray]:
        """For degrees 1 and 2, an integer column for each class that counts."""
        return persistence.cocycles(self.nerve, HIGH_LEVEL)

    def persistent_betti(self, high: float, low: float) -> Betti:
        """The numbers of classes that live from the level ``high`` down to the level ``low``."""
        degree, birth, death = self.barcode.T
        degrees = degree[(birth > high) & (death <= low)].astype(int)
        components, loops, voids = np.bincount(degrees, minlength=MAX_DEGREE).tolist()
        return components, loops, voids
