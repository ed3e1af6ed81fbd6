"""Pointwise exterior algebra: wedge and interior products of alternating tensors.

A k-form in d dimensions is held as its C = (d choose k) components, one for each ascending tuple
of k axes. The components are on a tensor's last axis.
"""

import functools
import itertools

import torch
from torch import Tensor


@functools.cache
def axis_tuples(dim: int, degree: int) -> list[tuple[int, ...]]:
    """The ascending tuples of axes, in the order of a form's components."""
    return list(itertools.combinations(range(dim), degree))


def component_count(dim: int, degree: int) -> int:
    return len(axis_tuples(dim, degree))


def _permutation_sign(order: tuple[int, ...]) -> int:
    inversions = sum(a > b for a, b in itertools.combinations(order, 2))
    return (-1) ** inversions


@functools.cache
def _product_table(dim: int, left_degree: int, right_degree: int) -> Tensor:
    """The non-zero products e_i ∧ e_j = sign · e_k of basis forms, as the rows i, j, k and sign."""
    product_tuples = axis_tuples(dim, left_degree + right_degree)
    component_of = {axes: k for k, axes in enumerate(product_tuples)}
    products = []
    for i, left in enumerate(axis_tuples(dim, left_degree)):
        for j, right in enumerate(axis_tuples(dim, right_degree)):
            if set(left).isdisjoint(right):
                axes = left + right
                products.append((i, j, component_of[tuple(sorted(axes))], _permutation_sign(axes)))
    return torch.tensor(products, dtype=torch.long).view(-1, 4).T


def wedge(a: Tensor, b: Tensor, dim: int, a_degree: int, b_degree: int) -> Tensor:
    """The wedge product a ∧ b. All axes but the last broadcast."""
    i, j, k, sign = _product_table(dim, a_degree, b_degree)
    terms = sign * a[..., i] * b[..., j]
    zeros = terms.new_zeros(*terms.shape[:-1], component_count(dim, a_degree + b_degree))
    return zeros.index_add(-1, k, terms)


def interior(vector: Tensor, a: Tensor, dim: int, degree: int) -> Tensor:
    """The interior product a(vector, ·), which is the adjoint of wedging with the vector."""
    i, j, k, sign = _product_table(dim, 1, degree - 1)
    terms = sign * vector[..., i] * a[..., k]
    zeros = terms.new_zeros(*terms.shape[:-1], component_count(dim, degree - 1))
    return zeros.index_add(-1, j, terms)


def to_dense(a: Tensor, coframes: Tensor, degree: int) -> Tensor:
    """Turn components ``[n, C]`` into ambient tensors ``[n, D, ...]`` by coframes ``[n, d, D]``."""
    if degree == 0:
        return a[:, 0]
    dim = coframes.shape[1]
    slices = interior(torch.eye(dim).to(a), a[:, None], dim, degree)  # a(e_i, ·) for each axis i
    inner = torch.stack([to_dense(part, coframes, degree - 1) for part in slices.unbind(1)], 1)
    return torch.einsum("nai,na...->ni...", coframes, inner)


def from_dense(tensor: Tensor, frames: Tensor) -> Tensor:
    """Components ``[n, C]``, on frames ``[n, d, D]``, of the alternating part of ``[n, D, …]``."""
    degree = tensor.dim() - 1
    if degree == 0:
        return tensor[:, None]
    dim = frames.shape[1]
    slices = torch.einsum("nai,ni...->na...", frames, tensor).unbind(1)
    inner = torch.stack([from_dense(part, frames) for part in slices], 1)
    return wedge(torch.eye(dim).to(inner), inner, dim, 1, degree - 1).sum(1) / degree
