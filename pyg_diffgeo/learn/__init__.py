"""Γ learned by a network."""

from pyg_diffgeo.learn.fitting import fit_igm
from pyg_diffgeo.learn.model import LearnedCometric, load

__all__ = ["LearnedCometric", "fit_igm", "load"]
