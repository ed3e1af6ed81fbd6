"""Between the user's points and the ones that the calculus works on.

Those are distinct, centred, in float64, and in the smallest subspace that holds them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_rows, as_tensor
from pyg_diffgeo.calculus.linear import by_row
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import knn_graph

_EMPTY_AXIS = 1e-7  # of the longest axis: what an eigensolver on the covariance can resolve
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

    @classmethod
    def of(cls, pos: Tensor, merge: bool = True) -> Space:
        x = pos.detach().cpu().double()
        first = index = torch.arange(len(x))
        if merge and _may_repeat(x.numpy()):
            _, rows, inverse = np.unique(x.numpy() + 0.0, True, True, axis=0)
            order = np.argsort(rows)
            first = torch.from_numpy(rows[order])
            index = torch.from_numpy(order.argsort()[inverse.ravel()])
        center = x.mean(0)
        points, basis = x[first] - center, None
        if 1 < x.shape[1] <= _MAX_REDUCED:
            variance, axes = torch.linalg.eigh(points.T @ points / len(points))
            rounding = torch.finfo(pos.dtype).eps * x.abs().max()
            used = variance > max(_EMPTY_AXIS**2 * float(variance[-1]), float(rounding) ** 2)
            used[-1] = True
            if not bool(used.all()):
                basis = axes[:, used]
                points = points @ basis
        return cls(pos.detach(), points, index, first, center, basis)

    def thinned(self, count: int) -> Space:
        """The same cloud, with each point standing at the nearest of a random ``count`` of them."""
        kept = torch.randperm(len(self.points), generator=torch.Generator().manual_seed(0))[:count]
        points = self.points[kept.sort().values]
        nearest = knn_graph(points, 1, query=self.points)[0]
        return replace(
            self, points=points, index=nearest[self.index], first=self.first[kept.sort().values]
        )

    @property
    def merged(self) -> bool:
        return len(self.points) < len(self.pos)

    @property
    def copies(self) -> Tensor:
        return torch.bincount(self.index)

    def function(self, value: Array, name: str) -> tuple[Tensor, Tensor]:
        """Values ``[n, ...]``, averaged over copies of a point, and the given tensor."""
        given = as_rows(value, name, len(self.pos))
        values = given.cpu().double()
        if self.merged:
            total = values.new_zeros(len(self.points), *values.shape[1:])
            values = total.index_add(0, self.index, values) / by_row(self.copies, total)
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


def as_times(value: Any, signed: bool = False) -> list[float]:
    """One time or several, in any order."""
    times = torch.atleast_1d(as_float(value, "times"))
    if times.dim() != 1 or len(times) == 0 or (not signed and bool((times < 0).any())):
        raise InputError(f"times must be a list of numbers{'' if signed else ' from 0 on'}.")
    return times.tolist()
