"""Measure timescales, states and transition paths of alanine dipeptide and of a made-up process.

Alanine dipeptide's slowest timescale is compared with deeptime's TICA, Markov model and VAMPnet.
The committor and path of Müller–Brown dynamics are compared with a grid solution and the saddles.
"""

import numpy as np
import torch
from deeptime.clustering import KMeans
from deeptime.decomposition import TICA
from deeptime.decomposition.deep import VAMPNet
from deeptime.markov.msm import MaximumLikelihoodMSM
from deeptime.util.data import TrajectoriesDataset

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, public_data, row
from benchmarks.support.muller_brown_truth import errors
from pyg_diffgeo.molecules import analyze, dihedrals, distances, read

SEED = 7000  # of our analyses, the clusters, the VAMPnet and the made-up dynamics
PHI = [1, 3, 4, 6]
PSI = [3, 4, 6, 8]


def peers(runs, lag):
    """Slowest timescales from the cosines and sines of φ and ψ."""
    angles = (dihedrals(run, [PHI, PSI]).numpy() for run in runs)
    features = [np.c_[np.cos(run), np.sin(run)] for run in angles]
    tica = TICA(lag, dim=4).fit_fetch(features)
    reduced = [tica.transform(run) for run in features]
    clusters = KMeans(100, max_iter=30, fixed_seed=SEED, n_jobs=1).fit_fetch(
        np.concatenate(reduced)[::5]
    )
    msm = MaximumLikelihoodMSM(lagtime=lag).fit_fetch([clusters.transform(run) for run in reduced])
    torch.manual_seed(SEED)
    layers = (
        torch.nn.BatchNorm1d(4),
        torch.nn.Linear(4, 64),
        torch.nn.ELU(),
        torch.nn.Linear(64, 64),
        torch.nn.ELU(),
    )
    network = VAMPNet(torch.nn.Sequential(*layers, torch.nn.Linear(64, 3)), learning_rate=3e-3)
    loader = torch.utils.data.DataLoader(
        TrajectoriesDataset.from_numpy(lag, features), 2000, shuffle=True
    )
    learned = network.fit(loader, n_epochs=8).fetch_model()
    vamp = TICA(lag).fit_fetch([learned.transform(run) for run in features])
    return [
        round(float(x))
        for x in (
            tica.timescales(lagtime=lag)[0],
            msm.timescales()[0],
            vamp.timescales(lagtime=lag)[0],
        )
    ]


def alanine():
    folder = public_data() / "md" / "ala2"
    trajectory = read(sorted(folder.glob("*.dcd")), folder / "ala2.pdb")
    analysis = analyze(trajectory, seed=SEED, progress=False)
    scan = {each.lag: each.timescales for each in analysis.kinetics.implied_timescales}
    print(analysis.summary["findings"][0])
    header("Lag (ps)", "Ours", "TICA", "MSM", "VAMPnet")
    for lag in (1, 10):
        row(lag, round(scan[lag][0]), *peers(trajectory.runs, lag))
    psi = dihedrals(np.concatenate(trajectory.runs), PSI)[:, 0].rad2deg().numpy()
    clear = (abs(psi - 85) > 25) & (abs(psi + 120) > 25)
    agreement = ((abs(psi + 17.5) < 102.5) == (analysis.features["slow"][:, 0] > 0))[clear].mean()
    path = analysis.main_path
    bonds = trajectory.molecule.bonds
    header("Check", "Value")
    row(
        "α and β told apart, 25° or more from the barriers (%)",
        f"{100 * max(agreement, 1 - agreement):.2f}",
    )
    row(
        "ψ where the path's committor is ½ (°)",
        round(float(dihedrals(path.frames, PSI)[abs(path.committor - 0.5).argmin()].rad2deg())),
    )
    line = np.linspace(path.frames[0], path.frames[-1], 40)
    for name, frames in (("path", path.frames), ("straight line", line)):
        row(
            f"Worst bond of the {name} (Å)",
            float(
                (distances(frames, bonds) - distances(trajectory.runs[0], bonds).mean(0))
                .abs()
                .max()
            ),
        )


if __name__ == "__main__":
    alanine()
    process = pdg.datasets.muller_brown(seed=SEED)
    header("Müller–Brown", "Error, or distance of the path")
    for check, value in errors(
        process, analyze(read(list(process.runs), dt=process.dt), seed=SEED, progress=False)
    ).items():
        row(check, value)
