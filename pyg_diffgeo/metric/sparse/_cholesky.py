"""Cholesky factors of a ``Stiffness``: dense for small molecules, by nested dissection for large.

The sparse solvers that have wheels give no entries of the inverse, and those are the mobilities.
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
from pyg_diffgeo.metric.sparse._dissection import Tree, dissect
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

_ROWS_AT_ONCE = 256
_Entries = tuple[np.ndarray, np.ndarray, Tensor]  # rows, columns and 3×3 blocks


def cholesky(matrix: Tensor) -> Tensor:
    lower, failed = torch.linalg.cholesky_ex(matrix)
    if bool(failed.any()):
        raise ConvergenceError(
            "Γ is not finite. Look for atoms that overlap, or units other than Å."
        )
    return lower


def log_det(lower: Tensor) -> Tensor:
    return 2 * lower.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def _own_blocks(matrix: Tensor) -> Tensor:
    split = matrix.unflatten(-1, (-1, 3)).unflatten(-3, (-1, 3))
    return split.diagonal(dim1=-4, dim2=-2).movedim(-1, -3)


class DenseFactor:
    """Of G + shift·I at each of M sets; differentiable. Vectors are columns ``[M, D, s]``."""

    def __init__(self, matrix: Tensor, shift: float) -> None:
        if shift:
            matrix = matrix.diagonal_scatter(matrix.diagonal(dim1=1, dim2=2) + shift, 0, 1, 2)
        self.lower = cholesky(matrix)
        self.log_det = log_det(self.lower)

    def solve(self, b: Tensor) -> Tensor:
        return self.color(solve_triangular(self.lower, b, upper=False))

    def color(self, noise: Tensor) -> Tensor:
        """White noise turned into samples whose covariance is the inverse."""
        return solve_triangular(self.lower.mT, noise, upper=True)

    @functools.cached_property
    def inverse(self) -> Tensor:
        return torch.cholesky_inverse(self.lower)

    def inverse_blocks(self) -> Tensor:
        """The inverse's 3×3 diagonal blocks, ``[M, N, 3, 3]``."""
        return _own_blocks(self.inverse)


@dataclass(frozen=True)
class _Front:
    """Coordinates ``own`` are eliminated, and coupled to the later ones in ``border``."""

    own: slice
    border: Tensor
    lower: Tensor  # of F₁₁
    coupling: Tensor  # F₁₁⁻¹F₁₂
    children: list[tuple[_Front, Tensor]]  # each with its border's place in this front


class SparseFactor:
    """The same for one set, by the multifrontal method. It is not differentiable."""

    @torch.no_grad()
    def __init__(self, stiffness: Stiffness, shift: float) -> None:
        tree, order, entries = _upper_blocks(stiffness)
        self._order = _coordinates(order, entries[2])
        self.fronts: list[_Front] = []
        self._eliminate(tree, entries, shift)
        self.log_det = torch.stack([log_det(front.lower) for front in self.fronts]).sum()[None]

    def _eliminate(
        self, tree: Tree, entries: _Entries, shift: float
    ) -> tuple[_Front, np.ndarray, Tensor]:
        """A subtree's top front, the points on its border, and the update that it leaves there."""
        below = [self._eliminate(child, entries, shift) for child in tree.children]
        start, count = self.fronts[-1].own.stop // 3 if self.fronts else 0, len(tree.own)
        mine = slice(*np.searchsorted(entries[0], [start, start + count]))
        i, j, values = (part[mine] for part in entries)
        points = np.unique(np.r_[start : start + count, j, *(near for _, near, _ in below)])
        size, children = len(points), []
        matrix = entries[2].new_zeros(size, 3, size, 3)
        matrix[np.searchsorted(points, j), :, i - start] = torch.as_tensor(values).mT
        matrix = matrix.view(3 * size, 3 * size)  # only its lower triangle is read
        while below:
            child, near, update = below.pop()
            place = _coordinates(np.searchsorted(points, near), matrix)
            _add_at(matrix, place, place, update)
            children.append((child, place))
        cut = 3 * count
        matrix.diagonal()[:cut] += shift
        lower = cholesky(matrix[:cut, :cut])
        half = solve_triangular(lower, matrix[cut:, :cut].mT, upper=False)
        update = torch.addmm(matrix[cut:, cut:], half.mT, half, alpha=-1)
        own, border = slice(3 * start, 3 * start + cut), _coordinates(points[count:], matrix)
        coupling = solve_triangular(lower.mT, half, upper=True)
        self.fronts.append(_Front(own, border, lower, coupling, children))
        return self.fronts[-1], points[count:], update

    @torch.no_grad()
    def solve(self, b: Tensor) -> Tensor:
        x = b[0, self._order]
        for front in self.fronts:
            x.index_add_(0, front.border, front.coupling.mT @ x[front.own], alpha=-1)
            x[front.own] = solve_triangular(front.lower, x[front.own], upper=False)
        return self._back(x)

    def color(self, noise: Tensor) -> Tensor:
        return self._back(noise[0].clone())

    def _back(self, x: Tensor) -> Tensor:
        for front in reversed(self.fronts):
            alone = solve_triangular(front.lower.mT, x[front.own], upper=True)
            x[front.own] = alone.addmm_(front.coupling, x[front.border], alpha=-1)
        return x[self._order.argsort()][None]

    def group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        """The traces of the inverse's blocks, summed over the points of two groups, ``[R, R]``.

        Each of ``points`` belongs to its one of ``groups``. With B their indicators, this is the
        Gram matrix of L⁻¹B, and a front meets only the groups that have a point below it.
        """
        count = int(groups.max()) + 1
        total = self.fronts[-1].lower.new_zeros(count, count)
        for axis in range(3):
            self._add_gram(self.fronts[-1], self._order.argsort()[3 * points + axis], groups, total)
        return total

    def _add_gram(
        self, front: _Front, rows: Tensor, groups: Tensor, total: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Adds a subtree's part. Gives the groups in it, and what they leave on its border."""
        below = [self._add_gram(child, rows, groups, total) for child, _ in front.children]
        mine = (rows >= front.own.start) & (rows < front.own.stop)
        met, size = (
            torch.cat([groups[mine], *(some for some, _ in below)]).unique(),
            len(front.lower),
        )
        x = total.new_zeros(size + len(front.border), len(met))
        at = rows[mine] - front.own.start, torch.searchsorted(met, groups[mine])
        x.index_put_(at, x.new_ones(()), accumulate=True)
        for (_, place), (some, left) in zip(front.children, below, strict=True):
            _add_at(x, place, torch.searchsorted(met, some), left)
        solved = solve_triangular(front.lower, x[:size], upper=False)
        for some, part in zip(
            met.split(_ROWS_AT_ONCE), solved.mT.split(_ROWS_AT_ONCE), strict=True
        ):
            _add_at(total, some, met, part @ solved)
        return met, torch.addmm(x[size:], front.coupling.mT, x[:size], alpha=-1)

    def inverse_blocks(self) -> Tensor:
        """By Takahashi's recurrence: a front's part of the inverse follows from its border's."""
        top = self.fronts[-1]
        blocks = top.lower.new_empty(len(self._order) // 3, 3, 3)
        pending = [(top, top.lower.new_zeros(0, 0))]
        while pending:
            front, outer = pending.pop()
            cross = -front.coupling @ outer
            inner = torch.cholesky_inverse(front.lower).addmm_(cross, front.coupling.mT, alpha=-1)
            blocks[self._order[front.own][::3] // 3] = _own_blocks(inner)
            for child, place in front.children:
                a, b = place[place < len(inner)], place[place >= len(inner)] - len(inner)
                known, cut = inner.new_empty(len(place), len(place)), len(a)
                _take(inner, a, a, out=known[:cut, :cut])
                _take(outer, b, b, out=known[cut:, cut:])
                _take(cross, a, b, out=known[:cut, cut:])
                known[cut:, :cut] = known[:cut, cut:].mT
                pending.append((child, known))
        return blocks[None]


def _upper_blocks(stiffness: Stiffness) -> tuple[Tree, np.ndarray, _Entries]:
    """The dissection, its order of the points, and G's blocks on and above the diagonal in it."""
    rows, columns, values = replace(stiffness).blocks()  # of a copy, which takes its caches along
    pos, i, j = (x.detach().cpu().numpy() for x in (stiffness.pos[0], rows, columns))
    graph = scipy.sparse.csr_matrix((np.ones(len(i), bool), (i, j)), (len(pos),) * 2)
    tree = dissect(graph, pos, np.arange(len(pos)))
    order = np.concatenate([*tree.parts()])
    place = np.argsort(order)
    upper = np.flatnonzero(place[i] <= place[j])
    keys, slot = np.unique(place[i[upper]] * len(pos) + place[j[upper]], return_inverse=True)
    summed = values.new_zeros(len(keys), 3, 3)
    summed.index_add_(0, torch.as_tensor(slot, device=rows.device), values[upper])
    return tree, order, (*np.divmod(keys, len(pos)), summed)


def _add_at(matrix: Tensor, rows: Tensor, columns: Tensor, values: Tensor) -> None:
    """``matrix[rows[:, None], columns] += values``, a few rows at a time."""
    for some, part in zip(rows.split(_ROWS_AT_ONCE), values.split(_ROWS_AT_ONCE), strict=True):
        wide = part.new_zeros(len(some), matrix.shape[1]).index_copy_(1, columns, part)
        matrix.index_add_(0, some, wide)


def _take(matrix: Tensor, rows: Tensor, columns: Tensor, out: Tensor) -> None:
    """``out[:] = matrix[rows[:, None], columns]``, a few rows at a time."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        out[some] = matrix.index_select(0, rows[some]).index_select(1, columns)


def _coordinates(points: np.ndarray, like: Tensor) -> Tensor:
    return torch.as_tensor(3 * points[:, None] + np.arange(3), device=like.device).flatten()
