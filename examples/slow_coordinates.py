"""How many frames slow coordinates need: the held-out score of PCA, of TICA, and of Γ's.

With no options it takes the bundled alanine dipeptide. With --data, the folder of public data, it
takes BPTI and trypsin. Blocks of time go in turn to training and to testing.
"""

import dataclasses

import numpy as np
import torch
from gallery import arguments, save
from plotly.subplots import make_subplots
from scipy import linalg
from scipy.spatial.transform import Rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import read, slow_coordinates

options = arguments(__doc__, data=(None, "the folder of public data"))
COUNT = 4
COLORS = {
    "PCA": "#9aa5ad",
    "TICA": "#d1495b",
    "Γ, no time order": "#2a9d8f",
    "Γ and time": "#1f6f8b",
}


def systems():
    """Each with its title, its lag, and the length of a block, in frames."""
    if options.data is None:
        files, top = pdg.datasets.alanine_dipeptide()
        return [("Alanine dipeptide", read(files[0], top), 4, 200)]
    bpti, trypsin = options.data / "md" / "bpti", options.data / "md" / "trypsin"
    runs = sorted(trypsin.glob("*.xtc"))
    return [
        ("BPTI", read(bpti / "run.xtc", bpti / "top.pdb"), 8, 64),
        ("Trypsin", read(runs, trypsin / "top.pdb", "name CA"), 10, 50),
    ]


def pairs(runs, lag):
    starts, ends = np.vstack([run[:-lag] for run in runs]), np.vstack([run[lag:] for run in runs])
    return starts - starts.mean(0), ends - ends.mean(0)


def vamp2(runs, lag):
    """The sum of the squared canonical correlations across the lag; at most ``COUNT``."""
    starts, ends = map(linalg.orth, pairs(runs, lag))
    return np.square(starts.T @ ends).sum()


def linear_methods(runs, lag):
    """PCA and TICA of superposed positions, as functions of conformations."""
    reference = runs[0][0] - runs[0][0].mean(0)

    def positions(run):
        centered = run - run.mean(1, keepdims=True)
        fitted = [Rotation.align_vectors(reference, x)[0].apply(x) for x in centered]
        return np.reshape(fitted, (len(run), -1))

    starts, ends = pairs([*map(positions, runs)], lag)
    variances, axes = np.linalg.eigh(starts.T @ starts + ends.T @ ends)
    kept = variances > 1e-8 * variances[-1]
    white = axes[:, kept] / variances[kept] ** 0.5
    slow = white @ np.linalg.eigh(white.T @ (starts.T @ ends + ends.T @ starts) @ white)[1]
    return {
        "PCA": lambda run: positions(run) @ axes[:, -COUNT:],
        "TICA": lambda run: positions(run) @ slow[:, -COUNT:],
    }


def scores(trajectory, lag, length):
    """For each method, its score from every n-th training frame; and the numbers of frames."""
    blocks = [
        run[start : start + length]
        for run in trajectory.runs
        for start in range(0, len(run) - length + 1, length)
    ]
    curves, sizes = {name: [] for name in COLORS}, []
    for stride in sorted({1, 2, lag // 2, lag, 2 * lag}):
        runs, apart = [block[::stride] for block in blocks[::2]], max(lag // stride, 1)
        training = dataclasses.replace(trajectory, runs=runs)
        methods = linear_methods(runs, apart) | {
            "Γ, no time order": slow_coordinates(training, COUNT, lag=None),
            "Γ and time": slow_coordinates(training, COUNT, lag=apart),
        }
        sizes.append(sum(map(len, runs)))
        for name, method in methods.items():
            held_out = [np.asarray(method(block), float) for block in blocks[1::2]]
            curves[name].append(vamp2(held_out, lag))
    return curves, sizes


chosen = systems()
figure = make_subplots(1, len(chosen), subplot_titles=[title for title, *_ in chosen])
for column, (title, *system) in enumerate(chosen, 1):
    with torch.no_grad():
        curves, sizes = scores(*system)
    for name, curve in curves.items():
        print(f"{title}, {name}, {sizes} frames: {np.round(curve, 2).tolist()}")
        line = {"line_color": COLORS[name], "name": name, "showlegend": column == 1}
        figure.add_scatter(x=sizes, y=curve, row=1, col=column, **line)
    figure.update_xaxes(title="Training frames", type="log", tickvals=sizes, row=1, col=column)
figure.update_yaxes(title="Held-out VAMP-2 of four coordinates", rangemode="tozero")
figure.update_layout(
    template="plotly_white", height=440, legend={"orientation": "h", "y": -0.22}, margin={"t": 50}
)
save(options.out / "slow_coordinates.html", figure, columns=1)
