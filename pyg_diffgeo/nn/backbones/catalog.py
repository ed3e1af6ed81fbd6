"""The backbone classes by name, from which a saved model's network is built again."""

from torch import nn

from pyg_diffgeo.nn.backbones.cloud_gnn import CloudGNN
from pyg_diffgeo.nn.backbones.molecular_gnn import MolecularGNN
from pyg_diffgeo.nn.backbones.protein_gnn import ProteinGNN
from pyg_diffgeo.nn.backbones.residual_mlp import ResidualMLP
from pyg_diffgeo.nn.backbones.stiffness_gnn import StiffnessGNN
from pyg_diffgeo.nn.backbones.unet import UNet

BACKBONES: dict[str, type[nn.Module]] = {
    kind.__name__: kind
    for kind in (CloudGNN, MolecularGNN, ProteinGNN, ResidualMLP, StiffnessGNN, UNet)
}
