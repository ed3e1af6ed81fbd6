"""Γ of a molecule, seen at some of its atoms."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.metric.cometric import group_traces
from pyg_diffgeo.metric.eigen import eigh_descending, fix_signs, leading_subspace
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.structure.rigid import rigid_motions

_DENSE_DIM = 200


class Marginal:
    """P R Γ Rᵀ Pᵀ at one conformation.

    R gives each point of ``x`` ``[points, 3]`` the step of the atom ``carrier``. P = I − QᵀF
    superposes on the points of the mask ``core``: Q holds the rigid motions, and F fits them.
    """

    def __init__(self, gamma: SparseCometric, carrier: Tensor, x: Tensor, core: Tensor) -> None:
        self.gamma, self.carrier, self.x, self.core = gamma, carrier, x, core
        rigid = rigid_motions(x[None].double())
        on_core = rigid * core.repeat_interleave(3)
        self.null = rigid.to(x)
        self.fit = (torch.linalg.pinv(on_core @ rigid.mT, hermitian=True) @ on_core).to(x)

    def take(self, points: Tensor | np.ndarray) -> Marginal:
        """At these points, and superposed on them alone."""
        return Marginal(self.gamma, self.carrier[points], self.x[points], self.core[points])

    def release(self) -> None:
        """Free the factors of Γ, which are large. They are made again when they are needed."""
        self.gamma = self.gamma * 1.0  # type: ignore[assignment]

    def _project(self, columns: Tensor) -> Tensor:
        return columns - self.null.mT @ (self.fit @ columns)

    def _carried(self, columns: Tensor) -> Tensor:
        """R Γ Rᵀ."""
        forces = columns.new_zeros(self.gamma.shape[1] // 3, 3, columns.shape[2])
        forces.index_add_(0, self.carrier, columns[0].unflatten(0, (-1, 3)))
        steps = self.gamma.apply(forces.flatten(0, 1)[None])[0].unflatten(0, (-1, 3))
        return steps[self.carrier].flatten(0, 1)[None]

    def apply(self, columns: Tensor) -> Tensor:
        return self._project(self._carried(columns - self.fit.mT @ (self.null @ columns)))

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Gaussian steps ``[count, points, 3]`` of this covariance."""
        shape = (1, count, self.gamma.shape[1] + self.gamma.factor.shape[1])
        steps = self.gamma.color(torch.from_numpy(rng.standard_normal(shape)).to(self.x))
        carried = steps.unflatten(2, (-1, 3))[:, :, self.carrier].flatten(2)
        return self._project(carried.mT)[0].mT.unflatten(1, (-1, 3))

    @functools.cached_property
    def _rigid_image(self) -> Tensor:
        """W ``[1, 3·points, 6]``, for which P C Pᵀ = C − W Q − QᵀWᵀ, with C = R Γ Rᵀ."""
        image = self._carried(self.fit.mT)
        return image - self.null.mT @ (self.fit @ image) / 2

    def group_traces(self, groups: Tensor) -> Tensor:
        """Its sum over the points of two groups and the three axes, ``[R, R]``."""
        total = group_traces(self.gamma, self.carrier, groups)
        image, rigid = (
            total.new_zeros(len(total), 3 * columns.shape[2]).index_add_(
                0, groups, columns.reshape(len(groups), -1)
            )
            for columns in (self._rigid_image, self.null.mT)
        )
        return total.addmm_(image, rigid.mT, alpha=-1).addmm_(rigid, image.mT, alpha=-1)

    def blocks(self) -> Tensor:
        """Each point's own, ``[points, 3, 3]``."""
        cross = self._rigid_image.unflatten(1, (-1, 3)) @ self.null.mT.unflatten(1, (-1, 3)).mT
        return (self.gamma.diagonal_blocks(3)[:, self.carrier] - cross - cross.mT)[0]

    def rmsf(self) -> Tensor:
        return torch.einsum("aii->a", self.blocks()).sqrt()

    def modes(self, count: int) -> tuple[Tensor, Tensor]:
        """The core's largest variances, and their directions ``[count, points, 3]``; 0 off it."""
        count = min(count, 3 * int(self.core.sum()) - 6)
        values, vectors = self.take(self.core)._eigenpairs(count)
        modes = self.x.new_zeros(count, *self.x.shape)
        modes[:, self.core] = vectors[0].T.unflatten(1, (-1, 3))
        return values[0], modes

    def _eigenpairs(self, count: int) -> tuple[Tensor, Tensor]:
        def multiply(rows: Tensor) -> Tensor:
            return self.apply(rows.mT).mT

        dim = self.null.shape[2]
        if dim > _DENSE_DIM:
            basis = leading_subspace(multiply, self.null, dim, count, self.null.dtype)
        else:
            basis = torch.eye(dim).to(self.null)[None]
        values, mixing = eigh_descending(basis @ multiply(basis).mT)
        return values[:, :count].clamp(min=0), fix_signs(basis.mT @ mixing[..., :count])


class SplitMarginal(Marginal):
    """The core moves as in one marginal, and the other points, independently, as in a second.

    So parts whose place is a guess change nothing in the core. No group may span the two.
    """

    def __init__(self, inner: Marginal, outer: Marginal) -> None:
        super().__init__(inner.gamma, inner.carrier, inner.x, inner.core)
        self.outer = outer

    def take(self, points: Tensor | np.ndarray) -> Marginal:
        inner = super().take(points)
        return inner if inner.core.all() else SplitMarginal(inner, self.outer.take(points))

    def release(self) -> None:
        super().release()
        self.outer.release()

    def apply(self, columns: Tensor) -> Tensor:
        in_core = self.core.repeat_interleave(3)[:, None]
        inner = super().apply(columns * in_core)
        return inner.where(in_core, self.outer.apply(columns * ~in_core))

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        inner_rng, outer_rng = rng.spawn(2)
        inner = super().sample(count, inner_rng)
        return inner.where(self.core[:, None], self.outer.sample(count, outer_rng))

    def group_traces(self, groups: Tensor) -> Tensor:
        inner = super().group_traces(groups)
        in_core = torch.isin(torch.arange(len(inner)), groups[self.core])
        traces = inner.where(in_core, self.outer.group_traces(groups))
        return traces * (in_core == in_core[:, None])

    def blocks(self) -> Tensor:
        return super().blocks().where(self.core[:, None, None], self.outer.blocks())
