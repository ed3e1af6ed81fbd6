"""Reading trajectories, and analysing them with a learned geometry."""

from pyg_diffgeo.datasets._molecule import Molecule
from pyg_diffgeo.molecules.analysis import Analysis, analyze
from pyg_diffgeo.molecules.dataset import TrajectoryDataset
from pyg_diffgeo.molecules.reading import Trajectory, read

__all__ = ["Analysis", "Molecule", "Trajectory", "TrajectoryDataset", "analyze", "read"]
