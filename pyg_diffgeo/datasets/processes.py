"""Diffusions with a known Γ, seen through smooth nonlinear maps."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.metric import Cometric


@dataclass(frozen=True, eq=False, repr=False)
class Process:
    """Runs of dZ = −∇V dt + √2 dW in two hidden coordinates, and the same runs as observed.

    Attributes:
        runs: the observations, ``[runs, frames, D]``.
        hidden: the hidden coordinates, ``[runs, frames, 2]``.
        dt: the time between frames.
    """

    runs: Tensor
    hidden: Tensor
    dt: float
    _layers: tuple[Tensor, ...]
    _periodic: bool

    def observe(self, hidden: Array) -> Tensor:
        """The observation ``[..., D]`` of hidden points ``[..., 2]``; it is one-to-one."""
        return self._map(as_float(hidden, "hidden"))

    def _map(self, z: Tensor) -> Tensor:
        plain = torch.cat([z.cos(), z.sin()], -1) if self._periodic else z
        linear, inner, outer = (layer.to(z) for layer in self._layers)
        return plain @ linear + (plain @ inner).tanh() @ outer

    def exact(self, hidden: Array) -> Cometric:
        """Γ = JJᵀ at the observations of hidden points ``[M, 2]``."""
        return Cometric(
            torch.func.vmap(torch.func.jacfwd(self._map))(as_float(hidden, "hidden")).mT
        )


def _observed(hidden: np.ndarray, dt: float, dim: int, view: int, periodic: bool) -> Process:
    size = 4 if periodic else 2
    dim = as_count(dim, "dim", least=size + 1)
    generator = torch.Generator().manual_seed(as_count(view, "view", least=0))
    axes = torch.linalg.qr(torch.randn(dim, dim, generator=generator)).Q
    stretch = 0.4 + torch.rand(size, 1, generator=generator)
    inner = torch.randn(size, 8, generator=generator)
    outer = torch.randn(8, dim - size, generator=generator)
    layers = stretch * axes[:size], inner, outer @ axes[size:] / (dim - size) ** 0.5 / 1.5
    z = torch.from_numpy(hidden).float()
    return Process(Process(z, z, dt, layers, periodic).observe(z), z, dt, layers, periodic)


def brownian_torus(
    runs: int = 100,
    frames: int = 1001,
    dim: int = 16,
    *,
    dt: float = 0.002,
    seed: int = 0,
    view: int = 0,
) -> Process:
    """Brownian motion on the flat torus, whose spectrum is 0, 1, 1, 1, 1, 2, 2, 2, 2, ...

    ``seed`` fixes the motion, and ``view`` the map into R^dim.
    """
    rng = np.random.default_rng(seed)
    shape = (as_count(runs, "runs"), as_count(frames, "frames"), 2)
    steps = (2 * as_positive(dt, "dt")) ** 0.5 * rng.standard_normal(shape)
    return _observed(
        steps.cumsum(1) + rng.uniform(0, 2 * math.pi, (runs, 1, 2)), dt, dim, view, True
    )


# The potential of Müller and Brown (1979): heights, quadratic forms and centres of four terms.
_HEIGHTS = np.array([-200.0, -100.0, -170.0, 15.0])
_FORMS = np.array(
    [[[-1, 0], [0, -10]], [[-1, 0], [0, -10]], [[-6.5, 5.5], [5.5, -6.5]], [[0.7, 0.3], [0.3, 0.7]]]
)
_CENTERS = np.array([[1.0, 0.0], [0.0, 0.5], [-0.5, 1.5], [-1.0, 1.0]])
_TEMPERATURE, _INNER_STEPS = 20.0, 10


def muller_brown_potential(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """V / kT ``[...]`` and its gradient at hidden points ``[..., 2]``."""
    offset = z[..., None, :] - _CENTERS
    slope = np.einsum("kab,...kb->...ka", _FORMS, offset)
    terms = _HEIGHTS / _TEMPERATURE * np.exp((offset * slope).sum(-1))
    return terms.sum(-1), 2 * (terms[..., None] * slope).sum(-2)


def muller_brown(
    runs: int = 40,
    frames: int = 5000,
    dim: int = 10,
    *,
    dt: float = 0.002,
    seed: int = 0,
    view: int = 0,
) -> Process:
    """Diffusion in the Müller–Brown potential at kT = 20, from equilibrium."""
    rng, inner = np.random.default_rng(seed), as_positive(dt, "dt") / _INNER_STEPS
    pool = rng.uniform([-1.7, -0.4], [1.2, 2.2], (20_000, 2))
    weight = np.exp(-muller_brown_potential(pool)[0])
    z = rng.choice(pool, as_count(runs, "runs"), p=weight / weight.sum())
    hidden = np.empty((runs, as_count(frames, "frames"), 2))
    for frame in range(frames):
        hidden[:, frame] = z
        for noise in (2 * inner) ** 0.5 * rng.standard_normal((_INNER_STEPS, runs, 2)):
            z = z - inner * muller_brown_potential(z)[1] + noise
    return _observed(hidden, dt, dim, view, False)
