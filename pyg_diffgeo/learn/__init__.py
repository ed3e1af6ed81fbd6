"""Γ learned by a network."""

from pyg_diffgeo.learn.fitting import fit_igm, fit_rmm
from pyg_diffgeo.learn.losses import IGMLoss, RMMLoss
from pyg_diffgeo.learn.model import LearnedCometric, load

__all__ = ["IGMLoss", "LearnedCometric", "RMMLoss", "fit_igm", "fit_rmm", "load"]
