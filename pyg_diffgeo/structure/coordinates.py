"""Internal coordinates of conformations: distances and dihedral angles, both differentiable."""

import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_tensor
from pyg_diffgeo.errors import InputError


def _positions(x: Array, groups: Array, size: int) -> tuple[Tensor, ...]:
    """For ``groups`` ``[P, size]``, the positions ``[..., P, 3]`` of each of their columns."""
    pos = as_float(x, "x")
    index = torch.atleast_2d(as_tensor(groups, "atoms"))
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
    """Distances ``[..., P]`` between pairs of atoms; differentiable.

    Args:
        x: conformations, ``[..., atoms, 3]``.
        atoms: the two atom numbers of each pair, ``[P, 2]``.
    """
    a, b = _positions(x, atoms, size=2)
    return (b - a).norm(dim=-1)


def dihedrals(x: Array, atoms: Array) -> Tensor:
    """Dihedral angles ``[..., P]`` in radians, from −π to π; differentiable.

    Args:
        x: conformations, ``[..., atoms, 3]``.
        atoms: the four atom numbers of each dihedral, ``[P, 4]``.
    """
    a, b, c, d = _positions(x, atoms, size=4)
    first_normal = torch.linalg.cross(b - a, c - b)
    second_normal = torch.linalg.cross(c - b, d - c)
    # Both are scaled by the lengths of the two normals, which ``atan2`` ignores.
    sine = (c - b).norm(dim=-1) * ((b - a) * second_normal).sum(-1)
    cosine = (first_normal * second_normal).sum(-1)
    return torch.atan2(sine, cosine)
