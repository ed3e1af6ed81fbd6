"""Γ of a molecule, seen at some of its atoms."""

import functools

import torch
from torch import Tensor

from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.cometric import group_traces
from pyg_diffgeo.metric.eigen import eigh_descending, fix_signs, leading_subspace
from pyg_diffgeo.structure.rigid import rigid_motions

_DENSE_DIM = 200


class Marginal:
    """P R Γ Rᵀ P at one conformation.

    R gives each point of ``x`` ``[1, points, 3]`` the step of the atom ``carrier``, and P removes
    the rigid motions of those points.
    """

    def __init__(self, gamma: Cometric, carrier: Tensor, x: Tensor) -> None:
        self.gamma, self.carrier, self.null = gamma, carrier, rigid_motions(x)

    def _project(self, columns: Tensor) -> Tensor:
        return columns - self.null.mT @ (self.null @ columns)

    def _carried(self, columns: Tensor) -> Tensor:
        """R Γ Rᵀ."""
        forces = columns.new_zeros(self.gamma.shape[1] // 3, 3, columns.shape[2])
        forces.index_add_(0, self.carrier, columns[0].unflatten(0, (-1, 3)))
        steps = self.gamma.apply(forces.flatten(0, 1)[None])[0].unflatten(0, (-1, 3))
        return steps[self.carrier].flatten(0, 1)[None]

    def apply(self, columns: Tensor) -> Tensor:
        return self._project(self._carried(self._project(columns)))

    @functools.cached_property
    def _rigid_image(self) -> Tensor:
        """W ``[1, 3·points, 6]``, for which P C P = C − W Q − QᵀWᵀ, with C = R Γ Rᵀ."""
        image = self._carried(self.null.mT)
        return image - self.null.mT @ (self.null @ image) / 2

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

    def eigenpairs(self, count: int) -> tuple[Tensor, Tensor]:
        def multiply(rows: Tensor) -> Tensor:
            return self.apply(rows.mT).mT

        dim = self.null.shape[2]
        if dim > _DENSE_DIM:
            basis = leading_subspace(multiply, self.null, dim, count, self.null.dtype)
        else:
            basis = torch.eye(dim).to(self.null)[None]
        values, mixing = eigh_descending(basis @ multiply(basis).mT)
        return values[:, :count].clamp(min=0), fix_signs(basis.mT @ mixing[..., :count])
