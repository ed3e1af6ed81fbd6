"""Compare our kinetic model of a pentapeptide with deeptime's Markov model on backbone torsions.

The script prints timescales, populations, passage times and held-out VAMP-2 scores.
"""

import mdtraj
import numpy as np
from deeptime.clustering import KMeans
from deeptime.decomposition import TICA, VAMP
from deeptime.markov.msm import MaximumLikelihoodMSM

from benchmarks.support.harness import header, public_data, row
from pyg_diffgeo.molecules import analyze, read

SEED = 7000  # of our analysis and of deeptime's clusters
FOLDER = public_data() / "md" / "pentapeptide"
FILES = sorted(FOLDER.glob("*.xtc"))
TOP = FOLDER / "top.pdb"


def torsions():
    """φ and then ψ, for each run."""
    runs = (mdtraj.load(file, top=TOP) for file in FILES)
    return [np.c_[mdtraj.compute_phi(run)[1], mdtraj.compute_psi(run)[1]] for run in runs]


def peer(angles, lag):
    """TICA, 75 clusters and five PCCA+ states. Gives the model, and a function for the clusters."""

    def features(runs):
        return [np.c_[np.cos(run), np.sin(run)] for run in runs]

    tica = TICA(lag, var_cutoff=0.95).fit_fetch(features(angles))
    points = np.concatenate([*map(tica.transform, features(angles))])
    clusters = KMeans(75, max_iter=50, fixed_seed=SEED, n_jobs=1).fit_fetch(points[::10])

    def assign(runs):
        return [clusters.transform(tica.transform(run)) for run in features(runs)]

    model = MaximumLikelihoodMSM(lagtime=lag).fit_fetch(assign(angles))
    model.pcca(5)
    return model, assign


def passage_ratios(analysis, model, clusters):
    """Ours over the peer's, for all pairs. A cluster joins the state of most of its frames."""
    states = analysis.features["state"]
    symbols = model.count_model.state_symbols
    own = np.array([np.bincount(states[clusters == symbol]).argmax() for symbol in symbols])
    ours = np.array(analysis.summary["mfpt_ps"]) / analysis.summary["dt_ps"]
    sets = {state: np.flatnonzero(own == state) for state in np.unique(own)}
    return [ours[a, b] / model.mfpt(sets[a], sets[b]) for a in sets for b in sets if a != b]


def held_out_scores(angles, lag):
    """VAMP-2 of each one's four slowest functions, from half of the runs, on the other half."""
    for known, unseen in (
        (slice(0, None, 2), slice(1, None, 2)),
        (slice(1, None, 2), slice(0, None, 2)),
    ):
        analysis = analyze(read(FILES[known], TOP), geometry="none", seed=SEED)
        ours = np.split(
            analysis.apply(read(FILES[unseen], TOP))["slow"][:, :4].astype(float),
            len(FILES[unseen]),
        )
        model, assign = peer(angles[known], lag)
        values = np.zeros((75, 4))
        values[model.count_model.state_symbols] = model.eigenvectors_right(5)[:, 1:]
        theirs = [values[run] for run in assign(angles[unseen])]
        yield [float(VAMP(lag).fit_fetch(runs).score(2)) for runs in (ours, theirs)]


if __name__ == "__main__":
    trajectory = read(FILES, TOP)
    angles = torsions()
    analyses = {"Ours": analyze(trajectory, seed=SEED, progress=False)}
    header(
        "Pentapeptide",
        "Lag (ns)",
        "Timescales (ns)",
        "deeptime's",
        "Populations (%)",
        "φ > 0 outside state 0 (%)",
        "Passage times over deeptime's",
    )
    for name, analysis in analyses.items():
        summary = analysis.summary
        lag = analysis.summary["kinetics"]["lag_frames"]
        model, assign = peer(angles, lag)
        flipped = [
            (analysis.features["state"][phi > 0] > 0).mean() for phi in np.concatenate(angles).T[:3]
        ]
        ratios = passage_ratios(analysis, model, np.concatenate(assign(angles)))
        times = (
            np.round(summary["timescales_ps"][:4], -1) / 1000,
            (model.timescales(4) / 10).round(2),
        )
        shares = np.round([100 * state["population"] for state in summary["states"]], 1)
        row(
            name,
            lag / 10,
            *times,
            shares,
            np.round(100 * np.array(flipped)),
            f"{min(ratios):.2f} to {max(ratios):.2f}",
        )
    sides = analyze(trajectory, geometry="none", side_chains=True, seed=SEED).summary
    for time, process in zip(sides["timescales_ps"][:5], sides["processes"], strict=False):
        print(f"With side chains: {time / 1000:.1f} ns, {process['description']}")
    header("Held-out VAMP-2", "Ours", "deeptime")
    for fold, scores in enumerate(held_out_scores(angles, lag), 1):
        row(f"Half {fold}", *scores)
