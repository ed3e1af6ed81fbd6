"""Several analyses of one molecule, its mutants or its like, on shared states."""

from pyg_diffgeo.molecules.comparing.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
