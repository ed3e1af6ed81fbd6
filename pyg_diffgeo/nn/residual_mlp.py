"""A residual MLP from points to Γ."""

from torch import Tensor, nn

from pyg_diffgeo._inputs import as_count
from pyg_diffgeo.metric import Cometric


class ResidualMLP(nn.Module):
    r"""Γ = UᵀU + cI for points of any space.

    Args:
        dim: the number of coordinates, D.
        channels: the hidden width.
        layers: the number of residual blocks.
        rank: the rows of U; by default D, up to 16.

    Shapes:
        - **input:** points ``[M, D]``, or any shape that flattens to it.
        - **output:** a ``Cometric``.
    """

    def __init__(
        self, dim: int, channels: int = 128, layers: int = 3, rank: int | None = None
    ) -> None:
        super().__init__()
        dim = as_count(dim, "dim")
        rank = min(dim, 16) if rank is None else as_count(rank, "rank")
        self.options = {
            "dim": dim,
            "channels": as_count(channels, "channels"),
            "layers": as_count(layers, "layers"),
            "rank": rank,
        }
        self.embed = nn.Linear(dim, channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(channels, channels), nn.SiLU(), nn.Linear(channels, channels))
            for _ in range(layers)
        )
        self.factor = nn.Linear(channels, rank * dim)
        self.floor = nn.Linear(channels, 1)

    def forward(self, x: Tensor) -> Cometric:
        """Γ at each point."""
        hidden = self.embed(x.flatten(1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        rank = self.options["rank"]
        factor = self.factor(hidden).unflatten(1, (rank, -1)) / rank**0.5
        return Cometric(factor, floor=nn.functional.softplus(self.floor(hidden)[:, 0] - 3))
