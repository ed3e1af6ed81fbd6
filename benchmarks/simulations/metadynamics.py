"""Alanine dipeptide at 500 K, where φ flips often: an unbiased run, and metadynamics on φ and ψ.

The argument is the folder for the runs. It needs OpenMM, and about fifteen minutes of one core.
"""

import sys
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

import pyg_diffgeo as pdg

KELVIN = 500
BIAS_FACTOR = 6
STEPS_PER_FRAME = 300
STEP = 1 / 300  # ps, so that frames are 1 ps apart
PHI = (4, 6, 8, 14)
PSI = (6, 8, 14, 16)
UNBIASED_PS = 30_000
BIASED_PS = 6000
FILLING_PS = 1000


def prepared(seed, bias=None):
    """With the force field and friction of the bundled runs. ``bias`` adds a force."""
    start = app.PDBFile(str(pdg.datasets.alanine_dipeptide()[1]))
    system = app.ForceField("amber99sbildn.xml", "amber99_obc.xml").createSystem(
        start.topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu
    )
    added = bias and bias(system)
    integrator = openmm.LangevinMiddleIntegrator(KELVIN, 10, STEP)
    integrator.setRandomNumberSeed(seed)
    platform = openmm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(start.topology, system, integrator, platform)
    simulation.context.setPositions(start.positions)
    simulation.minimizeEnergy()
    simulation.context.setVelocitiesToTemperature(KELVIN, seed)
    return simulation, added


def hills(system):
    variables = []
    for atoms in (PHI, PSI):
        angle = openmm.CustomTorsionForce("theta")
        angle.addTorsion(*atoms)
        variables.append(app.BiasVariable(angle, -np.pi, np.pi, 0.35, True, 60))
    return app.Metadynamics(system, variables, KELVIN, BIAS_FACTOR, 1.5, STEPS_PER_FRAME)


def metadynamics(folder, seed):
    """The frames after the wells have filled, weighted by the last bias."""
    simulation, meta = prepared(seed, hills)
    meta.step(simulation, FILLING_PS * STEPS_PER_FRAME)
    simulation.reporters.append(app.XTCReporter(str(folder / "biased.xtc"), STEPS_PER_FRAME))
    angles = []
    for _ in range(BIASED_PS):
        meta.step(simulation, STEPS_PER_FRAME)
        angles.append(meta.getCollectiveVariables(simulation))
    free = meta.getFreeEnergy().value_in_unit(unit.kilojoule_per_mole)
    column, row = np.rint((np.array(angles).T + np.pi) / (2 * np.pi) * 59).astype(int)
    bias = -free[row, column] * (1 - 1 / BIAS_FACTOR)
    table = np.c_[np.arange(BIASED_PS), angles, bias]
    np.savetxt(
        folder / "COLVAR", table, "%.6f", header="! FIELDS time phi psi metad.rbias", comments="#"
    )


def unbiased(folder, seed):
    simulation, _ = prepared(seed)
    simulation.step(50 * STEPS_PER_FRAME)
    simulation.reporters.append(app.XTCReporter(str(folder / "unbiased.xtc"), STEPS_PER_FRAME))
    simulation.step(UNBIASED_PS * STEPS_PER_FRAME)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    metadynamics(out, seed=1)
    unbiased(out, seed=2)
