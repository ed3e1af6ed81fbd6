"""Slow processes and their implied timescales, by the variational approach.

``variational`` solves the eigenproblem at one lag. ``sampling`` decides which of its processes the
runs show often enough to have a timescale. ``lag_scan`` repeats both at longer lags until the
timescales stop growing. ``results`` holds what they find.
"""

from pyg_diffgeo.kinetics.timescales.lag_scan import least_lifetime, measured_processes
from pyg_diffgeo.kinetics.timescales.results import ImpliedTimescales, SlowProcesses
from pyg_diffgeo.kinetics.timescales.sampling import LEAST_REPEATS
from pyg_diffgeo.kinetics.timescales.variational import predicted_processes, searched_eigenvectors

__all__ = [
    "LEAST_REPEATS",
    "ImpliedTimescales",
    "SlowProcesses",
    "least_lifetime",
    "measured_processes",
    "predicted_processes",
    "searched_eigenvectors",
]
