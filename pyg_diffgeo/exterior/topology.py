"""Betti numbers that hold over several resolutions, and the evidence for them."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch import Tensor

from pyg_diffgeo._threads import each
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import in_chunks
from pyg_diffgeo.cloud.rows import squared_norm
from pyg_diffgeo.exterior import _persistence
from pyg_diffgeo.exterior._cover import Covers, largest
from pyg_diffgeo.exterior._nerve import MAX_LANDMARKS, TOP, Nerve

Betti = tuple[int, int, int]

# A class counts if it lives from one of these levels down to the other. A void is born only when
# the widest gap in its sampling is covered, which can be as late as 0.015.
HIGH, LOW = 0.008, 0.002
OVERLAP = 10  # patches at one point
_FINEST, _FINEST_SOLID, _FINEST_SMOOTH = 6.0, 10.0, 25.0  # points a cell, at the first resolution
_LARGE_SOLID = 5000  # points; beyond it cells grow slowly, since each costs more than the last
_GENTLE = 0.3  # a surface that leaves its charts at this slope needs the finest cells
_RESOLUTIONS, _VOTES, _SPAN = 9, 3, 4  # an answer is stable once it comes 3 times in 4 resolutions
_NO_BOUNDARY = 5e-4  # gaps in the sampling mark fewer points than this share as a boundary
_OPERATOR_CELLS = (200, 400, 800)  # solving for 2-forms gets slow beyond the first
_SMOOTHER = (0.64, 0.54)  # purities; the last gives the sphere's spectrum to a few percent
_FEWEST_CELLS = 5
_ROUGH = 0.25  # singularity where two sheets share a patch
_COARSER, _COARSE_CELLS = 8, 200  # a cover this much coarser keeps the classes that are no detail


@dataclass(frozen=True)
class Topology:
    """Betti numbers with their evidence.

    Attributes:
        betti: the numbers of components, loops and voids, with real coefficients.
        stable: whether three nearby resolutions agree on them, and close sheets cast no doubt.
            False if only one was asked for; always True for a mesh or a graph.
        landmarks: the number of patches in the coarsest cover that gave them.
        scales: the Betti numbers at each number of landmarks that was tried, finest first.
        barcode: a row (degree, birth, death) for each class of that cover's nerve, as the level
            of overlap falls from 1. Death is 0 for a class that outlives the window.
        window: a class counts if it is born above the first level and outlives the second.
    """

    betti: Betti
    stable: bool
    landmarks: int
    scales: dict[int, Betti]
    barcode: np.ndarray
    window: tuple[float, float] = (HIGH, LOW)


@dataclass(frozen=True)
class Resolution:
    """One cover: λ at the members, its nerve down to the lowest level, and the nerve's barcode."""

    weights: sparse.csr_matrix
    nerve: Nerve
    barcode: np.ndarray

    @classmethod
    def of(cls, weights: sparse.csr_matrix) -> "Resolution":
        nerve = Nerve.of(*largest(weights, OVERLAP), LOW)
        return cls(weights, nerve, _persistence.barcode(nerve))

    @functools.cached_property
    def cocycles(self) -> dict[int, np.ndarray]:
        """For degrees 1 and 2, an integer column for each class that counts."""
        return _persistence.cocycles(self.nerve, HIGH)

    def alive(self, high: float, low: float) -> Betti:
        degree, birth, death = self.barcode.T
        a, b, c = np.bincount(
            degree[(birth > high) & (death <= low)].astype(int), minlength=TOP
        ).tolist()
        return a, b, c


def survey(covers: Covers, counts: list[int]) -> tuple[Topology, list[Resolution]]:
    """Go from fine to coarse, since every shape looks like a point in the end.

    Gives the resolutions that agree with the answer too, finest first.
    """
    cells, tried = covers.cells(counts), {}

    def resolved(count: int) -> Resolution:
        return Resolution.of(covers.partition(cells[count]))

    needed = dict(zip(counts, each(resolved, counts[:_VOTES]), strict=False))
    for count in counts:
        tried[count] = needed.get(count) or resolved(count)
        scales = {number: found.alive(HIGH, LOW) for number, found in tried.items()}
        answers = list(scales.values())
        stable = answers[-_SPAN:].count(answers[-1]) >= _VOTES
        if stable:
            break
    betti = answers[-1] if stable else max(answers, key=answers.count)
    agreeing = [number for number, answer in scales.items() if answer == betti]
    topology = Topology(betti, stable, agreeing[-1], scales, tried[agreeing[-1]].barcode)
    return topology, [tried[number] for number in agreeing]


def hangs_on_detail(covers: Covers, charts: Charts, found: Topology) -> bool:
    """Whether a surface has places that no sheet fits, and small classes that may lie there.

    Sheets that nearly touch make false loops and voids, which every fine cover agrees on.
    """
    pieces, loops, voids = found.betti
    count = max(found.landmarks // _COARSER, _COARSE_CELLS, covers.components)
    if charts.top != 2 or (loops == 0 and voids <= pieces) or 2 * count > found.landmarks:
        return False
    rough = charts.singularity > max(_ROUGH, 2 * float(charts.singularity.median()))
    if rough.sum() < 2 * charts.near.neighbors.shape[1]:
        return False
    coarse = Resolution.of(covers.partition(covers.cells([count])[count])).alive(HIGH, LOW)
    return coarse[1] < loops or coarse[2] < voids


def for_operators(covers: Covers, agreeing: list[Resolution]) -> Resolution:
    """A small, smooth cover with the same Betti numbers; smoothness makes spectra accurate."""
    betti = agreeing[0].alive(HIGH, LOW)
    counts = [n for n in _OPERATOR_CELLS if n < agreeing[0].weights.shape[1]]
    cells = covers.cells(counts)
    small = (Resolution.of(covers.partition(cells[count])) for count in counts)
    default = agreeing[-1] if counts else agreeing[0]
    best = next((found for found in small if found.alive(HIGH, LOW) == betti), default)
    for purity in _SMOOTHER:
        smoother = Resolution.of(covers.smoothed(best.weights, purity))
        if smoother.alive(HIGH, LOW) != betti:
            break
        best = smoother
    return best


def ladder(covers: Covers, charts: Charts, laplacian: Laplacian) -> list[int]:
    """Numbers of landmarks, each √2 times fewer than the last."""
    solid = _FINEST_SOLID * max(len(covers.members) / _LARGE_SOLID, 1) ** 0.25
    size = _FINEST if charts.top <= 2 or charts.dimension.median() <= 2 else solid
    if charts.shape is not None and charts.top <= 2 and laplacian.boundary.mean() < _NO_BOUNDARY:
        size = float(np.clip(_FINEST * (_GENTLE / _steepest(charts)) ** 2, size, _FINEST_SMOOTH))
    finest = min(len(covers.members) / size, MAX_LANDMARKS)
    counts = (round(finest / 2 ** (step / 2)) for step in range(_RESOLUTIONS))
    usable = list(
        itertools.takewhile(lambda count: count >= max(_FEWEST_CELLS, covers.components), counts)
    )
    return usable or [max(covers.components, min(_FEWEST_CELLS, len(covers.members)))]


def _steepest(charts: Charts) -> float:
    """The largest height of a neighbour above a tangent plane, over the chart's radius."""

    def of(rows: Tensor) -> float:
        height2 = charts.lengths[rows].square() - squared_norm(charts.offsets(rows))
        slope = height2.amax(1).clamp(min=0).sqrt() / charts.radius[rows]
        return float(slope.nan_to_num().max())

    return max(1e-9, *in_chunks(of, len(charts.points), charts.near.width))
