"""Synthetic point clouds and diffusions with exact answers, and runs of alanine dipeptide."""

from pyg_diffgeo.datasets._bundled import alanine_dipeptide
from pyg_diffgeo.datasets.processes import Process, brownian_torus, muller_brown
from pyg_diffgeo.datasets.shapes import Shape, cube, flat_torus, sphere, sphere_with_tail, torus

__all__ = [
    "Process",
    "Shape",
    "alanine_dipeptide",
    "brownian_torus",
    "cube",
    "flat_torus",
    "muller_brown",
    "sphere",
    "sphere_with_tail",
    "torus",
]
