"""A learned cometric that reads the point cloud about each query, and so serves unseen clouds."""

import copy
from dataclasses import dataclass

from torch import Tensor

from pyg_diffgeo._inputs import Array, as_points
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.learn.model.cometric import LearnedCometric
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.series.spacing import spaced

LEAST_POINTS = 8
_CHUNK_QUERIES = 1024

# A cloud's noise level is a share of the median distance to a point's k-th neighbour, so that the
# noise reaches several points.
_NOISE_SHARE = 0.7
_SPACING_NEIGHBORS = 12  # that k
_SPACING_PROBES = 500  # points at which the distance is measured


@dataclass(frozen=True)
class Cloud:
    """A point cloud ``[N, D]``, and the diffusion time that suits its spacing."""

    pos: Tensor
    t: float

    @classmethod
    def of(cls, pos: Tensor, name: str) -> "Cloud":
        """Choose the time for these points. ``name`` is what an error calls them."""
        distinct = pos.detach().unique(dim=0)
        if len(distinct) < LEAST_POINTS:
            raise InputError(
                f"{name} has {len(distinct)} distinct points, and needs {LEAST_POINTS}."
            )
        probes = distinct[spaced(len(distinct), _SPACING_PROBES)]
        steps, _ = cls(distinct, t=0.0).steps(probes, _SPACING_NEIGHBORS)
        sigma = float(_NOISE_SHARE * steps.norm(dim=2).amax(1).median())
        return cls(pos, t=sigma**2 / 2)

    def steps(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Return the steps ``[M, k, D]`` to each query's k nearest points, and their indices."""
        neighbors = knn_graph(self.pos, k, query=queries)[0].view(len(queries), -1)
        return self.pos[neighbors] - queries[:, None], neighbors


class CloudCometric(LearnedCometric):
    """A model whose backbone takes the steps from a query to its neighbours, like ``CloudGNN``."""

    _cloud: Cloud | None = None

    def for_cloud(self, pos: Array) -> LearnedCometric:
        model = copy.copy(self)
        model._cloud = Cloud.of(as_points(pos, "pos", self.shape[0]).to(self.rate.device), "pos")
        if self.info["clouds"] == "own times":
            scale = model._cloud.t / self.info["t"]
            t_range = [scale * t for t in self.info["t_range"]]
            model.info = self.info | {"t": model._cloud.t, "t_range": t_range}
        return model

    def _evaluate(self, x: Tensor, t: float | None) -> tuple[Cometric, Tensor]:
        if self._cloud is None:
            raise InputError("This model reads a cloud. Use model.for_cloud(pos).cometric(x).")
        sigma = (2 * self._times(x, t)[:, None]).sqrt()  # type: ignore[index]
        steps = self._cloud.steps(x, self.backbone.options["k"])[0]  # type: ignore[index, arg-type]
        gamma, shift = self.backbone((steps / sigma[:, None]).to(next(self.parameters())))
        return gamma, sigma * shift

    def _chunk_rows(self) -> int:
        return _CHUNK_QUERIES
