"""Random points on shapes whose geometry is known exactly."""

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


@dataclass(frozen=True, eq=False, repr=False)
class Shape:
    """A sample with its exact answers. It is a ``CometricField``.

    Attributes:
        pos: the points, ``[N, D]``, with any noise added.
        dimension: at each point, ``[N]``.
        scalar_curvature: at each point, ``[N]``.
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
        self.n, self.noise = as_count(n, "n"), as_positive(noise, "noise", zero=True)
        self.generator = torch.Generator().manual_seed(as_count(seed, "seed", least=0))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(*shape, generator=self.generator, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(*shape, generator=self.generator, dtype=torch.float64)

    def choose(self, density: Tensor) -> Tensor:
        """n rows of a larger uniform sample, by rejection."""
        return (self.uniform(len(density)) / density).argsort()[: self.n].sort().values

    def measured(self, pos: Tensor) -> Tensor:
        return (pos + self.noise * self.normal(*pos.shape)).to(torch.get_default_dtype())

    def constant(self, value: float) -> Tensor:
        return torch.full((self.n,), value)


def _without(normal: Tensor) -> Tensor:
    unit = normalize(normal, dim=1)
    return torch.eye(unit.shape[1]).to(unit) - unit[:, :, None] * unit[:, None]


def _slope(height: Tensor, uneven: float) -> Tensor:
    """A density that grows ``uneven``-fold as ``height`` goes from −1 to 1."""
    return 1 + (as_positive(uneven, "uneven") - 1) * (height + 1) / 2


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
    draw, dim = _Sampler(n, noise, seed), as_count(dim, "dim")
    pos = normalize(draw.normal(4 * n, dim + 1), dim=1)
    pos = pos[draw.choose(_slope(pos[:, -1], uneven))]

    def spectrum(count: int) -> list[float]:
        values: list[float] = []
        for order in range(count):
            copies = math.comb(order + dim, dim) - math.comb(max(order + dim - 2, 0), dim)
            values += [order * (order + dim - 1.0)] * min(copies, count - len(values))
        return values

    volume = 2 * math.pi ** ((dim + 1) / 2) / math.gamma((dim + 1) / 2)
    curvature, betti = draw.constant(dim * (dim - 1.0)), (1, int(dim == 1), int(dim == 2))
    return Shape(
        draw.measured(pos), draw.constant(dim), curvature, volume, betti, _without, spectrum
    )


def torus(
    n: int,
    radii: tuple[float, float] = (2.0, 1.0),
    *,
    uneven: float = 1.0,
    noise: float = 0.0,
    seed: int = 0,
) -> Shape:
    """A ring about the z axis, with the ``radii`` of its core and its tube; see ``sphere``."""
    draw, (core, tube) = _Sampler(n, noise, seed), (as_positive(r, "radii") for r in radii)
    if tube >= core:
        raise InputError(f"The tube's radius must be below the core's, but radii is {radii}.")
    u, v = 2 * math.pi * draw.uniform(2, 8 * n)
    ring = core + tube * v.cos()
    rows = draw.choose(ring * _slope(u.cos(), uneven))
    pos = torch.stack([ring * u.cos(), ring * u.sin(), tube * v.sin()], 1)[rows]
    curvature = (2 * v.cos() / (tube * ring))[rows].to(torch.get_default_dtype())

    def projector(x: Tensor) -> Tensor:
        return _without(x - core * normalize(x * x.new_tensor([1, 1, 0]), dim=1))

    area = 4 * math.pi**2 * core * tube
    return Shape(draw.measured(pos), draw.constant(2), curvature, area, (1, 2, 1), projector)


def _lattice_spectrum(count: int, dim: int, signed: bool, unit: float) -> list[float]:
    reach = math.ceil(count ** (1 / dim) * dim**0.5)
    waves = itertools.product(range(-reach if signed else 0, reach + 1), repeat=dim)
    return sorted(unit * sum(m * m for m in wave) for wave in waves)


def flat_torus(n: int, *, noise: float = 0.0, seed: int = 0) -> Shape:
    """The product of two unit circles, in R^4; see ``sphere``."""
    draw = _Sampler(n, noise, seed)
    pos = normalize(draw.normal(n, 2, 2), dim=2).flatten(1)

    def projector(x: Tensor) -> Tensor:
        first = x.new_tensor([1, 1, 0, 0])
        return _without(x * first) @ _without(x * (1 - first))

    local = draw.measured(pos), draw.constant(2), draw.constant(0.0)
    whole = 4 * math.pi**2, (1, 2, 1)
    return Shape(*local, *whole, projector, lambda count: _lattice_spectrum(count, 2, True, 1.0))


def cube(n: int, dim: int = 2, *, noise: float = 0.0, seed: int = 0) -> Shape:
    """The solid unit interval, square or cube, [0, 1]^dim; see ``sphere``."""
    draw, dim = _Sampler(n, noise, seed), as_count(dim, "dim")
    return Shape(
        draw.measured(draw.uniform(n, dim)),
        draw.constant(dim),
        draw.constant(0.0),
        1.0,
        (1, 0, 0),
        lambda x: _without(0 * x),
        lambda count: _lattice_spectrum(count, dim, False, math.pi**2),
    )


def sphere_with_tail(n: int, *, noise: float = 0.0, seed: int = 0) -> Shape:
    """The unit sphere with a tenth of the points on the z axis from 1 to 3: no manifold."""
    draw = _Sampler(n, noise, seed)
    pos, on_tail = normalize(draw.normal(n, 3), dim=1), torch.arange(n) >= n - n // 10
    pos[on_tail] = (1 + 2 * draw.uniform(n // 10, 1)) * pos.new_tensor([0, 0, 1])

    def projector(x: Tensor) -> Tensor:
        nearer_tail = (x[:, 2] > 1) & (x[:, :2].norm(dim=1) <= x.norm(dim=1) - 1)
        return torch.where(nearer_tail[:, None, None], x.new_tensor([0, 0, 1]).diag(), _without(x))

    curvature = draw.constant(2.0) * ~on_tail
    return Shape(
        draw.measured(pos), 2 - on_tail.long(), curvature, 4 * math.pi, (1, 0, 1), projector
    )
