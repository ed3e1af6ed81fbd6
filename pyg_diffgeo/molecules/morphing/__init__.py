"""A path of valid conformations between two structures of one protein."""

from pyg_diffgeo.molecules.morphing.result import Morph, morph

__all__ = ["Morph", "morph"]
