"""Slow coordinates for a simulation engine."""

from pyg_diffgeo.molecules.exporting.folder import export

__all__ = ["export"]
