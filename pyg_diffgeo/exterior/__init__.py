"""Differential forms and topology, behind ``pyg_diffgeo.Geometry``."""

from pyg_diffgeo.exterior.form import Form

__all__ = ["Form"]
