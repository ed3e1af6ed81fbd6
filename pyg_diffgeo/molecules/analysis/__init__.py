"""The stages of a trajectory's analysis, its result, and the folder that it is saved in."""

from pyg_diffgeo.kinetics.tpt import Pathway
from pyg_diffgeo.molecules.analysis.result import Analysis, End
from pyg_diffgeo.molecules.analysis.surfaces import Surface
from pyg_diffgeo.molecules.records import TransitionPath
from pyg_diffgeo.structure.motion import Motion

__all__ = ["Analysis", "End", "Motion", "Pathway", "Surface", "TransitionPath"]
