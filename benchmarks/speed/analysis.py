"""`analyze` on a made-up chain of 200 residues in water: 10,000 frames, and 100,000 in 2 GB.

Other numbers of frames may be given as arguments.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import MDAnalysis
import numpy as np
from MDAnalysis.lib.formats.libdcd import DCDFile

from benchmarks.support.harness import header, row

RESIDUES = 200
ATOMS = 1750


def write(folder, frames):
    """A helix that bends in a few slow modes, in a grid of water oxygens."""
    rng = np.random.default_rng(0)
    atoms = ATOMS
    along = np.arange(RESIDUES)
    helix = np.stack([2.3 * np.cos(1.745 * along), 2.3 * np.sin(1.745 * along), 1.5 * along], 1)
    modes = np.cos(np.pi * np.arange(2, 8)[:, None] * along / RESIDUES)
    positions = 4.0 * np.stack(np.unravel_index(np.arange(atoms), (60, 60, 60)), 1) + 20
    positions[:RESIDUES] = helix
    universe = MDAnalysis.Universe.empty(
        atoms, atoms, atom_resindex=np.arange(atoms), trajectory=True
    )
    kinds = {"names": ("CA", "OW"), "resnames": ("ALA", "SOL"), "elements": ("C", "O")}
    for name, (solute, water) in kinds.items():
        universe.add_TopologyAttr(name, [solute] * RESIDUES + [water] * (atoms - RESIDUES))
    universe.add_TopologyAttr("resids", np.arange(atoms) + 1)
    universe.atoms.positions = positions
    with warnings.catch_warnings(action="ignore"):  # that there is no box
        universe.atoms.write(folder / "top.gro")
    state = rng.normal(size=(6, 3))
    memory = np.exp(-(np.arange(1, 7) ** 2) / 100)[:, None]
    with DCDFile(str(folder / "run.dcd"), "w") as file:
        file.write_header("made up", atoms, 0, 1, 1.0, 0)
        for _ in range(frames):
            state = memory * state + (1 - memory**2) ** 0.5 * rng.normal(size=state.shape)
            positions[:RESIDUES] = helix + modes.T @ state + 0.05 * rng.normal(size=helix.shape)
            file.write(positions)


def measure(frames):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write(folder, frames)
        command = [Path(sys.executable).with_name("pyg-diffgeo"), "analyze", "run.dcd"]
        command += ["--top", "top.gro", "--dt", "1ps", "--out", "out"]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True)
        minutes = (time.perf_counter() - start) / 60
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        return f"{frames:,}", (folder / "run.dcd").stat().st_size / 1e9, minutes, memory


if __name__ == "__main__":
    sizes = sorted(map(int, sys.argv[1:])) or [10_000, 100_000]  # the peak is over all runs so far
    results = [*map(measure, sizes)]
    header("Frames", "File (GB)", "Minutes", "Peak memory (GB)")
    for result in results:
        row(*result)
