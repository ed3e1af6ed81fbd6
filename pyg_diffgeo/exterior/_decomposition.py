"""The gradient part of a vector field's Hodge decomposition, by a Poisson solve on the points."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts


def scalar_potential(charts: Charts, laplacian: Laplacian, field: Tensor) -> Tensor:
    """The function ``[n]`` whose gradient is closest to a field with components ``[n, d]``.

    Its differences along the Laplacian's edges are fitted to the field's line integrals, by least
    squares with the conductances as weights. Its mean is 0 on each connected component.
    """
    edges = sparse.triu(-laplacian.stiffness, 1).tocoo()
    i = torch.from_numpy(edges.row).long()
    j = torch.from_numpy(edges.col).long()
    covector = torch.einsum("nd,nrd->nr", field, charts.coframes)
    integrals = ((covector[i] + covector[j]) * (charts.points[j] - charts.points[i])).sum(1) / 2
    flux = torch.from_numpy(edges.data) * integrals

    zeros = field.new_zeros(len(field))
    solver = laplacian.grounded(laplacian.stiffness, np.arange(len(field)))
    potential = solver(zeros.index_add(0, j, flux).index_add(0, i, -flux))

    component = torch.from_numpy(laplacian.components)
    mass = torch.from_numpy(laplacian.mass)
    total = zeros.index_add(0, component, mass * potential)[component]
    volume = zeros.index_add(0, component, mass)[component]
    return potential - total / volume
