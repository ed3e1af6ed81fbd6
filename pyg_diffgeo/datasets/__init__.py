"""Data with known answers, and the bundled trajectory."""

from pyg_diffgeo.datasets._bundled import alanine_dipeptide

__all__ = ["alanine_dipeptide"]
