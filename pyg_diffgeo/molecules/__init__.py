"""Reading trajectories, and analysing them with a learned geometry."""

from pyg_diffgeo.io.trajectories import Trajectory, read
from pyg_diffgeo.io.viewers import write_nmd, write_pdb
from pyg_diffgeo.learn.model import pretrained
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.molecules.comparing import compare
from pyg_diffgeo.molecules.dataset import TrajectoryDataset
from pyg_diffgeo.molecules.exporting import export
from pyg_diffgeo.molecules.flex import flexibility
from pyg_diffgeo.molecules.pipeline import analyze, train
from pyg_diffgeo.structure.coordinates import dihedrals, distances
from pyg_diffgeo.structure.molecule import Molecule

__all__ = [
    "Analysis",
    "Molecule",
    "Trajectory",
    "TrajectoryDataset",
    "analyze",
    "compare",
    "dihedrals",
    "distances",
    "export",
    "flexibility",
    "motion",
    "pretrained",
    "read",
    "train",
    "write_nmd",
    "write_pdb",
]
