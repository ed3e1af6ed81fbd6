"""Γ at a set of points, the interface of everything that provides it, and paths in its metric."""

from pyg_diffgeo.metric.cometric import Cometric, CometricField
from pyg_diffgeo.metric.fields import (
    descend,
    geodesic,
    interpolate,
    intrinsic_gradient,
    pushforward,
)

__all__ = [
    "Cometric",
    "CometricField",
    "descend",
    "geodesic",
    "interpolate",
    "intrinsic_gradient",
    "pushforward",
]
