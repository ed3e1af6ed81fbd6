"""Restoring valid geometry: bonds, angles, handedness, planar groups and contacts."""

from pyg_diffgeo.structure.repair.minimiser import attainable, repair, strain, strain_notes
from pyg_diffgeo.structure.repair.restraints import Restraints, TorsionRestraints

__all__ = ["Restraints", "TorsionRestraints", "attainable", "repair", "strain", "strain_notes"]
