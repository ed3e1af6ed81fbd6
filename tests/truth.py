"""Independent answers and small helpers that several test files share."""

from contextlib import contextmanager

import pytest
import torch
from scipy.spatial.transform import Rotation

BACKENDS = ["scipy", "matmul", pytest.param("torch_cluster", marks=pytest.mark.cluster), "auto"]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def rotation(seed=0):
    return torch.tensor(Rotation.random(random_state=seed).as_matrix())


def squared_distances(y, x):
    return (y[:, None].double() - x[None].double()).square().sum(2)


def dense_gamma(p, t, f, h, f_at, h_at, center="point"):
    """(1/2t) Σ_j p_ij (f_j − f_i)(h_j − h_i)ᵀ from a full matrix of weights."""
    p = p / p.sum(1, keepdim=True)
    if center == "mean":
        f_at, h_at = p @ f, p @ h
    products = torch.einsum("ij,ija,ijb->iab", p, f - f_at[:, None], h - h_at[:, None])
    return products / (2 * torch.as_tensor(t, dtype=p.dtype).view(-1, 1, 1))


def relative_error(value, exact):
    return float((value - exact).norm() / exact.norm())


def close(value, exact, tolerance=1e-10):
    torch.testing.assert_close(
        value, exact, rtol=0, atol=tolerance * float(exact.detach().abs().max())
    )
