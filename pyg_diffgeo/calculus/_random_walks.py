"""The ``MarkovKernel`` of a space whose lengths do not come from Euclidean neighbours."""

import torch
from scipy import sparse

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.cloud.charts import Charts
from pyg_diffgeo.cloud.space import Space
from pyg_diffgeo.kernel import MarkovKernel

_DECAY = 2  # the Gaussian's exponent at the farthest neighbour


def in_learned_metric(space: Space, charts: Charts, laplacian: Laplacian) -> MarkovKernel:
    """A Gaussian kernel on the charts' neighbours, with lengths measured in their metric."""
    squared_length = charts.lengths.square()
    weight = (-_DECAY * squared_length / squared_length.amax(1, keepdim=True)).softmax(1)
    time = (weight * squared_length).sum(1) / (2 * charts.dimension)  # so that tr Γ = dim
    source = space.to_rows(space.first[charts.patches.neighbors]).flatten()
    target = torch.arange(len(source)).to(source) // weight.shape[1]
    return MarkovKernel(
        space.pos,
        torch.stack([source, target]),
        space.to_rows(weight).flatten(),
        space.to_rows(time),
        space.shared(laplacian.mass / laplacian.mass.sum()),
    )


def of_laplacian(space: Space, laplacian: Laplacian) -> MarkovKernel:
    """The random walk on a Laplacian's conductances. An unused vertex steps as its nearest."""
    degree = laplacian.stiffness.diagonal()
    degree = degree + (degree == 0)  # an isolated node gets a loop
    conductances = (sparse.diags(degree) - laplacian.stiffness).tocsr()
    steps = conductances[space.index.numpy()].tocoo()  # one row for each of the user's points
    edges = torch.stack([space.first[steps.col], torch.from_numpy(steps.row).long()])
    return MarkovKernel(
        space.pos,
        space.cast(edges),
        space.cast(steps.data / degree[space.index[steps.row].numpy()]),
        space.to_rows(laplacian.mass / degree),
        space.shared(laplacian.mass / laplacian.mass.sum()),
    )
