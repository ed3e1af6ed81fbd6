"""Between the user's points and the ones that the calculus works on.

Those are distinct, evenly sampled, centred, in float64, and in the smallest subspace that holds
them.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_rows, as_tensor
from pyg_diffgeo.cloud.rows import by_row, shuffled
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.kernel import knn_graph

_EMPTY_AXIS = 1e-7  # of the longest axis: what an eigensolver on the covariance can resolve
_ROUNDED_AXIS = 1e-3  # of the longest axis: rounding explains no thicker one
_MAX_REDUCED = 2048  # coordinates; above this the covariance costs more than it can save


@dataclass(frozen=True)
class Space:
    """``pos`` ``[N, D]`` is ``center + points[index] @ basis.T``; no basis means the identity."""

    pos: Tensor
    points: Tensor
    index: Tensor
    first: Tensor  # [n]: a row of pos for each point
    center: Tensor
    basis: Tensor | None
    counted: Tensor  # [N]: False for a stray row, whose values are ignored

    @classmethod
    def of(cls, pos: Tensor) -> Space:
        """Every row as a point of its own, in the given order."""
        rows = torch.arange(len(pos))
        return cls.grouped(pos, rows, rows).reduced()

    @classmethod
    def distinct(cls, pos: Tensor) -> Space:
        """The distinct points, in an order of their own. They are not yet ``reduced``."""
        x = pos.detach().cpu().double().contiguous().numpy()
        order = _canonical_order(x)
        is_new = np.r_[True, (x[order[1:]] != x[order[:-1]]).any(1)]
        index = np.empty_like(order)
        index[order] = is_new.cumsum() - 1
        return cls.grouped(pos, torch.from_numpy(index), torch.from_numpy(order[is_new]))

    @classmethod
    def grouped(cls, pos: Tensor, index: Tensor, first: Tensor) -> Space:
        """Row i stands at the point ``index[i]``, and point j is the row ``first[j]``."""
        warn_if_tracked(pos)
        points = pos.detach().cpu().double()[first]
        origin, counted = points.new_zeros(pos.shape[1]), torch.ones(len(pos), dtype=torch.bool)
        return cls(pos.detach(), points, index, first, origin, None, counted)

    def reduced(self) -> Space:
        """Centred, and without the axes along which the points do not spread."""
        center = self.points.mean(0)
        points, basis = self.points - center, None
        if 1 < points.shape[1] <= _MAX_REDUCED:
            variance, axes = torch.linalg.eigh(points.T @ points / len(points))
            rounding = (torch.finfo(self.pos.dtype).eps * self.points.abs().amax(0)) ** 2 @ axes**2
            # Rounding explains an axis only if that is thin too: a coarse grid can be exact.
            used = variance > rounding.clamp(
                _EMPTY_AXIS**2 * variance[-1], _ROUNDED_AXIS**2 * variance[-1]
            )
            used[-1] = True
            if not bool(used.all()):
                basis = axes[:, used]
                points = points @ basis
        return replace(self, points=points, center=center, basis=basis)

    def without(self, strays: np.ndarray) -> Space:
        """Those points get the results of the nearest other, and no volume."""
        kept = torch.from_numpy(np.setdiff1d(np.arange(len(self.points)), strays))
        return replace(self.among(kept), counted=self.counted & torch.isin(self.index, kept))

    def joined(self, label: Tensor) -> Space:
        """With the points of each label as one, at the mean of their rows."""
        copies, count = self.copies.double(), int(label.max()) + 1
        total = self.points.new_zeros(count, self.points.shape[1]).index_add_(
            0, label, self.points * copies[:, None]
        )
        first = self.first[np.unique(label.numpy(), return_index=True)[1]]
        return replace(
            self,
            points=total / label.bincount(copies)[:, None],
            index=label[self.index],
            first=first,
        )

    def among(self, kept: Tensor) -> Space:
        """The same cloud, with each point standing at the nearest of those that are ``kept``."""
        points = self.points[kept]
        nearest = knn_graph(points, 1, query=self.points)[0]
        nearest[kept] = torch.arange(len(kept))
        return replace(self, points=points, index=nearest[self.index], first=self.first[kept])

    def thinned(self, count: int) -> Space:
        """Among a random ``count`` of the points."""
        return self.among(shuffled(len(self.points))[:count].sort().values)

    @property
    def merged(self) -> bool:
        return len(self.points) < len(self.pos)

    @property
    def copies(self) -> Tensor:
        return torch.bincount(self.index[self.counted], minlength=len(self.points))

    def shared(self, amounts: np.ndarray) -> Tensor:
        """Each point's amount, divided among its rows."""
        return self.cast((torch.from_numpy(amounts) / self.copies)[self.index] * self.counted)

    def function(self, value: Array, name: str) -> tuple[Tensor, Tensor]:
        """Values ``[n, ...]``, averaged over copies of a point, and the given tensor."""
        given = as_rows(value, name, len(self.pos))
        values = given.cpu().double()
        if not self.merged:
            return values.index_select(0, self.first), given
        total = values.new_zeros(len(self.points), *values.shape[1:])
        total = total.index_add(0, self.index[self.counted], values[self.counted])
        return total / by_row(self.copies, total), given

    def field(self, value: Array, name: str) -> tuple[Tensor, Tensor]:
        """The same for vectors ``[N, ..., D]``."""
        values, given = self.function(value, name)
        if given.dim() < 2 or given.shape[-1] != self.pos.shape[1]:
            raise InputError(
                f"{name} must hold a vector at each point, shape {list(self.pos.shape)} or "
                f"[{len(self.pos)}, ..., {self.pos.shape[1]}], but has shape {list(given.shape)}."
            )
        return self.lowered(values), given

    def mask(self, value: Array, name: str) -> np.ndarray:
        """Points chosen by a boolean mask or by their numbers, as a mask ``[n]``."""
        chosen = as_tensor(value, name).cpu()
        if chosen.dtype == torch.bool and chosen.shape == (len(self.pos),):
            chosen = chosen.nonzero()[:, 0]
        mask = np.zeros(len(self.points), bool)
        mask[self.numbers(chosen, name).numpy()] = True
        return mask

    def numbers(self, value: Any, name: str) -> Tensor:
        """Point numbers, in the numbering of the distinct points."""
        rows, count = as_tensor(value, name).cpu(), len(self.pos)
        whole = rows.numel() == 0 or not (rows.is_floating_point() or rows.dtype == torch.bool)
        if not whole or rows.dim() > 1 or bool(((rows < -count) | (rows >= count)).any()):
            raise InputError(f"{name} must be point numbers from 0 to {count - 1}.")
        return self.index[rows.long()]

    def lowered(self, vectors: Tensor) -> Tensor:
        return vectors if self.basis is None else vectors @ self.basis

    def lifted(self, vectors: Tensor) -> Tensor:
        return vectors if self.basis is None else vectors @ self.basis.T

    def cast(self, values: Tensor | np.ndarray, like: Tensor | None = None) -> Tensor:
        """A result on the device of ``like``, and in its precision unless it counts something."""
        result, like = torch.as_tensor(values), self.pos if like is None else like
        return result.to(like) if result.is_floating_point() else result.to(like.device)

    def result(
        self, values: Tensor | np.ndarray, like: Tensor | None = None, axis: int = 0
    ) -> Tensor:
        """Values at the distinct points, for all of the user's."""
        return self.cast(torch.as_tensor(values).index_select(axis, self.index), like)

    def vector_result(self, vectors: Tensor, like: Tensor | None = None) -> Tensor:
        return self.result(self.lifted(vectors), like)


def warn_if_tracked(pos: Tensor | None) -> None:
    if pos is not None and pos.requires_grad and torch.is_grad_enabled():
        warnings.warn(
            "pos requires a gradient, but none reaches it through a Geometry or its operators. "
            "Give pos.detach(), or use MarkovKernel and the layers that take pos, which pass one "
            "on.",
            DiffGeoWarning,
            stacklevel=5,
        )


def _canonical_order(x: np.ndarray) -> np.ndarray:
    """The rows by distance from their mean, and then by their coordinates.

    Probes, samples and ties among neighbours all follow this order. So they do not depend on the
    user's, and unless distances are tied they do not depend on the pose either.
    """
    center = np.sort(x, axis=0).mean(0)  # sorted, so that the sum rounds alike in any order
    distance = np.square(x - center).sum(1)
    order = np.argsort(distance, kind="stable")
    same = np.diff(distance[order]) == 0
    is_tied = np.r_[same, False] | np.r_[False, same]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((*x[tied].T, distance[tied]))]
    return order


def aligned(first: Tensor, second: Tensor, tails: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Make the axes between the points and the last ``tails`` axes broadcast."""
    pair = (first, second)
    middles = [x.shape[1 : x.dim() - tail] for x, tail in zip(pair, tails, strict=True)]
    try:
        depth = len(torch.broadcast_shapes(*middles))
    except RuntimeError:
        raise InputError(
            f"The arguments hold {list(middles[0])} and {list(middles[1])} items at each point, "
            "which do not broadcast. Give equally many, or a single one."
        ) from None
    a, b = (
        x[(slice(None), *[None] * (depth - len(m)))] for x, m in zip(pair, middles, strict=True)
    )
    return a, b
