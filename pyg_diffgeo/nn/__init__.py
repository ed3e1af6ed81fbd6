"""Layers for graph neural networks (GNNs), and the backbone networks of learned cometrics."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_diffgeo.nn.backbones.cloud_gnn import CloudGNN as CloudGNN
    from pyg_diffgeo.nn.backbones.molecular_gnn import MolecularGNN as MolecularGNN
    from pyg_diffgeo.nn.backbones.residual_mlp import ResidualMLP as ResidualMLP
    from pyg_diffgeo.nn.backbones.stiffness_gnn import StiffnessGNN as StiffnessGNN
    from pyg_diffgeo.nn.backbones.unet import UNet as UNet
    from pyg_diffgeo.nn.conv.carre_du_champ import CarreDuChamp as CarreDuChamp
    from pyg_diffgeo.nn.conv.cdc_conv import CDCConv as CDCConv
    from pyg_diffgeo.nn.conv.cdc_net import CDCNet as CDCNet
    from pyg_diffgeo.nn.conv.dynamic_cdc_conv import DynamicCDCConv as DynamicCDCConv
    from pyg_diffgeo.nn.conv.grad_div_conv import GradDivConv as GradDivConv
    from pyg_diffgeo.nn.conv.heat_conv import HeatConv as HeatConv
    from pyg_diffgeo.nn.spectral.div_curl import DivCurl as DivCurl
    from pyg_diffgeo.nn.spectral.form_diffusion import FormDiffusion as FormDiffusion
    from pyg_diffgeo.nn.spectral.gradient_features import GradientFeatures as GradientFeatures
    from pyg_diffgeo.nn.spectral.heat_diffusion import HeatDiffusion as HeatDiffusion
    from pyg_diffgeo.nn.spectral.hodge_conv import HodgeConv as HodgeConv
    from pyg_diffgeo.nn.spectral.operator_net import OperatorNet as OperatorNet
    from pyg_diffgeo.nn.spectral.operators import Operators as Operators
    from pyg_diffgeo.nn.spectral.wave_step import WaveStep as WaveStep

# The module of each public class. It is imported on first use, because the backbones do not need
# PyTorch Geometric (PyG), which takes seconds to import.
_HOMES = {
    "CarreDuChamp": "conv.carre_du_champ",
    "CDCConv": "conv.cdc_conv",
    "CDCNet": "conv.cdc_net",
    "CloudGNN": "backbones.cloud_gnn",
    "DivCurl": "spectral.div_curl",
    "DynamicCDCConv": "conv.dynamic_cdc_conv",
    "FormDiffusion": "spectral.form_diffusion",
    "GradDivConv": "conv.grad_div_conv",
    "GradientFeatures": "spectral.gradient_features",
    "HeatConv": "conv.heat_conv",
    "HeatDiffusion": "spectral.heat_diffusion",
    "HodgeConv": "spectral.hodge_conv",
    "MolecularGNN": "backbones.molecular_gnn",
    "OperatorNet": "spectral.operator_net",
    "Operators": "spectral.operators",
    "ResidualMLP": "backbones.residual_mlp",
    "StiffnessGNN": "backbones.stiffness_gnn",
    "UNet": "backbones.unet",
    "WaveStep": "spectral.wave_step",
}
__all__ = sorted(_HOMES)


class _ReleasedPath(ModuleType):
    """Keeps an import such as ``from pyg_diffgeo.nn.cdc_conv import CDCConv`` working."""

    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return __getattr__(name)


def _register_released_paths() -> None:
    """Make each layer's module importable directly under ``nn``, where it was first released."""
    for home in _HOMES.values():
        stem = home.partition(".")[2]
        module = _ReleasedPath(f"{__name__}.{stem}")
        sys.modules[module.__name__] = module
        globals()[stem] = module


_register_released_paths()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
