"""The cometric Γ (the inverse of a Riemannian metric), and gradients and paths that follow from it.

A ``Cometric`` holds Γ at a set of points. A ``CometricField`` is anything that can evaluate it.
"""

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
