"""Compares analyses of one molecule, or of its mutants and homologues, on shared states."""

from pyg_diffgeo.molecules.comparing.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
