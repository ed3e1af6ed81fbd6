"""One cloud, as a ``CloudGNN`` reads it."""

from dataclasses import dataclass

from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.series.spacing import spaced

LEAST_POINTS = 8
_NEIGHBOR, _PROBES = 12, 500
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
