"""Layers for GNN models, and the back-bones of learned cometrics."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_diffgeo.nn.carre_du_champ import CarreDuChamp as CarreDuChamp
    from pyg_diffgeo.nn.cdc_conv import CDCConv as CDCConv
    from pyg_diffgeo.nn.cdc_net import CDCNet as CDCNet
    from pyg_diffgeo.nn.cloud_gnn import CloudGNN as CloudGNN
    from pyg_diffgeo.nn.div_curl import DivCurl as DivCurl
    from pyg_diffgeo.nn.dynamic_cdc_conv import DynamicCDCConv as DynamicCDCConv
    from pyg_diffgeo.nn.form_diffusion import FormDiffusion as FormDiffusion
    from pyg_diffgeo.nn.grad_div_conv import GradDivConv as GradDivConv
    from pyg_diffgeo.nn.gradient_features import GradientFeatures as GradientFeatures
    from pyg_diffgeo.nn.heat_conv import HeatConv as HeatConv
    from pyg_diffgeo.nn.heat_diffusion import HeatDiffusion as HeatDiffusion
    from pyg_diffgeo.nn.hodge_conv import HodgeConv as HodgeConv
    from pyg_diffgeo.nn.molecular_gnn import MolecularGNN as MolecularGNN
    from pyg_diffgeo.nn.operator_net import OperatorNet as OperatorNet
    from pyg_diffgeo.nn.operators import Operators as Operators
    from pyg_diffgeo.nn.residual_mlp import ResidualMLP as ResidualMLP
    from pyg_diffgeo.nn.stiffness_gnn import StiffnessGNN as StiffnessGNN
    from pyg_diffgeo.nn.unet import UNet as UNet
    from pyg_diffgeo.nn.wave_step import WaveStep as WaveStep

# Each loads on first use, since the back-bones do without PyG, which takes seconds to import.
_HOMES = {
    "CarreDuChamp": "carre_du_champ",
    "CDCConv": "cdc_conv",
    "CDCNet": "cdc_net",
    "CloudGNN": "cloud_gnn",
    "DivCurl": "div_curl",
    "DynamicCDCConv": "dynamic_cdc_conv",
    "FormDiffusion": "form_diffusion",
    "GradDivConv": "grad_div_conv",
    "GradientFeatures": "gradient_features",
    "HeatConv": "heat_conv",
    "HeatDiffusion": "heat_diffusion",
    "HodgeConv": "hodge_conv",
    "MolecularGNN": "molecular_gnn",
    "OperatorNet": "operator_net",
    "Operators": "operators",
    "ResidualMLP": "residual_mlp",
    "StiffnessGNN": "stiffness_gnn",
    "UNet": "unet",
    "WaveStep": "wave_step",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
