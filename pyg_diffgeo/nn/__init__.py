"""Layers for GNN models, and the back-bones of learned cometrics."""

from pyg_diffgeo.nn.carre_du_champ import CarreDuChamp
from pyg_diffgeo.nn.cdc_conv import CDCConv
from pyg_diffgeo.nn.cdc_net import CDCNet
from pyg_diffgeo.nn.dynamic_cdc_conv import DynamicCDCConv
from pyg_diffgeo.nn.grad_div_conv import GradDivConv
from pyg_diffgeo.nn.heat_conv import HeatConv
from pyg_diffgeo.nn.molecular_gnn import MolecularGNN
from pyg_diffgeo.nn.residual_mlp import ResidualMLP
from pyg_diffgeo.nn.stiffness_gnn import StiffnessGNN
from pyg_diffgeo.nn.unet import UNet

__all__ = [
    "CDCConv",
    "CDCNet",
    "CarreDuChamp",
    "DynamicCDCConv",
    "GradDivConv",
    "HeatConv",
    "MolecularGNN",
    "ResidualMLP",
    "StiffnessGNN",
    "UNet",
]
