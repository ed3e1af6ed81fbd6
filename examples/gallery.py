"""Where the examples put their figures: one offline page each, in the folder given by --out."""

import argparse
import itertools
from pathlib import Path

import plotly.graph_objects as go
import torch
from plotly.offline import get_plotlyjs

import pyg_diffgeo as pdg


def arguments(description, **options):
    """Parse --out, and one option for each keyword, given as (default, help)."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("example-output"))
    for name, (default, text) in options.items():
        parser.add_argument(
            f"--{name}", type=Path if default is None else type(default), default=default, help=text
        )
    return parser.parse_args()


def save(path, *figures, columns=2):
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


def image_rows(rows, title, signed=False):
    """Images [rows, columns, H, W] as one sheet. Signed ones are each scaled to their own peak."""
    if signed:
        rows = rows / rows.abs().amax((2, 3), keepdim=True)
    sheet = (
        torch.nn.functional.pad(rows, (1, 1, 1, 1), value=torch.nan)
        .permute(0, 2, 1, 3)
        .flatten(2)
        .flatten(0, 1)
    )
    scale = {"colorscale": "RdBu_r", "zmid": 0} if signed else {"colorscale": "Greys"}
    axes = {
        "xaxis": {"visible": False},
        "yaxis": {"visible": False, "autorange": "reversed", "scaleanchor": "x"},
    }
    layout = {
        "title": title,
        "height": 70 + 48 * len(rows),
        "margin": {"l": 10, "r": 10, "t": 45, "b": 5},
    }
    return go.Figure(
        go.Heatmap(z=sheet.numpy(), showscale=False, **scale),
        layout | axes | {"template": "plotly_white"},
    )


def tangent_rows(model, images, title, count=9):
    """Each image, beside its top tangents."""
    tangents = model.cometric(images).tangents(count).mT.unflatten(2, images.shape[1:])
    return image_rows(torch.cat([images[:, None], tangents], 1), title, signed=True)


def captured(gamma, steps, count=16):
    """The mean share of a step's squared length that lies in Γ's top tangents."""
    steps = torch.nn.functional.normalize(steps.flatten(1))
    return float((steps[:, None] @ gamma.tangents(count)).square().sum((1, 2)).mean())


def best_kernel(train, queries, steps):
    """The same for the kNN kernel, with its best k and centre; one number for each of the steps."""
    options = itertools.product((32, 128), ("point", "mean"))
    kernels = (
        pdg.MarkovKernel.from_points(train.flatten(1), k, t=1e9, center=center)
        for k, center in options
    )
    automatic = pdg.MarkovKernel.from_points(train.flatten(1), 64)
    gammas = (
        pdg.Cometric(kernel.cometric(queries.flatten(1)).tangents(16).mT)
        for kernel in (*kernels, automatic)
    )
    return (
        torch.tensor([[captured(gamma, step) for step in steps] for gamma in gammas])
        .amax(0)
        .tolist()
    )


def turning_bars(count, size=16):
    """A small stand-in for real images: a blurred bar that turns and wanders."""
    time, grid = torch.arange(count)[:, None, None], torch.linspace(-1, 1, size)
    x = grid - 0.3 * (0.23 * time).sin()
    y = grid[:, None] - 0.3 * (0.37 * time).cos()
    angle = 0.15 * time
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    return (-((along / 0.6) ** 4) - (across / 0.2) ** 2).exp()
