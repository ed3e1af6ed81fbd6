"""Between the user's points and the ones that the calculus works on.

Those are distinct, evenly sampled, centred, in float64, and in the smallest subspace that holds
them.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_rows, as_tensor
from pyg_diffgeo.calculus.linear import by_row
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.kernel import knn_graph

_EMPTY_AXIS = 1e-7  # of the longest axis: what an eigensolver on the covariance can resolve
_ROUNDED_AXIS = 1e-3
_FAR_OUT, _MOST_STRAYS, _NAMED = 1000.0, 16, 5
_MAX_REDUCED = 2048  # coordinates; above this the covariance costs more than it can save


@dataclass(frozen=True)
class Space:
    """``pos`` ``[N, D]`` is ``center + points[index] @ basis.T``; no basis means the identity."""

    pos: Tensor
    points: Tensor
    index: Tensor
    first: Tensor  # [n]: the first row of pos that each point appears in
    center: Tensor
    basis: Tensor | None
    counted: Tensor  # [N]: False for a stray row, whose values are ignored

    @classmethod
    def of(cls, pos: Tensor, merge: bool = True) -> Space:
        """With ``merge``, repeated points count once, and far strays do not count."""
        warn_if_tracked(pos)
        x = pos.detach().cpu().double()
        first = index = torch.arange(len(x))
        if merge and _may_repeat(x.numpy()):
            _, rows, inverse = np.unique(x.numpy() + 0.0, True, True, axis=0)
            order = np.argsort(rows)
            first = torch.from_numpy(rows[order])
            index = torch.from_numpy(order.argsort()[inverse.ravel()])
        space = cls(pos.detach(), x[first], index, first, x.new_zeros(x.shape[1]), None, index >= 0)
        if merge and len(strays := _far_out(space.points)):
            name_strays(first[strays])
            space = space.without(strays)
        return space._reduced()

    def _reduced(self) -> Space:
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
        kept = torch.randperm(len(self.points), generator=torch.Generator().manual_seed(0))[:count]
        return self.among(kept.sort().values)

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
        if self.merged:
            total = values.new_zeros(len(self.points), *values.shape[1:])
            values = total.index_add(0, self.index[self.counted], values[self.counted]) / by_row(
                self.copies, total
            )
        return values, given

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
        result = torch.as_tensor(values)
        return self.cast(result.index_select(axis, self.index) if self.merged else result, like)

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


def _far_out(points: Tensor) -> np.ndarray:
    """A few points so far from the rest that they alone would set the axes."""
    if len(points) < 4 * _MOST_STRAYS:
        return np.zeros(0, int)
    sample = points[:: 1 + len(points) // 2000]
    distance = (points - sample.median(0).values).norm(dim=1)
    return np.flatnonzero(distance > _FAR_OUT * distance.topk(_MOST_STRAYS + 1).values[-1])


def name_strays(rows: Tensor) -> None:
    listed = ", ".join(map(str, rows[:_NAMED].tolist())) + ", …" * (len(rows) > _NAMED)
    warnings.warn(
        f"{len(rows)} stray point(s) lie far from all others: row(s) {listed}. They have no "
        "volume, and get the results of the nearest point. Remove them, or check their values.",
        DiffGeoWarning,
        stacklevel=5,
    )


def _may_repeat(x: np.ndarray) -> bool:
    """Whether the first few coordinates of two points agree; far cheaper than sorting rows."""
    keys = sum(column * math.pi**power for power, column in enumerate(x.T[:3]))
    return len(np.unique(keys)) < len(x)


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
