"""`flexibility` on heavy atoms: p38, and a made-up compact complex of six copies of it."""

import itertools
import resource
import tempfile
from pathlib import Path

import MDAnalysis
import numpy as np
from scipy.spatial import cKDTree

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, once, public_data, row


def packed(universe, file):
    """Each copy slides in along an axis until it touches the others."""
    x = universe.atoms.positions - universe.atoms.positions.mean(0)
    placed = [x]
    axes = np.linalg.svd(x, full_matrices=False)[2][::-1]
    for direction in [axes[0], -axes[0], axes[1], -axes[1], axes[2]]:
        others = cKDTree(np.concatenate(placed))
        tries = (x + direction * reach for reach in itertools.count(10, 0.25))
        placed.append(next(y for y in tries if others.query(y)[0].min() > 2.8))
    whole = MDAnalysis.Merge(*[universe.atoms] * len(placed))
    whole.atoms.positions = np.concatenate(placed)
    whole.atoms.chainIDs = np.repeat([*"ABCDEF"], len(x))
    whole.atoms.write(file, bonds=None)
    return file


if __name__ == "__main__":
    p38 = public_data() / "proteins/test/p38/top.pdb"
    flexibility = pdg.molecules.flexibility
    header("Residues", "Heavy atoms", "Seconds", "MB", "Peak of the process (MB)")
    with tempfile.TemporaryDirectory() as scratch:
        for file in (p38, packed(MDAnalysis.Universe(p38), Path(scratch, "six.pdb"))):
            results = []
            cost = once(lambda file=file, results=results: results.append(flexibility(file)))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
            row(len(results[0].residues), len(results[0].rmsf), *cost, peak)
