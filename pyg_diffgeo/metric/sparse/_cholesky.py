"""Cholesky factors of a ``Stiffness``: dense for small molecules, by nested dissection for large.

The sparse solvers that have wheels give no entries of the inverse, and those are the mobilities.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which keeps the import of layers quick
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyg_diffgeo.errors import ConvergenceError
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

_LEAF = 80  # points; smaller fronts cost more in overhead than they save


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
        rows, columns, values = stiffness.blocks()
        pos, i, j = (x.detach().cpu().numpy() for x in (stiffness.pos[0], rows, columns))
        graph = scipy.sparse.csr_matrix((np.ones(len(i), bool), (i, j)), (len(pos),) * 2)
        tree = _dissect(graph, pos, np.arange(len(pos)))
        order = np.concatenate([*_in_order(tree)])
        self._order, place = _coordinates(order, values), np.argsort(order)
        upper = np.flatnonzero(place[i] <= place[j])
        keys, slot = np.unique(place[i[upper]] * len(pos) + place[j[upper]], return_inverse=True)
        summed = values.new_zeros(len(keys), 3, 3)
        summed.index_add_(0, torch.as_tensor(slot, device=rows.device), values[upper])
        self.fronts: list[_Front] = []
        self._eliminate(tree, (*np.divmod(keys, len(pos)), summed), shift)
        self.log_det = torch.stack([log_det(front.lower) for front in self.fronts]).sum()[None]

    def _eliminate(
        self, tree: _Tree, entries: tuple[np.ndarray, np.ndarray, Tensor], shift: float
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
            for rows, part in zip(place.split(512), update.split(512), strict=True):
                matrix.index_add_(
                    0, rows, part.new_zeros(len(rows), 3 * size).index_copy_(1, place, part)
                )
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
                known[:cut, :cut], known[cut:, cut:] = inner[a[:, None], a], outer[b[:, None], b]
                known[:cut, cut:] = cross[a[:, None], b]
                known[cut:, :cut] = known[:cut, cut:].mT
                pending.append((child, known))
        return blocks[None]


@dataclass(frozen=True)
class _Tree:
    """No block of G joins two ``children``, once the points ``own`` are taken out."""

    own: np.ndarray
    children: list[_Tree]


def _dissect(graph: scipy.sparse.csr_matrix, pos: np.ndarray, points: np.ndarray) -> _Tree:
    """Halve the points across the principal axis that leaves the fewest on the cut."""
    if len(points) <= _LEAF:
        return _Tree(points, [])
    inside, x, cuts = graph[points][:, points], pos[points] - pos[points].mean(0), []
    for height in (x @ np.linalg.eigh(x.T @ x)[1]).T:
        first = np.argsort(np.argsort(height)) < len(points) // 2
        cuts += [(side, side & (inside @ ~side)) for side in (first, ~first)]
    side, cut = min(cuts, key=lambda option: option[1].sum())
    halves = (points[half] for half in (side & ~cut, ~side) if half.any())
    return _Tree(points[cut], [_dissect(graph, pos, half) for half in halves])


def _in_order(tree: _Tree) -> Iterator[np.ndarray]:
    for child in tree.children:
        yield from _in_order(child)
    yield tree.own


def _coordinates(points: np.ndarray, like: Tensor) -> Tensor:
    return torch.as_tensor(3 * points[:, None] + np.arange(3), device=like.device).flatten()
