"""Simulate the alanine dipeptide runs that ship with the package (needs OpenMM).

Amber ff99SB-ILDN in OBC implicit solvent, Langevin dynamics at 300 K, one frame per ps.
The defaults take about five minutes on one core:

    python -m benchmarks.simulations.alanine --out pyg_diffgeo/datasets/alanine
"""

import argparse
from pathlib import Path

import openmm
from openmm import app, unit

START = Path(__file__).parents[2] / "pyg_diffgeo" / "datasets" / "alanine" / "alanine.pdb"
STEPS_PER_FRAME = 250  # 4 fs steps, which heavy hydrogens and fixed X-H bonds allow
WARM_UP_FRAMES = 50


def simulate(path: Path, frames: int, seed: int) -> None:
    """Write one independent run to an XTC file."""
    start = app.PDBFile(str(START))
    system = app.ForceField("amber99sbildn.xml", "amber99_obc.xml").createSystem(
        start.topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu
    )
    # The friction stands in for the missing water: it makes 1 ps steps diffusive.
    integrator = openmm.LangevinMiddleIntegrator(
        300 * unit.kelvin, 10 / unit.picosecond, 4 * unit.femtosecond
    )
    integrator.setRandomNumberSeed(seed)
    platform = openmm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(start.topology, system, integrator, platform)
    simulation.context.setPositions(start.positions)
    simulation.minimizeEnergy()
    simulation.context.setVelocitiesToTemperature(300 * unit.kelvin, seed)
    simulation.step(WARM_UP_FRAMES * STEPS_PER_FRAME)
    simulation.reporters.append(app.XTCReporter(str(path), STEPS_PER_FRAME))
    simulation.step(frames * STEPS_PER_FRAME)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--frames", type=int, default=4000)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for run in range(args.runs):
        target = args.out / f"run-{run}.xtc"
        simulate(target, args.frames, seed=run + 1)  # OpenMM reads seed 0 as "pick one"
        print(f"wrote {target}")
