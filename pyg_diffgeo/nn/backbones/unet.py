"""A small U-Net that predicts Γ at images."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, silu, softplus

from pyg_diffgeo._options import as_count
from pyg_diffgeo.metric import Cometric

_COORDINATE_PLANES = 2  # input channels that hold each pixel's row and column
_SHIFT_ROWS = 2  # output images that make the shift: an offset, and a gain on the input


class UNet(nn.Module):
    r"""Predicts Γ at images of any size, with a U-Net of three resolutions.

    $$
    \Gamma(x) = U(x)^T U(x) + c(x) I
    $$

    Each row of U is an image, and c is one number for each input.

    Args:
        colors: the images' own channels.
        channels: the width at full resolution; it grows at a half and a quarter.
        rank: the rows of U.
        noisy: add the noise level as an input and the shift to the data as an output, which
            Riemannian metric matching (RMM) needs; see ``denoising``.

    Shapes:
        - **input:** images ``[M, colors, H, W]``, or ``[M, H, W]`` with one colour.
        - **output:** a ``Cometric`` on the flattened images.
    """

    def __init__(
        self, colors: int = 1, channels: int = 32, rank: int = 24, noisy: bool = False
    ) -> None:
        super().__init__()
        self.options = {
            "colors": as_count(colors, "colors"),
            "channels": as_count(channels, "channels", least=4),
            "rank": as_count(rank, "rank"),
            "noisy": noisy,
        }
        # The widths at full, half and quarter resolution.
        full = channels
        half = 3 * channels // 2
        quarter = 2 * channels
        in_planes = colors + _COORDINATE_PLANES
        out_images = rank
        if noisy:
            in_planes += 1  # the noise level
            out_images += _SHIFT_ROWS
        self.stem = nn.Conv2d(in_planes, full, 5, padding=2)
        self.down = nn.ModuleList(
            nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in ((full, half), (half, quarter))
        )
        self.middle = nn.ModuleList(
            nn.Conv2d(quarter, quarter, 3, padding=n, dilation=n) for n in (1, 2)
        )
        self.context = nn.Linear(quarter, quarter)
        self.narrow = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in ((quarter, half), (half, 2 * full))
        )
        self.up = nn.ModuleList([nn.Conv2d(half, half, 3, padding=1), nn.Conv2d(full, 2 * full, 1)])
        self.head = nn.Conv2d(full, out_images * colors, 3, padding=1)
        self.floor = nn.Linear(quarter, 1)

    def forward(self, x: Tensor) -> Cometric:
        """Compute Γ at each image."""
        if self.options["noisy"]:
            return self.denoising(x, x.new_zeros(len(x)))[0]
        return Cometric(*self._outputs(x, []))

    def denoising(self, x: Tensor, level: Tensor) -> tuple[Cometric, Tensor]:
        """Compute Γ and the shift ``[M, D]`` towards the data, at the log noise levels ``[M]``."""
        rows, floor = self._outputs(x, [level.view(-1, 1, 1, 1)])
        shift = self.options["rank"] ** 0.5 * torch.addcmul(rows[:, 0], rows[:, 1], x.flatten(1))
        return Cometric(rows[:, _SHIFT_ROWS:], floor), shift

    def _outputs(self, x: Tensor, extra: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the flattened output images ``[M, images, D]`` and c ``[M]``.

        Each of ``extra`` is broadcast to a further input plane.
        """
        image = _with_planes(x, extra)
        full = self.stem(image.contiguous(memory_format=torch.channels_last))
        half = self.down[0](silu(full))
        quarter = self.down[1](silu(half))
        for conv in self.middle:
            quarter = quarter + conv(silu(quarter))
        summary = silu(quarter).mean((2, 3))
        quarter = quarter + self.context(summary)[..., None, None]

        # Back up to full resolution, with a skip connection at each level.
        half = half + interpolate(self.narrow[0](silu(quarter)), half.shape[2:], mode="bilinear")
        half = half + self.up[0](silu(half))
        coarse = interpolate(self.narrow[1](silu(half)), x.shape[-2:], mode="bilinear")
        value, gate = (coarse + self.up[1](full)).chunk(2, 1)
        rows = self.head(value * silu(gate + 1)).reshape(len(x), -1, x[0].numel())
        return rows / self.options["rank"] ** 0.5, softplus(self.floor(summary)[:, 0] - 1)


def _with_planes(x: Tensor, extra: list[Tensor]) -> Tensor:
    """Append the pixels' coordinates and the ``extra`` values to the images' channels.

    Coordinates let a convolution make fields such as a rotation about the centre.
    """
    height, width = x.shape[-2:]
    grid = torch.meshgrid(*(torch.linspace(-1, 1, n).to(x) for n in (height, width)), indexing="ij")
    planes = [plane.expand(len(x), 1, height, width) for plane in (*grid, *extra)]
    return torch.cat([x.reshape(len(x), -1, height, width), *planes], 1)
