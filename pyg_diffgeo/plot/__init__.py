"""Plotly figures and the HTML report. They draw results and compute none."""

from pyg_diffgeo.plot._molecule import molecule
from pyg_diffgeo.plot._report import report

__all__ = ["molecule", "report"]
