"""Plotly figures and the HTML report. They draw results and compute none."""

from pyg_diffgeo.plot._fields import animation, curves, ellipses, scalar, vectors
from pyg_diffgeo.plot._forms import form
from pyg_diffgeo.plot._molecule import molecule
from pyg_diffgeo.plot._topology import topology
from pyg_diffgeo.plot.reports import report

__all__ = [
    "animation",
    "curves",
    "ellipses",
    "form",
    "molecule",
    "report",
    "scalar",
    "topology",
    "vectors",
]
