"""Reading trajectories, and analysing them with a learned geometry."""

from typing import TYPE_CHECKING, Any

from pyg_diffgeo.io.trajectories import Trajectory, read
from pyg_diffgeo.io.viewers import write_nmd, write_pdb
from pyg_diffgeo.learn.model import encoder, pretrained
from pyg_diffgeo.molecules._motion import motion
from pyg_diffgeo.molecules.analysis import Analysis
from pyg_diffgeo.molecules.comparing import compare
from pyg_diffgeo.molecules.exporting import export
from pyg_diffgeo.molecules.flex import flexibility
from pyg_diffgeo.molecules.morphing import morph
from pyg_diffgeo.molecules.pipeline import analyze, train
from pyg_diffgeo.molecules.reweighting import read_weights
from pyg_diffgeo.molecules.slow.coordinates import slow_coordinates
from pyg_diffgeo.structure.coordinates import dihedrals, distances
from pyg_diffgeo.structure.molecule import Molecule

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.dataset import TrajectoryDataset

__all__ = [
    "Analysis",
    "Molecule",
    "Trajectory",
    "TrajectoryDataset",
    "analyze",
    "compare",
    "dihedrals",
    "distances",
    "encoder",
    "export",
    "flexibility",
    "morph",
    "motion",
    "pretrained",
    "read",
    "read_weights",
    "slow_coordinates",
    "train",
    "write_nmd",
    "write_pdb",
]


def __getattr__(name: str) -> Any:
    """The dataset loads on first use, since it alone needs PyG."""
    if name != "TrajectoryDataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pyg_diffgeo.molecules.dataset import TrajectoryDataset

    return TrajectoryDataset


def __dir__() -> list[str]:
    return __all__
