"""Layers for GNN models, and the back-bones of learned cometrics."""

from pyg_diffgeo.nn.carre_du_champ import CarreDuChamp
from pyg_diffgeo.nn.cdc_conv import CDCConv
from pyg_diffgeo.nn.cdc_net import CDCNet
from pyg_diffgeo.nn.cloud_gnn import CloudGNN
from pyg_diffgeo.nn.div_curl import DivCurl
from pyg_diffgeo.nn.dynamic_cdc_conv import DynamicCDCConv
from pyg_diffgeo.nn.form_diffusion import FormDiffusion
from pyg_diffgeo.nn.grad_div_conv import GradDivConv
from pyg_diffgeo.nn.gradient_features import GradientFeatures
from pyg_diffgeo.nn.heat_conv import HeatConv
from pyg_diffgeo.nn.heat_diffusion import HeatDiffusion
from pyg_diffgeo.nn.hodge_conv import HodgeConv
from pyg_diffgeo.nn.molecular_gnn import MolecularGNN
from pyg_diffgeo.nn.operator_net import OperatorNet
from pyg_diffgeo.nn.operators import Operators
from pyg_diffgeo.nn.residual_mlp import ResidualMLP
from pyg_diffgeo.nn.stiffness_gnn import StiffnessGNN
from pyg_diffgeo.nn.unet import UNet
from pyg_diffgeo.nn.wave_step import WaveStep

__all__ = [
    "CDCConv",
    "CDCNet",
    "CarreDuChamp",
    "CloudGNN",
    "DivCurl",
    "DynamicCDCConv",
    "FormDiffusion",
    "GradDivConv",
    "GradientFeatures",
    "HeatConv",
    "HeatDiffusion",
    "HodgeConv",
    "MolecularGNN",
    "OperatorNet",
    "Operators",
    "ResidualMLP",
    "StiffnessGNN",
    "UNet",
    "WaveStep",
]
