"""The algebra of Γ = G⁻¹ + UᵀU at a few conformations, in float64, with its factorisations kept."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyg_diffgeo.metric.eigen import eigh_descending, leading_subspace
from pyg_diffgeo.metric.sparse._cholesky import DenseFactor, SparseFactor, cholesky, log_det
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

_PROBES = 32  # of each kind in a large molecule's squared norm, whose error is then under 1%


class Inverse:
    """(G + shift·I)⁻¹ among the displacements that are orthogonal to the rows of ``null``.

    That is G⁻¹ − VᵀV, with V = (QG⁻¹Qᵀ)^{−1/2} QG⁻¹. Vectors are rows ``[M, s, D]``.
    """

    def __init__(self, factor: DenseFactor | SparseFactor, null: Tensor) -> None:
        self.factor, self.null = factor, null
        image = factor.solve(null.mT).mT
        absent = (null.detach().square().sum(2) < 0.5).to(null)
        self.root = cholesky(image @ null.mT + torch.diag_embed(absent))
        self.removed = solve_triangular(self.root, image, upper=False)
        self.log_det = -factor.log_det - log_det(self.root)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.factor.solve(rows.mT).mT - rows @ self.removed.mT @ self.removed

    def sample(self, noise: Tensor) -> Tensor:
        free = self.factor.color(noise.mT)
        return (
            free.mT - solve_triangular(self.root, self.null @ free, upper=False).mT @ self.removed
        )


class Compliance:
    """With ``dense``, any number of conformations, differentiably; without, a single one."""

    def __init__(self, stiffness: Stiffness, factor: Tensor, null: Tensor, dense: bool) -> None:
        self.stiffness, self.null, self.is_dense = stiffness.to(torch.float64), null.double(), dense
        self.factor = self.project(factor.double())
        self._damped: dict[float, Inverse] = {}
        self._eigen: dict[int, tuple[Tensor, Tensor]] = {}

    def project(self, rows: Tensor) -> Tensor:
        return rows - rows @ self.null.mT @ self.null

    @functools.cached_property
    def _matrix(self) -> Tensor:
        return self.stiffness.dense()

    def _inverse(self, shift: float) -> Inverse:
        if self.is_dense:
            return Inverse(DenseFactor(self._matrix, shift), self.null)
        return Inverse(SparseFactor(self.stiffness, shift), self.null)

    @functools.cached_property
    def local(self) -> Inverse:
        return self._inverse(0.0)

    def metric(self, rows: Tensor) -> Tensor:
        """G on internal displacements."""
        return self.project(rows @ self._matrix if self.is_dense else self.stiffness.multiply(rows))

    def multiply(self, rows: Tensor) -> Tensor:
        return self.local(rows) + rows @ self.factor.mT @ self.factor

    def color(self, noise: Tensor) -> Tensor:
        local, soft = noise.split([self.null.shape[2], self.factor.shape[1]], 2)
        return self.local.sample(local) + soft @ self.factor

    @functools.cached_property
    def dense(self) -> Tensor:
        assert isinstance(self.local.factor, DenseFactor)
        left = torch.cat([self.factor, -self.local.removed], 1)
        right = torch.cat([self.factor, self.local.removed], 1)
        return torch.baddbmm(self.local.factor.inverse, left.mT, right)

    @functools.cached_property
    def blocks(self) -> Tensor:
        """Each point's own, ``[M, N, 3, 3]``."""
        a, b = (x.mT.unflatten(1, (-1, 3)) for x in (self.factor, self.local.removed))
        return self.local.factor.inverse_blocks() + a @ a.mT - b @ b.mT

    def group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        """As ``SparseFactor.group_traces``, of Γ."""
        assert isinstance(self.local.factor, SparseFactor)
        total = self.local.factor.group_traces(points, groups)
        for rows, sign in ((self.factor, 1), (self.local.removed, -1)):
            by_point = rows[0].mT.reshape(rows.shape[2] // 3, -1)
            sums = total.new_zeros(len(total), by_point.shape[1])
            sums.index_add_(0, groups, by_point[points])
            total.addmm_(sums, sums.mT, alpha=sign)
        return total

    def squared_norm(self) -> Tensor:
        """Without a dense matrix: exact along the soft directions, and sampled in the rest."""
        if self.is_dense:
            return self.dense.square().sum((1, 2))
        seeded = torch.Generator().manual_seed(0)
        start, probes = torch.randn(2, 1, _PROBES, self.null.shape[2], generator=seeded).to(
            self.null
        )
        soft = torch.linalg.qr(self.multiply(self.multiply(start)).mT).Q.mT
        rest = (probes - probes @ soft.mT @ soft) / _PROBES**0.5
        return self.multiply(torch.cat([soft, rest], 1)).square().sum((1, 2))

    def eigen(self, count: int, precision: torch.dtype) -> tuple[Tensor, Tensor]:
        """At least the top ``count`` eigenvalues, and their vectors as columns."""
        dim = self.null.shape[2]
        if count == dim:
            return eigh_descending(self.dense)
        if count not in self._eigen:
            self.multiply(self.null)  # so that the factors are kept with their gradient
            basis = leading_subspace(self.multiply, self.null, dim, count, precision)
            values, mixing = eigh_descending(basis @ self.multiply(basis).mT)
            self._eigen = {count: (values, basis.mT @ mixing)}
        return self._eigen[count]

    def solve(self, rows: Tensor, damping: float) -> tuple[Tensor, Tensor]:
        """(Γ + εP)⁺ on the rows, and what U adds to its log determinant; by Woodbury's identity.

        It needs (G⁻¹ + ε)⁻¹ = G (G + 1/ε)⁻¹ / ε, so no inverse of G itself.
        """
        both = torch.cat([self.factor, self.project(rows)], 1)
        image = self.metric(self.damped(damping)(both) / damping if damping else both)
        low, solved = image.split([self.factor.shape[1], rows.shape[1]], 1)
        root = cholesky(torch.eye(low.shape[1]).to(low) + low @ self.factor.mT)
        return solved - torch.cholesky_solve(self.factor @ solved.mT, root).mT @ low, log_det(root)

    def damped(self, damping: float) -> Inverse:
        if damping not in self._damped:
            self._damped = {damping: self._inverse(1 / damping)}
        return self._damped[damping]

    def nll(self, rows: Tensor, damping: float) -> Tensor:
        """½ log det C + ½ vᵀC⁻¹v of each row, ``[M, s]``, for C = Γ + εP."""
        solution, total = self.solve(rows, damping)
        total = total + self.local.log_det
        if damping:
            internal = rows.shape[2] - self.null.square().sum((1, 2)).detach().round()
            total = total - self.damped(damping).log_det + internal * rows.new_tensor(damping).log()
        return (total[:, None] + (rows * solution).sum(2)) / 2
