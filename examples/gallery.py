"""Helpers that the examples share. This file is not an example itself.

The first part parses options, and saves figures as one offline page in the folder given by --out.
The second part draws and scores the tangents of images, for digits.py and video.py.
"""

import argparse
from pathlib import Path

import plotly.graph_objects as go
import torch
import torch.nn.functional as F
from plotly.offline import get_plotlyjs

import pyg_diffgeo as pdg

SCORED_TANGENTS = 16  # how many of Γ's top eigenvectors a change is projected on
FLAT_KERNEL_TIME = 1e9  # a diffusion time so long that all neighbours get the same weight


# Options and pages


def parse_options(description, **options):
    """Parse --out, and one more option for each keyword, which is given as (default, help).

    An option has the type of its default. One whose default is None is a path.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("example-output"))
    for name, (default, help_text) in options.items():
        option_type = Path if default is None else type(default)
        parser.add_argument(f"--{name}", type=option_type, default=default, help=help_text)
    return parser.parse_args()


def save_page(path, *figures, columns=2):
    """Write Plotly figures in a grid, as one HTML page that needs no network."""
    cells = "".join(
        figure.to_html(
            full_html=False,
            include_plotlyjs=False,
            auto_play=False,
            config={"displayModeBar": False},
        )
        for figure in figures
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<!DOCTYPE html><meta charset="utf-8"><script>{get_plotlyjs()}</script>'
        f'<body style="display:grid;grid-template-columns:repeat({columns},{100 / columns}%);'
        f'margin:0">{cells}</body>',
        encoding="utf-8",
    )
    print(f"Wrote {path}")


# Images and their tangents


def turning_bars(count, size=16):
    """A small made-up video [count, size, size] of a blurred bar that turns and wanders."""
    time = torch.arange(count)[:, None, None]
    grid = torch.linspace(-1, 1, size)

    # Each pixel's offset from the bar's moving centre, and then in the bar's turning axes.
    x = grid - 0.3 * (0.23 * time).sin()
    y = grid[:, None] - 0.3 * (0.37 * time).cos()
    angle = 0.15 * time
    along = x * angle.cos() + y * angle.sin()
    across = y * angle.cos() - x * angle.sin()

    half_length = 0.6
    half_width = 0.2
    return (-((along / half_length) ** 4) - (across / half_width) ** 2).exp()


def plot_image_grid(images, title, signed=False):
    """Draw images [rows, columns, H, W] as one sheet.

    Signed images are drawn in red and blue, and each is scaled to its own peak.
    """
    if signed:
        images = images / images.abs().amax((2, 3), keepdim=True)
        colors = {"colorscale": "RdBu_r", "zmid": 0}
    else:
        colors = {"colorscale": "Greys"}
    framed = F.pad(images, (1, 1, 1, 1), value=torch.nan)  # Plotly leaves NaN blank
    rows, columns, height, width = framed.shape
    sheet = framed.permute(0, 2, 1, 3).reshape(rows * height, columns * width)
    layout = {
        "title": title,
        "height": 70 + 48 * rows,
        "margin": {"l": 10, "r": 10, "t": 45, "b": 5},
        "xaxis": {"visible": False},
        "yaxis": {"visible": False, "autorange": "reversed", "scaleanchor": "x"},
        "template": "plotly_white",
    }
    return go.Figure(go.Heatmap(z=sheet.numpy(), showscale=False, **colors), layout)


def plot_tangents(model, images, title, count=9):
    """Draw each of the images [N, H, W] beside the top tangents that the model gives it."""
    tangents = model.cometric(images).tangents(count)  # [N, H * W, count]
    tangent_images = tangents.mT.unflatten(2, images.shape[1:])  # [N, count, H, W]
    return plot_image_grid(torch.cat([images[:, None], tangent_images], 1), title, signed=True)


def captured_share(gamma, changes):
    """The mean share of a change's squared length that lies in the top tangents of Γ.

    ``gamma`` is the cometric at N images, and ``changes`` [N, H, W] holds a change of each.
    """
    directions = F.normalize(changes.flatten(1))
    components = directions[:, None] @ gamma.tangents(SCORED_TANGENTS)
    return float(components.square().sum((1, 2)).mean())


def baseline_kernels(points):
    """Five nearest-neighbour kernels: four with equal weights, and one with its own bandwidths."""
    for k in (32, 128):
        for center in ("point", "mean"):
            yield pdg.MarkovKernel.from_points(points, k, t=FLAT_KERNEL_TIME, center=center)
    yield pdg.MarkovKernel.from_points(points, k=64)


def best_kernel_shares(train, images, changes_by_kind):
    """For each kind of change of ``images``, the best captured share of any baseline kernel."""
    shares = []
    for kernel in baseline_kernels(train.flatten(1)):
        tangents = kernel.cometric(images.flatten(1)).tangents(SCORED_TANGENTS)
        projector = pdg.Cometric(tangents.mT)
        shares.append([captured_share(projector, changes) for changes in changes_by_kind])
    return torch.tensor(shares).amax(0).tolist()
