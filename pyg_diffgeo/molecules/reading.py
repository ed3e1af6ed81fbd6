"""Keeps a released import path. The readers are in ``pyg_diffgeo.io.trajectories``."""

from pyg_diffgeo.io.trajectories import Trajectory, read  # noqa: F401
