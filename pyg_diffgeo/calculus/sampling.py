"""An even sampling from an uneven one.

A chart holds a fixed number of neighbours, so it sees the shape only where the spacing changes
slowly and is alike in all directions. Near copies, dense patches and scan lines break that. Their
points are joined until it holds; a cloud that needs none of this is left as it is.
"""

import warnings

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo.calculus._scale import chart_size, doubled, filled, patches_of, shuffled
from pyg_diffgeo.calculus.linear import take
from pyg_diffgeo.calculus.patches import Patches, in_chunks
from pyg_diffgeo.calculus.space import Space, name_strays
from pyg_diffgeo.errors import DiffGeoWarning

_NEAR, _LEAST_POINTS, _ROUNDS = 17, 100, 6
_KEPT_POINTS = 100_000  # a larger cloud may only be sampled, and never get charts
_STRAY = 30.0  # times its neighbours' spacing
# Ratios of two successive neighbours' distances, and the share of the points that must show one.
# Random points of a curve show it a third as often.
_GAPS = ((0.3, 0.8), (0.1, 0.3), (0.03, 0.1), (0.01, 0.04), (1e-3, 0.006))
_LONELY, _ALONE = 1.15, 2.5  # times the spacing of the neighbours, or the usual one
_CLUMPED = 0.25  # the distance to j neighbours over that to 2j; on a curve it is a half
_CLUMP, _LEAST_CLUMPS = 0.03, 50  # pieces this small for their distance are copies of one point
_SLOPE, _STEP = 0.25, 2.2  # how fast the spacing may change; a smaller step in it does no harm
_DISKS = 4.0  # the radius of a neighbourhood, over the distance at which its points are joined
_THIN, _OVAL = 0.25, 0.3  # a patch's last axis over its first: on a line, and perhaps on one
_LEAP = 2.4  # a patch that grows more than this with twice the points has reached another shape
_PROBES, _LINE_SOURCES, _WIDEST = 200, 2000, 2048
_COARSE_GRID = 0.45  # of the spacing: rounding to such a grid has moved the points


def evened(space: Space, dim: int | None, plain: bool) -> tuple[Space, Patches | None]:
    """With the neighbours that a surface's charts will need, if they were found on the way.

    Only in the ``plain`` metric of the coordinates does the spacing tell what is too dense.
    """
    for turn in range(_ROUNDS):
        if len(space.points) < _LEAST_POINTS:
            break
        size = (
            max(chart_size(len(space.points), 2), _NEAR)
            if turn == 0 and len(space.points) <= _KEPT_POINTS
            else _NEAR
        )
        known = Patches.nearest(space.points, space.points, size)
        near = known.first(_NEAR)
        gaps = near.distances()[:, 1:].numpy().clip(min=1e-300)
        if len(strays := _strays(near, gaps)):
            name_strays(space.first[strays])
            space = space.without(strays)
            continue
        radius = _copies(near, gaps)
        if not radius.any() and plain and len(strays := _scattered(near, gaps, dim)):
            space = space.without(strays)
            continue
        if not radius.any() and plain:
            radius = _too_dense(near, gaps, dim, warn=turn == 0)
        if not radius.any() or (label := _joined(space.points.numpy(), radius)).max() + 1 == len(
            label
        ):
            return space, known
        space = space.joined(torch.from_numpy(label))
    return space, None


def check_precision(space: Space) -> None:
    """Warn if the numbers' own steps are as wide as the gaps between the points."""
    x = space.pos[space.first].cpu()
    step = float(np.spacing(x.abs().max().numpy()))
    if len(x) > 2 and step > 1e-4 * float(space.points.abs().max()):
        probes = space.points[shuffled(len(x))[:_PROBES]]
        if step > _COARSE_GRID * float(Patches.nearest(probes, space.points, 2).radius().median()):
            warnings.warn(
                f"The precision of pos is gone: this far from the origin, {x.dtype} rounds to "
                f"steps of {step:g}, as wide as the gaps between the points. Subtract the centre "
                "before rounding, or read the data in float64.",
                DiffGeoWarning,
                stacklevel=3,
            )


def _strays(near: Patches, gaps: np.ndarray) -> np.ndarray:
    """Points that are far from the bulk, by its own measure and by that of their neighbours."""
    rows = np.flatnonzero(gaps[:, 3] > _STRAY * np.quantile(gaps[:, -1], 0.9))
    return rows[gaps[rows, 3] > _STRAY * np.median(gaps[near.neighbors.numpy()[rows, 1:], -1], 1)]


def _scattered(near: Patches, gaps: np.ndarray, dim: int | None) -> np.ndarray:
    """Lonely points off a curve or surface that most points lie on closely."""
    table, spacing, points = near.neighbors, gaps[:, 3], near.centers
    some = shuffled(len(points))[:_PROBES]
    probes = Patches(points[some], points, table[some], near.valid[some])
    lengths = probes.lengths()
    usual = dim or int(probes.dimension(lengths).median())
    if usual > 2 or usual >= points.shape[1] or lengths[:, usual].quantile(0.7) > _THIN:
        return np.zeros(0, int)
    local = spacing / np.median(spacing[table[:, 1:].numpy()], 1)
    rows = np.flatnonzero((local > _LONELY) | (spacing > _ALONE * np.median(spacing)))

    def off(part: Tensor) -> Tensor:
        at = rows[part.numpy()]
        around = take(points, table[at, 1:])
        center = around.mean(1, keepdim=True)
        _, sizes, axes = torch.linalg.svd(
            (around - center) / (_NEAR - 1) ** 0.5, full_matrices=False
        )
        step = points[at, None] - center
        height = (step - step @ axes[:, :usual].mT @ axes[:, :usual]).norm(dim=(1, 2))
        spread, rough = sizes[:, 0], sizes[:, usual:].norm(dim=1)
        alone = torch.from_numpy((local[at] > _ALONE) | (spacing[at] > _ALONE * np.median(spacing)))
        return (height > 3 * rough + spread / 2) | (
            alone
            & (sizes[:, min(2, sizes.shape[1] - 1)] > _THIN * spread)
            & (rough > _THIN * spread)
        )

    return rows[torch.cat(in_chunks(off, len(rows), near.width)).numpy()] if len(rows) else rows


def _graph(near: Patches, lengths: np.ndarray) -> sparse.csr_matrix:
    starts = np.arange(0, lengths.size + 1, lengths.shape[1])
    return sparse.csr_matrix(
        (lengths.ravel(), near.neighbors[:, 1:].numpy().ravel(), starts), (len(lengths),) * 2
    )


def _copies(near: Patches, gaps: np.ndarray) -> np.ndarray:
    """For each point, a distance that holds its near copies, or 0."""
    half = gaps.shape[1] // 2
    growth = np.median(gaps[:, :half] / gaps[:, 1::2], 0)
    if growth.min() < _CLUMPED:
        inner, outer = gaps[:, growth.argmin()], gaps[:, 2 * growth.argmin() + 1]
        return np.minimum(np.maximum(3 * inner, np.sqrt(inner * outer)), outer) * (
            inner < outer / 2
        )
    ratios, rows = gaps[:, :-1] / gaps[:, 1:], np.arange(len(gaps))
    best = ratios.min(1)
    for ratio, share in _GAPS:
        if np.count_nonzero(best < ratio) > share * len(gaps) + 3:
            last = ratios.shape[1] - 1 - (ratios < ratio)[:, ::-1].argmax(1)
            return np.where(best < ratio, gaps[rows, last + 1] / 2, 0)
    count, piece = csgraph.connected_components(_graph(near, gaps), directed=False)
    if count < _LEAST_CLUMPS:
        return np.zeros(len(gaps))
    x = near.centers.numpy()
    firsts, size = x[np.unique(piece, return_index=True)[1]], np.zeros(count)
    np.maximum.at(size, piece, np.linalg.norm(x - firsts[piece], axis=1))
    apart = cKDTree(firsts).query(firsts, 2)[0][:, 1]
    return np.where(size < _CLUMP * np.median(apart), 2 * size, 0)[piece]


def _too_dense(near: Patches, gaps: np.ndarray, dim: int | None, warn: bool) -> np.ndarray:
    """For each point, the distance within which others are too many, or 0."""
    own, points = gaps[:, -1], near.centers
    probes = Patches.nearest(points[shuffled(len(own))[:_PROBES]], points, 2 * _NEAR)
    usual = dim or int(probes.dimension(probes.lengths()).median())
    if (
        dim is None
        and usual == 1
        and points.shape[1] > 1
        and _are_scan_lines(probes.centers, points)
    ):
        usual = 2
        if warn:
            warnings.warn(
                "The points lie on lines that together fill a sheet, and are taken as that sheet. "
                "Give dim=1 if they are a curve, or dim=2 to say that they are not.",
                DiffGeoWarning,
                stacklevel=5,
            )
    uneven = np.quantile(own, 0.99) > _STEP**1.5 * np.partition(own, 2 * _NEAR)[2 * _NEAR]
    if usual > 3 or not (uneven or (usual > 1 and (probes.lengths()[:, usual - 1] < _OVAL).any())):
        return np.zeros(len(own))
    lengths = near.lengths()
    wanted = _graded(near, gaps, (near.dimension(lengths) == usual).numpy()) if uneven else own
    if usual > 1 and len(thin := np.flatnonzero(lengths[:, usual - 1] < _THIN)):
        wanted = wanted.copy()
        wanted[thin] = np.maximum(wanted[thin], _across_lines(points, thin, usual))
        return np.where(
            np.isin(np.arange(len(own)), thin) & (wanted > 1.2 * own) | (wanted > _STEP * own),
            wanted / _DISKS,
            0,
        )
    return np.where(wanted > _STEP * own, wanted / _DISKS, 0)


def _graded(near: Patches, gaps: np.ndarray, regular: np.ndarray) -> np.ndarray:
    """The least sizes of neighbourhoods that fall off slowly from those of the regular points."""
    n, table = len(gaps), near.neighbors.numpy()
    trusted = regular[table].mean(1) > 0.8
    size = np.where(trusted, np.minimum(gaps[:, -1], np.median(gaps[table, -1], 1)), 0)
    start = sparse.csr_matrix((2 * size.max() - size + 1e-300)[None])
    graph = sparse.bmat(
        [[_graph(near, _SLOPE * gaps), sparse.csr_matrix((n, 1))], [start, None]], "csr"
    )
    both = graph[:n, :n].maximum(graph[:n, :n].T)
    both.resize(n + 1, n + 1)
    return 2 * size.max() - csgraph.dijkstra(graph.maximum(both), True, n)[:n]


def _are_scan_lines(probes: Tensor, points: Tensor) -> bool:
    sizes = (size for size in doubled(2 * _NEAR, len(points)) if size <= _WIDEST)
    return (
        sum(
            float(filled(patches_of(size, probes, points), 2).double().mean()) > 0.4
            for size in sizes
        )
        >= 2
    )


def _across_lines(points: Tensor, thin: np.ndarray, dim: int) -> np.ndarray:
    """At the ``thin`` points, the size of a neighbourhood that reaches the next lines, or 0."""
    open_, places, sizes = points[thin[shuffled(len(thin))[:_LINE_SOURCES].numpy()]], [], []
    before = open_.new_full((len(open_),), torch.inf)
    for count in (2 * _NEAR, *doubled(2 * _NEAR, len(points))):
        if count <= _WIDEST and len(open_):
            patches = patches_of(count, open_, points)
            joined = patches.radius() < _LEAP * before
            full = filled(patches, dim) & joined
            places.append(open_[full])
            sizes.append(patches.radius()[full])
            open_, before = open_[joined & ~full], patches.radius()[joined & ~full]
    if len(sources := torch.cat(places)) < _NEAR:
        return np.zeros(len(thin))
    around = Patches.nearest(points[thin], sources, 5)
    size = torch.cat(sizes)[around.neighbors].median(1).values
    return (size * (around.radius() < 1.5 * size)).numpy()


def _joined(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Labels, in the points' order. Each that is left takes in the others within its radius."""
    active, owner = np.flatnonzero(radius), np.arange(len(points))
    tree, free = cKDTree(points[active]), np.ones(len(active), bool)
    for place, point in enumerate(active):
        if free[place]:
            found = np.array(tree.query_ball_point(points[point], radius[point]))
            owner[active[found[free[found]]]], free[found] = point, False
    return np.unique(owner, return_inverse=True)[1]
