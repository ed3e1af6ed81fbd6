"""The methods of ``pyg_diffgeo.Geometry`` for derivatives, integrals, spectra and curvature."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csgraph
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_points, check_size
from pyg_diffgeo._options import as_count
from pyg_diffgeo.calculus import _critical, _curvature, _distance, _normals, spectrum
from pyg_diffgeo.calculus._critical import CriticalPoints
from pyg_diffgeo.calculus.cells import voronoi
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.calculus.pde.times import as_time
from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.cloud.rows import by_row
from pyg_diffgeo.cloud.space import aligned
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.eigen import fix_signs


class Calculus:
    """Checks the user's arguments, applies the operators, and converts the results back.

    ``like`` is always an argument as the user gave it, whose precision and device a result takes.
    """

    def __init__(self, ops: Operators) -> None:
        self.ops = ops
        self.space = ops.space
        self._spectra: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __reduce__(self) -> tuple[type, tuple[Operators]]:
        """Pickle without the cached results."""
        return Calculus, (self.ops,)

    @functools.cached_property
    def _distances_from(self) -> Callable[[int], np.ndarray]:
        return _distance.distance_solver(self.ops)

    @functools.cached_property
    def _second_form(self) -> Tensor:
        self._need_embedding("Curvature")
        return _curvature.second_fundamental_form(self.ops.charts)

    @functools.cached_property
    def _component_order(self) -> np.ndarray:
        """The Laplacian's component labels, in the order in which the user's points show them."""
        labels = self.ops.laplacian.components[self.space.index.numpy()]
        return np.unique(labels, return_index=True)[1].argsort()

    def _need_embedding(self, what: str) -> None:
        """Refuse to compute ``what`` if lengths are measured by a learned cometric."""
        if self.ops.charts.surface_patches is None:
            raise InputError(
                f"{what} needs derivatives of the metric, which a learned cometric does not give "
                "reliably. Use Geometry.from_points without cometric."
            )

    def _ambient_matrices(self, form: Tensor, like: Tensor | None = None) -> Tensor:
        """Turn a bilinear form's components ``[n, ..., d, d]`` into matrices ``[N, ..., D, D]``."""
        shape = (*form.shape[:-2], *[self.space.pos.shape[1]] * 2)
        check_size(shape, "The result", "Project the points on fewer coordinates")
        frames = self.space.to_ambient(self.ops.charts.frames.mT)
        return self.space.to_rows(
            torch.einsum("n...ab,nai,nbj->n...ij", form, frames, frames), like
        )

    # Local shape

    def dimension(self) -> int:
        """The dimension that most points have."""
        return int(torch.bincount(self.local_dimension()).argmax())

    def local_dimension(self) -> Tensor:
        """The dimension at each point, ``[N]``."""
        return self.space.to_rows(self.ops.charts.dimension)

    def tangents(self) -> Tensor:
        """Orthonormal tangent vectors as columns, ``[N, D, d]``; zero past a point's dimension."""
        return self.space.to_rows(fix_signs(self.space.to_ambient(self.ops.charts.frames.mT).mT))

    def cometric(self, x: Array | None = None) -> Cometric:
        """Γ of the coordinates with sampling noise taken out, at the data or at ``x`` ``[M, D]``.

        It is the tangent projector of the nearest point, or the ``cometric`` that was given.
        """
        if x is None:
            return Cometric(self.tangents().mT)
        return self.ops.cometric(as_points(x, "x", self.space.pos.shape[1]))

    def metric(self) -> Tensor:
        """The pointwise metric, which is the pseudo-inverse of Γ: ``[N, D, D]``."""
        n, ambient_dim = self.space.pos.shape
        check_size((n, ambient_dim, ambient_dim), "The metric", "Use dot or tangents")
        coframes = self.space.to_ambient(self.ops.charts.coframes.mT)
        return self.space.to_rows(coframes.mT @ coframes)

    def singularity(self) -> Tensor:
        """From 0 to 1, the share of each neighbourhood that no smooth surface explains, ``[N]``.

        It is high at crossings, joints and creases. Noise raises it everywhere.
        """
        return self.space.to_rows(self.ops.charts.singularity)

    def boundary(self) -> Tensor:
        """A mask ``[N]`` of the points where the data end."""
        if self.ops.charts.max_dim > voronoi.MAX_EXACT_DIM:
            raise InputError(
                "Boundaries are found in up to 3 dimensions. Mark the points yourself."
            )
        return self.space.to_rows(self.ops.laplacian.boundary)

    def components(self) -> Tensor:
        """The connected component of each point, ``[N]``, numbered from 0 as they appear."""
        return self.space.to_rows(self._component_order.argsort()[self.ops.laplacian.components])

    # Integrals

    def measure(self) -> Tensor:
        """The length, area or volume that each point stands for, ``[N]``."""
        return self.space.shared(self.ops.laplacian.mass)

    def integrate(self, f: Array) -> Tensor:
        """The integral ∫f over the space: ``[N, ...]`` gives ``[...]``."""
        values, like = self.space.function(f, "f")
        return self.space.cast((by_row(self.ops.laplacian.mass, values) * values).sum(0), like)

    def inner(self, f: Array, h: Array) -> Tensor:
        """∫f·h for each pair of functions: ``[N, F]`` and ``[N, H]`` give ``[F, H]``."""
        first, like = self.space.function(f, "f")
        second, _ = self.space.function(h, "h")
        weighted = by_row(self.ops.laplacian.mass, first) * first
        return self.space.cast(torch.tensordot(weighted, second, ([0], [0])), like)

    def dot(self, x: Array, y: Array) -> Tensor:
        """The pointwise inner product of vector fields ``[N, ..., D]``, as ``[N, ...]``."""
        first, second, like = self._fields(x, y)
        components = self.ops.charts.components
        return self.space.to_rows((components(first) * components(second)).sum(-1), like)

    def _fields(self, x: Array, y: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Two vector fields at the distinct points, made to broadcast, and ``x`` as given."""
        first, like = self.space.field(x, "x")
        second, _ = self.space.field(y, "y")
        return *aligned(first, second, (1, 1)), like

    # Derivatives

    def grad(self, f: Array) -> Tensor:
        """The gradient ∇f: ``[N, ...]`` gives ``[N, ..., D]``."""
        values, like = self.space.function(f, "f")
        components = self.ops.derivatives.first(values)
        return self.space.vectors_to_rows(self.ops.charts.vectors(components), like)

    def directional_derivative(self, f: Array, x: Array) -> Tensor:
        """X(f), the rate of change of ``f`` ``[N, ...]`` along the field ``x`` ``[N, ..., D]``."""
        values, like = self.space.function(f, "f")
        field, _ = self.space.field(x, "x")
        values, field = aligned(values, field, (0, 1))
        return self.space.to_rows(self.ops.derivatives.directional(values, field), like)

    def div(self, x: Array, weak: bool = False) -> Tensor:
        """The divergence: ``[N, ..., D]`` gives ``[N, ...]``.

        The default is accurate point by point. The ``weak`` one is exactly minus the adjoint of
        ``grad``: its integrals are accurate, and it counts the flux through a boundary.
        """
        self.ops.need_coordinates("A divergence")
        field, like = self.space.field(x, "x")
        if weak or self.ops.charts.surface_patches is None:
            mass = by_row(self.ops.laplacian.mass, field[..., 0])
            return self.space.to_rows(self.ops.derivatives.weak_divergence(field, mass), like)
        return self.space.to_rows(self.ops.derivatives.divergence(field), like)

    def laplacian(self, f: Array, weak: bool = False) -> Tensor:
        """Δf = −div ∇f, the positive Laplacian, in the shape of ``f``.

        The default is accurate point by point. The ``weak`` one is symmetric and positive in
        ``inner``, and is the operator behind eigenpairs, heat and waves.
        """
        values, like = self.space.function(f, "f")
        if weak or not self.ops.has_coordinates or self.ops.charts.surface_patches is None:
            flux = multiply(self.ops.laplacian.stiffness, values)
            return self.space.to_rows(flux / by_row(self.ops.laplacian.mass, flux), like)
        return self.space.to_rows(self.ops.derivatives.laplacian(values), like)

    def hessian(self, f: Array) -> Tensor:
        """The Hessian ∇²f on the tangent spaces: ``[N, ...]`` gives ``[N, ..., D, D]``."""
        self._need_embedding("The Hessian")
        values, like = self.space.function(f, "f")
        return self._ambient_matrices(self.ops.derivatives.second(values), like)

    def covariant_derivative(self, x: Array, y: Array) -> Tensor:
        """∇_X Y, the change of the field ``y`` along the field ``x``: ``[N, ..., D]``."""
        self._need_embedding("The covariant derivative")
        first, second, like = self._fields(x, y)
        return self.space.vectors_to_rows(self.ops.derivatives.covariant(first, second), like)

    def lie_bracket(self, x: Array, y: Array) -> Tensor:
        """The Lie bracket [X, Y] = ∇_X Y − ∇_Y X: ``[N, ..., D]``."""
        first, second, like = self._fields(x, y)
        covariant = self.ops.derivatives.covariant
        return self.space.vectors_to_rows(covariant(first, second) - covariant(second, first), like)

    def connection_laplacian(self, x: Array) -> Tensor:
        """The connection Laplacian ∇*∇X, which is positive: ``[N, ..., D]``."""
        field, like = self.space.field(x, "x")
        result = self.ops.derivatives.connection_laplacian(field, self._second_form)
        return self.space.vectors_to_rows(result, like)

    def critical_points(self, f: Array) -> CriticalPoints:
        """The minima, saddles and maxima of one smooth function ``[N]``, with Morse indices."""
        values, like = self.space.function(f, "f")
        if values.dim() != 1:
            raise InputError(f"f must be one function, shape [N], not {list(like.shape)}.")
        space = self.space
        critical = _critical.critical_points(self.ops.derivatives, values.detach())
        return CriticalPoints(
            point=space.cast(space.first[critical.point], like),
            position=space.cast(space.to_ambient(critical.position) + space.center, like),
            value=space.cast(critical.value, like),
            morse_index=space.cast(critical.morse_index, like),
        )

    # Spectrum

    def eigenpairs(self, count: int) -> tuple[Tensor, Tensor]:
        """The Laplacian's lowest eigenvalues ``[count]`` and eigenfunctions ``[N, count]``.

        Values ascend from one exact 0 per component. Functions are orthonormal in ``inner``,
        and each one's entry of largest size is positive. For a space of many components, see
        ``component_eigenpairs``.
        """
        count = as_count(count, "count", most=len(self.space.points))
        labels = self.ops.laplacian.components
        per_component = max(1, count - labels.max())  # the other components' zeros come first
        values, vectors = spectrum.lowest(*self._spectrum(per_component), labels, count)
        return self.space.cast(values), self.space.to_rows(vectors)

    def component_eigenpairs(self, count: int) -> tuple[Tensor, Tensor]:
        """The lowest eigenvalues ``[components, count]`` and eigenfunctions of each component.

        The functions are ``[N, count]``: a point's row holds those of its own one of the
        ``components``. A component with fewer points than ``count`` is padded with zeros.
        """
        values, vectors = self._spectrum(as_count(count, "count"))
        return self.space.cast(values[self._component_order]), self.space.to_rows(vectors)

    def _spectrum(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The eigenpairs of each component. Only those of the last ``count`` are cached."""
        if count not in self._spectra:
            self._spectra = {count: spectrum.by_component(self.ops.laplacian, count)}
        return self._spectra[count]

    def diffusion_map(self, count: int = 2, t: float | Tensor = 0.0) -> Tensor:
        """Diffusion coordinates ``[N, count]``: e^{−tλ}φ for the eigenpairs after the first."""
        count = as_count(count, "count", most=len(self.space.points) - 1)
        values, vectors = self.eigenpairs(count + 1)
        decay = (-as_time(t, "t", allow_zero=True) * values).exp()
        return (vectors * decay)[:, 1:]

    # Curvature and distance

    def second_fundamental_form(self) -> Tensor:
        """The second fundamental form on pairs of ``tangents``: normal vectors ``[N, d, d, D]``."""
        frames = self.space.to_ambient(self.ops.charts.frames.mT).mT
        sign = (fix_signs(frames) * frames).sum(1).sign()  # from the frames to ``tangents``
        pair_sign = sign[:, :, None] * sign[:, None]
        return self.space.vectors_to_rows(self._second_form * pair_sign[..., None])

    @functools.cached_property
    def _normals(self) -> Tensor:
        self._need_embedding("A normal")
        return torch.from_numpy(_normals.oriented_normals(self.ops))

    def normals(self) -> Tensor:
        """Unit normals ``[N, D]`` of a surface in 3-D, or of any space of dimension D − 1.

        They follow a mesh's winding. Without one they point outwards on a closed surface, and to
        one side on an open one.
        """
        return self.space.to_rows(self._normals)

    def principal_curvatures(self) -> Tensor:
        """The principal curvatures ``[N, D − 1]`` of a hypersurface, largest first.

        Both are 1 on a unit sphere with outward normals.
        """
        normals = self.space.to_reduced(self._normals)
        dim = self.space.pos.shape[1] - 1
        along_normal = torch.einsum("nabr,nr->nab", self._second_form[:, :dim, :dim], normals)
        return self.space.to_rows(-torch.linalg.eigvalsh(along_normal))

    def mean_curvature(self) -> Tensor:
        """The mean of the ``principal_curvatures``, ``[N]``."""
        return self.principal_curvatures().mean(1)

    def sectional_curvature(self, x: Array, y: Array) -> Tensor:
        """The curvature ``[N, ...]`` of the planes that two fields span, or NaN if none."""
        first, second, like = self._fields(x, y)
        pair = self.ops.charts.components(first), self.ops.charts.components(second)
        return self.space.to_rows(_curvature.sectional(self._second_form, *pair), like)

    def ricci_curvature(self) -> Tensor:
        """The Ricci tensor on the tangent spaces, ``[N, D, D]``."""
        return self._ambient_matrices(_curvature.ricci(self._second_form))

    def scalar_curvature(self) -> Tensor:
        """The trace of the Ricci tensor, ``[N]``; on a surface, twice the Gaussian curvature."""
        ricci = _curvature.ricci(self._second_form)
        return self.space.to_rows(ricci.diagonal(dim1=1, dim2=2).sum(1))

    def distance(self, source: int | Array) -> Tensor:
        """Geodesic distances ``[N]`` from a point number, or ``[N, S]`` from each of several.

        Points in other components are infinitely far. Without coordinates, edges are counted.
        """
        rows = self.space.point_indices(source, "source")
        shape = (len(self.space.pos), rows.numel())
        check_size(shape, "The distances", "Give fewer sources at once")
        if not self.ops.has_coordinates:
            hops = csgraph.dijkstra(
                self.ops.graph, directed=False, indices=rows.numpy(), unweighted=True
            )
            return self.space.to_rows(hops.T)
        by_source = [self._distances_from(row) for row in rows.view(-1).tolist()]
        distances = np.array(by_source).reshape(*rows.shape, len(self.space.points))
        return self.space.to_rows(distances.T)
