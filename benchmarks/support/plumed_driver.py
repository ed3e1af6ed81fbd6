"""Running an exported ``plumed.dat`` in ``plumed driver``, on frames that a periodic box splits."""

import dataclasses
import subprocess

import numpy as np

MARGIN = 20  # Å by which the box is wider than the atoms


def slow_coordinates(folder, frames, extra="", skew=0.0):
    """What PLUMED prints for whole frames in Å, once each is moved at random and wrapped."""
    side = np.ptp(frames, axis=1).max() + MARGIN
    cell = side * np.array([[1, 0, 0], [skew, 1, 0], [-skew, skew, 1]])
    shifts = np.random.default_rng(0).random((len(frames), 1, 3))
    wrapped = (frames.astype(float) @ np.linalg.inv(cell) + shifts) % 1 @ cell
    box = " ".join(f"{nm:.10f}" for nm in cell.ravel() / 10)
    with open(folder / "run.xyz", "w") as file:
        for frame in wrapped / 10:
            header = f"{len(frame)}\n{box}"
            np.savetxt(file, frame, "X %.10f %.10f %.10f", header=header, comments="")
    script = (folder / "plumed.dat").read_text().replace("\n# metad:", "\nmetad:")
    (folder / "all.dat").write_text(extra + script)
    command = ["plumed", "driver", "--plumed", "all.dat", "--ixyz", "run.xyz"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    names = (folder / "COLVAR").read_text().split("\n", 1)[0].split()[2:]
    return np.loadtxt(folder / "COLVAR")[:, [name.startswith("slow") for name in names]]


def two_chains(trajectory):
    """A made-up complex: the trajectory's chain, and a copy that runs backward and touches it."""
    frames = np.array(trajectory.runs[0])
    molecule = trajectory.molecule
    copy = frames[::-1].copy()
    copy[..., 0] += frames[..., 0].max() - frames[..., 0].min() - 4
    count = len(molecule)
    doubled = {
        part.name: 2 * tuple(getattr(molecule, part.name)) for part in dataclasses.fields(molecule)
    }
    doubled["bonds"] = [*molecule.bonds, *((a + count, b + count) for a, b in molecule.bonds)]
    doubled["chains"] = ["A"] * count + ["B"] * count
    return dataclasses.replace(
        trajectory,
        runs=[np.concatenate([frames, copy], 1)],
        molecule=type(molecule)(**doubled),
        indices=range(2 * count),
        topology_atoms=2 * count,
    )
