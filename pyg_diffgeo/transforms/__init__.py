"""PyG transforms that add the features and operators of diffusion geometry to a dataset."""

from pyg_diffgeo.transforms.diffusion_kernel import DiffusionKernel
from pyg_diffgeo.transforms.learned import AddLearnedGeometry
from pyg_diffgeo.transforms.local import AddLocalGeometry
from pyg_diffgeo.transforms.operators import AddOperators
from pyg_diffgeo.transforms.spectral import AddEigenbasis, AddHeatKernelSignature
from pyg_diffgeo.transforms.topological import (
    AddBettiNumbers,
    AddCircularCoordinates,
    AddHarmonicForms,
)

__all__ = [
    "AddBettiNumbers",
    "AddCircularCoordinates",
    "AddEigenbasis",
    "AddHarmonicForms",
    "AddHeatKernelSignature",
    "AddLearnedGeometry",
    "AddLocalGeometry",
    "AddOperators",
    "DiffusionKernel",
]
