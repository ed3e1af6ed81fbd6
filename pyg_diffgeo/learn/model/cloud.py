"""The model that reads the cloud about each query, and so serves unseen clouds."""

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
_NEIGHBOR, _PROBES = 12, 500
_CHUNK_QUERIES = 1024
_SHARE = 0.7  # of the distance to that neighbour: the noise must reach several points


@dataclass(frozen=True)
class Cloud:
    """Its points, and the diffusion time that suits their spacing."""

    pos: Tensor
    t: float

    @classmethod
    def of(cls, pos: Tensor, name: str) -> "Cloud":
        distinct = pos.detach().unique(dim=0)
        if len(distinct) < LEAST_POINTS:
            raise InputError(
                f"{name} has {len(distinct)} distinct points, and needs {LEAST_POINTS}."
            )
        steps = cls(distinct, 0.0).steps(distinct[spaced(len(distinct), _PROBES)], _NEIGHBOR)[0]
        return cls(pos, float(_SHARE * steps.norm(dim=2).amax(1).median()) ** 2 / 2)

    def steps(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """To the k nearest points ``[M, k, D]``, and those points' numbers."""
        table = knn_graph(self.pos, k, query=queries)[0].view(len(queries), -1)
        return self.pos[table] - queries[:, None], table


class CloudCometric(LearnedCometric):
    """Its back-bone takes the steps from each query to its neighbours, as a ``CloudGNN`` does."""

    _cloud: Cloud | None = None

    def for_cloud(self, pos: Array) -> LearnedCometric:
        other = copy.copy(self)
        other._cloud = Cloud.of(as_points(pos, "pos", self.shape[0]).to(self.rate.device), "pos")
        if self.info["clouds"] == "own times":
            scale = other._cloud.t / self.info["t"]
            t_range = [scale * t for t in self.info["t_range"]]
            other.info = self.info | {"t": other._cloud.t, "t_range": t_range}
        return other

    def _at(self, x: Tensor, t: float | None) -> tuple[Cometric, Tensor]:
        if self._cloud is None:
            raise InputError("This model reads a cloud. Use model.for_cloud(pos).cometric(x).")
        sigma = (2 * self._times(x, t)[:, None]).sqrt()  # type: ignore[index]
        steps = self._cloud.steps(x, self.backbone.options["k"])[0]  # type: ignore[index, arg-type]
        gamma, shift = self.backbone((steps / sigma[:, None]).to(next(self.parameters())))
        return gamma, sigma * shift

    def _chunk_rows(self) -> int:
        return _CHUNK_QUERIES
