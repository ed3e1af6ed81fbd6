"""Learn a slow coordinate of alanine dipeptide, bias a simulation along it, and analyse that.

A short unbiased run gives the coordinate. Well-tempered metadynamics along it then samples the
rarer states, and the reweighted frames give free energies and a predicted rate.

It needs OpenMM. The runs, the coordinate and the report go to the folder closed_loop.

    python examples/closed_loop.py
"""

import json

import numpy as np
import openmm
from gallery import parse_options
from openmm import app, unit

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import analyze, export, read

TEMPERATURE = 300  # K
FRICTION = 10  # per ps
STEPS_PER_PS = 250  # each ps, a frame is saved and a hill of bias is added
BIAS_FACTOR = 5
HILL_HEIGHT = 0.5  # kJ/mol

options = parse_options(__doc__, short=(1000, "ps without a bias"), biased=(3000, "ps with it"))
out = options.out / "closed_loop"
out.mkdir(parents=True, exist_ok=True)

# The molecule is in implicit solvent. Its hydrogens are made heavier, for steps of 4 fs.
_, topology_file = pdg.datasets.alanine_dipeptide()
pdb = app.PDBFile(str(topology_file))
force_field = app.ForceField("amber99sbildn.xml", "amber99_obc.xml")
system = force_field.createSystem(pdb.topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu)


def start_simulation(seed):
    """Langevin dynamics of the system with its present forces, from a minimised structure."""
    integrator = openmm.LangevinMiddleIntegrator(TEMPERATURE, FRICTION, 1 / STEPS_PER_PS)
    integrator.setRandomNumberSeed(seed)
    platform = openmm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(pdb.topology, system, integrator, platform)
    simulation.context.setPositions(pdb.positions)
    simulation.minimizeEnergy()
    return simulation


def collective_variable(terms):
    """The first exported coordinate as an OpenMM force: a sum over torsions and distances."""
    torsions = openmm.CustomTorsionForce("a*cos(theta)+b*sin(theta)")
    torsions.addPerTorsionParameter("a")
    torsions.addPerTorsionParameter("b")
    for atoms, a, b in zip(terms["torsions"], terms["cos"][0], terms["sin"][0], strict=True):
        torsions.addTorsion(*atoms, [a, b])

    distances = openmm.CustomBondForce("10*k*r")  # OpenMM's r is in nm, and k is per Å
    distances.addPerBondParameter("k")
    for atoms, k in zip(terms["distances"], terms["per_angstrom"][0], strict=True):
        distances.addBond(*atoms, [k])

    total = openmm.CustomCVForce("turns+lengths+c")
    total.addCollectiveVariable("turns", torsions)
    total.addCollectiveVariable("lengths", distances)
    total.addGlobalParameter("c", terms["constant"][0])
    return total


# 1. Run without a bias.
simulation = start_simulation(seed=1)
simulation.reporters.append(app.XTCReporter(str(out / "short.xtc"), STEPS_PER_PS))
simulation.step(options.short * STEPS_PER_PS)

# 2. Find the slow coordinates. `export` writes them to files, and returns them as a torch module.
short_run = read(out / "short.xtc", topology_file)
short_analysis = analyze(short_run, geometry="none")
coordinates = export(short_analysis, out / "coordinate", overwrite=True)
print("Short run:", *short_analysis.summary["findings"][:2])

# 3. Run metadynamics. A slow coordinate is nearly flat inside a state, so the bias acts on its
# smooth approximation. PLUMED would read that from plumed.dat; OpenMM is given its terms.
exported = json.loads((out / "coordinate" / "export.json").read_text())
grid = np.linspace(-4, 4, 300)
variable = app.BiasVariable(
    collective_variable(exported["smooth"]),
    minValue=grid[0],
    maxValue=grid[-1],
    biasWidth=exported["widths"][0],
    periodic=False,
    gridWidth=len(grid),
)
metadynamics = app.Metadynamics(
    system, [variable], TEMPERATURE, BIAS_FACTOR, HILL_HEIGHT, STEPS_PER_PS
)
simulation = start_simulation(seed=2)
biased_steps = options.biased * STEPS_PER_PS
metadynamics.step(simulation, biased_steps // 4)  # no frames are saved while the wells fill
simulation.reporters.append(app.XTCReporter(str(out / "biased.xtc"), STEPS_PER_PS))
metadynamics.step(simulation, biased_steps)

# 4. Weight each frame by exp(V / kT). The final bias V is -(1 - 1 / BIAS_FACTOR) times the free
# energy at the frame's value of the coordinate.
biased_run = read(out / "biased.xtc", topology_file)
frames = coordinates.axes.new_tensor(biased_run.runs[0])  # in the module's precision
coordinate_values = coordinates.smooth(frames)[:, 0].numpy()
thermal_energy = unit.MOLAR_GAS_CONSTANT_R * TEMPERATURE * unit.kelvin
free_energy = metadynamics.getFreeEnergy() / thermal_energy  # on the grid, in kT
log_weights = -np.interp(coordinate_values, grid, free_energy) * (1 - 1 / BIAS_FACTOR)
weights = np.exp(log_weights - log_weights.max())

# 5. Analyse the weighted frames. Their time order is not used: rates are predicted from the free
# energy and the diffusion tensor Γ, and the short run calibrates them.
biased_analysis = analyze(
    biased_run, weights=weights, calibration=short_run, surfaces=["Ala2 phi, Ala2 psi"]
)
biased_analysis.save(out / "result", overwrite=True)
pdg.plot.report(biased_analysis, out / "result" / "report.html")
summary = biased_analysis.summary
print("Biased run:", *summary["findings"], *summary["warnings"], sep="\n- ")
