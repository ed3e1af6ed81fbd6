"""Γ at a set of points, and the interface of everything that provides it."""

from pyg_diffgeo.metric.cometric import Cometric, CometricField

__all__ = ["Cometric", "CometricField"]
