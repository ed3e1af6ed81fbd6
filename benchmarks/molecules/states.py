"""Measure the states and timescales of BPTI and trypsin, and compare them with deeptime's.

The script also counts how often made-up wells get the right number of states, and checks that the
timescales of six systems survive reordering, thinning and trimming of the runs. No Γ is used. An
optional argument gives the first of the 20 seeds of the made-up wells.
"""

import dataclasses
import sys
import warnings

import numpy as np
import torch
from deeptime.clustering import KMeans
from deeptime.decomposition import TICA
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MaximumLikelihoodMSM

from benchmarks.support.harness import header, public_data, row
from benchmarks.support.systems import BPTI_VISIT, trajectory
from benchmarks.support.wells import one_well, two_wells
from pyg_diffgeo.kinetics import estimate
from pyg_diffgeo.molecules import analyze
from pyg_diffgeo.structure.rigid import mean_structure, superpose

SEED = 7000  # of the intervals, of deeptime's clusters, and of the first made-up run
REPEATS = 20


def kinetics(runs):
    return analyze(runs, geometry="none", seed=SEED, progress=False).kinetics


def peer(runs, lag, seed):
    """deeptime on superposed positions: four TICA axes, 60 clusters, and a reversible model."""
    frames = [torch.tensor(run).double() for run in runs]
    reference = mean_structure(frames[0])
    features = [superpose(run, reference).flatten(1).numpy() for run in frames]
    tica = TICA(lag, dim=4).fit_fetch(features)
    reduced = [tica.transform(run) for run in features]
    clusters = KMeans(60, fixed_seed=seed, n_jobs=1).fit_fetch(np.concatenate(reduced))
    discrete = [clusters.transform(run) for run in reduced]
    counts = TransitionCountEstimator(lag, "sliding").fit_fetch(discrete).submodel_largest()
    return MaximumLikelihoodMSM().fit_fetch(counts), discrete


def purity(state):
    """The share of BPTI's rare visit in one state, and that state's share in the visit."""
    own = np.bincount(state[BPTI_VISIT]).argmax()
    inside = np.count_nonzero(state[BPTI_VISIT] == own)
    return f"{inside / len(state[BPTI_VISIT]):.2f}; {inside / np.count_nonzero(state == own):.2f}"


def bpti(data):
    runs = trajectory(data, "bpti")
    header("BPTI", "Lag (µs)", "Timescales (µs)", "Visit in one state; that state in the visit")
    model = kinetics(runs)
    times = (model.timescales[:3] / 1e6).round(1)
    row("Ours", model.lag_time / 1e6, times, purity(model.assignments[0]))
    for lag in (5, model.lag):
        msm, (discrete,) = peer(runs.runs, lag, seed=SEED)
        states = msm.pcca(len(model.states)).assignments[discrete]
        row("deeptime", lag / 4, (msm.timescales(3) / 4).round(1), purity(states))
    low, high = model.timescale_intervals[0] / 1e6
    print(f"\nThe 95% interval of our slowest timescale is {low:.3g} to {high:.4g} µs.")


def trypsin(data):
    runs = trajectory(data, "trypsin")
    table = np.loadtxt(data / "md/trypsin/pocket_distance.csv", delimiter=",", skiprows=1)
    distance = table[:, 2]

    def in_pure_clusters(label):
        pure = [n for n in np.unique(label[label >= 0]) if (distance[label == n] > 10).mean() < 0.1]
        return float(np.isin(label[distance < 6], pure).mean())

    analysis = analyze(runs, geometry="none", seed=SEED, progress=False)
    protein = dataclasses.replace(runs, runs=[run[:, :-9] for run in runs.runs])
    header("Trypsin", "Clusters", "Pocket frames in pure ones", "The protein's timescales (ns)")
    pose = analysis.features["pose"][:, 0]
    model = analysis.kinetics
    row("Ours, poses", pose.max() + 1, in_pure_clusters(pose), (model.timescales[:3] / 1e3).round())
    microstates = np.concatenate(peer(runs.runs, model.lag, seed=SEED)[1])
    times = peer(protein.runs, model.lag, seed=SEED)[0].timescales(3).round()
    row("deeptime, microstates", 60, in_pure_clusters(microstates), times)
    low, high = model.timescale_intervals[0] / 1e3
    print(f"\nThe 95% interval of our slowest timescale is {low:.0f} to {high:.0f} ns.")


def wells(first):
    header("Made-up runs", "Frames", "Right number of states, of 20")
    generators = [np.random.default_rng(seed) for seed in range(first, first + REPEATS)]
    for memory in (2, 20, 200, 2000, 20_000):
        counts = [len(estimate([one_well(rng, 10_000, 3, memory)]).states) for rng in generators]
        row(f"One well, a memory of {memory} frames", 10_000, counts.count(1))
    for frames, dt in ((10_000, 0.2), (10_000, 0.05), (10_000, 0.01), (5000, 0.01)):
        paths = two_wells(generators[0], REPEATS, frames, dt)
        counts = [
            len(estimate([np.c_[x, one_well(rng, frames, 2, 5)]]).states)
            for x, rng in zip(paths, generators, strict=True)
        ]
        crossings = np.mean([np.count_nonzero(np.diff(x[abs(x) > 0.9] > 0)) for x in paths])
        row(f"Two wells, 2 kT, about {crossings:.0f} crossings", frames, counts.count(2))


def stability(data):
    header("System", "Timescales (ns)", "Reversed files", "Stride 2", "No first 5%", "No last 5%")
    for name in ("bpti", "trypsin", "chignolin", "glu7", "ala2", "pentapeptide"):
        runs = trajectory(data, name)
        model = kinetics(runs)
        count = min(len(model.timescales), 3)
        low, high = model.timescale_intervals[:count].T
        backward = kinetics(trajectory(data, name, reverse=True))
        ratios = np.r_[
            backward.timescales / model.timescales, backward.populations / model.populations
        ]
        cells = [f"within {abs(ratios - 1).max():.0e}"]
        for variant in (
            trajectory(data, name, stride=2),
            dataclasses.replace(runs, runs=[run[len(run) // 20 :] for run in runs.runs]),
            dataclasses.replace(runs, runs=[run[: -len(run) // 20] for run in runs.runs]),
        ):
            times = np.r_[kinetics(variant).timescales, np.zeros(count)][:count]
            cells.append(f"{np.count_nonzero((low <= times) & (times <= high))} of {count}")
        row(name, ", ".join(f"{time / 1e3:.3g}" for time in model.timescales[:count]), *cells)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*between frames")
    bpti(public_data())
    trypsin(public_data())
    wells(int(sys.argv[1]) if len(sys.argv) > 1 else SEED)
    stability(public_data())
