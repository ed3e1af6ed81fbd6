"""Cholesky factors of a ``Stiffness``: dense for small molecules, by nested dissection for large.

The sparse factorisation is our own, because the solvers that have wheels give no entries of the
inverse. Its diagonal blocks are the atoms' mobilities.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.metric.sparse._dissection import SeparatorTree, dissect
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

_ROWS_AT_ONCE = 256  # bounds the temporary arrays of scatters and gathers


def cholesky(matrix: Tensor) -> Tensor:
    """The lower Cholesky factor, or a ``ConvergenceError`` if there is none."""
    lower, failed = torch.linalg.cholesky_ex(matrix)
    if bool(failed.any()):
        raise ConvergenceError(
            "Γ is not finite. Look for atoms that overlap, or units other than Å."
        )
    return lower


def log_det(lower: Tensor) -> Tensor:
    """The log determinant of LLᵀ, given L."""
    return 2 * lower.diagonal(dim1=-2, dim2=-1).log().sum(-1)


class DenseFactor:
    """The Cholesky factorisation of G + shift·I at M conformations. It is differentiable.

    Vectors are columns ``[M, D, s]``.
    """

    def __init__(self, matrix: Tensor, shift: float) -> None:
        if shift:
            shifted_diagonal = matrix.diagonal(dim1=1, dim2=2) + shift
            matrix = matrix.diagonal_scatter(shifted_diagonal, offset=0, dim1=1, dim2=2)
        self.lower = cholesky(matrix)
        self.log_det = log_det(self.lower)

    def solve(self, b: Tensor) -> Tensor:
        return self.color(solve_triangular(self.lower, b, upper=False))

    def color(self, noise: Tensor) -> Tensor:
        """Apply L⁻ᵀ, which turns white noise into samples whose covariance is the inverse."""
        return solve_triangular(self.lower.mT, noise, upper=True)

    @functools.cached_property
    def inverse(self) -> Tensor:
        return torch.cholesky_inverse(self.lower)

    def inverse_blocks(self) -> Tensor:
        """The inverse's 3×3 diagonal blocks, ``[M, N, 3, 3]``."""
        return _diagonal_blocks(self.inverse)


@dataclass(frozen=True)
class _UpperBlocks:
    """G's 3×3 blocks on and above the diagonal, in the order of elimination and sorted by row."""

    rows: np.ndarray
    columns: np.ndarray
    values: Tensor


@dataclass(frozen=True)
class _Front:
    """The factored frontal matrix F of one node of the separator tree.

    Coordinates are numbered in the order of elimination.

    Attributes:
        own: the coordinates that this front eliminates, which are F's first block.
        border: the later coordinates that they are coupled to, which are its second block.
        lower: the Cholesky factor of F₁₁.
        coupling: F₁₁⁻¹F₁₂.
        children: each child's front, and the rows of F that its border corresponds to.
    """

    own: slice
    border: Tensor
    lower: Tensor
    coupling: Tensor
    children: list[tuple[_Front, Tensor]]


class SparseFactor:
    """The multifrontal Cholesky factorisation of G + shift·I at one conformation.

    It has the methods of a ``DenseFactor`` with M = 1, but is not differentiable.
    """

    @torch.no_grad()
    def __init__(self, stiffness: Stiffness, shift: float) -> None:
        tree, point_order, blocks = _reordered(stiffness)
        self._order = _coordinates(point_order, like=blocks.values)
        self.fronts: list[_Front] = []  # children come before their parent, and the root last
        self._eliminate(tree, blocks, shift)
        self.log_det = torch.stack([log_det(front.lower) for front in self.fronts]).sum()[None]

    def _eliminate(
        self, tree: SeparatorTree, blocks: _UpperBlocks, shift: float
    ) -> tuple[_Front, np.ndarray, Tensor]:
        """Factor a subtree, and append its fronts.

        Returns:
            Its top front, the points on that front's border, and the Schur complement on them.
        """
        eliminated = [self._eliminate(child, blocks, shift) for child in tree.children]
        start = self.fronts[-1].own.stop // 3 if self.fronts else 0
        count = len(tree.points)

        # Assemble the frontal matrix from G's own blocks and the children's Schur complements.
        own_blocks = slice(*np.searchsorted(blocks.rows, [start, start + count]))
        rows = blocks.rows[own_blocks]
        columns = blocks.columns[own_blocks]
        child_borders = [border_points for _, border_points, _ in eliminated]
        points = np.unique(np.r_[start : start + count, columns, *child_borders])
        size = len(points)
        frontal = blocks.values.new_zeros(size, 3, size, 3)
        frontal[np.searchsorted(points, columns), :, rows - start] = blocks.values[own_blocks].mT
        frontal = frontal.view(3 * size, 3 * size)  # only its lower triangle is read
        children = []
        while eliminated:  # popping frees each complement once it has been added
            child, border_points, complement = eliminated.pop()
            child_rows = _coordinates(np.searchsorted(points, border_points), like=frontal)
            _scatter_add(frontal, child_rows, child_rows, complement)
            children.append((child, child_rows))

        # Eliminate its first block.
        pivots = 3 * count
        frontal.diagonal()[:pivots] += shift
        lower = cholesky(frontal[:pivots, :pivots])
        half_solved = solve_triangular(lower, frontal[pivots:, :pivots].mT, upper=False)
        complement = torch.addmm(frontal[pivots:, pivots:], half_solved.mT, half_solved, alpha=-1)
        front = _Front(
            own=slice(3 * start, 3 * start + pivots),
            border=_coordinates(points[count:], like=frontal),
            lower=lower,
            coupling=solve_triangular(lower.mT, half_solved, upper=True),
            children=children,
        )
        self.fronts.append(front)
        return front, points[count:], complement

    @torch.no_grad()
    def solve(self, b: Tensor) -> Tensor:
        x = b[0, self._order]
        for front in self.fronts:  # forward substitution
            x.index_add_(0, front.border, front.coupling.mT @ x[front.own], alpha=-1)
            x[front.own] = solve_triangular(front.lower, x[front.own], upper=False)
        return self._back_substitute(x)

    def color(self, noise: Tensor) -> Tensor:
        """Turn white noise into samples whose covariance is the inverse."""
        return self._back_substitute(noise[0].clone())

    def _back_substitute(self, x: Tensor) -> Tensor:
        """Apply L⁻ᵀ to ``x`` ``[D, s]`` in place, and return it in the original order."""
        for front in reversed(self.fronts):
            uncoupled = solve_triangular(front.lower.mT, x[front.own], upper=True)
            x[front.own] = uncoupled.addmm_(front.coupling, x[front.border], alpha=-1)
        return x[self._order.argsort()][None]

    def group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        """The traces of the inverse's blocks, summed over the points of two groups, ``[R, R]``.

        ``points[i]`` belongs to ``groups[i]``. With B the groups' indicators, this is the Gram
        matrix of L⁻¹B. A front needs only the columns of the groups with a point in its subtree.
        """
        count = int(groups.max()) + 1
        root = self.fronts[-1]
        total = root.lower.new_zeros(count, count)
        for axis in range(3):
            self._add_gram(root, self._order.argsort()[3 * points + axis], groups, total)
        return total

    def _add_gram(
        self, front: _Front, rows: Tensor, groups: Tensor, total: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add a subtree's part of the Gram matrix to ``total``. B is 1 at ``(rows, groups)``.

        Returns:
            The groups that have a point in the subtree, and what forward substitution leaves in
            their columns on its border.
        """
        from_children = [self._add_gram(child, rows, groups, total) for child, _ in front.children]
        is_own = (rows >= front.own.start) & (rows < front.own.stop)
        groups_below = [child_groups for child_groups, _ in from_children]
        active = torch.cat([groups[is_own], *groups_below]).unique()

        pivots = len(front.lower)
        b = total.new_zeros(pivots + len(front.border), len(active))
        ones_at = (rows[is_own] - front.own.start, torch.searchsorted(active, groups[is_own]))
        b.index_put_(ones_at, b.new_ones(()), accumulate=True)
        for (_, child_rows), (child_groups, remainder) in zip(
            front.children, from_children, strict=True
        ):
            _scatter_add(b, child_rows, torch.searchsorted(active, child_groups), remainder)

        solved = solve_triangular(front.lower, b[:pivots], upper=False)
        for start in range(0, len(active), _ROWS_AT_ONCE):
            chunk = slice(start, start + _ROWS_AT_ONCE)
            _scatter_add(total, active[chunk], active, solved.mT[chunk] @ solved)
        return active, torch.addmm(b[pivots:], front.coupling.mT, b[:pivots], alpha=-1)

    def inverse_blocks(self) -> Tensor:
        """The inverse's 3×3 diagonal blocks, ``[1, N, 3, 3]``, by Takahashi's recurrence.

        From the root down, the inverse Z on a front follows from its block Z₂₂ on the border.
        """
        root = self.fronts[-1]
        blocks = root.lower.new_empty(len(self._order) // 3, 3, 3)
        pending = [(root, root.lower.new_zeros(0, 0))]
        while pending:
            front, z22 = pending.pop()
            z12 = -front.coupling @ z22
            z11 = torch.cholesky_inverse(front.lower).addmm_(z12, front.coupling.mT, alpha=-1)
            own_points = self._order[front.own][::3] // 3
            blocks[own_points] = _diagonal_blocks(z11)
            for child, child_rows in front.children:
                pending.append((child, _principal_submatrix(z11, z12, z22, child_rows)))
        return blocks[None]


def _reordered(stiffness: Stiffness) -> tuple[SeparatorTree, np.ndarray, _UpperBlocks]:
    """The separator tree of G, the order in which it eliminates the points, and G in that order."""
    # A copy computes the blocks, so that its large caches are freed with it.
    rows, columns, values = replace(stiffness).blocks()
    pos, i, j = (x.detach().cpu().numpy() for x in (stiffness.pos[0], rows, columns))
    count = len(pos)
    graph = scipy.sparse.csr_matrix((np.ones(len(i), bool), (i, j)), (count, count))
    tree = dissect(graph, pos, np.arange(count))
    order = np.concatenate(list(tree.postorder()))

    rank = np.argsort(order)
    upper = np.flatnonzero(rank[i] <= rank[j])
    keys, slot = np.unique(rank[i[upper]] * count + rank[j[upper]], return_inverse=True)
    summed = values.new_zeros(len(keys), 3, 3)
    summed.index_add_(0, torch.as_tensor(slot, device=rows.device), values[upper])
    return tree, order, _UpperBlocks(rows=keys // count, columns=keys % count, values=summed)


def _principal_submatrix(z11: Tensor, z12: Tensor, z22: Tensor, rows: Tensor) -> Tensor:
    """``Z[rows[:, None], rows]`` for ascending rows, of a symmetric Z that is given in blocks."""
    first = rows[rows < len(z11)]
    second = rows[rows >= len(z11)] - len(z11)
    split = len(first)
    result = z11.new_empty(len(rows), len(rows))
    _gather(z11, first, first, out=result[:split, :split])
    _gather(z22, second, second, out=result[split:, split:])
    _gather(z12, first, second, out=result[:split, split:])
    result[split:, :split] = result[:split, split:].mT
    return result


def _diagonal_blocks(matrix: Tensor) -> Tensor:
    """The 3×3 diagonal blocks ``[..., N, 3, 3]`` of matrices ``[..., 3N, 3N]``."""
    by_point = matrix.unflatten(-1, (-1, 3)).unflatten(-3, (-1, 3))
    return by_point.diagonal(dim1=-4, dim2=-2).movedim(-1, -3)


def _scatter_add(matrix: Tensor, rows: Tensor, columns: Tensor, values: Tensor) -> None:
    """``matrix[rows[:, None], columns] += values``, a few rows at a time."""
    for chunk, part in zip(rows.split(_ROWS_AT_ONCE), values.split(_ROWS_AT_ONCE), strict=True):
        full_rows = part.new_zeros(len(chunk), matrix.shape[1]).index_copy_(1, columns, part)
        matrix.index_add_(0, chunk, full_rows)


def _gather(matrix: Tensor, rows: Tensor, columns: Tensor, out: Tensor) -> None:
    """``out[:] = matrix[rows[:, None], columns]``, a few rows at a time."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chunk = slice(start, start + _ROWS_AT_ONCE)
        out[chunk] = matrix.index_select(0, rows[chunk]).index_select(1, columns)


def _coordinates(points: np.ndarray, like: Tensor) -> Tensor:
    """The indices 3i, 3i + 1 and 3i + 2 of each point i, on the device of ``like``."""
    return torch.as_tensor(3 * points[:, None] + np.arange(3), device=like.device).flatten()
