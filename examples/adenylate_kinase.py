"""Learn from one opening of adenylate kinase, and predict the path of another.

The runs come with the MDAnalysisTests package. ProDy's ANM joins the comparison if it is installed.
"""

import importlib.util

import numpy as np
import torch
from gallery import arguments
from MDAnalysis.analysis.rms import rmsd
from MDAnalysisTests.datafiles import DCD, DCD2, PSF
from scipy.spatial.transform import Rotation

import pyg_diffgeo as pdg

options = arguments(__doc__, steps=(0, "optimiser steps"))
first, second = (pdg.molecules.read(file, PSF, "name CA") for file in (DCD, DCD2))
analysis, run = (
    pdg.molecules.analyze(first, geometry="tune", steps=options.steps or None),
    second.runs[0],
)


def fitted(x, target):
    x = x - x.mean(0)
    return Rotation.align_vectors(target - target.mean(0), x)[0].apply(x)


path = analysis.path(run[0], run[-1]).frames
spacing = pdg.molecules.distances(run, first.molecule.bonds).mean(0)
for name, frames in (("path", path), ("straight line", np.linspace(path[0], path[-1], 40))):
    gap = max(min(rmsd(x, y, superposition=True) for y in run) for x in frames)
    stretch = (pdg.molecules.distances(frames, first.molecule.bonds) - spacing).abs().max()
    print(
        f"The {name} stays within {gap:.2f} Å of the unseen run; spacings are within {stretch:.2f} "
        "Å."
    )
options.out.mkdir(parents=True, exist_ok=True)
pdg.molecules.write_pdb(options.out / "adk_path.pdb", first.molecule, path)


def principal(x):
    steps = np.array([fitted(y, x).ravel() for y in first.runs[0]])
    return np.linalg.svd(steps - steps.mean(0), full_matrices=False)[2][:5]


def elastic(x):
    import prody

    prody.LOGGER.verbosity, network = "none", prody.ANM()
    network.buildHessian(x)
    network.calcModes(5)
    return network.getEigvecs().T


methods = {
    "Γ": lambda x: pdg.molecules.motion(analysis.model, torch.tensor(x).float()).modes.reshape(
        5, -1
    ),
    "PCA": principal,
}
for name, modes in (
    methods | ({"ANM": elastic} if importlib.util.find_spec("prody") else {})
).items():
    starts = [run[frame].astype(float) - run[frame].mean(0) for frame in range(0, 90, 15)]
    moves = [(fitted(run[15 * i + 15], x) - x).ravel() for i, x in enumerate(starts)]
    overlap = np.mean(
        [
            np.linalg.norm(modes(x) @ move) / np.linalg.norm(move)
            for x, move in zip(starts, moves, strict=True)
        ]
    )
    print(f"Overlap of five {name} modes with the next 15 frames: {overlap:.2f}")
