"""Compare how many frames four methods need to find a molecule's slow coordinates.

The baselines are principal component analysis (PCA) and time-lagged independent component analysis
(TICA). `slow_coordinates` uses the pretrained diffusion tensor Γ, with or without the time order.
Blocks of time go in turn to training and to testing. The score is the held-out VAMP-2, from the
variational approach for Markov processes, which is higher for slower coordinates.

With no options it takes the bundled alanine dipeptide. With --data, the folder of public data, it
takes trypsin and bovine pancreatic trypsin inhibitor (BPTI). It draws in slow_coordinates.html.

    python examples/slow_coordinates.py
    python examples/slow_coordinates.py --data $PYG_DIFFGEO_DATA
"""

import dataclasses

import numpy as np
import torch
from gallery import parse_options, save_page
from plotly.subplots import make_subplots
from scipy import linalg
from scipy.spatial.transform import Rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import Trajectory, read, slow_coordinates

NUM_COORDINATES = 4
VARIANCE_CUTOFF = 1e-8  # TICA drops directions with less than this share of the largest variance
METHOD_COLORS = {
    "PCA": "#9aa5ad",
    "TICA": "#d1495b",
    "Γ, no time order": "#2a9d8f",
    "Γ and time": "#1f6f8b",
}


@dataclasses.dataclass
class System:
    title: str
    trajectory: Trajectory
    lag: int  # in frames
    block_length: int  # in frames


def load_systems(folder):
    if folder is None:
        files, topology = pdg.datasets.alanine_dipeptide()
        return [System("Alanine dipeptide", read(files[0], topology), lag=4, block_length=200)]
    bpti = read(folder / "md/bpti/run.xtc", folder / "md/bpti/top.pdb")
    trypsin_files = sorted(folder.glob("md/trypsin/*.xtc"))
    trypsin = read(trypsin_files, folder / "md/trypsin/top.pdb", select="name CA")
    return [
        System("BPTI", bpti, lag=8, block_length=64),
        System("Trypsin", trypsin, lag=10, block_length=50),
    ]


def lagged_pairs(runs, lag):
    """The first and the second frames of all pairs `lag` apart within a run, less their means."""
    starts = np.vstack([run[:-lag] for run in runs])
    ends = np.vstack([run[lag:] for run in runs])
    return starts - starts.mean(0), ends - ends.mean(0)


def vamp2(runs, lag):
    """The sum of the squared canonical correlations across the lag; at most NUM_COORDINATES."""
    starts, ends = lagged_pairs(runs, lag)
    return np.square(linalg.orth(starts).T @ linalg.orth(ends)).sum()


def fit_baselines(runs, lag):
    """PCA and TICA of superposed positions. Each maps conformations to coordinates."""
    reference = runs[0][0] - runs[0][0].mean(0)

    def positions(run):
        centered = run - run.mean(1, keepdims=True)
        superposed = [Rotation.align_vectors(reference, x)[0].apply(x) for x in centered]
        return np.reshape(superposed, (len(run), -1))

    starts, ends = lagged_pairs([positions(run) for run in runs], lag)
    covariance = starts.T @ starts + ends.T @ ends
    lagged_covariance = starts.T @ ends + ends.T @ starts

    # PCA diagonalises the covariance. TICA whitens with it, and diagonalises the lagged one.
    variances, pca_axes = np.linalg.eigh(covariance)
    kept = variances > VARIANCE_CUTOFF * variances[-1]
    whitening = pca_axes[:, kept] / variances[kept] ** 0.5
    _, whitened_axes = np.linalg.eigh(whitening.T @ lagged_covariance @ whitening)
    tica_axes = whitening @ whitened_axes
    return {  # eigh puts the largest eigenvalues last
        "PCA": lambda run: positions(run) @ pca_axes[:, -NUM_COORDINATES:],
        "TICA": lambda run: positions(run) @ tica_axes[:, -NUM_COORDINATES:],
    }


def fit_methods(trajectory, lag):
    """All four methods by name. Each maps [frames, atoms, 3] to [frames, NUM_COORDINATES]."""
    methods = fit_baselines(trajectory.runs, lag)
    methods["Γ, no time order"] = slow_coordinates(trajectory, NUM_COORDINATES, lag=None)
    methods["Γ and time"] = slow_coordinates(trajectory, NUM_COORDINATES, lag=lag)
    return methods


@torch.no_grad()
def learning_curves(system):
    """The numbers of training frames that were tried, and each method's score at each of them."""
    blocks = [
        run[start : start + system.block_length]
        for run in system.trajectory.runs
        for start in range(0, len(run) - system.block_length + 1, system.block_length)
    ]
    train_blocks, test_blocks = blocks[::2], blocks[1::2]

    frame_counts = []
    scores = {name: [] for name in METHOD_COLORS}
    for stride in sorted({1, 2, system.lag // 2, system.lag, 2 * system.lag}):
        # Train on one frame in `stride`, and always test on every frame.
        runs = [block[::stride] for block in train_blocks]
        frame_counts.append(sum(len(run) for run in runs))
        training = dataclasses.replace(system.trajectory, runs=runs)
        methods = fit_methods(training, lag=max(system.lag // stride, 1))
        for name, method in methods.items():
            coordinates = [np.asarray(method(block), float) for block in test_blocks]
            scores[name].append(vamp2(coordinates, system.lag))
    return frame_counts, scores


options = parse_options(__doc__, data=(None, "the folder of public data"))
systems = load_systems(options.data)

# Score each system, and draw its curves in a panel of its own.
figure = make_subplots(rows=1, cols=len(systems), subplot_titles=[s.title for s in systems])
for column, system in enumerate(systems, start=1):
    frame_counts, scores = learning_curves(system)
    for name, curve in scores.items():
        print(f"{system.title}, {name}, {frame_counts} frames: {np.round(curve, 2).tolist()}")
        style = {"line_color": METHOD_COLORS[name], "name": name, "showlegend": column == 1}
        figure.add_scatter(x=frame_counts, y=curve, row=1, col=column, **style)
    figure.update_xaxes(
        title="Training frames", type="log", tickvals=frame_counts, row=1, col=column
    )
figure.update_yaxes(title="Held-out VAMP-2 of four coordinates", rangemode="tozero")
figure.update_layout(
    template="plotly_white", height=440, legend={"orientation": "h", "y": -0.22}, margin={"t": 50}
)
save_page(options.out / "slow_coordinates.html", figure, columns=1)
