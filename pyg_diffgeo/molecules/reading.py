"""A released import path."""

from pyg_diffgeo.io.trajectories import Trajectory, read  # noqa: F401
