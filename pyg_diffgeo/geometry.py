"""A space to do calculus on, made from points or from a graph."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from scipy import sparse
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_count, as_points
from pyg_diffgeo.calculus import _charts, _graphs, _learned, _space
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.exterior._exterior import Exterior
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.metric import CometricField

_MOST_FORM_POINTS = 100_000  # forms and topology of a larger cloud are computed on a sample


class _Recipe(NamedTuple):
    """What the user said about the points."""

    dim: int | None
    k: int | None = None
    field: CometricField | None = None
    graph: sparse.csr_matrix | None = None
    weighted: bool = False


class Geometry(Exterior):
    """Calculus, curvature, PDEs and topology on a point cloud or a graph with coordinates.

    Make one with :meth:`from_points`, :meth:`from_data` or :meth:`from_networkx`. Operators are
    built on first use and kept. Functions are tensors ``[N, ...]`` and vector fields
    ``[N, ..., D]``. Results are differentiable in those, and have their precision and device; the
    work itself is done in float64 on the CPU.

    Example:
        >>> from pyg_diffgeo.datasets import sphere
        >>> Geometry.from_points(sphere(2000).pos).eigenpairs(5)[0].round()
        tensor([0., 2., 2., 2., 6.])
    """

    def __init__(self, space: _space.Space, recipe: _Recipe | None = None) -> None:
        if not isinstance(recipe, _Recipe):
            raise InputError("Make a Geometry with Geometry.from_points(pos).")
        if not bool(space.points.any()):
            raise InputError("pos holds only one distinct point. A geometry needs at least two.")
        rank = space.points.shape[1]
        dim = None if recipe.dim is None else as_count(recipe.dim, "dim", most=rank)
        k = None if recipe.k is None else as_count(recipe.k, "k", least=(dim or 1) + 2)
        self._space, self._weighted = space, recipe.weighted
        self._recipe = recipe._replace(dim=dim, k=k)

    @classmethod
    def from_points(
        cls,
        pos: Array,
        *,
        dim: int | None = None,
        k: int | None = None,
        cometric: CometricField | None = None,
    ) -> Geometry:
        """The geometry of a cloud, whatever its density. Repeated points count once.

        Args:
            pos: the points, ``[N, D]``.
            dim: the dimension of the space; by default it is estimated at each point.
            k: neighbours per point; by default 32 for curves and surfaces, and more above.
            cometric: measure lengths by this Γ, such as a trained model, and not by the
                coordinates. Curvature and Hessians are then not available.
        """
        if cometric is not None and not isinstance(cometric, CometricField):
            raise InputError("cometric must have a method cometric(x), as models and kernels do.")
        return cls(_space.Space.of(as_points(pos, "pos")), _Recipe(dim, k, cometric))

    @classmethod
    def from_data(cls, data: Any, *, dim: int | None = None) -> Geometry:
        """The geometry of a PyG ``Data`` with ``pos``. If it has edges, diffusion keeps to them.

        An ``edge_weight`` is a conductance: it says how a node's diffusion is shared among its
        edges, and the coordinates set the speed. Without weights they come from the coordinates.
        """
        pos, graph, weighted = _graphs.read_data(data)
        return cls(
            _space.Space.of(pos, graph is None), _Recipe(dim, graph=graph, weighted=weighted)
        )

    @classmethod
    def from_networkx(
        cls, graph: Any, pos: Any = "pos", weight: str | None = "weight", *, dim: int | None = None
    ) -> Geometry:
        """The geometry of a networkx graph, as in :meth:`from_data`; row i is the i-th node.

        ``pos`` is the name of a node attribute, a dictionary by node, or an array. ``weight``
        names the edge attribute that holds conductances.
        """
        points, edges, weighted = _graphs.read_networkx(graph, pos, weight)
        return cls(_space.Space.of(points, False), _Recipe(dim, graph=edges, weighted=weighted))

    @property
    def pos(self) -> Tensor:
        """The points, ``[N, D]``."""
        return self._space.pos

    @functools.cached_property
    def kernel(self) -> MarkovKernel:
        """The automatic kNN kernel of the points, whose ``gamma`` is the raw, uncorrected Γ."""
        return MarkovKernel.from_points(self.pos, self._recipe.k)

    @functools.cached_property
    def _charts(self) -> _charts.Charts:
        dim, k, field, graph, _ = self._recipe
        if graph is not None:
            return _charts.from_graph(self._space.points, graph, dim)
        if field is not None:
            return _learned.from_field(self._space, field, dim, k)
        return _charts.from_points(self._space.points, dim, k)

    @functools.cached_property
    def _host(self) -> Geometry:
        if len(self._space.points) <= _MOST_FORM_POINTS or self._recipe.graph is not None:
            return self
        return Geometry(self._space.thinned(_MOST_FORM_POINTS), self._recipe)

    def __repr__(self) -> str:
        return f"Geometry(pos={list(self.pos.shape)})"
