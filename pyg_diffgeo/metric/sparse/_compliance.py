"""Linear algebra with Γ = G⁻¹ + UᵀU, in float64, on top of a Cholesky factorisation of G.

In mechanics the inverse of a stiffness is called a compliance. Vectors are rows ``[M, s, D]``. Q
holds the null directions, P = I − QᵀQ removes them, and the displacements that remain are called
internal.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyg_diffgeo.metric.cometric import is_zero_row
from pyg_diffgeo.metric.eigen import eigh_descending, leading_subspace
from pyg_diffgeo.metric.sparse._cholesky import DenseFactor, SparseFactor, cholesky, log_det
from pyg_diffgeo.metric.sparse.stiffness import Stiffness

# A large molecule's squared norm takes so many soft directions, and as many random probes of the
# rest. Its error is then under 1%.
_PROBES = 32


class ConstrainedInverse:
    """The inverse of a factored matrix G among the displacements that are orthogonal to Q.

    That is G⁻¹ − VᵀV, with V = R⁻¹QG⁻¹ and RRᵀ = QG⁻¹Qᵀ. Calling the object applies it to rows.

    Attributes:
        correction: V, ``[M, q, D]``.
        log_det: the log determinant of the inverse on those displacements, ``[M]``.
    """

    def __init__(self, factorization: DenseFactor | SparseFactor, null: Tensor) -> None:
        self.factorization = factorization
        self.null = null
        image = factorization.solve(null.mT).mT
        padding = is_zero_row(null).to(null)  # a zero row of Q would make QG⁻¹Qᵀ singular
        self._root = cholesky(image @ null.mT + torch.diag_embed(padding))
        self.correction = solve_triangular(self._root, image, upper=False)
        self.log_det = -factorization.log_det - log_det(self._root)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.factorization.solve(rows.mT).mT - rows @ self.correction.mT @ self.correction

    def sample(self, noise: Tensor) -> Tensor:
        """Turn white noise ``[M, s, D]`` into samples that have this inverse as covariance."""
        unconstrained = self.factorization.color(noise.mT)
        samples = unconstrained.mT
        violation = solve_triangular(self._root, self.null @ unconstrained, upper=False)
        return samples - violation.mT @ self.correction


class Compliance:
    """Γ = G⁻¹ + UᵀU at a few conformations. Factorisations are made on first use, and kept.

    With ``dense`` it takes any number of conformations, and is differentiable. Without, it uses a
    sparse factorisation, which takes a single conformation and has no gradient.
    """

    def __init__(self, stiffness: Stiffness, factor: Tensor, null: Tensor, *, dense: bool) -> None:
        self.stiffness = stiffness.to(torch.float64)
        self.null = null.double()
        self.is_dense = dense
        self.factor = self.project(factor.double())
        # Each of these caches holds only its latest entry.
        self._shifted_inverses: dict[float, ConstrainedInverse] = {}
        self._eigenpairs: dict[int, tuple[Tensor, Tensor]] = {}

    def project(self, rows: Tensor) -> Tensor:
        """Apply P."""
        return rows - rows @ self.null.mT @ self.null

    @functools.cached_property
    def inverse(self) -> ConstrainedInverse:
        """G⁻¹ on internal displacements."""
        return self._invert(shift=0.0)

    def apply_stiffness(self, rows: Tensor) -> Tensor:
        """Apply G to internal displacements."""
        if self.is_dense:
            return self.project(rows @ self._dense_stiffness)
        return self.project(self.stiffness.multiply(rows))

    def multiply(self, rows: Tensor) -> Tensor:
        """Apply Γ."""
        return self.inverse(rows) + rows @ self.factor.mT @ self.factor

    def color(self, noise: Tensor) -> Tensor:
        """Turn white noise ``[M, s, D + rank]`` into samples ``[M, s, D]`` of covariance Γ."""
        stiff_noise, soft_noise = noise.split([self.null.shape[2], self.factor.shape[1]], 2)
        return self.inverse.sample(stiff_noise) + soft_noise @ self.factor

    @functools.cached_property
    def dense(self) -> Tensor:
        """Γ as matrices ``[M, D, D]``. Only the dense route has them."""
        assert isinstance(self.inverse.factorization, DenseFactor)
        left = torch.cat([self.factor, -self.inverse.correction], 1)
        right = torch.cat([self.factor, self.inverse.correction], 1)
        return torch.baddbmm(self.inverse.factorization.inverse, left.mT, right)

    @functools.cached_property
    def blocks(self) -> Tensor:
        """Γ's 3×3 diagonal blocks, ``[M, N, 3, 3]``."""
        correction = self.inverse.correction
        u = self.factor.mT.unflatten(1, (-1, 3))
        v = correction.mT.unflatten(1, (-1, 3))
        return self.inverse.factorization.inverse_blocks() + u @ u.mT - v @ v.mT

    def group_traces(self, points: Tensor, groups: Tensor) -> Tensor:
        """Compute ``metric.cometric.group_traces`` on the sparse route."""
        assert isinstance(self.inverse.factorization, SparseFactor)
        total = self.inverse.factorization.group_traces(points, groups)
        for rows, sign in ((self.factor, 1), (self.inverse.correction, -1)):
            by_point = rows[0].mT.reshape(rows.shape[2] // 3, -1)
            by_group = total.new_zeros(len(total), by_point.shape[1])
            by_group.index_add_(0, groups, by_point[points])
            total.addmm_(by_group, by_group.mT, alpha=sign)
        return total

    def squared_norm(self) -> Tensor:
        """The squared Frobenius norm of Γ, ``[M]``.

        On the sparse route it is exact along the softest directions, which two steps of power
        iteration find, and is estimated by random probes in the rest.
        """
        if self.is_dense:
            return self.dense.square().sum((1, 2))
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(2, 1, _PROBES, self.null.shape[2], generator=generator)
        start, probes = noise.to(self.null)
        soft = torch.linalg.qr(self.multiply(self.multiply(start)).mT).Q.mT
        rest = (probes - probes @ soft.mT @ soft) / _PROBES**0.5
        return self.multiply(torch.cat([soft, rest], 1)).square().sum((1, 2))

    def eigen(self, count: int, precision: torch.dtype) -> tuple[Tensor, Tensor]:
        """At least the top ``count`` eigenvalues of Γ, and their vectors as columns."""
        dim = self.null.shape[2]
        if count == dim:
            return eigh_descending(self.dense)
        if count not in self._eigenpairs:
            # Factor G now. Inside ``leading_subspace`` it would be cached without its gradient.
            self.multiply(self.null)
            basis = leading_subspace(self.multiply, self.null, dim, count, precision)
            values, coefficients = eigh_descending(basis @ self.multiply(basis).mT)
            self._eigenpairs = {count: (values, basis.mT @ coefficients)}
        return self._eigenpairs[count]

    def solve(self, rows: Tensor, damping: float) -> tuple[Tensor, Tensor]:
        """Apply (Γ + εP)⁺ for ε = ``damping``, by the Woodbury identity.

        That needs (G⁻¹ + ε)⁻¹ = G (G + 1/ε)⁻¹ / ε, and so no inverse of G itself.

        Returns:
            The solutions as rows, and what U adds to the log determinant of Γ + εP, ``[M]``.
        """
        rank = self.factor.shape[1]
        stacked = torch.cat([self.factor, self.project(rows)], 1)
        if damping:
            stacked = self._shifted_inverse(damping)(stacked) / damping
        solved_factor, solved_rows = self.apply_stiffness(stacked).split([rank, rows.shape[1]], 1)
        root = cholesky(torch.eye(rank).to(solved_factor) + solved_factor @ self.factor.mT)
        correction = torch.cholesky_solve(self.factor @ solved_rows.mT, root).mT @ solved_factor
        return solved_rows - correction, log_det(root)

    def nll(self, rows: Tensor, damping: float) -> Tensor:
        """The Gaussian negative log-likelihood of each row v, ``[M, s]``.

        It is ½ log det C + ½ vᵀC⁻¹v, for C = Γ + damping·P.
        """
        solution, low_rank_log_det = self.solve(rows, damping)
        total_log_det = low_rank_log_det + self.inverse.log_det
        if damping:  # det(G⁻¹ + ε) = det G⁻¹ · det(G + 1/ε) · ε^(internal dimension)
            internal_dim = rows.shape[2] - self.null.square().sum((1, 2)).detach().round()
            total_log_det = total_log_det - self._shifted_inverse(damping).log_det
            total_log_det = total_log_det + internal_dim * rows.new_tensor(damping).log()
        return (total_log_det[:, None] + (rows * solution).sum(2)) / 2

    @functools.cached_property
    def _dense_stiffness(self) -> Tensor:
        return self.stiffness.dense()

    def _invert(self, shift: float) -> ConstrainedInverse:
        """(G + shift·I)⁻¹ on internal displacements."""
        if self.is_dense:
            return ConstrainedInverse(DenseFactor(self._dense_stiffness, shift), self.null)
        return ConstrainedInverse(SparseFactor(self.stiffness, shift), self.null)

    def _shifted_inverse(self, damping: float) -> ConstrainedInverse:
        """(G + I / damping)⁻¹ on internal displacements."""
        if damping not in self._shifted_inverses:
            self._shifted_inverses = {damping: self._invert(shift=1 / damping)}
        return self._shifted_inverses[damping]
