"""Discrete exterior calculus on the nerve of a cover."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from pyg_diffgeo._options import as_count, check_choice
from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.calculus.pde import stepping
from pyg_diffgeo.calculus.pde.times import Time
from pyg_diffgeo.calculus.solvers.linear import Solver, multiply
from pyg_diffgeo.cloud.rows import by_row
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.exterior._nerve import TOP
from pyg_diffgeo.exterior._whitney import Whitney
from pyg_diffgeo.exterior.topology import HIGH, LOW, Resolution

# Overlapping Whitney forms are nearly dependent, and those of too high a degree vanish. A diagonal
# term gives every cochain some mass, as a share of that of a well-shaped simplex.
_FLOOR, _FLOOR_ABOVE_DIMENSION = 5e-4, 0.1
_CUT = 0.01  # λ is cut off here, or as little lower as gives the complex the right Betti numbers
_PARTS = {"both": (1.0, 1.0), "up": (1.0, 0.0), "down": (0.0, 1.0)}
_OUT_OF_SIGHT = 1e6  # the unwanted part of a spectrum is moved up by this factor
_DENSE_SIMPLICES = 300


class Complex:
    """Cochains on a simplicial complex, with exact d and mass matrices from Γ.

    ``pyg_diffgeo.Geometry.complex`` makes one. Matrices are SciPy's, and act on the
    ``coefficients()`` of forms of degree 0, 1 or 2.
    """

    def __init__(
        self,
        resolution: Resolution,
        nearest: np.ndarray,
        derivatives: Derivatives,
        mass: np.ndarray,
    ) -> None:
        self._resolution = resolution
        levels, betti = np.geomspace(_CUT, LOW, 12), np.array(resolution.alive(HIGH, LOW))
        self._level = min(
            levels, key=lambda level: abs(betti - resolution.alive(level, level)).sum()
        )
        self._nerve = resolution.nerve.above(self._level)
        self._betti = resolution.alive(self._level, self._level)
        self._weights = resolution.weights[nearest]
        self._derivatives = derivatives
        self._mass = mass
        self._made: dict[tuple[str, int], sparse.csr_matrix] = {}
        self._solvers: dict[int, Solver] = {}
        self._kernels: dict[int, np.ndarray] = {}

    def __repr__(self) -> str:
        return f"Complex(simplices={[len(s) for s in self._nerve.simplices]})"

    def _kept(
        self, name: str, degree: int, make: Callable[[], sparse.csr_matrix]
    ) -> sparse.csr_matrix:
        if (name, degree) not in self._made:
            self._made[name, degree] = make().tocsr()
        return self._made[name, degree]

    def simplices(self, degree: int) -> np.ndarray:
        """The patches of each simplex, ``[count, degree + 1]``, in the coefficients' order."""
        return self._nerve.simplices[as_count(degree, "degree", 0, TOP)].copy()

    def d(self, degree: int) -> sparse.csr_matrix:
        """The exterior derivative from this degree to the next. Its entries are ±1, and d∘d = 0."""
        degree = as_count(degree, "degree", 0, TOP - 1)
        return self._kept("d", degree, lambda: self._nerve.coboundary(degree))

    def mass(self, degree: int) -> sparse.csr_matrix:
        """The positive definite matrix of the L² inner product."""
        degree = as_count(degree, "degree", 0, TOP)
        return self._kept("mass", degree, lambda: self._inner_product(degree))

    def codifferential(self, degree: int) -> LinearOperator:
        """δ = M⁻¹dᵀM, from this degree to the one below: the adjoint of d."""
        degree = as_count(degree, "degree", 1, TOP)
        return self._operator(lambda c: self._delta(c, degree), degree, degree - 1)

    def laplacian(self, degree: int, part: str = "both") -> LinearOperator:
        """The Hodge Laplacian δd + dδ, or its ``"up"`` part δd or its ``"down"`` part dδ."""
        check_choice(part, "part", tuple(_PARTS))
        degree = as_count(degree, "degree", 0, TOP - 1)
        return self._operator(lambda c: self._laplace(c, degree, part), degree, degree)

    def _operator(
        self, function: Callable[[Tensor], Tensor], source: int, target: int
    ) -> LinearOperator:
        def apply(c: np.ndarray) -> np.ndarray:
            return function(torch.tensor(c, dtype=torch.float64)).numpy()

        sizes = [len(self._nerve.simplices[degree]) for degree in (target, source)]
        return LinearOperator(sizes, apply, matmat=apply, dtype=float)

    @functools.cached_property
    def _whitney(self) -> Whitney:
        return Whitney(self._derivatives, self._weights, self._level)

    def _fields(self, degree: int) -> sparse.csr_matrix:
        return self._kept("fields", degree, lambda: self._field_matrix(degree))

    def _field_matrix(self, degree: int) -> sparse.csr_matrix:
        return self._whitney.matrix(self._nerve, degree)

    def _inner_product(self, degree: int) -> sparse.csr_matrix:
        return self._gram(degree) + sparse.diags(self._floor(degree))

    @property
    def _top(self) -> int:
        return self._derivatives.charts.top

    @property
    def _time(self) -> float:
        """About 1 / λ₁."""
        return self._mass.sum() ** (2 / self._top) / 10

    def _gram(self, degree: int) -> sparse.csr_matrix:
        fields = self._fields(degree)
        mass = sparse.diags(np.repeat(self._mass, fields.shape[0] // len(self._mass)))
        return self._kept("gram", degree, lambda: fields.T @ (mass @ fields))

    def _floor(self, degree: int) -> np.ndarray:
        whitney, simplices = self._whitney, self._nerve.simplices[degree]

        def over_patches(density: np.ndarray) -> np.ndarray:
            amounts = (self._mass[:, None] * density).ravel()
            return np.bincount(whitney.columns.ravel(), amounts, self._weights.shape[1])

        volume = over_patches(whitney.values).clip(min=self._mass.min())
        rate = over_patches(np.square(whitney.slopes).sum(2)) / volume
        local = self._derivatives.charts.dimension.numpy()[:, None]
        dimension = over_patches(whitney.values * local) / volume
        share = np.where(
            degree > dimension[simplices].mean(1) + 0.5, _FLOOR_ABOVE_DIMENSION, _FLOOR
        )
        return share * (volume * rate**degree)[simplices].mean(1) * (1 if degree else 1e-3) + 1e-300

    def _unweighted(self, c: Tensor, degree: int) -> Tensor:
        """M⁻¹c."""
        if degree not in self._solvers:
            self._solvers[degree] = Solver(self.mass(degree), direct=False)
        return self._solvers[degree](c)

    def _values(self, c: Tensor, degree: int) -> Tensor:
        """A cochain's components at the points, ``[n, C]``."""
        values = multiply(self._fields(degree), c)
        return values.view(len(self._mass), len(values) // len(self._mass))

    def _project(self, values: Tensor, degree: int) -> Tensor:
        """The cochain whose field is closest to ``values``."""
        weighted = (by_row(self._mass, values) * values).flatten()
        return self._unweighted(multiply(self._fields(degree).T, weighted), degree)

    def _project_harmonic(self, values: Tensor, degree: int) -> Tensor:
        """The harmonic cochain whose field is closest to ``values``."""
        kernel, weighted = self._harmonic(degree), (by_row(self._mass, values) * values).flatten()
        dual = torch.from_numpy(kernel @ np.linalg.inv(kernel.T @ (self.mass(degree) @ kernel)))
        return dual @ (torch.from_numpy(kernel).T @ multiply(self._fields(degree).T, weighted))

    def _delta(self, c: Tensor, degree: int) -> Tensor:
        return self._unweighted(
            multiply(self.d(degree - 1).T, multiply(self.mass(degree), c)), degree - 1
        )

    def _laplace(self, c: Tensor, degree: int, part: str) -> Tensor:
        up, down = _PARTS[part]
        result = self._delta(multiply(self.d(degree), c), degree + 1) if up else 0 * c
        if down and degree:
            return result + multiply(self.d(degree - 1), self._delta(c, degree))
        return result

    def _resolvent(self, degree: int, up: float, down: float) -> Callable[[Tensor], Tensor]:
        """(M + up·Mδd + down·Mdδ)⁻¹, by a mixed system that keeps M⁻¹ out of the matrix."""
        mass, d = self.mass(degree), self.d(degree)
        matrix, size = mass + up * (d.T @ self.mass(degree + 1) @ d), mass.shape[0]
        if degree:
            link = mass @ self.d(degree - 1)
            matrix = sparse.bmat([[matrix, link], [link.T, -self.mass(degree - 1) / down]])
        solver = Solver(matrix, direct=True)

        def solve(b: Tensor) -> Tensor:
            padding = b.new_zeros(matrix.shape[0] - size, *b.shape[1:])
            return solver(torch.cat([b, padding]))[:size]

        return solve

    def _heat(self, c: Tensor, degree: int, times: list[Time]) -> list[Tensor]:
        states = {
            number: c - time * self._laplace(c, degree, "both") if isinstance(time, Tensor) else c
            for number, time in enumerate(times)
            if time == 0
        }
        for gamma, group in stepping.time_groups(times):
            solve = self._resolvent(degree, gamma, gamma)

            def resolve(x: Tensor, solve: Callable[[Tensor], Tensor] = solve) -> Tensor:
                return solve(multiply(self.mass(degree), x))

            changes = stepping.resolvent_series(
                resolve(c) - c, resolve, [times[n] / gamma for n in group], stepping.DEGREE
            )
            states.update((n, c + change) for n, change in zip(group, changes, strict=True))
        return [states[number] for number in range(len(times))]

    def _spectrum(self, degree: int, count: int, part: str) -> tuple[np.ndarray, np.ndarray]:
        """The lowest values and their cochains; for one part, those that are not zero."""
        check_choice(part, "part", tuple(_PARTS))
        top, time, mass = self._top, self._time, self.mass(degree)
        if degree + (part == "up") > top or (part == "down" and degree == 0):
            raise InputError(
                f"A space of dimension {top} has no such {degree}-forms. Lower the degree or "
                "change the part."
            )
        zeros = self._betti[degree] * (part != "both")
        wanted = as_count(count, "count", most=self._weights.shape[1] - 1) + zeros
        up, down = (time * (weight or _OUT_OF_SIGHT) for weight in _PARTS[part])
        solve, size = self._resolvent(degree, up, down), mass.shape[0]

        def image(c: np.ndarray) -> np.ndarray:
            return mass @ solve(torch.from_numpy(mass @ c)).numpy()

        if size <= max(_DENSE_SIMPLICES, 3 * wanted):
            values, vectors = linalg.eigh(image(np.eye(size)), mass.toarray())
        else:
            start = np.random.default_rng(0).standard_normal(size)
            inverse = LinearOperator(
                (size, size), lambda b: solve(torch.tensor(b)).numpy(), dtype=float
            )
            found, vectors = eigsh(
                inverse, wanted + 4, mass, sigma=0, OPinv=inverse, v0=start, tol=1e-11
            )
            values = 1 / found
        order = np.argsort(-values)[zeros:wanted]
        values = ((1 / values[order] - 1) / time).clip(min=0)
        values[: self._betti[degree] - zeros] = 0
        return values, vectors[:, order]

    def _harmonic(self, degree: int) -> np.ndarray:
        """The harmonic cochain of each class, as columns: its cocycle minus the exact part."""
        if degree == 0:
            labels = csgraph.connected_components(self.d(0).T @ self.d(0), directed=False)[1]
            return np.eye(labels.max() + 1)[labels]
        if degree not in self._kernels:
            present = self._resolution.nerve.levels[degree] > self._level
            c = self._resolution.cocycles[degree][present]
            self._kernels[degree] = c - self.d(degree - 1) @ self._potential(c, degree)
        return self._kernels[degree]

    def _potential(self, c: np.ndarray, degree: int) -> np.ndarray:
        """Cochains of the degree below, whose derivatives are the exact parts of the columns."""
        d, mass = self.d(degree - 1), self.mass(degree)
        stiffness, found = d.T @ mass @ d, np.zeros((d.shape[1], c.shape[1]))
        solver = Solver(stiffness + sparse.diags(1e-9 * stiffness.diagonal() + 1e-300), direct=True)
        for _ in range(3 if c.size else 0):  # repeating undoes the shift that made it definite
            found += solver.solve(d.T @ (mass @ (c - d @ found)))
        return found
