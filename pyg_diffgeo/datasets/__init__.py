"""Data with known answers, and the bundled trajectory."""

from pyg_diffgeo.datasets._bundled import alanine_dipeptide
from pyg_diffgeo.datasets.shapes import Shape, cube, flat_torus, sphere, sphere_with_tail, torus

__all__ = [
    "Shape",
    "alanine_dipeptide",
    "cube",
    "flat_torus",
    "sphere",
    "sphere_with_tail",
    "torus",
]
