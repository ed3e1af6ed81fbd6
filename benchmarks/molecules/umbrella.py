"""Measure populations and free energies from umbrella sampling, against exact values and pymbar.

The data are made up: 15 Metropolis chains on a tilted double well, written as PLUMED's COLVAR
files. With the argument ``auto``, the analyses of the first row also train a Γ, as `analyze` does
by default. Those of the second row never do.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pymbar

import pyg_diffgeo as pdg
from benchmarks.support import windows
from benchmarks.support.harness import header, row

SEEDS = range(7000, 7020)
GEOMETRY = sys.argv[1] if len(sys.argv) > 1 else "none"
SAMPLINGS = {  # the frames of a window, the Metropolis step, and the `geometry` of the analysis
    "5,000 frames, memory 5": (5000, 0.15, GEOMETRY),
    "2,000 frames, memory 30": (2000, 0.04, "none"),
}
warnings.simplefilter("ignore")


def profile_coverage(profile):
    """The share of the bins between the wells whose interval holds the true height."""
    inside = np.linspace(-0.5, 0.5, 21) * (profile.centers[1] - profile.centers[0])
    exact = -np.log(np.exp(-windows.potential(profile.centers[:, None] + inside)).mean(1))
    exact -= exact[np.nanargmin(profile.free_energy)]
    low, high = profile.intervals.T
    return ((low <= exact) & (exact <= high))[np.abs(profile.centers) < 1.3].mean()


def trial(seed, frames, step, geometry):
    runs = windows.sampled(np.random.default_rng(seed), frames, step=step)
    with tempfile.TemporaryDirectory() as folder:
        trajectory = pdg.molecules.read(windows.plumed_files(Path(folder), runs))
        weights = pdg.molecules.read_weights(trajectory, temperature=windows.KELVIN)
    analysis = pdg.molecules.analyze(
        trajectory, weights=weights, geometry=geometry, seed=seed, progress=False
    )
    states = analysis.kinetics.states
    truth = windows.left_population()
    low, high = states[0].population_interval
    biases = windows.STIFFNESS / 2 * (runs.ravel() - windows.CENTERS[:, None]) ** 2
    peer = pymbar.MBAR(biases, [frames] * len(runs)).f_k
    ours = np.array([window.free_energy for window in analysis.umbrella.windows])
    return (
        len(states) == 2,
        abs(states[0].population - truth),
        low <= truth <= high,
        profile_coverage(analysis.umbrella.profiles[0]),
        np.abs(ours - peer).max(),
    )


header(
    "Each window",
    "Two states",
    "Within 0.05",
    "Worst error",
    "Interval covers",
    "Profile covered",
    "From pymbar (kT)",
)
for name, sampling in SAMPLINGS.items():
    two, error, covers, bins, gap = np.array([trial(seed, *sampling) for seed in SEEDS]).T
    counts = int(two.sum()), int((error <= 0.05).sum())
    row(name, *counts, error.max(), int(covers.sum()), f"{bins.mean():.0%}", gap.max())
