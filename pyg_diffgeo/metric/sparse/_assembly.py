"""Compiled loops from a ``Stiffness`` to its dense matrix, and back to its strengths' gradients.

An affine fit's residual is δᵀKδ = min over β of Σ w_a (δ_a − β₀ − r_a·β)² + λ|β|² Σw. With B the
map from δ to the best β, and E that to the residuals, K = diag(w) E. Since β is a minimum,
∂K/∂w_a = E_aᵀE_a + λBᵀB and ∂K/∂λ = BᵀB Σw.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

_compile = compiler(reorder=True)


@_compile
def _fit(pos: Any, near: Any, w: Any, ridge: float, r: Any, slope: Any, residual: Any) -> float:
    """Fills B ``[3, c]`` and E ``[c, c]``, and gives Σw."""
    size, total = len(w), 1e-30
    for a in range(size):
        total += w[a]
    for p in range(3):
        mean = 0.0
        for a in range(size):
            r[p, a] = pos[near[a], p] - pos[near[0], p]
            mean += w[a] * r[p, a]
        for a in range(size):
            r[p, a] -= mean / total
    xx = yy = zz = ridge * total
    xy = xz = yz = 0.0
    for a in range(size):
        x, y, z = r[0, a], r[1, a], r[2, a]
        xx, yy, zz = xx + w[a] * x * x, yy + w[a] * y * y, zz + w[a] * z * z
        xy, xz, yz = xy + w[a] * x * y, xz + w[a] * x * z, yz + w[a] * y * z
    ixx, ixy, ixz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    iyy, iyz, izz = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    inverse = 1 / (xx * ixx + xy * ixy + xz * ixz + 1e-300)
    for a in range(size):
        x, y, z = w[a] * inverse * r[0, a], w[a] * inverse * r[1, a], w[a] * inverse * r[2, a]
        slope[0, a], slope[1, a] = ixx * x + ixy * y + ixz * z, ixy * x + iyy * y + iyz * z
        slope[2, a] = ixz * x + iyz * y + izz * z
    inverse = 1 / total
    for a in range(size):
        for b in range(size):
            fitted = r[0, a] * slope[0, b] + r[1, a] * slope[1, b] + r[2, a] * slope[2, b]
            residual[a, b] = -w[b] * inverse - fitted
        residual[a, a] += 1
    return total


@_compile
def _strain(v: Any, row: Any) -> None:
    """The vectors of the neighbours ``[c − 1, 3]`` as one row ``[3c]`` that sums to zero."""
    for p in range(3):
        row[p] = 0.0
        for a in range(len(v)):
            row[3 * a + 3 + p] = v[a, p]
            row[p] -= v[a, p]


@_compile
def assemble(
    out: Any, pos: Any, neighbors: Any, springs: Any, weights: Any, ridge: Any, measure: Any,
    strains: Any, tether: Any,
) -> None:  # fmt: skip
    size = weights.shape[3]
    r, slope, residual = np.empty((3, size)), np.empty((3, size)), np.empty((size, size))
    patch, row, u = np.empty((3 * size, 3 * size)), np.empty(3 * size), np.empty(3)
    for m in range(len(pos)):
        matrix = out[m]
        for i in range(pos.shape[1]):
            near = neighbors[m, i]
            patch.fill(0.0)
            for h in range(weights.shape[2]):
                w, mix = weights[m, i, h], measure[m, i, h]
                _fit(pos[m], near, w, ridge[m, i, h], r, slope, residual)
                for p in range(3):
                    x, y = mix[p, 0] + mix[0, p], mix[p, 1] + mix[1, p]
                    z = mix[p, 2] + mix[2, p]
                    for a in range(size):
                        for b in range(size):
                            kernel = w[a] * residual[a, b] / 2
                            patch[3 * a + p, 3 * b] += kernel * x
                            patch[3 * a + p, 3 * b + 1] += kernel * y
                            patch[3 * a + p, 3 * b + 2] += kernel * z
            for s in range(strains.shape[2]):
                _strain(strains[m, i, s], row)
                for a in range(3 * size):
                    x = row[a]
                    for b in range(3 * size):
                        patch[a, b] += x * row[b]
            for a in range(size):
                for b in range(size):
                    j, k = 3 * near[a], 3 * near[b]
                    for p in range(3):
                        for q in range(3):
                            matrix[j + p, k + q] += patch[3 * a + p, 3 * b + q]
            for a in range(1, len(near)):
                j, k, length2 = 3 * near[0], 3 * near[a], 1e-12
                for p in range(3):
                    u[p] = pos[m, near[a], p] - pos[m, i, p]
                    length2 += u[p] * u[p]
                along = springs[m, i, a, 0] / length2
                for p in range(3):
                    for q in range(3):
                        x = along * u[p] * u[q] + (p == q) * springs[m, i, a, 1]
                        matrix[j + p, j + q] += x
                        matrix[k + p, k + q] += x
                        matrix[j + p, k + q] -= x
                        matrix[k + p, j + q] -= x
            for p in range(3):
                matrix[3 * i + p, 3 * i + p] += tether[m, i]


@_compile
def pull_back(
    grad: Any, pos: Any, neighbors: Any, weights: Any, ridge: Any, measure: Any, strains: Any,
    by_springs: Any, by_weights: Any, by_ridge: Any, by_measure: Any, by_strains: Any,
) -> None:  # fmt: skip
    """From the symmetric ``grad`` of the matrices; the results must start as zeros."""
    size = weights.shape[3]
    r, slope, residual = np.empty((3, size)), np.empty((3, size)), np.empty((size, size))
    patch, by_kernel = np.empty((3 * size, 3 * size)), np.empty((size, size))
    row, u = np.empty(3 * size), np.empty(3)
    for m in range(len(pos)):
        matrix = grad[m]
        for i in range(pos.shape[1]):
            near = neighbors[m, i]
            for a in range(size):
                for b in range(size):
                    j, k = 3 * near[a], 3 * near[b]
                    for p in range(3):
                        for q in range(3):
                            patch[3 * a + p, 3 * b + q] = matrix[j + p, k + q]
            for h in range(weights.shape[2]):
                w = weights[m, i, h]
                total = _fit(pos[m], near, w, ridge[m, i, h], r, slope, residual)
                by_kernel.fill(0.0)
                for p in range(3):
                    for q in range(3):
                        x, y = measure[m, i, h, p, q], 0.0
                        for a in range(size):
                            for b in range(size):
                                by_kernel[a, b] += x * patch[3 * a + p, 3 * b + q]
                                y += w[a] * residual[a, b] * patch[3 * a + p, 3 * b + q]
                        by_measure[m, i, h, p, q] = y
                steep = _form(by_kernel, slope[0]) + _form(by_kernel, slope[1])
                steep += _form(by_kernel, slope[2])
                by_ridge[m, i, h] = total * steep
                for a in range(size):
                    by_weights[m, i, h, a] = _form(by_kernel, residual[a]) + ridge[m, i, h] * steep
            for s in range(strains.shape[2]):
                _strain(strains[m, i, s], row)
                for a in range(1, size):
                    for p in range(3):
                        x = 0.0
                        for b in range(3 * size):
                            x += (patch[3 * a + p, b] - patch[p, b]) * row[b]
                        by_strains[m, i, s, a - 1, p] = 2 * x
            for a in range(1, len(near)):
                j, k, length2 = 3 * near[0], 3 * near[a], 1e-12
                for p in range(3):
                    u[p] = pos[m, near[a], p] - pos[m, i, p]
                    length2 += u[p] * u[p]
                for p in range(3):
                    for q in range(3):
                        x = matrix[j + p, j + q] + matrix[k + p, k + q]
                        x -= matrix[j + p, k + q] + matrix[k + p, j + q]
                        by_springs[m, i, a, 0] += x * u[p] * u[q] / length2
                        by_springs[m, i, a, 1] += x * (p == q)


@_compile
def _form(matrix: Any, v: Any) -> float:
    total = 0.0
    for a in range(len(v)):
        for b in range(len(v)):
            total += v[a] * matrix[a, b] * v[b]
    return total
