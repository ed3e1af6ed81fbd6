"""Reading trajectories as whole molecules in Å, in runs of evenly spaced frames."""

from pyg_diffgeo.io.trajectories.reading import names_its_atoms, read, read_start
from pyg_diffgeo.io.trajectories.trajectory import Trajectory

__all__ = ["Trajectory", "names_its_atoms", "read", "read_start"]
