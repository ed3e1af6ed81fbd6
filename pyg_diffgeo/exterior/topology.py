"""The Betti numbers of a cloud, chosen as those that covers of several resolutions agree on."""

import itertools
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.patches import in_chunks
from pyg_diffgeo.cloud.rows import squared_norm
from pyg_diffgeo.exterior.covers.nerve import MAX_LANDMARKS
from pyg_diffgeo.exterior.covers.partition import Covers
from pyg_diffgeo.exterior.covers.resolution import HIGH_LEVEL, LOW_LEVEL, Betti, Resolution

# The resolutions that are tried. A cell's size is its number of points at the finest one.
_RESOLUTIONS = 9
_FEWEST_CELLS = 5
_CELL_SIZE = 6.0
_SOLID_CELL_SIZE = 10.0  # above two dimensions
_SMOOTH_CELL_SIZE = 25.0  # at most, on a gently curved surface with no boundary
_LARGE_SOLID = 5000  # points; beyond it cells grow slowly, since each costs more than the last
_SOLID_GROWTH = 0.25  # the power of the number of points by which they grow
_STEEP_SLOPE = 0.3  # a surface that leaves its charts at this slope needs the finest cells
_CLOSED_SHARE = 5e-4  # gaps in the sampling mark fewer points than this share as a boundary

# An answer is stable once it comes so many times within so many successive resolutions.
_VOTES = 3
_VOTING_SPAN = 4

# The check for false classes where sheets nearly touch.
_TWO_SHEET_SINGULARITY = 0.25  # where two sheets share a patch
_COARSENING = 8  # a cover this much coarser keeps the classes that are no detail
_FEWEST_COARSE_CELLS = 200

# The cover that carries the operators on forms.
_OPERATOR_CELLS = (200, 400, 800)  # solving for 2-forms gets slow beyond the first
_OPERATOR_PURITIES = (0.64, 0.54)  # the last gives the sphere's spectrum to a few percent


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
    window: tuple[float, float] = (HIGH_LEVEL, LOW_LEVEL)


def landmark_counts(covers: Covers, charts: Charts, laplacian: Laplacian) -> list[int]:
    """The numbers of landmarks to try, each √2 times fewer than the one before."""
    point_count = len(covers.members)
    finest = min(point_count / _finest_cell_size(point_count, charts, laplacian), MAX_LANDMARKS)
    counts = (round(finest / 2 ** (step / 2)) for step in range(_RESOLUTIONS))
    fewest = max(_FEWEST_CELLS, covers.component_count)
    usable = list(itertools.takewhile(lambda count: count >= fewest, counts))
    return usable or [max(covers.component_count, min(_FEWEST_CELLS, point_count))]


def _finest_cell_size(point_count: int, charts: Charts, laplacian: Laplacian) -> float:
    if charts.max_dim > 2 and charts.dimension.median() > 2:
        return _SOLID_CELL_SIZE * max(point_count / _LARGE_SOLID, 1) ** _SOLID_GROWTH
    if (
        charts.surface_patches is not None
        and charts.max_dim <= 2
        and laplacian.boundary.mean() < _CLOSED_SHARE
    ):
        size = _CELL_SIZE * (_STEEP_SLOPE / _steepest_slope(charts)) ** 2
        return float(np.clip(size, _CELL_SIZE, _SMOOTH_CELL_SIZE))
    return _CELL_SIZE


def _steepest_slope(charts: Charts) -> float:
    """The largest height of a neighbour above a tangent plane, over the chart's radius."""

    def steepest_among(rows: Tensor) -> float:
        squared_height = charts.lengths[rows].square() - squared_norm(charts.offsets(rows))
        slope = squared_height.amax(1).clamp(min=0).sqrt() / charts.radius[rows]
        return float(slope.nan_to_num().max())

    return max(1e-9, *in_chunks(steepest_among, len(charts.points), charts.patches.width))


def choose_topology(covers: Covers, counts: list[int]) -> tuple[Topology, list[Resolution]]:
    """Try these numbers of landmarks until the Betti numbers are stable.

    The search goes from fine to coarse, since every shape looks like a point in the end. If no
    answer is stable, the most frequent is taken.

    Returns:
        The answer, and the resolutions that agree with it, finest first.
    """
    cells = covers.cells(counts)

    def resolve(count: int) -> Resolution:
        return Resolution.of_cover(covers.partition(cells[count]))

    # The first few are needed in any case, so they are computed in parallel.
    resolutions = dict(zip(counts, parallel_map(resolve, counts[:_VOTES]), strict=False))
    scales = {}
    for count in counts:
        if count not in resolutions:
            resolutions[count] = resolve(count)
        scales[count] = resolutions[count].betti
        answers = list(scales.values())
        stable = answers[-_VOTING_SPAN:].count(answers[-1]) >= _VOTES
        if stable:
            break
    betti = answers[-1] if stable else max(answers, key=answers.count)
    agreeing = [count for count, answer in scales.items() if answer == betti]
    coarsest = agreeing[-1]
    topology = Topology(betti, stable, coarsest, scales, resolutions[coarsest].barcode)
    return topology, [resolutions[count] for count in agreeing]


def may_have_false_classes(covers: Covers, charts: Charts, topology: Topology) -> bool:
    """Whether a surface has places that no sheet fits, and small classes that may lie there.

    Sheets that nearly touch make false loops and voids, which every fine cover agrees on. A class
    is small if a much coarser cover loses it.
    """
    components, loops, voids = topology.betti
    if charts.max_dim != 2 or (loops == 0 and voids <= components):
        return False
    count = max(topology.landmarks // _COARSENING, _FEWEST_COARSE_CELLS, covers.component_count)
    if 2 * count > topology.landmarks:
        return False
    threshold = max(_TWO_SHEET_SINGULARITY, 2 * float(charts.singularity.median()))
    if (charts.singularity > threshold).sum() < 2 * charts.patches.neighbors.shape[1]:
        return False
    cell = covers.cells([count])[count]
    _, coarse_loops, coarse_voids = Resolution.of_cover(covers.partition(cell)).betti
    return coarse_loops < loops or coarse_voids < voids


def operator_resolution(covers: Covers, agreeing: list[Resolution]) -> Resolution:
    """A small, smooth cover with the same Betti numbers; smoothness makes spectra accurate."""
    best = _small_resolution(covers, agreeing)
    for purity in _OPERATOR_PURITIES:
        smoother = Resolution.of_cover(covers.smoothed(best.weights, purity))
        if smoother.betti != agreeing[0].betti:
            break
        best = smoother
    return best


def _small_resolution(covers: Covers, agreeing: list[Resolution]) -> Resolution:
    """The smallest cover of a standard size that has the agreed Betti numbers, if there is one."""
    finest = agreeing[0]
    counts = [count for count in _OPERATOR_CELLS if count < finest.patch_count]
    if not counts:
        return finest
    cells = covers.cells(counts)
    for count in counts:
        resolution = Resolution.of_cover(covers.partition(cells[count]))
        if resolution.betti == finest.betti:
            return resolution
    return agreeing[-1]
