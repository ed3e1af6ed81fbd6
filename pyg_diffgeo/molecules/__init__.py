"""Reading trajectories, and analysing them with a learned geometry."""

from pyg_diffgeo.datasets._molecule import Molecule
from pyg_diffgeo.molecules._motion import dihedrals, distances, motion
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.molecules.dataset import TrajectoryDataset
from pyg_diffgeo.molecules.pipeline import analyze, train
from pyg_diffgeo.molecules.reading import Trajectory, read
from pyg_diffgeo.molecules.writers import write_nmd, write_pdb

__all__ = [
    "Analysis",
    "Molecule",
    "Trajectory",
    "TrajectoryDataset",
    "analyze",
    "dihedrals",
    "distances",
    "motion",
    "read",
    "train",
    "write_nmd",
    "write_pdb",
]
