"""Restoring valid geometry: bonds, angles, handedness, planar groups and contacts."""

from pyg_diffgeo.structure.repair.minimiser import repair, warn_of_strain
from pyg_diffgeo.structure.repair.restraints import Restraints, Torsions

__all__ = ["Restraints", "Torsions", "repair", "warn_of_strain"]
