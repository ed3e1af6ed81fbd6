"""Measure how well timescales are predicted from frames with no time order.

The truth is a grid solution for made-up Müller–Brown dynamics, and for molecules the timescale that
the same frames give in their time order. An optional argument names the folder that
`benchmarks.simulations.metadynamics` wrote, and adds the rows for those runs.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import torch

import pyg_diffgeo as pdg
from benchmarks.support import muller_brown_truth as truth
from benchmarks.support.harness import header, public_data, row
from benchmarks.support.systems import trajectory
from pyg_diffgeo.datasets.processes import muller_brown_potential
from pyg_diffgeo.io.tables import log_weights
from pyg_diffgeo.molecules import analyze, dihedrals, read

SEED = 7000  # of the shuffles, and the first of the three made-up data sets
FLATTENING = 0.4
SHORT_STEP = 2e-4


def flattened(count, rng):
    """Hidden points drawn from e^(−0.4 V), and the weights that make them e^(−V)."""
    pool = rng.uniform([-1.9, -0.7], [1.3, 2.5], (40 * count, 2))
    energy = muller_brown_potential(pool)[0]
    kept = np.flatnonzero(rng.random(len(pool)) < np.exp(-FLATTENING * (energy - energy.min())))
    return pool[kept[:count]], np.exp((FLATTENING - 1) * energy[kept[:count]])


class Isotropic(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = torch.nn.Parameter(size)

    def forward(self, x):
        return pdg.Cometric(x.new_zeros(len(x), 0, x.shape[1]), self.size.expand(len(x)))


def muller_brown(seed, steps=None):
    """The two slowest times over the grid's: with a learned Γ, and with an isotropic one."""
    rng = np.random.default_rng(seed)
    observe = pdg.datasets.muller_brown(1, 1).observe
    starts = flattened(50_000, rng)[0]
    spread = (2 * SHORT_STEP * truth.uneven(starts)[:, None]) ** 0.5
    gradient = (
        np.stack([truth.uneven(starts + 1e-5 * e) - truth.uneven(starts) for e in np.eye(2)], 1)
        / 1e-5
    )
    drift = gradient - truth.uneven(starts)[:, None] * muller_brown_potential(starts)[1]
    ends = starts + SHORT_STEP * drift + spread * rng.normal(size=starts.shape)
    pairs = observe(starts), observe(ends)
    model = pdg.learn.fit_igm(pairs=pairs, dt=SHORT_STEP, steps=steps, seed=seed, progress=False)
    hidden, weights = flattened(30_000, rng)
    frames = read([observe(hidden).numpy()], dt=1)
    size = model.cometric(frames.runs[0][:2000]).diagonal().sum(1).mean() / 2 / model.rate
    isotropic = pdg.learn.LearnedCometric(Isotropic(size.float()), model.shape)
    isotropic.info = model.info
    isotropic.rate = model.rate
    analyses = (
        analyze(frames, model=m, weights=weights, progress=False) for m in (model, isotropic)
    )
    exact = truth.timescales(truth.uneven)[:2]
    return [np.array(each.summary["predicted_timescales_ps"][:2]) / exact for each in analyses]


def shuffled(runs, seed=SEED):
    frames = np.random.default_rng(seed).permutation(np.concatenate(runs.runs))
    return dataclasses.replace(runs, runs=[frames], names=["shuffled"], dt=None)


def compared(title, found, measured):
    summary = found.summary
    times = summary["predicted_timescales_ps"]
    bounds = summary["prediction"]["lower_bound"]
    listed = ", ".join(
        f"{'≥ ' * bound}{time:.0f}" for time, bound in zip(times[:3], bounds, strict=False)
    )
    row(
        title,
        listed,
        f"{measured:.0f}",
        " / ".join(p["description"] for p in summary["processes"][:3]),
    )


def flips(runs):
    """Their number between the cores of φ, and the relaxation time of two such states."""
    phi = dihedrals(runs.runs[0], [1, 3, 4, 6])[:, 0].rad2deg().numpy()
    positive = phi[(abs(phi - 60) < 25) | (abs(phi + 110) < 60)] > 0
    count = np.count_nonzero(np.diff(positive))
    return count, 2 * len(phi) * runs.dt * positive.var() / count


def metadynamics(folder):
    from benchmarks.simulations.metadynamics import KELVIN  # only this part needs OpenMM

    top = pdg.datasets.alanine_dipeptide()[1]
    biased, unbiased = (read(folder / f"{name}.xtc", top) for name in ("biased", "unbiased"))
    count, time = flips(unbiased)
    logs = log_weights(folder / "COLVAR", KELVIN)
    short_run = dataclasses.replace(unbiased, runs=[unbiased.runs[0][:1000]])
    for title, options in {
        "default options": {},
        "untuned Γ": {"geometry": "pretrained"},
        "untuned Γ, calibrated on 1 ns": {"geometry": "pretrained", "calibration": short_run},
    }.items():
        analysis = analyze(biased, weights=np.exp(logs - logs.max()), progress=False, **options)
        compared(f"Metadynamics, {title} ({count} unbiased flips)", analysis, time)


if __name__ == "__main__":
    header("Müller–Brown, seed", "Learned Γ, over the grid's times", "Isotropic Γ")
    for seed in range(SEED, SEED + 3):
        row(seed, *(np.round(ratios, 2) for ratios in muller_brown(seed)))
    header("Frames", "Predicted (ps)", "From the time order (ps)", "Processes")
    if len(sys.argv) > 1:
        metadynamics(Path(sys.argv[1]))
    data = public_data() / "md"
    for title, runs in {
        "The bundled runs, shuffled": read(*pdg.datasets.alanine_dipeptide()),
        "md/ala2, shuffled": read(sorted(data.glob("ala2/*.dcd")), data / "ala2/ala2.pdb"),
        "Pentapeptide, shuffled, every fifth frame": read(
            sorted(data.glob("pentapeptide/*.xtc")), data / "pentapeptide/top.pdb", stride=5
        ),
        "Chignolin, shuffled": trajectory(public_data(), "chignolin"),
        "Hepta-glutamate, shuffled": trajectory(public_data(), "glu7"),
        "BPTI, shuffled": trajectory(public_data(), "bpti"),
    }.items():
        measured = analyze(runs, geometry="none").summary["timescales_ps"][0]
        compared(title, analyze(shuffled(runs), seed=SEED, progress=False), measured)
