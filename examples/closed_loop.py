"""Close the loop on alanine dipeptide: a short run, a learned coordinate, metadynamics along it,
and then free energies and a predicted rate from the biased frames. It needs OpenMM.
"""

import json

import numpy as np
import openmm
from gallery import arguments
from openmm import app, unit

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import analyze, export, read

options = arguments(__doc__, short=(1000, "ps without a bias"), biased=(3000, "ps with it"))
out, top = options.out / "closed_loop", pdg.datasets.alanine_dipeptide()[1]
out.mkdir(parents=True, exist_ok=True)
start, KELVIN, STEPS_PER_PS, BIAS_FACTOR = app.PDBFile(str(top)), 300, 250, 5
system = app.ForceField("amber99sbildn.xml", "amber99_obc.xml").createSystem(
    start.topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu
)


def simulation(seed):
    integrator = openmm.LangevinMiddleIntegrator(KELVIN, 10, 1 / STEPS_PER_PS)
    integrator.setRandomNumberSeed(seed)
    platform = openmm.Platform.getPlatformByName("Reference")
    found = app.Simulation(start.topology, system, integrator, platform)
    found.context.setPositions(start.positions)
    found.minimizeEnergy()
    return found


# 1. A short run, and the slow coordinate that it shows.
run = simulation(seed=1)
run.reporters.append(app.XTCReporter(str(out / "short.xtc"), STEPS_PER_PS))
run.step(options.short * STEPS_PER_PS)
short = read(out / "short.xtc", top)
first = analyze(short, geometry="none")
module = export(first, out / "coordinate", overwrite=True)
print("Short run:", *first.summary["findings"][:2])

# 2. Metadynamics along its smooth form. PLUMED would read plumed.dat; OpenMM is given the terms.
exported = json.loads((out / "coordinate" / "export.json").read_text())
terms, turns = exported["smooth"], openmm.CustomTorsionForce("a*cos(theta)+b*sin(theta)")
lengths, coordinate = openmm.CustomBondForce("10*k*r"), openmm.CustomCVForce("turns+lengths+c")
turns.addPerTorsionParameter("a")
turns.addPerTorsionParameter("b")
lengths.addPerBondParameter("k")
for atoms, *weights in zip(terms["torsions"], terms["cos"][0], terms["sin"][0], strict=True):
    turns.addTorsion(*atoms, weights)
for atoms, weight in zip(terms["distances"], terms["per_angstrom"][0], strict=True):
    lengths.addBond(*atoms, [weight])
coordinate.addCollectiveVariable("turns", turns)
coordinate.addCollectiveVariable("lengths", lengths)
coordinate.addGlobalParameter("c", terms["constant"][0])
grid = np.linspace(-4, 4, 300)
variable = app.BiasVariable(coordinate, grid[0], grid[-1], exported["widths"][0], False, len(grid))
meta = app.Metadynamics(system, [variable], KELVIN, BIAS_FACTOR, 0.5, STEPS_PER_PS)
run = simulation(seed=2)
meta.step(run, options.biased * STEPS_PER_PS // 4)  # the wells fill
run.reporters.append(app.XTCReporter(str(out / "biased.xtc"), STEPS_PER_PS))
meta.step(run, options.biased * STEPS_PER_PS)

# 3. Weights from the last bias, and then free energies and rates with no time order.
biased = read(out / "biased.xtc", top)
along = module.smooth(module.axes.new_tensor(biased.runs[0]))[:, 0].numpy()
free = meta.getFreeEnergy() / (unit.MOLAR_GAS_CONSTANT_R * KELVIN * unit.kelvin)
logs = -np.interp(along, grid, free) * (1 - 1 / BIAS_FACTOR)
second = analyze(
    biased, weights=np.exp(logs - logs.max()), calibration=short, surfaces=["Ala2 phi, Ala2 psi"]
)
second.save(out / "result", overwrite=True)
pdg.plot.report(second, out / "result" / "report.html")
print("Biased run:", *second.summary["findings"], *second.summary["warnings"], sep="\n- ")
