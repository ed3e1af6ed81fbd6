"""Distances and dihedrals."""

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_tensor
from pyg_diffgeo.errors import InputError


def _atoms(x: Array, groups: Array, size: int) -> tuple[Tensor, ...]:
    pos, index = as_float(x, "x"), torch.atleast_2d(as_tensor(groups, "atoms"))
    if (
        pos.dim() < 2
        or index.shape[1:] != (size,)
        or index.is_floating_point()
        or not 0 <= index.min() <= index.max() < pos.shape[-2]
    ):
        raise InputError(
            f"Give conformations [..., atoms, 3], and rows of {size} atom numbers from 0."
        )
    return pos[..., index.long(), :].unbind(-2)


def distances(x: Array, atoms: Array) -> Tensor:
    """Distances ``[..., P]`` within the pairs ``atoms`` ``[P, 2]``; differentiable."""
    a, b = _atoms(x, atoms, 2)
    return (b - a).norm(dim=-1)


def dihedrals(x: Array, atoms: Array) -> Tensor:
    """Dihedrals ``[..., P]`` in radians of the chains ``atoms`` ``[P, 4]``; differentiable."""
    a, b, c, d = _atoms(x, atoms, 4)
    first, second = torch.linalg.cross(b - a, c - b), torch.linalg.cross(c - b, d - c)
    return torch.atan2((c - b).norm(dim=-1) * ((b - a) * second).sum(-1), (first * second).sum(-1))
