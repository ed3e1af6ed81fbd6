"""Transforms for PyG datasets. ``docs/transforms.md`` lists the attributes that each one sets."""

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
