"""What an analyst would write without us: mdtraj's torsions, and deeptime's Markov model on them.

The arguments are the topology, the lag in frames, and the trajectory files.
"""

import sys

import mdtraj
import numpy as np
from deeptime.clustering import KMeans
from deeptime.decomposition import TICA
from deeptime.markov.msm import MaximumLikelihoodMSM

top = sys.argv[1]
lag = int(sys.argv[2])
files = sys.argv[3:]
features = []
for file in files:
    run = mdtraj.load(file, top=top)
    angles = np.c_[mdtraj.compute_phi(run)[1], mdtraj.compute_psi(run)[1]]
    features.append(np.c_[np.cos(angles), np.sin(angles)])
tica = TICA(lag, dim=min(features[0].shape[1], 10)).fit_fetch(features)
reduced = [tica.transform(run) for run in features]
points = np.concatenate(reduced)
clusters = KMeans(min(75, len(points) // 10), max_iter=50, fixed_seed=1, n_jobs=1)
clusters = clusters.fit_fetch(points[:: 1 + len(points) // 15_000])
model = MaximumLikelihoodMSM(lagtime=lag).fit_fetch([*map(clusters.transform, reduced)])
print(model.timescales(min(4, model.n_states - 1)))
