"""Learn from one opening of adenylate kinase, and predict the path of another.

The learned diffusion tensor Γ gives a path between the two ends of the unseen run, which is
compared with a straight line. Its top modes are then compared with those of principal component
analysis (PCA), and of ProDy's anisotropic network model (ANM) if ProDy is installed.

The runs come with the MDAnalysisTests package. The path is written to adk_path.pdb.

    python examples/adenylate_kinase.py
"""

import importlib.util

import numpy as np
import torch
from gallery import parse_options
from MDAnalysis.analysis.rms import rmsd
from MDAnalysisTests.datafiles import DCD, DCD2, PSF
from scipy.spatial.transform import Rotation

import pyg_diffgeo as pdg

NUM_MODES = 5
HORIZON = 15  # the modes should predict the motion over so many frames

options = parse_options(__doc__, steps=(0, "optimiser steps"))

# 1. Read the C-alpha atoms of both runs, and tune the pretrained Γ on the first.
training = pdg.molecules.read(DCD, PSF, select="name CA")
unseen_run = pdg.molecules.read(DCD2, PSF, select="name CA").runs[0]  # [frames, atoms, 3] in Å
analysis = pdg.molecules.analyze(training, geometry="tune", steps=options.steps or None)

# 2. Join the ends of the unseen run by the shortest path in the learned geometry.
path = analysis.path(unseen_run[0], unseen_run[-1]).frames
straight_line = np.linspace(path[0], path[-1], 40)

# A good path stays near the real run, and keeps the spacing of consecutive C-alpha atoms.
bonds = training.molecule.bonds
true_spacing = pdg.molecules.distances(unseen_run, bonds).mean(0)
for name, frames in (("path", path), ("straight line", straight_line)):
    gaps = [min(rmsd(frame, real, superposition=True) for real in unseen_run) for frame in frames]
    spacing_error = (pdg.molecules.distances(frames, bonds) - true_spacing).abs().max()
    print(
        f"The {name} stays within {max(gaps):.2f} Å of the unseen run; "
        f"spacings are within {spacing_error:.2f} Å."
    )
options.out.mkdir(parents=True, exist_ok=True)
pdg.molecules.write_pdb(options.out / "adk_path.pdb", training.molecule, path)


# 3. Compare three methods. Each gives orthonormal modes [NUM_MODES, 3 * atoms] at a structure.
def superpose(structure, target):
    """The structure, centred and rotated to fit the target."""
    centered = structure - structure.mean(0)
    rotation, _ = Rotation.align_vectors(target - target.mean(0), centered)
    return rotation.apply(centered)


def gamma_modes(structure):
    """The top eigenvectors of the learned Γ."""
    motion = pdg.molecules.motion(analysis.model, torch.tensor(structure).float(), NUM_MODES)
    return motion.modes.reshape(NUM_MODES, -1)


def pca_modes(structure):
    """The principal components of the training run, superposed on the structure."""
    frames = np.array([superpose(frame, structure).ravel() for frame in training.runs[0]])
    _, _, components = np.linalg.svd(frames - frames.mean(0), full_matrices=False)
    return components[:NUM_MODES]


def anm_modes(structure):
    """The softest modes of an elastic network."""
    import prody

    prody.LOGGER.verbosity = "none"
    network = prody.ANM()
    network.buildHessian(structure)
    network.calcModes(NUM_MODES)
    return network.getEigvecs().T


def overlap(method, frame):
    """The share of the unseen run's next displacement, by length, that the modes span."""
    structure = unseen_run[frame].astype(float) - unseen_run[frame].mean(0)
    displacement = (superpose(unseen_run[frame + HORIZON], structure) - structure).ravel()
    return np.linalg.norm(method(structure) @ displacement) / np.linalg.norm(displacement)


methods = {"Γ": gamma_modes, "PCA": pca_modes}
if importlib.util.find_spec("prody"):
    methods["ANM"] = anm_modes
for name, method in methods.items():
    mean_overlap = np.mean([overlap(method, frame) for frame in range(0, 90, HORIZON)])
    print(f"Overlap of five {name} modes with the next {HORIZON} frames: {mean_overlap:.2f}")
