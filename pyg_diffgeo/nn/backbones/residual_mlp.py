"""A residual multilayer perceptron (MLP) that predicts Γ at points of any space."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric

_DEFAULT_RANK = 16
_NORMALS = 2  # predicted directions across the data
_FLOOR_BIAS = -3  # so that the isotropic part c starts small

# For the network that works in principal axes:
_MOST_AXES = 256
_LEAST_VARIANCE_SHARE = 0.02  # of the noise's variance; an axis with less holds no geometry
_INITIAL_OUTPUT_SCALE = 0.1  # shrinks the random output weights, to start near the Gaussian answer
_FULL_RANK_FLOOR_BIAS = -4.0  # c starts smaller still where U can span all the axes


class ResidualMLP(nn.Module):
    r"""Predicts Γ at points of any space, with gated residual blocks.

    $$
    \Gamma(x) = U(x)^T U(x) + c(x) I
    $$

    Args:
        dim: the number of coordinates, D.
        channels: the hidden width.
        layers: the number of residual blocks.
        rank: the rows of U; by default D, up to 16.
        noisy: add the noise level as an input and the shift to the data as an output, which
            Riemannian metric matching (RMM) needs; see ``denoising``.
        axes: with ``noisy``, how many principal axes the network works in; ``fit_rmm`` sets it.

    Shapes:
        - **input:** points ``[M, D]``, or any shape that flattens to it.
        - **output:** a ``Cometric`` at M points, on D coordinates.
    """

    basis: Tensor  # [axes, D], the data's principal axes
    variance: Tensor  # [axes], the data's variance along them
    sigma: Tensor  # the noise's standard deviation at level 0

    def __init__(
        self,
        dim: int,
        channels: int = 128,
        layers: int = 3,
        rank: int | None = None,
        noisy: bool = False,
        axes: int | None = None,
    ) -> None:
        super().__init__()
        dim = as_count(dim, "dim")
        if axes is not None and not noisy:
            raise InputError("axes serves RMM alone. Leave it out, or give noisy=True.")
        width = dim if axes is None else as_count(axes, "axes", most=dim)
        rank = min(width, _DEFAULT_RANK) if rank is None else as_count(rank, "rank")
        self.options: dict[str, Any] = {
            "dim": dim,
            "channels": as_count(channels, "channels"),
            "layers": as_count(layers, "layers"),
            "rank": rank,
            "noisy": noisy,
            "axes": axes,
        }
        self.embed = nn.Linear(width, channels)
        self.gates = nn.ModuleList(nn.Linear(channels, 2 * channels) for _ in range(layers))
        self.updates = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers))
        self.factor = nn.Linear(channels, rank * width)
        self.floor = nn.Linear(channels, 1)
        if noisy:
            self.level = nn.Linear(1, channels)
            self.shift = nn.Linear(channels, width)
            self.normals = nn.Linear(channels, _NORMALS * (width + 1))
        if axes is not None:
            self.register_buffer("basis", torch.eye(width, dim))
            self.register_buffer("variance", torch.ones(width))
            self.register_buffer("sigma", torch.ones(()))

    def forward(self, x: Tensor) -> Cometric:
        """Compute Γ at each point."""
        if self.options["noisy"]:
            return self.denoising(x, x.new_zeros(len(x)))[0]
        return Cometric(*self._read_out(self._residual_blocks(self.embed(x.flatten(1)))))

    def denoising(self, x: Tensor, level: Tensor) -> tuple[Cometric, Tensor]:
        """Compute Γ and the shift ``[M, D]`` towards the data, at the log noise levels ``[M]``."""
        x = x.flatten(1)
        level_embedding = self.level(level[:, None])
        if self.options["axes"] is not None:
            return self._denoising_in_axes(x, level, level_embedding)
        factor, floor, shift = self._read_out_noisy(
            self._residual_blocks(self.embed(x) + level_embedding)
        )
        return Cometric(factor, floor), shift

    def _denoising_in_axes(
        self, x: Tensor, level: Tensor, level_embedding: Tensor
    ) -> tuple[Cometric, Tensor]:
        """Predict a correction to the exact answer for Gaussian data, in its principal axes."""
        sigma = self.sigma * level.exp()[:, None]
        noisy_variance = self.variance + sigma**2
        input_scale = (1 + sigma**2).sqrt()  # x comes divided by this
        coordinates = input_scale * x @ self.basis.T
        signal = (self.variance / noisy_variance).sqrt()  # the root of the Wiener filter's gain
        whitened = coordinates * signal * noisy_variance.rsqrt()
        hidden = self._residual_blocks(self.embed(whitened) + level_embedding)
        factor, floor, shift = self._read_out_noisy(hidden)
        mean = (signal * (signal * coordinates + sigma * shift)) @ self.basis
        gamma = Cometric((factor * signal[:, None]) @ self.basis, floor)
        return gamma, (input_scale * mean - x) / sigma

    def _read_out_noisy(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Read out U, c and the shift.

        A few predicted normals damp U and carry the shift: one normal says what would otherwise
        take many tangents.
        """
        factor, floor = self._read_out(hidden)
        rows = self.normals(hidden).unflatten(1, (_NORMALS, -1))
        normals = rows[..., 1:] * (1 + rows[..., 1:].square().sum(2, keepdim=True)).rsqrt()
        shift = self.shift(hidden) + (rows[..., :1] * normals).sum(1)
        return factor - factor @ normals.mT @ normals, floor, shift

    def _residual_blocks(self, hidden: Tensor) -> Tensor:
        for gate, update in zip(self.gates, self.updates, strict=True):
            a, b = gate(hidden).chunk(2, 1)
            size = (1 + hidden.square().mean(1, keepdim=True)).sqrt()
            hidden = hidden + update(silu(a) * b / size)
        return hidden

    def _read_out(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Read out U ``[M, rank, width]`` and c ``[M]``."""
        rank = self.options["rank"]
        factor = self.factor(hidden).unflatten(1, (rank, -1)) / rank**0.5
        return factor, softplus(self.floor(hidden)[:, 0] + _FLOOR_BIAS)


def mlp_for_noise(points: Tensor, sigma: float, rank: int) -> ResidualMLP:
    """Build a network for RMM on centred ``points`` ``[N, D]``, with noise of about ``sigma``.

    It starts from the answer for a Gaussian of the points' covariance, and learns the rest.
    Noise along axes that the data do not fill then never reaches the network.
    """
    _, deviations, basis = torch.linalg.svd(points / len(points) ** 0.5, full_matrices=False)
    filled_axes = int((deviations**2 > _LEAST_VARIANCE_SHARE * sigma**2).sum())
    axes = min(max(filled_axes, 1), _MOST_AXES)
    network = ResidualMLP(points.shape[1], rank=min(rank, axes), noisy=True, axes=axes)
    network.basis = basis[:axes].float()
    network.variance = deviations[:axes].square().float()
    network.sigma.fill_(sigma)
    with torch.no_grad():
        rank = network.options["rank"]
        network.factor.bias.copy_(rank**0.5 * torch.eye(rank, axes).flatten())
        for weight in (network.factor.weight, network.shift.weight, network.shift.bias):
            weight.mul_(_INITIAL_OUTPUT_SCALE)
        network.floor.bias.fill_(_FULL_RANK_FLOOR_BIAS if rank == axes else 0.0)
    return network
