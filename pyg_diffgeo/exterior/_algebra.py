"""Alternating tensors, held as their components on ascending tuples of d axes."""

import functools
import itertools

import torch
from torch import Tensor


@functools.cache
def tuples(dim: int, degree: int) -> list[tuple[int, ...]]:
    return list(itertools.combinations(range(dim), degree))


def _sign(order: tuple[int, ...]) -> int:
    return (-1) ** sum(a > b for a, b in itertools.combinations(order, 2))


@functools.cache
def _products(dim: int, first: int, second: int) -> Tensor:
    """Rows (i, j, k, sign) with e_i ∧ e_j = sign · e_k."""
    place = {axes: number for number, axes in enumerate(tuples(dim, first + second))}
    pairs = itertools.product(enumerate(tuples(dim, first)), enumerate(tuples(dim, second)))
    apart = ((i, j, a + b) for (i, a), (j, b) in pairs if not set(a) & set(b))
    rows = [(i, j, place[tuple(sorted(both))], _sign(both)) for i, j, both in apart]
    return torch.tensor(rows, dtype=torch.long).view(-1, 4).T


def wedge(a: Tensor, b: Tensor, dim: int, first: int, second: int) -> Tensor:
    """a ∧ b, for forms of the degrees ``first`` and ``second`` with components on the last axis."""
    i, j, k, sign = _products(dim, first, second)
    terms = sign * a[..., i] * b[..., j]
    return terms.new_zeros(*terms.shape[:-1], len(tuples(dim, first + second))).index_add(
        -1, k, terms
    )


def interior(vector: Tensor, a: Tensor, dim: int, degree: int) -> Tensor:
    """a(vector, ·), which is the adjoint of wedging with the vector."""
    i, j, k, sign = _products(dim, 1, degree - 1)
    terms = sign * vector[..., i] * a[..., k]
    return terms.new_zeros(*terms.shape[:-1], len(tuples(dim, degree - 1))).index_add(-1, j, terms)


def to_dense(a: Tensor, coframes: Tensor, degree: int) -> Tensor:
    """Components ``[n, C]`` as ambient tensors, for coframes ``[n, d, D]``."""
    if degree == 0:
        return a[:, 0]
    dim = coframes.shape[1]
    slices = interior(torch.eye(dim).to(a), a[:, None], dim, degree)  # [n, d, C']
    inner = torch.stack([to_dense(part, coframes, degree - 1) for part in slices.unbind(1)], 1)
    return torch.einsum("nai,na...->ni...", coframes, inner)


def from_dense(tensor: Tensor, frames: Tensor) -> Tensor:
    """The alternating part of ambient tensors ``[n, D, ...]``, on frames ``[n, d, D]``."""
    degree, dim = tensor.dim() - 1, frames.shape[1]
    if degree == 0:
        return tensor[:, None]
    slices = torch.einsum("nai,ni...->na...", frames, tensor).unbind(1)
    inner = torch.stack([from_dense(part, frames) for part in slices], 1)
    return wedge(torch.eye(dim).to(inner), inner, dim, 1, degree - 1).sum(1) / degree
