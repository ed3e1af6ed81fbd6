"""The marginal covariance of a selection of atoms, after superposition on a core.

A molecule's Γ is the covariance of the steps of all its atoms. The classes here give the
fluctuations, normal modes and samples of some of them, without forming a dense matrix of all.
"""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.metric.cometric import group_traces
from pyg_diffgeo.metric.eigen import eigh_descending, fix_signs, leading_subspace
from pyg_diffgeo.metric.sparse import SparseCometric
from pyg_diffgeo.structure.rigid import rigid_motions

_DENSE_EIGEN_DIM = 200  # up to here modes come from the dense matrix, and not by iteration
_RIGID_MOTIONS = 6


class Marginal:
    """The covariance P R Γ Rᵀ Pᵀ of the steps of some points, at one conformation.

    R gives each point the step of an atom of Γ. P = I − QᵀF superposes on the core: the rows of Q
    are the rigid motions of the points, and F fits them to the core's step by least squares.

    Args:
        gamma: Γ of the whole molecule at one conformation.
        carrier: for each point, the atom whose step it takes, ``[points]``.
        x: the positions of the points, ``[points, 3]``.
        core: a mask of the points to superpose on, ``[points]``.
    """

    def __init__(self, gamma: SparseCometric, carrier: Tensor, x: Tensor, core: Tensor) -> None:
        self.gamma = gamma
        self.carrier = carrier
        self.x = x
        self.core = core
        rigid = rigid_motions(x[None].double())
        on_core = rigid * core.repeat_interleave(3)
        self.null = rigid.to(x)  # Q
        self.fit = (torch.linalg.pinv(on_core @ rigid.mT, hermitian=True) @ on_core).to(x)  # F

    def take(self, points: Tensor | np.ndarray) -> Marginal:
        """The marginal of these points, superposed on those of them that are in the core."""
        return Marginal(self.gamma, self.carrier[points], self.x[points], self.core[points])

    def release(self) -> None:
        """Free the Cholesky factors of Γ, which are large. They are made again when needed."""
        self.gamma = self.gamma * 1.0  # type: ignore[assignment]  # a copy with no cache

    def apply(self, columns: Tensor) -> Tensor:
        """Multiply columns ``[1, 3·points, s]`` by the covariance."""
        projected = columns - self.fit.mT @ (self.null @ columns)  # Pᵀ
        return self._superpose(self._apply_unfitted(projected))

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Gaussian steps ``[count, points, 3]`` of this covariance."""
        shape = (1, count, self.gamma.shape[1] + self.gamma.factor.shape[1])
        atom_steps = self.gamma.color(torch.from_numpy(rng.standard_normal(shape)).to(self.x))
        point_steps = atom_steps.unflatten(2, (-1, 3))[:, :, self.carrier].flatten(2)
        return self._superpose(point_steps.mT)[0].mT.unflatten(1, (-1, 3))

    def group_traces(self, groups: Tensor) -> Tensor:
        """The traces of the 3×3 blocks, summed over the points of each two groups, ``[R, R]``.

        ``groups`` ``[points]`` holds the number of each point's group.
        """
        total = group_traces(self.gamma, self.carrier, groups)

        def summed_by_group(columns: Tensor) -> Tensor:
            sums = total.new_zeros(len(total), 3 * columns.shape[2])
            return sums.index_add_(0, groups, columns.reshape(len(groups), -1))

        w = summed_by_group(self._superposition_term)
        q = summed_by_group(self.null.mT)
        return total.addmm_(w, q.mT, alpha=-1).addmm_(q, w.mT, alpha=-1)

    def blocks(self) -> Tensor:
        """The covariance of each point's own step, ``[points, 3, 3]``."""
        w = self._superposition_term.unflatten(1, (-1, 3))
        q = self.null.mT.unflatten(1, (-1, 3))
        cross = w @ q.mT
        return (self.gamma.diagonal_blocks(3)[:, self.carrier] - cross - cross.mT)[0]

    def rmsf(self) -> Tensor:
        """The root mean square fluctuation of each point, ``[points]``."""
        return torch.einsum("aii->a", self.blocks()).sqrt()

    def modes(self, count: int) -> tuple[Tensor, Tensor]:
        """The core's principal components: variances ``[count]``, and modes ``[count, points, 3]``.

        The modes are 0 outside the core. A core with fewer internal motions gives fewer.
        """
        count = min(count, 3 * int(self.core.sum()) - _RIGID_MOTIONS)
        values, vectors = self.take(self.core)._eigenpairs(count)
        modes = self.x.new_zeros(count, *self.x.shape)
        modes[:, self.core] = vectors[0].T.unflatten(1, (-1, 3))
        return values[0], modes

    def _superpose(self, columns: Tensor) -> Tensor:
        """Apply P."""
        return columns - self.null.mT @ (self.fit @ columns)

    def _apply_unfitted(self, columns: Tensor) -> Tensor:
        """Apply C = R Γ Rᵀ, the covariance before superposition."""
        forces = columns.new_zeros(self.gamma.shape[1] // 3, 3, columns.shape[2])
        forces.index_add_(0, self.carrier, columns[0].unflatten(0, (-1, 3)))
        steps = self.gamma.apply(forces.flatten(0, 1)[None])[0].unflatten(0, (-1, 3))
        return steps[self.carrier].flatten(0, 1)[None]

    @functools.cached_property
    def _superposition_term(self) -> Tensor:
        """W ``[1, 3·points, 6]``, for which P C Pᵀ = C − W Q − QᵀWᵀ."""
        image = self._apply_unfitted(self.fit.mT)
        return image - self.null.mT @ (self.fit @ image) / 2

    def _eigenpairs(self, count: int) -> tuple[Tensor, Tensor]:
        def multiply(rows: Tensor) -> Tensor:
            return self.apply(rows.mT).mT

        dim = self.null.shape[2]
        if dim > _DENSE_EIGEN_DIM:
            basis = leading_subspace(multiply, self.null, dim, count, self.null.dtype)
        else:
            basis = torch.eye(dim).to(self.null)[None]
        values, coefficients = eigh_descending(basis @ multiply(basis).mT)
        return values[:, :count].clamp(min=0), fix_signs(basis.mT @ coefficients[..., :count])


class SplitMarginal(Marginal):
    """A block-diagonal covariance: the core moves as in ``inner``, and the rest as in ``outer``.

    The two are independent, so parts whose position is a guess change nothing in the core. In
    ``group_traces``, no group may have points in both.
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
        on_same_side = in_core == in_core[:, None]
        return traces * on_same_side

    def blocks(self) -> Tensor:
        return super().blocks().where(self.core[:, None, None], self.outer.blocks())
