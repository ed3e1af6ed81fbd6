"""Count how often the 95% intervals of a kinetic model cover the exact values.

Timescales, populations and passage times are checked on made-up processes whose rates are known. No
network is used. An optional argument gives the first of the 20 seeds.
"""

import sys
from collections import defaultdict

import numpy as np

import pyg_diffgeo as pdg
from benchmarks.support import muller_brown_truth as muller_brown
from benchmarks.support import three_wells
from benchmarks.support.harness import header, row
from pyg_diffgeo.molecules import analyze, read

FIRST_SEED = 7000


def checks(runs, dt, wells, timescales, populations, passage):
    """Truth, estimate and interval of each quantity. ``wells`` are masks of their frames."""
    analysis = analyze(read(runs, dt=dt), geometry="none", progress=False)
    summary = analysis.summary
    rates = analysis.summary["rates"]
    own = [np.bincount(analysis.features["state"][well.ravel()]).argmax() for well in wells]
    if rates is None or len(set(own)) < len(own):
        return {}
    times = zip(
        timescales, summary["timescales_ps"], summary["kinetics"]["intervals_frames"], strict=False
    )
    results = {f"timescale {n}": (a, b, dt * np.array(c)) for n, (a, b, c) in enumerate(times, 1)}
    first = summary["states"][own[0]]
    a, b = (own[0], own[-1])
    results["population"] = populations[0], first["population"], first["population_interval"]
    for name, truth, (i, j) in zip(("out", "back"), passage, ((a, b), (b, a)), strict=True):
        results[f"passage {name}"] = truth, rates["mfpt"][i][j], rates["mfpt_intervals"][i][j]
    return results


def chain(seed, runs, frames, starts=three_wells.EQUILIBRIUM):
    sites, points = three_wells.simulate(runs, frames, seed, starts)
    passage = three_wells.passage_time(0, 2), three_wells.passage_time(2, 0)
    wells = [sites == well for well in three_wells.WELLS]
    return checks(points, 1.0, wells, three_wells.TIMESCALES, three_wells.POPULATIONS, passage)


def diffusion(seed):
    process = pdg.datasets.muller_brown(dt=0.004, seed=seed)
    ends = (muller_brown.START, muller_brown.END)
    population = muller_brown.generator()[0] @ (muller_brown.committor(muller_brown.GRID) < 0.5)
    passage = muller_brown.passage_time(*ends), muller_brown.passage_time(*ends[::-1])
    wells = [muller_brown.near(process.hidden.numpy(), end) for end in ends]
    return checks(
        list(process.runs), process.dt, wells, muller_brown.timescales()[:1], [population], passage
    )


CASES = {
    "Three wells, 10 runs of 10,000 frames": lambda seed: chain(seed, 10, 10_000),
    "The same, 1,000 runs of 100, most from the highest well": lambda seed: chain(
        seed, 1000, 100, np.bincount(three_wells.WELLS, [0.1, 0.2, 0.7], 31)
    ),
    "Müller–Brown, 40 runs of 5,000": diffusion,
}

if __name__ == "__main__":
    first = int(sys.argv[1]) if len(sys.argv) > 1 else FIRST_SEED
    header("Process", "Quantity", "Covered, of 20", "Median estimate over the truth")
    for title, case in CASES.items():
        trials = defaultdict(list)
        for seed in range(first, first + 20):
            for name, (truth, value, (low, high)) in case(seed).items():
                trials[name].append((low <= truth <= high, value / truth))
        for name, results in trials.items():
            covered, ratios = np.array(results).T
            row(title, name, int(covered.sum()), float(np.median(ratios)))
