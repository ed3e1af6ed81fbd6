"""Timescales, metastable states and rates of any time series. Nothing here knows a molecule."""

from pyg_diffgeo.kinetics.estimator import estimate
from pyg_diffgeo.kinetics.model import KineticModel

__all__ = ["KineticModel", "estimate"]
