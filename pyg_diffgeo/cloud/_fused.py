"""Numba loops over the patches of a cloud with few coordinates.

Each does in one pass what ``patches`` and ``polynomials`` define in torch, which serves more
coordinates. A loop writes its results into its first arguments. Row i of ``table`` lists the
points of ``support`` that are in the patch about ``centers[i]``, and ``rows`` picks the patches to
work on. ``valid`` and the results have one row for each of ``rows``.

Monomial t of a polynomial is its monomial ``parent[t]`` times the coordinate ``axis[t]``, and has
the regularisation ``ridge[t]``.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=True)

# Numba's cache notices changes only to this file, so the first two repeat those of `patches`.
_TINY = 1e-300
_MIN_FREEDOM = 0.2
_SEARCH_GROWTH = 1.3  # the factor by which a squared search radius grows until it holds k points
_MAX_JACOBI_SWEEPS = 30
_JACOBI_TOLERANCE = 1e-15  # an off-diagonal entry this small, relative to the diagonal, is zero


@_compile
def sort(table: Any, rows: Any, centers: Any, support: Any) -> None:
    """Sort these rows of ``table`` by distance, stably, by counting each entry's rank."""
    length2 = np.empty(table.shape[1])
    unsorted = np.empty(table.shape[1], np.int64)
    for i in rows:
        for a in range(len(unsorted)):
            unsorted[a] = table[i, a]
            total = 0.0
            for p in range(support.shape[1]):
                total += (support[unsorted[a], p] - centers[i, p]) ** 2
            length2[a] = total
        for a in range(len(unsorted)):
            rank = 0
            own = length2[a]
            for b in range(len(unsorted)):
                rank += (length2[b] < own) | ((length2[b] == own) & (b < a))
            table[i, rank] = unsorted[a]


@_compile
def nearest(table: Any, centers: Any, support: Any) -> None:
    """Fill ``table`` with the nearest points by brute force. Here ``support`` is ``[r, n]``.

    Among equally distant points the lower index wins.
    """
    k = table.shape[1]
    length2 = np.empty(support.shape[1])
    candidates = np.empty(len(length2), np.int64)
    candidate_length2 = np.empty(len(length2))
    limit = 0.0  # the squared radius of the previous patch is a good first guess for the next
    for i in range(len(table)):
        length2.fill(0.0)
        for p in range(len(support)):
            for j in range(len(length2)):
                length2[j] += (support[p, j] - centers[i, p]) ** 2
        count = 0
        while count < k:
            limit = _SEARCH_GROWTH * limit if limit > _TINY else length2.max()
            count = 0
            for j in range(len(length2)):
                # With no branch: the next point overwrites this one unless the count moves on.
                candidates[count] = j
                candidate_length2[count] = length2[j]
                count += not length2[j] > limit
        for a in range(count):
            rank = 0
            own = candidate_length2[a]
            for b in range(count):
                rank += (candidate_length2[b] < own) | ((candidate_length2[b] == own) & (b < a))
            if rank < k:
                table[i, rank] = candidates[a]
        limit = length2[table[i, k - 1]]


@_compile
def rings(table: Any, sizes: Any, points: Any, starts: Any, ends: Any) -> None:
    """Fill each row of ``table`` after its first entry by a breadth-first search of a graph.

    Node i is joined to ``ends[starts[i]:starts[i + 1]]``. Each ring of the search is sorted by
    distance, and ``sizes`` counts the entries that each row has.
    """
    seen_by = np.full(len(table), -1)
    buffer = np.empty(len(table), np.int64)
    for center in range(len(table)):
        seen_by[center] = center
        ring_start = 0
        while ring_start < sizes[center] < table.shape[1]:
            count = 0
            for node in table[center, ring_start : sizes[center]]:
                for other in ends[starts[node] : starts[node + 1]]:
                    if seen_by[other] != center:
                        seen_by[other] = center
                        buffer[count] = other
                        count += 1
            ring = np.sort(buffer[:count])
            length2 = np.zeros(count)
            for slot in range(count):
                for axis in range(points.shape[1]):
                    length2[slot] += (points[ring[slot], axis] - points[center, axis]) ** 2
            ring_start = sizes[center]
            for slot in np.argsort(length2, kind="mergesort")[: table.shape[1] - ring_start]:
                table[center, sizes[center]] = ring[slot]
                sizes[center] += 1


@_compile
def _gather(
    steps: Any, weight: Any, center: Any, support: Any, near: Any, valid: Any, margin: float
) -> None:
    """Fill one patch's ``steps`` ``[r, k]`` to its points ``near``, and their tapered weights."""
    farthest = 0.0
    for a in range(len(near)):
        total = 0.0
        for p in range(len(center)):
            steps[p, a] = support[near[a], p] - center[p]
            total += steps[p, a] ** 2
        weight[a] = total  # the squared length, until the weight replaces it
        farthest = max(farthest, total)
    nearest = max(weight[0], weight[min(1, len(near) - 1)])
    total = 0.0
    rate = 1 / max(margin * farthest - nearest, _TINY)
    for a in range(len(near)):
        weight[a] = valid[a] * (1 - max(weight[a] - nearest, 0.0) * rate)
        total += weight[a]
    for a in range(len(near)):
        weight[a] /= total


@_compile
def _axes(moment: Any, axes: Any, mean: Any, steps: Any, weight: Any) -> None:
    """Weighted principal component analysis of one patch, by Jacobi's eigenvalue method.

    The diagonal of ``moment`` gets the variances in falling order, and the rows of ``axes`` their
    directions.
    """
    # The covariance about the mean, with the identity as the first axes.
    size = len(steps)
    for p in range(size):
        total = 0.0
        for a in range(len(weight)):
            total += weight[a] * steps[p, a]
        mean[p] = total
        for q in range(p + 1):
            total = 0.0
            for a in range(len(weight)):
                total += weight[a] * (steps[p, a] - mean[p]) * (steps[q, a] - mean[q])
            moment[p, q] = moment[q, p] = total
            axes[p, q] = axes[q, p] = p == q

    # Each rotation, with tangent t, cosine c and sine s, sets one off-diagonal entry to zero.
    for _ in range(_MAX_JACOBI_SWEEPS):
        is_diagonal = True
        for p in range(size):
            for q in range(p):
                if abs(moment[p, q]) <= _JACOBI_TOLERANCE * (abs(moment[p, p]) + abs(moment[q, q])):
                    continue
                is_diagonal = False
                ratio = (moment[q, q] - moment[p, p]) / (2 * moment[p, q])
                t = (1.0 if ratio >= 0 else -1.0) / (abs(ratio) + np.sqrt(ratio * ratio + 1))
                c = 1 / np.sqrt(t * t + 1)
                s = t * c
                for j in range(size):
                    x, y = moment[j, p], moment[j, q]
                    moment[j, p], moment[j, q] = c * x - s * y, s * x + c * y
                for j in range(size):
                    x, y = moment[p, j], moment[q, j]
                    u, v = axes[p, j], axes[q, j]
                    moment[p, j], moment[q, j] = c * x - s * y, s * x + c * y
                    axes[p, j], axes[q, j] = c * u - s * v, s * u + c * v
        if is_diagonal:
            break

    # Sort by falling variance.
    for p in range(size):
        for q in range(p + 1, size):
            if moment[q, q] > moment[p, p]:
                moment[p, p], moment[q, q] = moment[q, q], moment[p, p]
                for j in range(size):
                    axes[p, j], axes[q, j] = axes[q, j], axes[p, j]


@_compile
def variances(
    out: Any, rows: Any, centers: Any, support: Any, table: Any, valid: Any, margin: float
) -> None:
    """Fill ``out`` with each patch's largest variances along its principal axes."""
    ambient = support.shape[1]
    k = table.shape[1]
    steps = np.empty((ambient, k))
    weight = np.empty(k)
    mean = np.empty(ambient)
    moment = np.empty((ambient, ambient))
    axes = np.empty((ambient, ambient))
    for place, i in enumerate(rows):
        _gather(steps, weight, centers[i], support, table[i], valid[place], margin)
        _axes(moment, axes, mean, steps, weight)
        for p in range(out.shape[1]):
            out[place, p] = moment[p, p]


@_compile
def _factor(
    lower: Any, design: Any, steps: Any, plane: Any, weight: Any, parent: Any, axis: Any, ridge: Any
) -> float:
    """Set up one patch's least-squares polynomial fit over the ``plane`` ``[d, r]``.

    ``design`` ``[terms, k]`` gets the monomials, and ``lower`` the Cholesky factor of their Gram
    matrix, with its diagonal inverted. Returns the length that the coordinates were divided by.
    """
    dim = len(plane)
    k = len(weight)
    size = 0.0
    for a in range(k):
        design[0, a] = 1.0
        length2 = 0.0
        for d in range(dim):
            total = 0.0
            for p in range(len(steps)):
                total += plane[d, p] * steps[p, a]
            design[1 + d, a] = total
            length2 += total * total
        size = max(size, length2)
    size = np.sqrt(size) if size > 0 else 1.0

    for t in range(1, len(parent)):
        monomial = design[parent[t]]
        coordinate = design[1 + axis[t]]
        rescale = 1 / size if t <= dim else 1.0  # higher terms inherit it from the linear ones
        for a in range(k):
            design[t, a] = monomial[a] * coordinate[a] * rescale

    for t in range(len(parent)):
        for u in range(t + 1):
            total = ridge[t] if t == u else 0.0
            for a in range(k):
                total += weight[a] * design[t, a] * design[u, a]
            for v in range(u):
                total -= lower[t, v] * lower[u, v]
            if u < t:
                lower[t, u] = total * lower[u, u]
            else:
                lower[t, u] = 1 / np.sqrt(max(total, ridge[t], _TINY))
    return size


@_compile
def _solve(lower: Any, x: Any) -> None:
    """Solve the normal equations in place, with the Cholesky factor from ``_factor``."""
    for t in range(len(x)):
        total = x[t]
        for u in range(t):
            total -= lower[t, u] * x[u]
        x[t] = total * lower[t, t]
    for t in range(len(x) - 1, -1, -1):
        x[t] *= lower[t, t]
        for u in range(t):
            x[u] -= lower[t, u] * x[t]


@_compile
def surfaces(
    frames: Any, shift: Any, sizes: Any, rows: Any, centers: Any, support: Any, table: Any,
    valid: Any, margin: float, parent: Any, axis: Any, ridge: Any,
) -> None:  # fmt: skip
    """``Patches.fit`` without the second fundamental form.

    It fills ``frames`` ``[m, r, d]`` and ``shift`` ``[m, r]``. ``sizes`` ``[m, 2]`` gets the
    squares of the residual and of the extent.
    """
    _, ambient, dim = frames.shape
    k = table.shape[1]
    terms = len(parent)
    steps = np.empty((ambient, k))
    weight = np.empty(k)
    mean = np.empty(ambient)
    moment = np.empty((ambient, ambient))
    axes = np.empty((ambient, ambient))
    lower = np.empty((terms, terms))
    design = np.empty((terms, k))
    height = np.empty(k)
    coefficients = np.empty(terms)
    for place, i in enumerate(rows):
        # The principal plane is the first guess at the tangent plane.
        _gather(steps, weight, centers[i], support, table[i], valid[place], margin)
        _axes(moment, axes, mean, steps, weight)
        size = _factor(lower, design, steps, axes[:dim], weight, parent, axis, ridge)
        frame = frames[place]
        misfit = extent = squared_weights = 0.0
        for p in range(ambient):
            shift[place, p] = 0.0
            extent += moment[p, p]
            for d in range(dim):
                frame[p, d] = axes[d, p]

        # Fit the height along each normal. Its value gives the shift; its slope tilts the frame.
        for normal in range(dim, ambient):
            height.fill(0.0)
            for p in range(ambient):
                for a in range(k):
                    height[a] += axes[normal, p] * steps[p, a]
            for t in range(terms):
                total = 0.0
                for a in range(k):
                    total += weight[a] * design[t, a] * height[a]
                coefficients[t] = total
            _solve(lower, coefficients)
            for t in range(terms):
                for a in range(k):
                    height[a] -= coefficients[t] * design[t, a]
            for a in range(k):
                misfit += weight[a] * height[a] ** 2
            for p in range(ambient):
                shift[place, p] += coefficients[0] * axes[normal, p]
                for d in range(dim):
                    frame[p, d] += coefficients[1 + d] / size * axes[normal, p]

        # Gram-Schmidt makes the tilted frame orthonormal again.
        for d in range(dim):
            for e in range(d + 1):
                total = 0.0
                for p in range(ambient):
                    total += frame[p, d] * frame[p, e]
                for p in range(ambient):
                    x = frame[p, d]
                    frame[p, d] = x - total * frame[p, e] if e < d else x / np.sqrt(total)

        for a in range(k):
            squared_weights += weight[a] ** 2
        sizes[place, 0] = misfit / max(1 - terms * squared_weights, _MIN_FREEDOM)
        sizes[place, 1] = max(extent, 0.0)


@_compile
def slopes(
    out: Any, rows: Any, points: Any, table: Any, valid: Any, margin: float, planes: Any,
    parent: Any, axis: Any, ridge: Any,
) -> None:  # fmt: skip
    """Fill ``out`` ``[m, d, k]`` with stencils of derivatives along ``planes`` ``[m, d, r]``."""
    k = table.shape[1]
    terms = len(parent)
    steps = np.empty((points.shape[1], k))
    weight = np.empty(k)
    x = np.empty(terms)
    lower = np.empty((terms, terms))
    design = np.empty((terms, k))
    for place, i in enumerate(rows):
        _gather(steps, weight, points[i], points, table[i], valid[place], margin)
        size = _factor(lower, design, steps, planes[place], weight, parent, axis, ridge)
        for d in range(planes.shape[1]):
            # The row of the inverse Gram matrix that gives the linear coefficient along axis d.
            x.fill(0.0)
            x[1 + d] = 1 / size
            _solve(lower, x)
            out[place, d].fill(0.0)
            for t in range(terms):
                for a in range(k):
                    out[place, d, a] += x[t] * design[t, a] * weight[a]


@_compile
def offsets(out: Any, rows: Any, points: Any, table: Any, coframes: Any) -> None:
    """Fill ``out`` ``[m, k, d]`` with the steps to the neighbours, in the ``coframes``."""
    for place, i in enumerate(rows):
        for a in range(table.shape[1]):
            for d in range(coframes.shape[2]):
                total = 0.0
                for p in range(points.shape[1]):
                    total += (points[table[i, a], p] - points[i, p]) * coframes[place, p, d]
                out[place, a, d] = total


@_compile
def distances(out: Any, centers: Any, support: Any, table: Any) -> None:
    """Fill ``out`` ``[m, k]`` with the distances from every centre to its neighbours."""
    for i in range(len(table)):
        for a in range(table.shape[1]):
            total = 0.0
            for p in range(support.shape[1]):
                total += (support[table[i, a], p] - centers[i, p]) ** 2
            out[i, a] = np.sqrt(total)
