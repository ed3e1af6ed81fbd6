"""Maps points, functions and vectors between the user's cloud and the one that calculus works on.

The user has N *rows* in D coordinates. The calculus works on n *points* in r coordinates, which are
distinct, evenly sampled, centred, in float64, and in the smallest subspace that holds them.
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
_MAX_REDUCED_COORDINATES = 2048  # above this the covariance costs more than it can save


@dataclass(frozen=True)
class Space:
    """The cleaned points, and the map to them from the user's rows.

    Row i stands at ``center + points[index[i]] @ basis.T``.

    Attributes:
        pos: the user's rows, ``[N, D]``, with their own dtype and device.
        points: the cleaned points, ``[n, r]``.
        index: the point that each row stands at, ``[N]``.
        first: one row of ``pos`` for each point, ``[n]``.
        center: the origin of the points' coordinates, ``[D]``.
        basis: their orthonormal axes ``[D, r]``, or None for the identity.
        counted: ``[N]``, False for an outlier's row, whose values are ignored.
    """

    pos: Tensor
    points: Tensor
    index: Tensor
    first: Tensor
    center: Tensor
    basis: Tensor | None
    counted: Tensor

    @classmethod
    def of(cls, pos: Tensor) -> Space:
        """A space in which every row is a point of its own, in the given order."""
        rows = torch.arange(len(pos))
        return cls.grouped(pos, rows, rows).reduced()

    @classmethod
    def distinct(cls, pos: Tensor) -> Space:
        """A space of the distinct rows, in a canonical order. It is not yet ``reduced``."""
        x = pos.detach().cpu().double().contiguous().numpy()
        order = _canonical_order(x)
        is_new = np.r_[True, (x[order[1:]] != x[order[:-1]]).any(1)]
        index = np.empty_like(order)
        index[order] = is_new.cumsum() - 1
        return cls.grouped(pos, torch.from_numpy(index), torch.from_numpy(order[is_new]))

    @classmethod
    def grouped(cls, pos: Tensor, index: Tensor, first: Tensor) -> Space:
        """A space in which row i stands at point ``index[i]``, and point j is row ``first[j]``."""
        warn_if_tracked(pos)
        points = pos.detach().cpu().double()[first]
        return cls(
            pos=pos.detach(),
            points=points,
            index=index,
            first=first,
            center=points.new_zeros(pos.shape[1]),
            basis=None,
            counted=torch.ones(len(pos), dtype=torch.bool),
        )

    def reduced(self) -> Space:
        """This space centred, and without the principal axes along which no point spreads."""
        center = self.points.mean(0)
        points = self.points - center
        basis = None
        if 1 < points.shape[1] <= _MAX_REDUCED_COORDINATES:
            variance, axes = torch.linalg.eigh(points.T @ points / len(points))
            rounding = (torch.finfo(self.pos.dtype).eps * self.points.abs().amax(0)) ** 2 @ axes**2
            # Rounding explains an axis only if that is thin too: a coarse grid can be exact.
            floor = rounding.clamp(_EMPTY_AXIS**2 * variance[-1], _ROUNDED_AXIS**2 * variance[-1])
            is_used = variance > floor
            is_used[-1] = True
            if not bool(is_used.all()):
                basis = axes[:, is_used]
                points = points @ basis
        return replace(self, points=points, center=center, basis=basis)

    def without(self, strays: np.ndarray) -> Space:
        """This space without those points. Their rows get the nearest's results, and no volume."""
        kept = torch.from_numpy(np.setdiff1d(np.arange(len(self.points)), strays))
        return replace(
            self.restricted_to(kept), counted=self.counted & torch.isin(self.index, kept)
        )

    def joined(self, label: Tensor) -> Space:
        """This space with the points of each ``label`` ``[n]`` merged, at their rows' mean."""
        copies = self.copies.double()
        total = self.points.new_zeros(int(label.max()) + 1, self.points.shape[1])
        total.index_add_(0, label, self.points * copies[:, None])
        means = total / label.bincount(copies)[:, None]
        first = self.first[np.unique(label.numpy(), return_index=True)[1]]
        return replace(self, points=means, index=label[self.index], first=first)

    def restricted_to(self, kept: Tensor) -> Space:
        """This space with only the points ``kept``. Other rows stand at the nearest of those."""
        points = self.points[kept]
        nearest = knn_graph(points, 1, query=self.points)[0]
        nearest[kept] = torch.arange(len(kept))
        return replace(self, points=points, index=nearest[self.index], first=self.first[kept])

    def thinned(self, count: int) -> Space:
        """This space with only a fixed random sample of ``count`` points."""
        return self.restricted_to(shuffled(len(self.points))[:count].sort().values)

    @property
    def merged(self) -> bool:
        """Whether some rows share a point."""
        return len(self.points) < len(self.pos)

    @property
    def copies(self) -> Tensor:
        """The number of counted rows at each point, ``[n]``."""
        return torch.bincount(self.index[self.counted], minlength=len(self.points))

    def shared(self, amounts: np.ndarray) -> Tensor:
        """Divide each point's amount ``[n]``, such as a volume, among its counted rows, ``[N]``."""
        return self.cast((torch.from_numpy(amounts) / self.copies)[self.index] * self.counted)

    def function(self, value: Array, name: str) -> tuple[Tensor, Tensor]:
        """Check the user's argument ``name``, a function ``[N, ...]``, and take it to the points.

        Returns:
            Its mean over each point's rows, ``[n, ...]``, and the argument as a tensor, whose dtype
            and device a result should have.
        """
        original = as_rows(value, name, len(self.pos))
        values = original.cpu().double()
        if not self.merged:
            return values.index_select(0, self.first), original
        total = values.new_zeros(len(self.points), *values.shape[1:])
        total = total.index_add(0, self.index[self.counted], values[self.counted])
        return total / by_row(self.copies, total), original

    def field(self, value: Array, name: str) -> tuple[Tensor, Tensor]:
        """Like ``function``, for a vector field: ``[N, ..., D]`` gives ``[n, ..., r]``."""
        values, original = self.function(value, name)
        if original.dim() < 2 or original.shape[-1] != self.pos.shape[1]:
            raise InputError(
                f"{name} must hold a vector at each point, shape {list(self.pos.shape)} or "
                f"[{len(self.pos)}, ..., {self.pos.shape[1]}], but has shape "
                f"{list(original.shape)}."
            )
        return self.to_reduced(values), original

    def mask(self, value: Array, name: str) -> np.ndarray:
        """A mask ``[n]`` of the points whose rows the user chose, by a mask or by their numbers."""
        chosen = as_tensor(value, name).cpu()
        if chosen.dtype == torch.bool and chosen.shape == (len(self.pos),):
            chosen = chosen.nonzero()[:, 0]
        mask = np.zeros(len(self.points), bool)
        mask[self.point_indices(chosen, name).numpy()] = True
        return mask

    def point_indices(self, value: Any, name: str) -> Tensor:
        """Check the user's row numbers, and return the numbers of their points."""
        rows = as_tensor(value, name).cpu()
        count = len(self.pos)
        are_integers = rows.numel() == 0 or not (
            rows.is_floating_point() or rows.dtype == torch.bool
        )
        if not are_integers or rows.dim() > 1 or bool(((rows < -count) | (rows >= count)).any()):
            raise InputError(f"{name} must be point numbers from 0 to {count - 1}.")
        return self.index[rows.long()]

    def to_reduced(self, vectors: Tensor) -> Tensor:
        """Take vectors from the user's coordinates ``[..., D]`` to the points' ``[..., r]``."""
        return vectors if self.basis is None else vectors @ self.basis

    def to_ambient(self, vectors: Tensor) -> Tensor:
        """Take vectors from the points' coordinates ``[..., r]`` to the user's ``[..., D]``."""
        return vectors if self.basis is None else vectors @ self.basis.T

    def cast(self, values: Tensor | np.ndarray, like: Tensor | None = None) -> Tensor:
        """The values on the device of ``like``, by default ``pos``; floats also get its dtype."""
        result = torch.as_tensor(values)
        if like is None:
            like = self.pos
        return result.to(like) if result.is_floating_point() else result.to(like.device)

    def to_rows(
        self, values: Tensor | np.ndarray, like: Tensor | None = None, axis: int = 0
    ) -> Tensor:
        """Copy values at the points to the user's rows along ``axis``, and ``cast`` them."""
        return self.cast(torch.as_tensor(values).index_select(axis, self.index), like)

    def vectors_to_rows(self, vectors: Tensor, like: Tensor | None = None) -> Tensor:
        """Like ``to_rows``, for a vector field: ``[n, ..., r]`` gives ``[N, ..., D]``."""
        return self.to_rows(self.to_ambient(vectors), like)


def warn_if_tracked(pos: Tensor | None) -> None:
    """Warn if the user expects a gradient with respect to ``pos``, which a Geometry detaches."""
    if pos is not None and pos.requires_grad and torch.is_grad_enabled():
        warnings.warn(
            "pos requires a gradient, but none reaches it through a Geometry or its operators. "
            "Give pos.detach(), or use MarkovKernel and the layers that take pos, which pass one "
            "on.",
            DiffGeoWarning,
            stacklevel=5,
        )


def _canonical_order(x: np.ndarray) -> np.ndarray:
    """The order that sorts the rows by distance from their mean, and then by their coordinates.

    Probes, samples and ties among neighbours all follow this order. So they do not depend on the
    user's, and unless distances are tied they do not depend on the pose either.
    """
    center = np.sort(x, axis=0).mean(0)  # sorted, so that the sum rounds alike in any order
    distance = np.square(x - center).sum(1)
    order = np.argsort(distance, kind="stable")
    equals_next = np.diff(distance[order]) == 0
    is_tied = np.r_[equals_next, False] | np.r_[False, equals_next]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((*x[tied].T, distance[tied]))]
    return order


def aligned(first: Tensor, second: Tensor, tails: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Reshape two tensors ``[n, ..., *tail]`` so that their middle axes broadcast.

    ``tails`` gives the number of last axes of each that are no part of its middle.
    """
    first_middle = first.shape[1 : first.dim() - tails[0]]
    second_middle = second.shape[1 : second.dim() - tails[1]]
    try:
        middle_axes = len(torch.broadcast_shapes(first_middle, second_middle))
    except RuntimeError:
        raise InputError(
            f"The arguments hold {list(first_middle)} and {list(second_middle)} items at each "
            "point, which do not broadcast. Give equally many, or a single one."
        ) from None
    for _ in range(middle_axes - len(first_middle)):
        first = first.unsqueeze(1)
    for _ in range(middle_axes - len(second_middle)):
        second = second.unsqueeze(1)
    return first, second
