"""Simulated diffusions in two hidden coordinates, observed through a random nonlinear map.

The hidden diffusion is isotropic, so the exact Γ of the observations is JJᵀ, with J the Jacobian of
the map.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.metric import Cometric

# The observation is a linear embedding, plus a random tanh network in the other dimensions.
_LEAST_STRETCH = 0.4  # the embedding scales each coordinate by between this and 1 more
_HIDDEN_UNITS = 8
_NETWORK_DIVISOR = 1.5  # sets how strongly the network bends the embedding

# The potential of Müller and Brown (1979): heights, quadratic forms and centres of four terms.
_HEIGHTS = np.array([-200.0, -100.0, -170.0, 15.0])
_FORMS = np.array(
    [[[-1, 0], [0, -10]], [[-1, 0], [0, -10]], [[-6.5, 5.5], [5.5, -6.5]], [[0.7, 0.3], [0.3, 0.7]]]
)
_CENTERS = np.array([[1.0, 0.0], [0.0, 0.5], [-0.5, 1.5], [-1.0, 1.0]])
_TEMPERATURE = 20.0  # kT
_STEPS_PER_FRAME = 10
# Runs start at uniform points in a box, which are drawn by their Boltzmann weights.
_BOX_LOWER = (-1.7, -0.4)
_BOX_UPPER = (1.2, 2.2)
_START_CANDIDATES = 20_000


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

    def exact(self, hidden: Array) -> Cometric:
        """The exact Γ = JJᵀ at the observations of hidden points ``[M, 2]``."""
        jacobians = torch.func.vmap(torch.func.jacfwd(self._map))(as_float(hidden, "hidden"))
        return Cometric(jacobians.mT)

    def _map(self, z: Tensor) -> Tensor:
        return _observation(z, self._layers, periodic=self._periodic)


def _observation(z: Tensor, layers: tuple[Tensor, ...], periodic: bool) -> Tensor:
    """Map hidden points to R^D. Periodic coordinates enter as their cosines and sines."""
    inputs = torch.cat([z.cos(), z.sin()], -1) if periodic else z
    linear, first_layer, second_layer = (layer.to(z) for layer in layers)
    return inputs @ linear + (inputs @ first_layer).tanh() @ second_layer


def _random_layers(inputs: int, dim: int, seed: int) -> tuple[Tensor, ...]:
    """The weights of an observation. Its two parts are orthogonal, which makes it one-to-one."""
    generator = torch.Generator().manual_seed(seed)
    other_dims = dim - inputs
    axes = torch.linalg.qr(torch.randn(dim, dim, generator=generator)).Q
    stretch = _LEAST_STRETCH + torch.rand(inputs, 1, generator=generator)
    first_layer = torch.randn(inputs, _HIDDEN_UNITS, generator=generator)
    second_layer = torch.randn(_HIDDEN_UNITS, other_dims, generator=generator)
    second_layer = second_layer @ axes[inputs:] / other_dims**0.5 / _NETWORK_DIVISOR
    return stretch * axes[:inputs], first_layer, second_layer


def _observed(hidden: np.ndarray, dt: float, dim: int, view: int, periodic: bool) -> Process:
    """Observe hidden runs in R^dim, through the random map that the seed ``view`` fixes."""
    inputs = 4 if periodic else 2
    dim = as_count(dim, "dim", least=inputs + 1)
    layers = _random_layers(inputs, dim, seed=as_count(view, "view", least=0))
    z = torch.from_numpy(hidden).float()
    runs = _observation(as_float(z, "hidden"), layers, periodic=periodic)
    return Process(runs=runs, hidden=z, dt=dt, _layers=layers, _periodic=periodic)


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
    starts = rng.uniform(0, 2 * math.pi, (runs, 1, 2))
    return _observed(steps.cumsum(1) + starts, dt, dim, view, periodic=True)


def muller_brown_potential(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Müller–Brown potential V / kT ``[...]`` at points ``[..., 2]``, and its gradient."""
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
    """Overdamped Langevin dynamics in the Müller–Brown potential at kT = 20, from equilibrium.

    ``seed`` fixes the motion, and ``view`` the map into R^dim.
    """
    rng = np.random.default_rng(seed)
    time_step = as_positive(dt, "dt") / _STEPS_PER_FRAME
    candidates = rng.uniform(_BOX_LOWER, _BOX_UPPER, (_START_CANDIDATES, 2))
    energy, _ = muller_brown_potential(candidates)
    weight = np.exp(-energy)
    z = rng.choice(candidates, as_count(runs, "runs"), p=weight / weight.sum())
    hidden = np.empty((runs, as_count(frames, "frames"), 2))
    for frame in range(frames):
        hidden[:, frame] = z
        noises = (2 * time_step) ** 0.5 * rng.standard_normal((_STEPS_PER_FRAME, runs, 2))
        for noise in noises:  # Euler–Maruyama steps
            _, gradient = muller_brown_potential(z)
            z = z - time_step * gradient + noise
    return _observed(hidden, dt, dim, view, periodic=False)
