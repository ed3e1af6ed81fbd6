"""Training a network to predict the cometric Γ.

Intrinsic geometry matching (IGM) learns it from the time steps of a system, and Riemannian metric
matching (RMM) from points with no time order.
"""

from pyg_diffgeo.learn.fitting import fit_igm, fit_rmm
from pyg_diffgeo.learn.losses import IGMLoss, RMMLoss
from pyg_diffgeo.learn.model import LearnedCometric, load

__all__ = ["IGMLoss", "LearnedCometric", "RMMLoss", "fit_igm", "fit_rmm", "load"]
