"""`analyze` on a made-up chain of 200 residues in water, in a file of over 2 GB.

The argument is the number of frames, 100,000 by default; fewer frames get more water.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import MDAnalysis
import numpy as np
from harness import header, row
from MDAnalysis.lib.formats.libdcd import DCDFile

RESIDUES, BYTES = 200, 2.1e9


def write(folder, frames):
    """A helix that bends in a few slow modes, in a grid of water oxygens."""
    rng, atoms, along = np.random.default_rng(0), int(BYTES / frames / 12), np.arange(RESIDUES)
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
    universe.atoms.write(folder / "top.gro")
    state, memory = rng.normal(size=(6, 3)), np.exp(-(np.arange(1, 7) ** 2) / 100)[:, None]
    with DCDFile(str(folder / "run.dcd"), "w") as file:
        file.write_header("made up", atoms, 0, 1, 1.0, 0)
        for _ in range(frames):
            state = memory * state + (1 - memory**2) ** 0.5 * rng.normal(size=state.shape)
            positions[:RESIDUES] = helix + modes.T @ state + 0.05 * rng.normal(size=helix.shape)
            file.write(positions)
    return atoms


if __name__ == "__main__":
    frames = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        atoms, start = write(folder, frames), time.perf_counter()
        command = [
            Path(sys.executable).with_name("pyg-diffgeo"),
            "analyze",
            "run.dcd",
            "--top",
            "top.gro",
        ]
        subprocess.run([*command, "--dt", "1ps", "--out", "out"], cwd=folder, check=True)
        header("Frames", "Atoms with water", "File (GB)", "Minutes", "Peak memory (GB)")
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        row(
            frames,
            atoms,
            (folder / "run.dcd").stat().st_size / 1e9,
            (time.perf_counter() - start) / 60,
            memory,
        )
