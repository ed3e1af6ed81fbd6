"""Layers for GNN models, and the back-bones of learned cometrics."""

from pyg_diffgeo.nn.carre_du_champ import CarreDuChamp
from pyg_diffgeo.nn.molecular_gnn import MolecularGNN
from pyg_diffgeo.nn.residual_mlp import ResidualMLP

__all__ = ["CarreDuChamp", "MolecularGNN", "ResidualMLP"]
