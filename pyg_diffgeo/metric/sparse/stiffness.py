"""The stiffness matrix G of an elastic network: a sparse metric on displacements δ in 3-D.

G is stored as the strengths of local terms, which a network predicts. It can be applied to vectors,
or assembled as 3×3 blocks or as a dense matrix.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# These keep divisions finite. The compiled loops in ``_assembly.py`` use the same values.
_TINY_SQUARED_LENGTH = 1e-12
_TINY_WEIGHT = 1e-30


@dataclass(frozen=True, eq=False)
class Stiffness:
    """G at M conformations of N points. δᵀGδ sums four kinds of term over the points i.

    - A spring to each neighbour j, with direction u: k₁(u·(δ_j − δ_i))² + k₂|δ_j − δ_i|².
    - For each of H heads, the residual of an affine fit of δ over the first c neighbours, which is
      Γ(δ,δ) − Γ(δ,x) Γ(x,x)⁻¹ Γ(x,δ) of a kernel with weights w. It is measured by a matrix A. A
      finite turn of a group stretches every spring, but leaves no such residual.
    - For each of R strains, (Σ_j v_j·(δ_j − δ_i))² over those neighbours. The changes of an angle
      and of a torsion have this form.
    - A tether k₀|δ_i|², which makes G definite.

    Attributes:
        pos: the positions, ``[M, N, 3]``.
        neighbors: the indices of each point's neighbours, with itself first, ``[M, N, k]``.
        springs: k₁ and k₂, ``[M, N, k, 2]``.
        weights: w, ``[M, N, H, c]``.
        ridge: added to the variance of the neighbours' offsets in the fit, ``[M, N, H]``.
        measure: A, which is positive definite, ``[M, N, H, 3, 3]``.
        strains: v, ``[M, N, R, c − 1, 3]``.
        tether: k₀, ``[M, N]``.
    """

    pos: Tensor
    neighbors: Tensor
    springs: Tensor
    weights: Tensor
    ridge: Tensor
    measure: Tensor
    strains: Tensor
    tether: Tensor

    def parts(self) -> list[Tensor]:
        """The tensors, in the order of the constructor's arguments."""
        return [getattr(self, part.name) for part in fields(self)]

    def map(self, function: Callable[[Tensor], Tensor]) -> Stiffness:
        """Apply a function to each of the tensors."""
        return Stiffness(*map(function, self.parts()))

    def to(self, target: torch.dtype | torch.device | str) -> Stiffness:
        """G in another precision or on another device. The neighbours stay integers."""
        if isinstance(target, torch.dtype):
            return self.map(lambda part: part.to(target) if part.is_floating_point() else part)
        return self.map(lambda part: part.to(target))

    def times(self, scale: Tensor) -> Stiffness:
        """G times one number for each conformation ``[M]``, or one for all ``[1]``."""
        broadcast = scale[:, None, None, None]
        return replace(
            self,
            springs=self.springs * broadcast,
            weights=self.weights * broadcast,
            strains=self.strains * broadcast[..., None].sqrt(),
            tether=self.tether * scale[:, None],
        )

    def among(self, pos: Tensor, points: Tensor, tether: Tensor) -> Stiffness:
        """Embed G in a larger system ``pos`` ``[M, atoms, 3]``, as its atoms ``points``.

        The other atoms are held by their ``tether`` alone.
        """

        def embedded(part: Tensor, filler: Tensor) -> Tensor:
            filled = filler.to(part).expand(*pos.shape[:2], *part.shape[2:])
            return filled.index_copy(1, points, part)

        self_loops = torch.arange(pos.shape[1])[:, None]
        zero = torch.zeros(())
        return Stiffness(
            pos=pos.to(self.pos),
            neighbors=embedded(points[self.neighbors], self_loops),
            springs=embedded(self.springs, zero),
            weights=embedded(self.weights, zero),
            ridge=embedded(self.ridge, torch.ones(())),
            measure=embedded(self.measure, torch.eye(3)),
            strains=embedded(self.strains, zero),
            tether=embedded(self.tether, tether),
        )

    def blocks(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, columns and values ``[E, 3, 3]`` of G's blocks. Repeated blocks add up.

        Rows are numbered across the conformations, up to M·N, and columns within each, up to N.
        """
        points = self.pos.shape[1]
        size = self._patch_size
        patch = self._flat_neighbors[:, :size]
        own = self._flat_neighbors[:, :1]
        others = self._flat_neighbors[:, 1:]
        springs = self._spring_matrices
        diagonal = springs.sum(1).index_add(0, others.flatten(), springs.flatten(0, 1))
        diagonal = diagonal + self.tether.reshape(-1, 1, 1) * torch.eye(3).to(springs)
        patch_blocks = self._patch_matrices.view(-1, size, 3, size, 3).transpose(2, 3)
        terms = (
            (patch[:, :, None], patch[:, None], patch_blocks),
            (own, others, -springs),
            (others, own, -springs),
            (own, own, diagonal[:, None]),
        )
        keys = torch.cat([(row * points + column % points).flatten() for row, column, _ in terms])
        values = torch.cat([blocks.reshape(-1, 3, 3) for _, _, blocks in terms])
        return keys // points, keys % points, values

    def dense(self, once: bool = False) -> Tensor:
        """G as dense matrices, ``[M, 3N, 3N]``.

        Set ``once`` if the result is differentiated only once. Faster compiled loops can then
        serve, as they do when there is no gradient. They have none with respect to ``pos``.
        """
        needs_grad = torch.is_grad_enabled() and any(part.requires_grad for part in self.parts())
        loops_suffice = not needs_grad or (once and not self.pos.requires_grad)
        if _can_use_compiled_loops(self.pos) and loops_suffice:
            return _CompiledAssembly.apply(*self.parts())
        rows, columns, values = self.blocks()
        conformations, points, _ = self.pos.shape
        total = values.new_zeros(conformations * points * points, 9)
        total.index_add_(0, rows * points + columns, values.flatten(1))
        by_block = total.view(conformations, points, points, 3, 3)
        return by_block.transpose(2, 3).reshape(conformations, 3 * points, -1)

    def multiply(self, rows: Tensor) -> Tensor:
        """Apply G to rows ``[M, s, 3N]``, without assembling it."""
        size = self._patch_size
        count = rows.shape[1]
        neighbors = self._flat_neighbors
        displacements = rows.mT.reshape(-1, 3, count)
        at_neighbors = _gather(displacements, neighbors)
        patch_forces = self._patch_matrices @ at_neighbors[:, :size].flatten(1, 2)
        spring_forces = self._spring_matrices @ (at_neighbors[:, 1:] - displacements[:, None])
        total = self.tether.reshape(-1, 1, 1) * displacements - spring_forces.sum(1)
        total = total.index_add(0, neighbors[:, 1:].flatten(), spring_forces.flatten(0, 1))
        total = total.index_add(0, neighbors[:, :size].flatten(), patch_forces.view(-1, 3, count))
        return total.view(len(rows), -1, count).mT

    @property
    def _patch_size(self) -> int:
        """c. A point's patch is its first c neighbours, on which its fits and strains act."""
        return self.weights.shape[3]

    @functools.cached_property
    def _flat_neighbors(self) -> Tensor:
        """The neighbours numbered across the conformations, ``[M·N, k]``."""
        conformations, points, _ = self.neighbors.shape
        first = points * torch.arange(conformations, device=self.pos.device)
        return (self.neighbors + first[:, None, None]).flatten(0, 1)

    @functools.cached_property
    def _offsets(self) -> Tensor:
        """The vectors from each point to its neighbours, ``[M·N, k, 3]``."""
        flat = self.pos.flatten(0, 1)
        return _gather(flat, self._flat_neighbors) - flat[:, None]

    @functools.cached_property
    def _spring_matrices(self) -> Tensor:
        """k₁uuᵀ + k₂I for the neighbours after the first, ``[M·N, k − 1, 3, 3]``."""
        offsets = self._offsets[:, 1:]
        springs = self.springs.flatten(0, 1)[:, 1:]
        squared_lengths = offsets.square().sum(2, keepdim=True) + _TINY_SQUARED_LENGTH
        axial = springs[..., :1] / squared_lengths * offsets
        isotropic = torch.diag_embed(springs[..., 1:].expand_as(offsets))
        return axial[..., None] * offsets[..., None, :] + isotropic

    @functools.cached_property
    def _patch_matrices(self) -> Tensor:
        """The affine fits plus the strains Σ vvᵀ on each patch, ``[M·N, 3c, 3c]``."""
        fits = self._fit_blocks()
        strains = self.strains.flatten(0, 1)
        # The point's own coefficient is minus the sum of its neighbours'.
        strains = torch.cat([-strains.sum(2, keepdim=True), strains], 2).flatten(2)
        fits = fits.reshape(len(strains), 3 * self._patch_size, -1)
        return torch.baddbmm(fits, strains.mT, strains)

    def _fit_blocks(self) -> Tensor:
        """The sum over the heads of (Σw) K ⊗ A, ``[M·N, c, 3, c, 3]``.

        K = W − Wr (rᵀWr + λ)⁻¹ rᵀW measures the residual of the fit. Here W = diag(p) − ppᵀ for the
        normalised weights p, r holds the neighbours' offsets, and λ is the ridge.
        """
        size = self._patch_size
        weights = self.weights.flatten(0, 1)
        measure = self.measure.flatten(0, 1)
        total_weight = weights.sum(2, keepdim=True) + _TINY_WEIGHT
        p = weights / total_weight
        offsets = self._offsets[:, :size]
        centered = offsets[:, None] - (p @ offsets)[:, :, None]
        weighted = p[..., None] * centered
        ridge = self.ridge.flatten(0, 1)[..., None, None] * torch.eye(3).to(weights)
        explained = weighted @ _inverse_3x3(centered.mT @ weighted + ridge) @ weighted.mT
        residual = torch.diag_embed(p) - p[..., None] * p[..., None, :] - explained
        scaled_measure = (measure + measure.mT).flatten(2) * (total_weight / 2)
        return (residual.flatten(2).mT @ scaled_measure).view(-1, size, size, 3, 3).transpose(2, 3)


def _can_use_compiled_loops(pos: Tensor) -> bool:
    """Whether this is a plain CPU tensor in float64, nothing traces it, and Numba is installed."""
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_transformed or torch.compiler.is_compiling():
        return False
    is_cpu_double = type(pos) is Tensor and pos.is_cpu and pos.dtype == torch.float64
    return is_cpu_double and _compiled_loops() is not None


@functools.cache
def _compiled_loops() -> Any:
    """The module ``_assembly``, or None if Numba cannot be imported."""
    try:
        from pyg_diffgeo.metric.sparse import _assembly
    except ImportError:
        return None
    return _assembly


class _CompiledAssembly(torch.autograd.Function):
    """``Stiffness.dense`` by the compiled loops, with a first derivative in the strengths."""

    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.parts = [part.detach().contiguous() for part in parts]
        pos = parts[0]
        conformations, points, _ = pos.shape
        matrices = pos.new_zeros(conformations, 3 * points, 3 * points)
        _compiled_loops().assemble(matrices.numpy(), *(part.numpy() for part in ctx.parts))
        return matrices

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pos, neighbors, springs, weights, ridge, measure, strains, _ = ctx.parts
        grad = ((grad + grad.mT) / 2).contiguous()
        inputs = [grad, pos, neighbors, weights, ridge, measure, strains]
        grads = [torch.zeros_like(part) for part in (springs, weights, ridge, measure, strains)]
        _compiled_loops().assemble_backward(*(tensor.numpy() for tensor in inputs + grads))
        grad_tether = grad.diagonal(dim1=1, dim2=2).unflatten(1, (-1, 3)).sum(2)
        return None, None, *grads, grad_tether


def _gather(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``, by ``index_select``."""
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def _inverse_3x3(matrix: Tensor) -> Tensor:
    """Invert symmetric 3×3 matrices by cofactors, since LAPACK would take them one at a time."""
    cofactors = torch.linalg.cross(matrix.roll(-1, -2), matrix.roll(-2, -2))
    return cofactors / (cofactors[..., :1, :] * matrix[..., :1, :]).sum(-1, keepdim=True)
