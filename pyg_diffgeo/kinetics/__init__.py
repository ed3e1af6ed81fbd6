"""Timescales, metastable states and rates of any time series. Nothing here knows a molecule.

``estimate`` reduces the features by time-lagged independent component analysis (TICA), and covers
them with soft microstates. It finds the slow processes in that basis, cuts the frames into states
at free-energy barriers, and gets the rates between those from transition path theory.
"""

from pyg_diffgeo.kinetics.estimator import estimate
from pyg_diffgeo.kinetics.model import KineticModel

__all__ = ["KineticModel", "estimate"]
