"""Short runs of free peptides, which the pretrained model's public data lack.

Each starts from a piece of one of the public structures. The friction is near that of water, so
that times are too. A finished run is not repeated.
"""

import sys
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

from benchmarks.support.harness import public_data

PEPTIDES = 14
FRAMES = 700
FRICTION = 20  # per ps
STEP = 0.004  # ps
STEPS_PER_FRAME = 250  # so that frames are 1 ps apart
SETTLING = 5000


def peptide(rng):
    """Three to seven residues, with charged ends."""
    files = sorted((public_data() / "proteins/structures").glob("*.pdb"))
    whole = app.PDBFile(str(files[rng.integers(len(files))]))
    model = app.Modeller(whole.topology, whole.positions)
    residues = list(whole.topology.residues())
    start = rng.integers(1, len(residues) - 8)
    kept = residues[start : start + rng.integers(3, 8)]
    oxygen = next(
        whole.positions[a.index] for a in residues[kept[-1].index + 1].atoms() if a.name == "N"
    )
    model.delete(
        [a for a in whole.topology.atoms() if a.residue not in kept or a.element.symbol == "H"]
    )
    last = list(model.topology.residues())[-1]
    carbon = next(atom for atom in last.atoms() if atom.name == "C")
    model.topology.addBond(carbon, model.topology.addAtom("OXT", app.element.oxygen, last))
    return app.Modeller(
        model.topology, unit.Quantity([*model.positions._value, oxygen._value], unit.nanometer)
    )


def simulate(number, folder):
    model = peptide(np.random.default_rng(number))
    forces = app.ForceField("amber99sbildn.xml", "amber99_obc.xml")
    model.addHydrogens(forces)
    system = forces.createSystem(model.topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu)
    integrator = openmm.LangevinMiddleIntegrator(300, FRICTION, STEP)
    integrator.setRandomNumberSeed(number + 1)
    cpu = openmm.Platform.getPlatformByName("CPU")
    run = app.Simulation(model.topology, system, integrator, cpu, {"Threads": "1"})
    run.context.setPositions(model.positions)
    run.minimizeEnergy()
    run.step(SETTLING)
    frames = []
    for _ in range(FRAMES):
        run.step(STEPS_PER_FRAME)
        state = run.context.getState(getPositions=True)
        frames.append(state.getPositions(asNumpy=True).value_in_unit(unit.angstrom))
    with open(folder / f"peptide-{number}.pdb", "w") as file:
        app.PDBFile.writeFile(model.topology, state.getPositions(), file)
    np.save(folder / "partial.npy", np.array(frames, np.float32))
    (folder / "partial.npy").rename(folder / f"peptide-{number}.npy")
    print(
        f"Peptide {number + 1} of {PEPTIDES}:",
        *(r.name for r in model.topology.residues()),
        flush=True,
    )


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for number in range(PEPTIDES):
        if not (out / f"peptide-{number}.npy").exists():
            simulate(number, out)
