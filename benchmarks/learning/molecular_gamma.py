"""Measure how well the molecular network Γ_θ predicts the covariance of held-out time steps.

It is scored as shipped, and after the tuning that `--geometry tune` does. To run only some parts,
name them: untuned, alanine, chignolin, glu7, pentapeptide. SEEDS in the environment sets the seeds.
"""

import os
import sys
import time
import warnings

import numpy as np

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, public_data, row
from pyg_diffgeo.learn.scores import held_out_scores, scores_of
from pyg_diffgeo.molecules.analysis.geometry import tuned
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced

FILES = {
    "alanine": ("md/ala2", "*.dcd", "ala2.pdb", None),
    "chignolin": ("md/chignolin", "*.dcd", "traj_0.pdb", "5ns"),
    "glu7": ("md/glu7", "*.xtc", "glu7.pdb", None),
    "pentapeptide": ("md/pentapeptide", "*.xtc", "top.pdb", None),
    "ubm2": ("proteins/test/ubm2", "*.xtc", "top.pdb", None),
}


def read(name):
    """The molecule, its time step, and its pairs of successive frames."""
    folder, pattern, top, dt = FILES[name]
    folder = public_data() / folder
    trajectory = pdg.molecules.read(sorted(folder.glob(pattern)), folder / top, dt=dt)
    return trajectory, LaggedPairs.of(trajectory.runs, 1, trajectory.dt, True)


def untuned(names=("pentapeptide", "ubm2")):
    """On the time blocks that `analyze` holds out, and on the last fifth of the pairs."""
    header("Untuned", "NLL, last fifth", "NLL, blocks", "Explained", "Variance over the truth")
    for name in names:
        trajectory, pairs = read(name)
        model = pdg.molecules.pretrained().for_molecule(trajectory.molecule, trajectory.dt)
        cut = len(pairs) * 4 // 5
        known, held = (
            pairs.steps(start + spaced(n, 3000)) for start, n in ((0, cut), (cut, len(pairs) - cut))
        )
        rate = known.delta.square().mean()
        gamma = model.cometric(held.at) * (1 / rate)
        late = gamma.gaussian_nll(held.delta / rate.sqrt(), 1e-3).mean()
        blocks = held_out_scores(model, *pairs.split(0.1)).learned
        steps = pairs.steps(spaced(len(pairs), 3000))
        size = float(model.cometric(steps.at).diagonal().mean() / steps.delta.square().mean())
        row(name, f"{late:.1f}", f"{blocks.nll:.1f}", blocks.explained, size)


def tune(name, seeds):
    """Alanine is tuned on five runs and scored on two others; the rest as in `analyze`."""
    trajectory, pairs = read(name)
    known, held = pairs.split(0.1)
    if name == "alanine":
        first, held = (
            LaggedPairs.of(runs, 1, 1.0, True)
            for runs in (trajectory.runs[:5], trajectory.runs[5:])
        )
        known = first.split(0.1)[0]
    start = time.perf_counter()
    models = [tuned(trajectory, known, seed=seed, progress=False) for seed in seeds]
    seconds = (time.perf_counter() - start) / len(seeds)
    every = scores_of(models, known, held, False)
    table = [[s.learned.explained, s.learned.nll] for s in every]
    scores = every[0]
    explained, nll = np.mean(table, 0)
    spread = np.ptp(table, axis=0) / 2
    rivals = (f"{s.explained:.4f}; {s.nll:.1f}" for s in (scores.kernel, scores.constant))
    row(
        name,
        f"{explained:.4f} ± {spread[0]:.4f}; {nll:.2f} ± {spread[1]:.2f}",
        *rivals,
        round(seconds),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pdg.errors.DiffGeoWarning)
    parts = sys.argv[1:] or ["untuned", "alanine", "chignolin", "glu7", "pentapeptide"]
    if "untuned" in parts:
        untuned()
    header("Explained; NLL", "Tuned", "Best kernel", "Constant", "Seconds to tune")
    for name in filter(FILES.__contains__, parts):
        tune(name, [*map(int, os.environ.get("SEEDS", "7000 7001 7002").split())])
