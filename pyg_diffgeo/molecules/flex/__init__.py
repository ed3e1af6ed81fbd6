"""How a molecule moves, predicted from one structure."""

from pyg_diffgeo.molecules.flex.prediction import LAG, flexibility
from pyg_diffgeo.molecules.flex.result import Flexibility

__all__ = ["LAG", "Flexibility", "flexibility"]
