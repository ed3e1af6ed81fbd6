"""``Geometry``: calculus and topology on a point cloud, a mesh or a graph.

The class builds the space's operators, and hands most calls to one of three parts: ``Calculus``
for derivatives, spectra and curvature, ``Evolution`` for equations in time, and ``Exterior`` for
differential forms and topology. Those methods are written and documented there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from torch import Tensor

from pyg_diffgeo._inputs import Array, as_points
from pyg_diffgeo._options import as_count
from pyg_diffgeo.calculus import graphs
from pyg_diffgeo.calculus.differential import Calculus
from pyg_diffgeo.calculus.evolution import Evolution
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.cloud.space import Space
from pyg_diffgeo.errors import InputError, LimitError
from pyg_diffgeo.exterior import Form
from pyg_diffgeo.exterior.hodge import Exterior
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.metric import CometricField

_MOST_FORM_POINTS = 100_000  # forms and topology of a larger cloud are computed on a sample
_P = ParamSpec("_P")
_R = TypeVar("_R")


def _delegate(
    method: Callable[Concatenate[Any, _P], _R],
) -> Callable[Concatenate[Geometry, _P], _R]:
    """Make a method of a part a method of the geometry, with the same signature and docstring.

    The part's class names its attribute: ``Calculus.grad`` is called on ``self._calculus``.
    """
    class_name = method.__qualname__.split(".")[0]
    part = f"_{class_name.lower()}"

    @functools.wraps(method)
    def call(self: Geometry, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        return method(getattr(self, part), *args, **kwargs)

    return call


class Geometry:
    """Calculus, curvature, differential equations and topology on a cloud, a mesh or a graph.

    Make one with ``from_points``, ``from_data`` or ``from_networkx``. Operators are
    built on first use and kept. Functions are tensors ``[N, ...]`` and vector fields
    ``[N, ..., D]``. Results are differentiable in those, and have their precision and device; the
    work itself is done in float64 on the CPU. Steps are differentiable in their times too.
    Nothing is differentiable in the positions. Where a call takes ``landmarks``, that number of
    patches overrides the chosen resolution.

    Examples:
        >>> from pyg_diffgeo.datasets import sphere
        >>> Geometry.from_points(sphere(2000).pos).eigenpairs(5)[0].round()
        tensor([0., 2., 2., 2., 6.])
    """

    def __init__(self, ops: Operators) -> None:
        if not isinstance(ops, Operators):
            raise InputError("Make a Geometry with Geometry.from_points(pos).")
        if not ops.has_coordinates and ops.dim is not None:
            raise InputError("A graph with no coordinates has no dimension. Leave dim out.")
        if ops.has_coordinates and not bool(ops.space.points.any()):
            raise InputError("pos holds only one distinct point. A geometry needs at least two.")
        dim = None if ops.dim is None else as_count(ops.dim, "dim", most=ops.space.points.shape[1])
        k = None if ops.k is None else as_count(ops.k, "k", least=(dim or 1) + 2)
        self._ops = replace(ops, dim=dim, k=k)
        self._calculus = Calculus(self._ops)
        self._evolution = Evolution(self._ops)

    @functools.cached_property
    def _exterior(self) -> Exterior:
        return Exterior(self._ops.thinned(_MOST_FORM_POINTS))

    @classmethod
    def from_points(
        cls,
        pos: Array,
        *,
        dim: int | None = None,
        k: int | None = None,
        cometric: CometricField | None = None,
    ) -> Geometry:
        """The geometry of a cloud, whatever its density.

        Repeated points count once. So do near copies, and points of scan lines or dense patches
        that are far closer than the gaps about them: they share one result.

        Args:
            pos: the points, ``[N, D]``.
            dim: the dimension of the space; by default it is estimated at each point.
            k: neighbours per point; by default 32 for curves and surfaces, and more above.
            cometric: measure lengths by this Γ, such as a trained model, and not by the
                coordinates. Curvature and Hessians are then not available.
        """
        if cometric is not None and not isinstance(cometric, CometricField):
            raise InputError("cometric must have a method cometric(x), as models and kernels do.")
        return cls(Operators.of_cloud(as_points(pos, "pos"), dim, k, cometric))

    @classmethod
    def from_data(cls, data: Any, *, dim: int | None = None) -> Geometry:
        """The geometry of a PyG ``Data``: a mesh, a graph or a cloud.

        With ``pos`` and ``face`` it is that of the triangles. With ``pos`` and edges, diffusion
        keeps to them: an ``edge_weight`` says how a node's diffusion is shared among its edges,
        and the coordinates set the speed. Without weights they come from the coordinates. With
        edges alone the Laplacian is degree − adjacency, and the topology is that of the cliques.
        """
        if getattr(data, "face", None) is not None and getattr(data, "pos", None) is not None:
            return cls(Operators.of_mesh(graphs.positions(data), data.face, dim))
        pos, graph, weighted = graphs.read_data(data)
        if graph is None:
            return cls.from_points(pos, dim=dim)
        return cls(Operators(Space.of(pos), dim, graph=graph, weighted=weighted))

    @classmethod
    def from_networkx(
        cls, graph: Any, pos: Any = "pos", weight: str | None = "weight", *, dim: int | None = None
    ) -> Geometry:
        """The geometry of a networkx graph, as in ``from_data``; row i is the i-th node.

        ``pos`` is the name of a node attribute, a dictionary by node, or an array. If it is None,
        or no node has a ``"pos"``, the edges alone count. ``weight`` names the edge attribute that
        holds conductances.
        """
        points, edges, weighted = graphs.read_networkx(graph, pos, weight)
        return cls(Operators(Space.of(points), dim, graph=edges, weighted=weighted))

    @property
    def pos(self) -> Tensor:
        """The points, ``[N, D]``; D is 0 for a graph with no coordinates."""
        return self._ops.space.pos

    @property
    def kernel(self) -> MarkovKernel:
        """The points' automatic nearest-neighbour kernel, whose ``gamma`` is the uncorrected Γ.

        With ``cometric``, its neighbours, weights and times are measured in that metric. For a
        mesh, or a graph with no coordinates, it is the random walk of the weak Laplacian.
        """
        return self._ops.kernel

    def dot(self, x: Form | Array, y: Form | Array) -> Tensor:
        """The pointwise inner product of two forms, or of vector fields ``[N, ..., D]``."""
        if isinstance(x, Form) or isinstance(y, Form):
            return self._exterior.dot(x, y)
        return self._calculus.dot(x, y)

    def inner(self, f: Form | Array, h: Form | Array) -> Tensor:
        """The L² inner product of two forms, or ``[F, H]`` of ``[N, F]`` and ``[N, H]``."""
        if isinstance(f, Form) or isinstance(h, Form):
            return self._exterior.inner(f, h)
        return self._calculus.inner(f, h)

    def __repr__(self) -> str:
        return f"Geometry(pos={list(self.pos.shape)})"

    dimension = _delegate(Calculus.dimension)
    local_dimension = _delegate(Calculus.local_dimension)
    tangents = _delegate(Calculus.tangents)
    cometric = _delegate(Calculus.cometric)
    metric = _delegate(Calculus.metric)
    singularity = _delegate(Calculus.singularity)
    boundary = _delegate(Calculus.boundary)
    components = _delegate(Calculus.components)
    measure = _delegate(Calculus.measure)
    integrate = _delegate(Calculus.integrate)
    grad = _delegate(Calculus.grad)
    directional_derivative = _delegate(Calculus.directional_derivative)
    div = _delegate(Calculus.div)
    laplacian = _delegate(Calculus.laplacian)
    hessian = _delegate(Calculus.hessian)
    covariant_derivative = _delegate(Calculus.covariant_derivative)
    lie_bracket = _delegate(Calculus.lie_bracket)
    connection_laplacian = _delegate(Calculus.connection_laplacian)
    critical_points = _delegate(Calculus.critical_points)
    eigenpairs = _delegate(Calculus.eigenpairs)
    component_eigenpairs = _delegate(Calculus.component_eigenpairs)
    diffusion_map = _delegate(Calculus.diffusion_map)
    second_fundamental_form = _delegate(Calculus.second_fundamental_form)
    sectional_curvature = _delegate(Calculus.sectional_curvature)
    ricci_curvature = _delegate(Calculus.ricci_curvature)
    scalar_curvature = _delegate(Calculus.scalar_curvature)
    normals = _delegate(Calculus.normals)
    principal_curvatures = _delegate(Calculus.principal_curvatures)
    mean_curvature = _delegate(Calculus.mean_curvature)
    distance = _delegate(Calculus.distance)

    heat = _delegate(Evolution.heat)
    heat_step = _delegate(Evolution.heat_step)
    wave = _delegate(Evolution.wave)
    wave_step = _delegate(Evolution.wave_step)
    energy = _delegate(Evolution.energy)
    transport = _delegate(Evolution.transport)
    integral_curves = _delegate(Evolution.integral_curves)

    betti = _delegate(Exterior.betti)
    topology = _delegate(Exterior.topology)
    complex = _delegate(Exterior.complex)
    harmonic_forms = _delegate(Exterior.harmonic_forms)
    circular_coordinates = _delegate(Exterior.circular_coordinates)
    cup_product = _delegate(Exterior.cup_product)
    hodge_decomposition = _delegate(Exterior.hodge_decomposition)
    form = _delegate(Exterior.form)
    flat = _delegate(Exterior.flat)
    wedge = _delegate(Exterior.wedge)
    interior = _delegate(Exterior.interior)
    d = _delegate(Exterior.d)
    codifferential = _delegate(Exterior.codifferential)
    hodge_laplacian = _delegate(Exterior.hodge_laplacian)
    hodge_spectrum = _delegate(Exterior.hodge_spectrum)
    form_heat = _delegate(Exterior.form_heat)


def distinct_points(geo: Geometry) -> int:
    """The number of points that the geometry tells apart, which bounds its eigenpairs."""
    return len(geo._ops.space.points)


def operators_of(geo: Geometry) -> Operators:
    """A geometry's sparse operators, for other parts of the package."""
    return geo._ops


def exterior_of(geo: Geometry) -> Exterior:
    """A geometry's forms and topology. It is an error if those are computed on a sample."""
    if geo._exterior.ops is not geo._ops:
        raise LimitError(
            f"The operators of forms take clouds of up to {_MOST_FORM_POINTS:,} points. Sample "
            "this one down, or leave forms out."
        )
    return geo._exterior
