"""Numba loops that assemble the dense matrix of a ``Stiffness``, and their backward pass.

An affine fit's residual is δᵀKδ = min over β of Σ w_a (δ_a − β₀ − r_a·β)² + λ|β|² Σw. With B the
map from δ to the best β, and E that to the residuals, K = diag(w) E. Since β is a minimum,
∂K/∂w_a = E_aᵀE_a + λBᵀB and ∂K/∂λ = BᵀB Σw.

The arrays are those of a ``Stiffness``. In the loops, m counts conformations, i points, h heads and
s strains; a and b count a point's neighbours, p and q the axes, and j and k are rows of the matrix.
"""

from typing import Any

import numpy as np

from pyg_diffgeo._compiled import compiler

# These keep divisions finite. The first two have the same values in ``stiffness.py``.
_TINY_SQUARED_LENGTH = 1e-12
_TINY_WEIGHT = 1e-30
_TINY_DETERMINANT = 1e-300

_compile = compiler(reorder=True)


@_compile
def _affine_fit(
    pos: Any, near: Any, w: Any, ridge: float, r: Any, slope: Any, residual: Any
) -> float:
    """Set up the weighted affine fit over the first c of the neighbours ``near``, and return Σw.

    It fills ``r`` ``[3, c]`` with their centred offsets, ``slope`` ``[3, c]`` with B, and
    ``residual`` ``[c, c]`` with E.
    """
    size = len(w)
    total = _TINY_WEIGHT
    for a in range(size):
        total += w[a]
    for p in range(3):
        mean = 0.0
        for a in range(size):
            r[p, a] = pos[near[a], p] - pos[near[0], p]
            mean += w[a] * r[p, a]
        for a in range(size):
            r[p, a] -= mean / total

    # The offsets' weighted covariance plus the ridge, and its cofactors.
    xx = yy = zz = ridge * total
    xy = xz = yz = 0.0
    for a in range(size):
        x, y, z = r[0, a], r[1, a], r[2, a]
        xx, yy, zz = xx + w[a] * x * x, yy + w[a] * y * y, zz + w[a] * z * z
        xy, xz, yz = xy + w[a] * x * y, xz + w[a] * x * z, yz + w[a] * y * z
    ixx, ixy, ixz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    iyy, iyz, izz = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    scale = 1 / (xx * ixx + xy * ixy + xz * ixz + _TINY_DETERMINANT)

    for a in range(size):
        x, y, z = w[a] * scale * r[0, a], w[a] * scale * r[1, a], w[a] * scale * r[2, a]
        slope[0, a] = ixx * x + ixy * y + ixz * z
        slope[1, a] = ixy * x + iyy * y + iyz * z
        slope[2, a] = ixz * x + iyz * y + izz * z
    inverse_total = 1 / total
    for a in range(size):
        for b in range(size):
            fitted = r[0, a] * slope[0, b] + r[1, a] * slope[1, b] + r[2, a] * slope[2, b]
            residual[a, b] = -w[b] * inverse_total - fitted
        residual[a, a] += 1
    return total


@_compile
def _strain_row(v: Any, row: Any) -> None:
    """Fill ``row`` ``[3c]`` with a strain's vectors ``v`` ``[c − 1, 3]``, after minus their sum."""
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
    """Add G to the matrices ``out`` ``[M, 3N, 3N]``."""
    size = weights.shape[3]
    r = np.empty((3, size))
    slope = np.empty((3, size))
    residual = np.empty((size, size))
    patch = np.empty((3 * size, 3 * size))
    row = np.empty(3 * size)
    u = np.empty(3)
    for m in range(len(pos)):
        matrix = out[m]
        for i in range(pos.shape[1]):
            near = neighbors[m, i]
            patch.fill(0.0)

            # The affine fits: K ⊗ A for each head, with A made symmetric.
            for h in range(weights.shape[2]):
                w = weights[m, i, h]
                head_measure = measure[m, i, h]
                _affine_fit(pos[m], near, w, ridge[m, i, h], r, slope, residual)
                for p in range(3):
                    x = head_measure[p, 0] + head_measure[0, p]
                    y = head_measure[p, 1] + head_measure[1, p]
                    z = head_measure[p, 2] + head_measure[2, p]
                    for a in range(size):
                        for b in range(size):
                            kernel = w[a] * residual[a, b] / 2
                            patch[3 * a + p, 3 * b] += kernel * x
                            patch[3 * a + p, 3 * b + 1] += kernel * y
                            patch[3 * a + p, 3 * b + 2] += kernel * z

            # The strains: vvᵀ for each.
            for s in range(strains.shape[2]):
                _strain_row(strains[m, i, s], row)
                for a in range(3 * size):
                    coefficient = row[a]
                    for b in range(3 * size):
                        patch[a, b] += coefficient * row[b]

            # Scatter the patch into the matrix.
            for a in range(size):
                for b in range(size):
                    j, k = 3 * near[a], 3 * near[b]
                    for p in range(3):
                        for q in range(3):
                            matrix[j + p, k + q] += patch[3 * a + p, 3 * b + q]

            # The springs: k₁uuᵀ + k₂I for each neighbour.
            for a in range(1, len(near)):
                j, k = 3 * near[0], 3 * near[a]
                squared_length = _TINY_SQUARED_LENGTH
                for p in range(3):
                    u[p] = pos[m, near[a], p] - pos[m, i, p]
                    squared_length += u[p] * u[p]
                axial = springs[m, i, a, 0] / squared_length
                for p in range(3):
                    for q in range(3):
                        entry = axial * u[p] * u[q] + (p == q) * springs[m, i, a, 1]
                        matrix[j + p, j + q] += entry
                        matrix[k + p, k + q] += entry
                        matrix[j + p, k + q] -= entry
                        matrix[k + p, j + q] -= entry

            for p in range(3):
                matrix[3 * i + p, 3 * i + p] += tether[m, i]


@_compile
def assemble_backward(
    grad: Any, pos: Any, neighbors: Any, weights: Any, ridge: Any, measure: Any, strains: Any,
    grad_springs: Any, grad_weights: Any, grad_ridge: Any, grad_measure: Any, grad_strains: Any,
) -> None:  # fmt: skip
    """Fill in the gradients of the strengths, given the symmetric ``grad`` of the matrices.

    The ``grad_*`` arrays must start as zeros.
    """
    size = weights.shape[3]
    r = np.empty((3, size))
    slope = np.empty((3, size))
    residual = np.empty((size, size))
    patch = np.empty((3 * size, 3 * size))
    grad_kernel = np.empty((size, size))
    row = np.empty(3 * size)
    u = np.empty(3)
    for m in range(len(pos)):
        matrix = grad[m]
        for i in range(pos.shape[1]):
            near = neighbors[m, i]

            # Gather the gradient on the patch.
            for a in range(size):
                for b in range(size):
                    j, k = 3 * near[a], 3 * near[b]
                    for p in range(3):
                        for q in range(3):
                            patch[3 * a + p, 3 * b + q] = matrix[j + p, k + q]

            # The affine fits: first the gradients of K and A, and from K's those of w and λ.
            for h in range(weights.shape[2]):
                w = weights[m, i, h]
                total = _affine_fit(pos[m], near, w, ridge[m, i, h], r, slope, residual)
                grad_kernel.fill(0.0)
                for p in range(3):
                    for q in range(3):
                        measure_entry = measure[m, i, h, p, q]
                        grad_entry = 0.0
                        for a in range(size):
                            for b in range(size):
                                grad_kernel[a, b] += measure_entry * patch[3 * a + p, 3 * b + q]
                                grad_entry += w[a] * residual[a, b] * patch[3 * a + p, 3 * b + q]
                        grad_measure[m, i, h, p, q] = grad_entry
                slope_form = _quadratic_form(grad_kernel, slope[0])
                slope_form += _quadratic_form(grad_kernel, slope[1])
                slope_form += _quadratic_form(grad_kernel, slope[2])
                grad_ridge[m, i, h] = total * slope_form
                for a in range(size):
                    residual_form = _quadratic_form(grad_kernel, residual[a])
                    grad_weights[m, i, h, a] = residual_form + ridge[m, i, h] * slope_form

            # The strains.
            for s in range(strains.shape[2]):
                _strain_row(strains[m, i, s], row)
                for a in range(1, size):
                    for p in range(3):
                        product = 0.0
                        for b in range(3 * size):
                            product += (patch[3 * a + p, b] - patch[p, b]) * row[b]
                        grad_strains[m, i, s, a - 1, p] = 2 * product

            # The springs.
            for a in range(1, len(near)):
                j, k = 3 * near[0], 3 * near[a]
                squared_length = _TINY_SQUARED_LENGTH
                for p in range(3):
                    u[p] = pos[m, near[a], p] - pos[m, i, p]
                    squared_length += u[p] * u[p]
                for p in range(3):
                    for q in range(3):
                        entry = matrix[j + p, j + q] + matrix[k + p, k + q]
                        entry -= matrix[j + p, k + q] + matrix[k + p, j + q]
                        grad_springs[m, i, a, 0] += entry * u[p] * u[q] / squared_length
                        grad_springs[m, i, a, 1] += entry * (p == q)


@_compile
def _quadratic_form(matrix: Any, v: Any) -> float:
    total = 0.0
    for a in range(len(v)):
        for b in range(len(v)):
            total += v[a] * matrix[a, b] * v[b]
    return total
