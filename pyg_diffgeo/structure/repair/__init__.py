"""Restoring valid geometry: bonds, angles, handedness, planar groups and contacts."""

from pyg_diffgeo.structure.repair.minimiser import repair, strain, strain_notes
from pyg_diffgeo.structure.repair.restraints import Restraints, Torsions

__all__ = ["Restraints", "Torsions", "repair", "strain", "strain_notes"]
