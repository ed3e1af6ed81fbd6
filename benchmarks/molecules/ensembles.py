"""Measure the validity of sampled conformations and of morphs, and compare them with simulations.

The pretrained model was not trained on these proteins. The peer for samples is ProDy's anisotropic
network model (ANM), and the baseline for morphs is a straight line.
"""

import time
import warnings

import MDAnalysis
import numpy as np
import prody
import torch
from MDAnalysisTests import datafiles
from scipy.spatial.distance import pdist

import pyg_diffgeo as pdg
from benchmarks.molecules.flexibility import TRACE, correlation, elastic
from benchmarks.support.harness import header, public_data, row
from benchmarks.support.validity import close_pairs, faults, lengths
from pyg_diffgeo.structure.molecule import alpha_carbons
from pyg_diffgeo.structure.rigid import mean_structure, superpose

SEED = 7000  # of our samples and of ProDy's
COUNT = 100
COMPONENTS = 5


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def fitted(frames):
    frames = torch.tensor(np.asarray(frames)).double()
    return superpose(frames, mean_structure(frames)).numpy()


def rmsd(frames, one):
    y = torch.tensor(one).double()
    offsets = superpose(torch.tensor(frames).double(), y) - (y - y.mean(0))
    return offsets.square().sum(2).mean(1).sqrt().numpy()


def pairwise_rmsd(frames):
    return float(pdist(frames.reshape(len(frames), -1)).mean() / frames.shape[1] ** 0.5)


def principal_axes(frames, reference):
    x = superpose(torch.tensor(frames), torch.tensor(reference).double()).flatten(1).numpy()
    return np.linalg.svd(x - x.mean(0), full_matrices=False)[2][:COMPONENTS]


def samples(test):
    """ANM has no scale of its own: `sampleModes` takes 20 modes and an RMSD of 1 Å by default."""
    titles = "Bond (Å)", "Mirrored", "Cis or trans", "Plane (Å)", "Clashes"
    header("Samples", "Residues", *titles, "RMSF r", "Size", "Seconds each")
    matches = []
    for name in ("ubm2", "ubc_e2", "p38"):
        flex = pdg.molecules.flexibility(test / name / "top.pdb")
        frames, seconds = timed(flex.sample, COUNT, SEED)
        rmsf = np.sqrt(fitted(frames).var(0).sum(1))
        spread = correlation(rmsf, flex.rmsf), float(rmsf.mean() / flex.rmsf.mean())
        fault_sizes = faults(flex.molecule, flex.structure[None], frames).values()
        row(name, len(flex.residues), *fault_sizes, *spread, seconds / COUNT)

        trace = alpha_carbons(flex.molecule)
        x = flex.structure[trace].astype(float)
        runs = pdg.molecules.read(
            sorted((test / name).glob("*.xtc")), test / name / "top.pdb", TRACE
        )
        np.random.seed(SEED)
        peer = x + prody.sampleModes(elastic(x, 20), n_confs=COUNT).getCoordsets()
        truth, *guesses = map(fitted, (np.concatenate(runs.runs), frames[:, trace], peer))
        axes = [principal_axes(each, x) @ principal_axes(truth, x).T for each in guesses]
        first = [float(abs(each[0, 0])) for each in axes]
        rmsip = [float(np.linalg.norm(each) / COMPONENTS**0.5) for each in axes]
        matches.append([name, *map(pairwise_rmsd, (truth, *guesses)), *first, *rmsip])
    header("Beside the simulation", "Its pairwise RMSD (Å)", "Ours", "ANM", "First PC: ours", "ANM",
           f"RMSIP of {COMPONENTS}: ours", "ANM")  # fmt: skip
    for match in matches:
        row(*match)


def morphs(test):
    """The closest pair and the planes are of the frames between the ends."""
    header("Morph", "Residues", "RMSD (Å)", "Trace: spacing (Å)", "Closest pair (Å)", "Seconds",
           "Largest step (Å)", "Backbone: bond (Å)", "Plane (Å)", "Clashes", "Largest step (Å)",
           "Seconds")  # fmt: skip
    for folder in sorted((test / "domain_motions").iterdir()):
        ends = sorted(folder.glob("*.pdb"))
        morph, seconds = timed(pdg.molecules.morph, *ends, "name CA")
        x, molecule = morph.frames, morph.molecule
        closest = min(lengths(y, [*close_pairs(molecule, y, 5)]).min() for y in x[1:-1])
        whole, longer = timed(pdg.molecules.morph, *ends)
        heavy = faults(whole.molecule, whole.frames[[0, -1]], whole.frames[1:-1])
        row(
            folder.name, len(molecule), morph.summary["rmsd"],
            faults(molecule, x[[0, -1]], x)["bond"], float(closest), seconds, largest_step(x),
            heavy["bond"], heavy["planarity"], heavy["clashes"], largest_step(whole.frames), longer,
        )  # fmt: skip


def largest_step(frames):
    return float(np.linalg.norm(np.diff(frames, axis=0), axis=2).max())


def kinase():
    """The mean C-alpha RMSD from a frame of the morph to the nearest of a driven run."""
    universes = (MDAnalysis.Universe(datafiles.PSF, run) for run in (datafiles.DCD, datafiles.DCD2))
    runs = [u.trajectory.timeseries(u.select_atoms("name CA"), order="fac") for u in universes]
    header("Adenylate kinase", "First run (Å)", "Second run (Å)")
    for name, select in (("Morph of the trace", "name CA"), ("Of all heavy atoms", None)):
        morph = pdg.molecules.morph(datafiles.PDB_closed, datafiles.PDB_small, select)
        path = morph.frames[:, alpha_carbons(morph.molecule)]
        row(name, *(float(np.mean([rmsd(run, x).min() for x in path])) for run in runs))
    line = np.linspace(path[0], path[-1], len(path))
    row("Straight line", *(float(np.mean([rmsd(run, x).min() for x in line])) for run in runs))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    samples(public_data() / "proteins/test")
    morphs(public_data() / "proteins/test")
    kinase()
