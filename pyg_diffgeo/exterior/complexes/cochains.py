"""Discrete exterior calculus on the nerve of a cover.

A discrete k-form is a cochain: one number for each k-simplex. The exterior derivative d is the
coboundary, and the mass matrix M holds the L² inner products of the simplices' Whitney forms. The
codifferential δ = M⁻¹dᵀM and the Hodge Laplacian δd + dδ follow from those two.

``Complex`` is returned to users, so the methods that only this package calls have an underscore.
"""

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
from pyg_diffgeo.exterior.complexes._whitney import WhitneyForms
from pyg_diffgeo.exterior.covers.nerve import MAX_DEGREE
from pyg_diffgeo.exterior.covers.resolution import LOW_LEVEL, Resolution

LAPLACIAN_PARTS = ("both", "up", "down")

# Overlapping Whitney forms are nearly dependent, and those of too high a degree vanish. A diagonal
# term gives every cochain some mass, as a share of that of a well-shaped simplex.
_MASS_FLOOR = 5e-4
_MASS_FLOOR_ABOVE_DIMENSION = 0.1
_FUNCTION_FLOOR_FACTOR = 1e-3  # scales the floor of 0-forms

_CUT_LEVEL = 0.01  # λ is cut off here, or as little lower as gives the right Betti numbers
_CUT_CANDIDATES = 12
_UNWANTED_PART_FACTOR = 1e6  # moves the unwanted part of a spectrum up, out of the way
_DENSE_SIMPLICES = 300  # up to so many, a dense eigensolver is used
_GUARD_VECTORS = 4  # eigenvectors that are sought beyond the wanted ones
_EIGEN_TOLERANCE = 1e-11
_POTENTIAL_SHIFT = 1e-9  # of its diagonal, added to make the singular matrix dᵀMd definite
_POTENTIAL_REFINEMENTS = 3  # repeating the solve undoes that shift

_Map = Callable[[Tensor], Tensor]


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
        self._level = _cut_level(resolution)
        self._nerve = resolution.nerve.above(self._level)
        self._betti = resolution.persistent_betti(self._level, self._level)
        self._weights = resolution.weights[nearest]  # an outlier has its nearest member's λ
        self._derivatives = derivatives
        self._point_mass = mass
        self._matrices: dict[tuple[str, int], sparse.csr_matrix] = {}
        self._mass_solvers: dict[int, Solver] = {}
        self._harmonic_bases: dict[int, np.ndarray] = {}

    def __repr__(self) -> str:
        return f"Complex(simplices={[len(s) for s in self._nerve.simplices]})"

    def simplices(self, degree: int) -> np.ndarray:
        """The patches of each simplex, ``[count, degree + 1]``, in the coefficients' order."""
        return self._nerve.simplices[as_count(degree, "degree", 0, MAX_DEGREE)].copy()

    def d(self, degree: int) -> sparse.csr_matrix:
        """The exterior derivative from this degree to the next. Its entries are ±1, and d∘d = 0."""
        degree = as_count(degree, "degree", 0, MAX_DEGREE - 1)
        return self._cached("d", degree, self._nerve.coboundary)

    def mass(self, degree: int) -> sparse.csr_matrix:
        """The positive definite matrix of the L² inner product."""
        degree = as_count(degree, "degree", 0, MAX_DEGREE)
        return self._cached("mass", degree, self._build_mass)

    def codifferential(self, degree: int) -> LinearOperator:
        """δ = M⁻¹dᵀM, from this degree to the one below: the adjoint of d."""
        degree = as_count(degree, "degree", 1, MAX_DEGREE)
        return self._as_operator(lambda c: self._codifferentiate(c, degree), degree, degree - 1)

    def laplacian(self, degree: int, part: str = "both") -> LinearOperator:
        """The Hodge Laplacian δd + dδ, or its ``"up"`` part δd or its ``"down"`` part dδ."""
        check_choice(part, "part", LAPLACIAN_PARTS)
        degree = as_count(degree, "degree", 0, MAX_DEGREE - 1)
        return self._as_operator(lambda c: self._apply_laplacian(c, degree, part), degree, degree)

    def _cached(
        self, name: str, degree: int, build: Callable[[int], sparse.csr_matrix]
    ) -> sparse.csr_matrix:
        if (name, degree) not in self._matrices:
            self._matrices[name, degree] = build(degree).tocsr()
        return self._matrices[name, degree]

    def _as_operator(self, function: _Map, from_degree: int, to_degree: int) -> LinearOperator:
        def apply(cochain: np.ndarray) -> np.ndarray:
            return function(torch.tensor(cochain, dtype=torch.float64)).numpy()

        shape = [len(self._nerve.simplices[degree]) for degree in (to_degree, from_degree)]
        return LinearOperator(shape, apply, matmat=apply, dtype=float)

    # The metric. The complex of a mesh or a graph has its own.

    @property
    def _dimension(self) -> int:
        return self._derivatives.charts.max_dim

    @property
    def _slowest_time(self) -> float:
        """A guess at 1 / λ₁, the inverse of the lowest non-zero eigenvalue, from the volume."""
        return self._point_mass.sum() ** (2 / self._dimension) / 10

    @functools.cached_property
    def _whitney(self) -> WhitneyForms:
        return WhitneyForms(self._derivatives, self._weights, self._level)

    def _interpolation(self, degree: int) -> sparse.csr_matrix:
        """The map from cochains to components at the points, ``[n·C, simplices]``."""
        return self._cached("interpolation", degree, self._build_interpolation)

    def _build_interpolation(self, degree: int) -> sparse.csr_matrix:
        return self._whitney.matrix(self._nerve, degree)

    def _build_mass(self, degree: int) -> sparse.csr_matrix:
        interpolation = self._interpolation(degree)
        width = interpolation.shape[0] // len(self._point_mass)
        point_mass = sparse.diags(np.repeat(self._point_mass, width))
        gram = (interpolation.T @ (point_mass @ interpolation)).tocsr()
        return gram + sparse.diags(self._mass_floor(degree))

    def _mass_floor(self, degree: int) -> np.ndarray:
        """The diagonal term ``[simplices]`` that makes the mass matrix definite."""
        whitney = self._whitney
        simplices = self._nerve.simplices[degree]

        def integrate_by_patch(density: np.ndarray) -> np.ndarray:
            amounts = (self._point_mass[:, None] * density).ravel()
            return np.bincount(whitney.patches.ravel(), amounts, self._weights.shape[1])

        volume = integrate_by_patch(whitney.values).clip(min=self._point_mass.min())
        squared_slope = integrate_by_patch(np.square(whitney.slopes).sum(2)) / volume
        well_shaped_mass = (volume * squared_slope**degree)[simplices].mean(1)

        point_dimension = self._derivatives.charts.dimension.numpy()[:, None]
        patch_dimension = integrate_by_patch(whitney.values * point_dimension) / volume
        above_dimension = degree > patch_dimension[simplices].mean(1) + 0.5
        share = np.where(above_dimension, _MASS_FLOOR_ABOVE_DIMENSION, _MASS_FLOOR)
        floor = share * well_shaped_mass
        if degree == 0:
            floor = floor * _FUNCTION_FLOOR_FACTOR
        return floor + 1e-300

    # Between cochains and components at the points

    def _interpolate(self, cochain: Tensor, degree: int) -> Tensor:
        """A cochain's components at the points, ``[n, C]``."""
        values = multiply(self._interpolation(degree), cochain)
        n = len(self._point_mass)
        return values.view(n, len(values) // n)

    def _load(self, values: Tensor, degree: int) -> Tensor:
        """The L² inner products of components ``[n, C]`` with each simplex's Whitney form."""
        weighted = (by_row(self._point_mass, values) * values).flatten()
        return multiply(self._interpolation(degree).T, weighted)

    def _project(self, values: Tensor, degree: int) -> Tensor:
        """The cochain whose components at the points are closest to ``values``."""
        return self._solve_mass(self._load(values, degree), degree)

    def _project_harmonic(self, values: Tensor, degree: int) -> Tensor:
        """The harmonic cochain whose components at the points are closest to ``values``."""
        basis = self._harmonic_basis(degree)
        dual_basis = torch.from_numpy(basis @ np.linalg.inv(basis.T @ (self.mass(degree) @ basis)))
        return dual_basis @ (torch.from_numpy(basis).T @ self._load(values, degree))

    # Operators on cochains, which are differentiable in them

    def _solve_mass(self, load: Tensor, degree: int) -> Tensor:
        if degree not in self._mass_solvers:
            self._mass_solvers[degree] = Solver(self.mass(degree), direct=False)
        return self._mass_solvers[degree](load)

    def _codifferentiate(self, cochain: Tensor, degree: int) -> Tensor:
        load = multiply(self.d(degree - 1).T, multiply(self.mass(degree), cochain))
        return self._solve_mass(load, degree - 1)

    def _apply_laplacian(self, cochain: Tensor, degree: int, part: str) -> Tensor:
        if part == "down":
            up = 0 * cochain
        else:
            up = self._codifferentiate(multiply(self.d(degree), cochain), degree + 1)
        if part == "up" or degree == 0:
            return up
        return up + multiply(self.d(degree - 1), self._codifferentiate(cochain, degree))

    def _resolvent(self, degree: int, up: float, down: float) -> _Map:
        """(M + up·Mδd + down·Mdδ)⁻¹, by a mixed system that keeps M⁻¹ out of the matrix."""
        mass = self.mass(degree)
        size = mass.shape[0]
        d = self.d(degree)
        matrix = mass + up * (d.T @ self.mass(degree + 1) @ d)
        if degree > 0:
            coupling = mass @ self.d(degree - 1)
            matrix = sparse.bmat([[matrix, coupling], [coupling.T, -self.mass(degree - 1) / down]])
        solver = Solver(matrix, direct=True)

        def solve(load: Tensor) -> Tensor:
            padding = load.new_zeros(matrix.shape[0] - size, *load.shape[1:])
            return solver(torch.cat([load, padding]))[:size]

        return solve

    def _heat_flow(self, cochain: Tensor, degree: int, times: list[Time]) -> list[Tensor]:
        """e^{−tΔ} applied to a cochain, for each of the times."""
        states = [cochain] * len(times)
        for number, time in enumerate(times):
            if isinstance(time, Tensor) and time == 0:  # the same value, with the time's gradient
                states[number] = cochain - time * self._apply_laplacian(cochain, degree, "both")
        for gamma, group in stepping.time_groups(times):
            resolve = self._implicit_step(degree, gamma)
            ratios = [times[number] / gamma for number in group]
            start = resolve(cochain) - cochain
            changes = stepping.resolvent_series(start, resolve, ratios, stepping.SERIES_DEGREE)
            for number, change in zip(group, changes, strict=True):
                states[number] = cochain + change
        return states

    def _implicit_step(self, degree: int, gamma: float) -> _Map:
        """(I + γΔ)⁻¹, a backward Euler step of the heat flow."""
        solve = self._resolvent(degree, up=gamma, down=gamma)
        return lambda cochain: solve(multiply(self.mass(degree), cochain))

    # Spectrum and harmonic cochains

    def _eigenpairs(self, degree: int, count: int, part: str) -> tuple[np.ndarray, np.ndarray]:
        """The Hodge Laplacian's lowest eigenvalues, and their cochains ``[simplices, count]``.

        For the up or the down part alone, the zeros are left out.
        """
        check_choice(part, "part", LAPLACIAN_PARTS)
        highest_degree = degree + 1 if part == "up" else degree
        if highest_degree > self._dimension or (part == "down" and degree == 0):
            raise InputError(
                f"A space of dimension {self._dimension} has no such {degree}-forms. Lower the "
                "degree or change the part."
            )
        skipped_zeros = 0 if part == "both" else self._betti[degree]
        total = as_count(count, "count", most=self._weights.shape[1] - 1) + skipped_zeros
        time = self._slowest_time
        up = time * _UNWANTED_PART_FACTOR if part == "down" else time
        down = time * _UNWANTED_PART_FACTOR if part == "up" else time
        solve = self._resolvent(degree, up, down)
        resolvent_values, vectors = _resolvent_eigenpairs(solve, self.mass(degree), total)
        order = np.argsort(-resolvent_values)[skipped_zeros:total]
        values = ((1 / resolvent_values[order] - 1) / time).clip(min=0)
        values[: self._betti[degree] - skipped_zeros] = 0
        return values, vectors[:, order]

    def _harmonic_basis(self, degree: int) -> np.ndarray:
        """The harmonic cochain of each class, as columns: its cocycle minus the exact part."""
        if degree == 0:
            labels = csgraph.connected_components(self.d(0).T @ self.d(0), directed=False)[1]
            return np.eye(labels.max() + 1)[labels]
        if degree not in self._harmonic_bases:
            is_present = self._resolution.nerve.levels[degree] > self._level
            cocycles = self._resolution.cocycles[degree][is_present]
            exact_parts = self.d(degree - 1) @ self._potentials(cocycles, degree)
            self._harmonic_bases[degree] = cocycles - exact_parts
        return self._harmonic_bases[degree]

    def _potentials(self, cochains: np.ndarray, degree: int) -> np.ndarray:
        """Cochains of the degree below, whose derivatives are the exact parts of the columns."""
        d = self.d(degree - 1)
        potentials = np.zeros((d.shape[1], cochains.shape[1]))
        if cochains.size == 0:
            return potentials
        mass = self.mass(degree)
        stiffness = d.T @ mass @ d
        shift = sparse.diags(_POTENTIAL_SHIFT * stiffness.diagonal() + 1e-300)
        solver = Solver(stiffness + shift, direct=True)
        for _ in range(_POTENTIAL_REFINEMENTS):
            potentials += solver.solve(d.T @ (mass @ (cochains - d @ potentials)))
        return potentials


def _cut_level(resolution: Resolution) -> float:
    """The highest level at which the nerve's Betti numbers are closest to those that count."""
    betti = np.array(resolution.betti)

    def mismatch(level: float) -> int:
        return abs(betti - resolution.persistent_betti(level, level)).sum()

    return min(np.geomspace(_CUT_LEVEL, LOW_LEVEL, _CUT_CANDIDATES), key=mismatch)


def _resolvent_eigenpairs(
    solve: _Map, mass: sparse.csr_matrix, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """At least the ``count`` largest eigenvalues of x ↦ solve(Mx), with their vectors."""
    size = mass.shape[0]
    if size <= max(_DENSE_SIMPLICES, 3 * count):
        symmetric = mass @ solve(torch.from_numpy(mass @ np.eye(size))).numpy()
        return linalg.eigh(symmetric, mass.toarray())
    start = np.random.default_rng(0).standard_normal(size)
    inverse = LinearOperator((size, size), lambda b: solve(torch.tensor(b)).numpy(), dtype=float)
    reciprocals, vectors = eigsh(
        inverse,
        count + _GUARD_VECTORS,
        mass,
        sigma=0,
        OPinv=inverse,
        v0=start,
        tol=_EIGEN_TOLERANCE,
    )
    return 1 / reciprocals, vectors
