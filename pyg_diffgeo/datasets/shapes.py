"""Point clouds on shapes whose tangent spaces, curvature, topology and spectrum are known."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_diffgeo._inputs import Array, as_points
from pyg_diffgeo._options import as_count, as_positive
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric

# For a density that is not uniform, so many times n candidates are drawn, and n of them kept.
_SPHERE_OVERSAMPLING = 4
_TORUS_OVERSAMPLING = 8


@dataclass(frozen=True, eq=False, repr=False)
class Shape:
    """Points sampled from a shape, with the shape's exact geometry. It is a ``CometricField``.

    Attributes:
        pos: the points, ``[N, D]``, with any noise added.
        dimension: the intrinsic dimension at each point, ``[N]``.
        scalar_curvature: the scalar curvature at each point, ``[N]``.
        volume: the total length, area or volume, in the highest dimension.
        betti: the numbers of components, loops and voids.
    """

    pos: Tensor
    dimension: Tensor
    scalar_curvature: Tensor
    volume: float
    betti: tuple[int, int, int]
    _projector: Callable[[Tensor], Tensor]
    _spectrum: Callable[[int], list[float]] | None = field(default=None)

    def cometric(self, x: Array) -> Cometric:
        """The tangent projector at the shape's nearest point to each of ``x``."""
        return Cometric.from_dense(self._projector(as_points(x, "x", self.pos.shape[1])))

    def eigenvalues(self, count: int) -> Tensor:
        """The Laplacian's lowest eigenvalues, with no flux through a boundary."""
        if self._spectrum is None:
            raise InputError("This shape's spectrum has no closed form. Try sphere or flat_torus.")
        return self.pos.new_tensor(self._spectrum(as_count(count, "count"))[:count])

    def __repr__(self) -> str:
        return f"Shape(pos={list(self.pos.shape)}, betti={self.betti})"


class _Sampler:
    """Seeded random numbers for n points."""

    def __init__(self, n: int, noise: float, seed: int) -> None:
        self.n = as_count(n, "n")
        self.noise = as_positive(noise, "noise", zero=True)
        self.generator = torch.Generator().manual_seed(as_count(seed, "seed", least=0))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(*shape, generator=self.generator, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(*shape, generator=self.generator, dtype=torch.float64)

    def choose(self, density: Tensor) -> Tensor:
        """The sorted indices of n candidates, chosen by rejection sampling to have this density."""
        scores = self.uniform(len(density)) / density
        return scores.argsort()[: self.n].sort().values

    def with_noise(self, pos: Tensor) -> Tensor:
        """Add the Gaussian noise, and convert to torch's default precision."""
        return (pos + self.noise * self.normal(*pos.shape)).to(torch.get_default_dtype())

    def constant(self, value: float) -> Tensor:
        return torch.full((self.n,), value)


def _tangent_projector(normal: Tensor) -> Tensor:
    """I − uuᵀ ``[N, D, D]`` for the directions u of normals ``[N, D]``; I where a normal is 0."""
    unit = normalize(normal, dim=1)
    return torch.eye(unit.shape[1]).to(unit) - unit[:, :, None] * unit[:, None]


def _linear_density(height: Tensor, uneven: float) -> Tensor:
    """A density that grows ``uneven``-fold as ``height`` goes from −1 to 1."""
    return 1 + (as_positive(uneven, "uneven") - 1) * (height + 1) / 2


def _sphere_spectrum(count: int, dim: int) -> list[float]:
    """The lowest eigenvalues l(l + dim − 1), once for each spherical harmonic of degree l."""
    values: list[float] = []
    for degree in range(count):
        multiplicity = math.comb(degree + dim, dim) - math.comb(max(degree + dim - 2, 0), dim)
        values += [degree * (degree + dim - 1.0)] * min(multiplicity, count - len(values))
    return values


def _lattice_spectrum(count: int, dim: int, signed: bool, unit: float) -> list[float]:
    """At least ``count`` of the lowest eigenvalues unit·|m|², over integer wave vectors m.

    Their entries may be negative if ``signed``, as on a torus. On a cube they may not.
    """
    highest = math.ceil(count ** (1 / dim) * dim**0.5)
    lowest = -highest if signed else 0
    wave_vectors = itertools.product(range(lowest, highest + 1), repeat=dim)
    return sorted(unit * sum(m * m for m in wave_vector) for wave_vector in wave_vectors)


def sphere(
    n: int, dim: int = 2, *, uneven: float = 1.0, noise: float = 0.0, seed: int = 0
) -> Shape:
    """The unit sphere in R^(dim + 1); with ``dim=1``, the circle.

    Args:
        n: the number of points.
        dim: the sphere's own dimension.
        uneven: how many times denser the points are at one end than at the other.
        noise: the standard deviation of Gaussian noise on each coordinate.
        seed: fixes the sample.
    """
    sampler = _Sampler(n, noise, seed)
    dim = as_count(dim, "dim")
    candidates = normalize(sampler.normal(_SPHERE_OVERSAMPLING * n, dim + 1), dim=1)
    pos = candidates[sampler.choose(_linear_density(candidates[:, -1], uneven))]
    return Shape(
        pos=sampler.with_noise(pos),
        dimension=sampler.constant(dim),
        scalar_curvature=sampler.constant(dim * (dim - 1.0)),
        volume=2 * math.pi ** ((dim + 1) / 2) / math.gamma((dim + 1) / 2),
        betti=(1, int(dim == 1), int(dim == 2)),
        _projector=_tangent_projector,
        _spectrum=lambda count: _sphere_spectrum(count, dim),
    )


def torus(
    n: int,
    radii: tuple[float, float] = (2.0, 1.0),
    *,
    uneven: float = 1.0,
    noise: float = 0.0,
    seed: int = 0,
) -> Shape:
    """A torus of revolution about the z axis, with the ``radii`` of its core and of its tube.

    The other arguments are those of ``sphere``.
    """
    sampler = _Sampler(n, noise, seed)
    core, tube = (as_positive(radius, "radii") for radius in radii)
    if tube >= core:
        raise InputError(f"The tube's radius must be below the core's, but radii is {radii}.")
    # u is the angle about the z axis, and v that about the core.
    u, v = 2 * math.pi * sampler.uniform(2, _TORUS_OVERSAMPLING * n)
    from_axis = core + tube * v.cos()  # the area element is proportional to this distance
    chosen = sampler.choose(from_axis * _linear_density(u.cos(), uneven))
    candidates = torch.stack([from_axis * u.cos(), from_axis * u.sin(), tube * v.sin()], 1)
    curvature = 2 * v.cos() / (tube * from_axis)

    def projector(x: Tensor) -> Tensor:
        nearest_on_core = core * normalize(x * x.new_tensor([1, 1, 0]), dim=1)
        return _tangent_projector(x - nearest_on_core)

    return Shape(
        pos=sampler.with_noise(candidates[chosen]),
        dimension=sampler.constant(2),
        scalar_curvature=curvature[chosen].to(torch.get_default_dtype()),
        volume=4 * math.pi**2 * core * tube,
        betti=(1, 2, 1),
        _projector=projector,
    )


def flat_torus(n: int, *, noise: float = 0.0, seed: int = 0) -> Shape:
    """The product of two unit circles, in R^4. The arguments are those of ``sphere``."""
    sampler = _Sampler(n, noise, seed)
    pos = normalize(sampler.normal(n, 2, 2), dim=2).flatten(1)

    def projector(x: Tensor) -> Tensor:
        first_plane = x.new_tensor([1, 1, 0, 0])
        return _tangent_projector(x * first_plane) @ _tangent_projector(x * (1 - first_plane))

    return Shape(
        pos=sampler.with_noise(pos),
        dimension=sampler.constant(2),
        scalar_curvature=sampler.constant(0.0),
        volume=4 * math.pi**2,
        betti=(1, 2, 1),
        _projector=projector,
        _spectrum=lambda count: _lattice_spectrum(count, dim=2, signed=True, unit=1.0),
    )


def cube(n: int, dim: int = 2, *, noise: float = 0.0, seed: int = 0) -> Shape:
    """The solid unit interval, square or cube [0, 1]^dim. The arguments are those of ``sphere``."""
    sampler = _Sampler(n, noise, seed)
    dim = as_count(dim, "dim")
    return Shape(
        pos=sampler.with_noise(sampler.uniform(n, dim)),
        dimension=sampler.constant(dim),
        scalar_curvature=sampler.constant(0.0),
        volume=1.0,
        betti=(1, 0, 0),
        _projector=lambda x: _tangent_projector(0 * x),  # with no normal, the identity
        _spectrum=lambda count: _lattice_spectrum(count, dim, signed=False, unit=math.pi**2),
    )


def sphere_with_tail(n: int, *, noise: float = 0.0, seed: int = 0) -> Shape:
    """The unit sphere, with a tenth of the points on the z axis from 1 to 3.

    It is not a manifold, since its dimension changes. The arguments are those of ``sphere``.
    """
    sampler = _Sampler(n, noise, seed)
    pos = normalize(sampler.normal(n, 3), dim=1)
    tail_points = n // 10
    on_tail = torch.arange(n) >= n - tail_points
    heights = 1 + 2 * sampler.uniform(tail_points, 1)
    pos[on_tail] = heights * pos.new_tensor([0, 0, 1])

    def projector(x: Tensor) -> Tensor:
        is_nearer_tail = (x[:, 2] > 1) & (x[:, :2].norm(dim=1) <= x.norm(dim=1) - 1)
        onto_z_axis = x.new_tensor([0, 0, 1]).diag()
        return torch.where(is_nearer_tail[:, None, None], onto_z_axis, _tangent_projector(x))

    return Shape(
        pos=sampler.with_noise(pos),
        dimension=torch.where(on_tail, 1, 2),
        scalar_curvature=sampler.constant(2.0).masked_fill(on_tail, 0.0),
        volume=4 * math.pi,
        betti=(1, 0, 1),
        _projector=projector,
    )
