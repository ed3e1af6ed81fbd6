"""Weights of the frames of biased runs: from a column, from a bias, or by joining windows."""

from pyg_diffgeo.molecules.reweighting.reading import read_weights
from pyg_diffgeo.molecules.reweighting.weights import Weights

__all__ = ["Weights", "read_weights"]
