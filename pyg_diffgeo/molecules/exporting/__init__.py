"""Exports slow coordinates as collective variables, for PLUMED and as TorchScript."""

from pyg_diffgeo.molecules.exporting.folder import export

__all__ = ["export"]
