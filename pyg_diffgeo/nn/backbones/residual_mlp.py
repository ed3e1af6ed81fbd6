"""A residual MLP from points to Γ."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric

_MOST_AXES, _NORMALS = 256, 2
_UNSEEN = 0.02  # an axis with less variance than this share of the noise's holds no geometry


class ResidualMLP(nn.Module):
    r"""Γ = UᵀU + cI for points of any space, from gated residual blocks.

    Args:
        dim: the number of coordinates, D.
        channels: the hidden width.
        layers: the number of residual blocks.
        rank: the rows of U; by default D, up to 16.
        noisy: add what RMM needs.
        axes: with ``noisy``, how many principal axes the network works in; ``fit_rmm`` sets it.

    Shapes:
        - **input:** points ``[M, D]``, or any shape that flattens to it.
        - **output:** a ``Cometric``.
    """

    basis: Tensor
    variance: Tensor
    sigma: Tensor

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
        rank = min(width, 16) if rank is None else as_count(rank, "rank")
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
        self.factor, self.floor = nn.Linear(channels, rank * width), nn.Linear(channels, 1)
        if noisy:
            self.level, self.shift = nn.Linear(1, channels), nn.Linear(channels, width)
            self.normals = nn.Linear(channels, _NORMALS * (width + 1))
        if axes is not None:
            self.register_buffer("basis", torch.eye(width, dim))
            self.register_buffer("variance", torch.ones(width))
            self.register_buffer("sigma", torch.ones(()))

    def forward(self, x: Tensor) -> Cometric:
        """Γ at each point."""
        if self.options["noisy"]:
            return self.denoising(x, x.new_zeros(len(x)))[0]
        return Cometric(*self._read(self._hidden(self.embed(x.flatten(1)))))

    def denoising(self, x: Tensor, level: Tensor) -> tuple[Cometric, Tensor]:
        """Γ and the shift ``[M, D]`` towards the data, at the log noise levels ``[M]``."""
        x, code = x.flatten(1), self.level(level[:, None])
        if self.options["axes"] is None:
            hidden = self._hidden(self.embed(x) + code)
            factor, floor, shift = self._read_noisy(hidden)
            return Cometric(factor, floor), shift
        sigma = self.sigma * level.exp()[:, None]
        total, stretch = self.variance + sigma**2, (1 + sigma**2).sqrt()  # x comes divided by this
        along, signal = stretch * x @ self.basis.T, (self.variance / total).sqrt()
        hidden = self._hidden(self.embed(along * signal * total.rsqrt()) + code)
        factor, floor, shift = self._read_noisy(hidden)
        mean = (signal * (signal * along + sigma * shift)) @ self.basis
        gamma = Cometric((factor * signal[:, None]) @ self.basis, floor)
        return gamma, (stretch * mean - x) / sigma

    def _read_noisy(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A few normals damp U and carry the shift: one vector says what many tangents would."""
        factor, floor = self._read(hidden)
        rows = self.normals(hidden).unflatten(1, (_NORMALS, -1))
        normals = rows[..., 1:] * (1 + rows[..., 1:].square().sum(2, keepdim=True)).rsqrt()
        shift = self.shift(hidden) + (rows[..., :1] * normals).sum(1)
        return factor - factor @ normals.mT @ normals, floor, shift

    def _hidden(self, hidden: Tensor) -> Tensor:
        for gate, update in zip(self.gates, self.updates, strict=True):
            a, b = gate(hidden).chunk(2, 1)
            size = (1 + hidden.square().mean(1, keepdim=True)).sqrt()
            hidden = hidden + update(silu(a) * b / size)
        return hidden

    def _read(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        rank = self.options["rank"]
        factor = self.factor(hidden).unflatten(1, (rank, -1)) / rank**0.5
        return factor, softplus(self.floor(hidden)[:, 0] - 3)


def mlp_for_noise(points: Tensor, sigma: float, rank: int) -> ResidualMLP:
    """For RMM on centred ``points`` ``[N, D]`` with noise about ``sigma``.

    It starts from the answer for a Gaussian of the points' covariance, and learns the rest.
    Noise along axes that the data do not fill then never reaches the network.
    """
    _, sizes, basis = torch.linalg.svd(points / len(points) ** 0.5, full_matrices=False)
    axes = min(max(int((sizes**2 > _UNSEEN * sigma**2).sum()), 1), _MOST_AXES)
    network = ResidualMLP(points.shape[1], rank=min(rank, axes), noisy=True, axes=axes)
    network.basis, network.variance = basis[:axes].float(), sizes[:axes].square().float()
    network.sigma.fill_(sigma)
    with torch.no_grad():
        rank = network.options["rank"]
        network.factor.bias.copy_(rank**0.5 * torch.eye(rank, axes).flatten())
        for weight in (network.factor.weight, network.shift.weight, network.shift.bias):
            weight.mul_(0.1)
        network.floor.bias.fill_(-4.0 if rank == axes else 0.0)
    return network
