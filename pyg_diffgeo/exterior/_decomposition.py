"""The gradient part of a vector field, by a Poisson solve on the points."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.calculus.laplacian import Laplacian


def potential(derivatives: Derivatives, laplacian: Laplacian, field: Tensor) -> Tensor:
    """The function with mean 0 whose differences best match the field's ``[n, d]`` along edges."""
    charts, edges = derivatives.charts, sparse.triu(-laplacian.stiffness, 1).tocoo()
    i, j = torch.from_numpy(edges.row).long(), torch.from_numpy(edges.col).long()
    covector = torch.einsum("nd,nrd->nr", field, charts.coframes)
    along = ((covector[i] + covector[j]) * (charts.points[j] - charts.points[i])).sum(1) / 2
    flux, zeros = torch.from_numpy(edges.data) * along, field.new_zeros(len(field))
    solver = laplacian.grounded(laplacian.stiffness, np.arange(len(field)))
    function = solver(zeros.index_add(0, j, flux).index_add(0, i, -flux))
    part, mass = torch.from_numpy(laplacian.components), torch.from_numpy(laplacian.mass)
    total, volume = (zeros.index_add(0, part, x)[part] for x in (mass * function, mass))
    return function - total / volume
