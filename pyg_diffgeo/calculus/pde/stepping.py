"""Solvers of the heat and wave equations, which need no eigenbasis and so suit rough data too.

For heat, a Chebyshev series in the resolvent R = (I + γΔ)⁻¹ gives e^{−tΔ} on the whole spectrum at
once. One time γ serves a range of ratios t / γ. Waves take implicit midpoint steps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.pde.times import Time, detached
from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.cloud.rows import by_row
from pyg_diffgeo.errors import LimitError

# A series of this degree has an error below 1e-7 while t / γ lies between these ratios.
SERIES_DEGREE = 32
_LEAST_RATIO = 6.0
_MOST_RATIO = 36.0
# A single step takes a shorter series at one ratio, with an error below 1e-4.
STEP_DEGREE = 12
STEP_RATIO = 9.0

_SOURCE_STEPS = 100  # to the last time, when a source changes and no step is given
_TIME_ROUNDING = 1e-9  # a step that ends this close to a wanted time is the last one before it
_WAVE_STEP = 0.4  # of the point spacing: the error in time is then below the error in space
_LEAST_WAVE_STEPS = 32
_WAVE_DERIVATIVES = 2  # a wave step is so many times differentiable in its length
_MOST_STEPS = 10_000_000


@dataclass(frozen=True)
class Problem:
    """The right-hand side −Δu + s, with Dirichlet conditions.

    Attributes:
        laplacian: Δ = M⁻¹L.
        free: a mask ``[n]`` of the points that are not held at their first values.
        source: s, in the shape of u, or a function from the time to that.
    """

    laplacian: Laplacian
    free: np.ndarray
    source: Tensor | Callable[[float], Tensor] | None = None

    def _source_at(self, time: float) -> Tensor | None:
        return self.source(time) if callable(self.source) else self.source

    def force(self, u: Tensor, time: float) -> Tensor:
        """M s − L u at the free points."""
        force = -multiply(self.laplacian.stiffness, u)
        source = self._source_at(time)
        if source is not None:
            force = force + by_row(self.laplacian.mass, u) * source
        return self.restrict(force)

    def steady_rate(self, u: Tensor, time: float) -> Tensor:
        """The rate of change once all modes have died.

        It is the source's mean on each component in which no point is held, and 0 on the others.
        """
        component = torch.from_numpy(self.laplacian.components)
        is_anchored = np.isin(component, self.laplacian.components[~self.free])
        mass = by_row(self.laplacian.mass, u)
        source = self._source_at(time)
        amounts = mass * (0 * u if source is None else source) * by_row(~is_anchored, u)
        total = torch.zeros_like(amounts).index_add(0, component, amounts)[component]
        volume = torch.zeros_like(mass).index_add(0, component, mass)[component]
        return total / volume

    def free_mass(self, like: Tensor) -> Tensor:
        """The masses of the free points, shaped to broadcast against a state."""
        return by_row(self.laplacian.mass[self.free], like)

    def restrict(self, u: Tensor) -> Tensor:
        """The values at the free points."""
        return u if self.free.all() else u[self.free]

    def extend(self, change: Tensor) -> Tensor:
        """Pad values at the free points with zeros at the others."""
        if self.free.all():
            return change
        zeros = change.new_zeros(len(self.free), *change.shape[1:])
        return zeros.index_put((torch.from_numpy(self.free),), change)


def check_steps(steps: float, remedy: str = "Give a larger dt or earlier times") -> None:
    """Refuse a solve that would never end."""
    if steps > _MOST_STEPS:
        raise LimitError(
            f"This would take {steps:.2g} steps, above the limit of {_MOST_STEPS:,}. {remedy}."
        )


def _positive_in_order(times: Sequence[Time]) -> list[int]:
    """The places in the list of the positive times, from the earliest on."""
    positive = [number for number, time in enumerate(times) if time > 0]
    return sorted(positive, key=lambda number: detached(times[number]))


# Heat


def resolvent_series(
    start: Tensor, resolve: Callable[[Tensor], Tensor], ratios: Sequence[Time], degree: int
) -> list[Tensor]:
    """Apply q(R) to ``start``, where q(r) = (1 − e^{−tλ}) / (1 − r), for each t = γ·ratio.

    ``resolve`` applies R = (I + γΔ)⁻¹, whose eigenvalues r = 1 / (1 + γλ) lie in (0, 1]. With
    ``start`` = (R − I)u the result is e^{−tΔ}u − u. q is interpolated by a Chebyshev series of the
    given degree.
    """
    nodes = chebyshev.chebpts2(degree + 1)
    r = torch.from_numpy(nodes[1:-1, None] + 1) / 2
    ratio = torch.stack([torch.as_tensor(value, dtype=torch.float64) for value in ratios])
    # At the two end nodes, q has the limits q(0) = 1 and q(1) = ratio.
    q = torch.vstack([ratio**0, -torch.expm1(-ratio * (1 - r) / r) / (1 - r), ratio])
    coefficients = torch.from_numpy(np.linalg.inv(chebyshev.chebvander(nodes, degree))) @ q
    previous = term = start
    sums = [weight * term for weight in coefficients[0]]
    for order in range(1, degree + 1):
        image = 2 * resolve(term) - term  # maps r in [0, 1] to [−1, 1]
        following = image if order == 1 else 2 * image - previous
        previous, term = term, following
        weights = coefficients[order]
        sums = [total + weight * term for total, weight in zip(sums, weights, strict=True)]
    return sums


def time_groups(times: Sequence[Time]) -> Iterator[tuple[float, list[int]]]:
    """Group the positive times so that one resolvent serves each group.

    Yields each group's γ, and the places of its times in the list.
    """
    pending = _positive_in_order(times)
    while pending:
        gamma = detached(times[pending[0]]) / _LEAST_RATIO
        group = [number for number in pending if detached(times[number]) <= _MOST_RATIO * gamma]
        yield gamma, group
        pending = pending[len(group) :]


def _diffuse(
    problem: Problem, u: Tensor, now: float, ratios: Sequence[Time], gamma: float, degree: int
) -> list[Tensor]:
    """The state u after each time γ·ratio, with the source frozen at the time ``now``.

    The change is q(R) γ (M + γL)⁻¹ (Ms − Lu), so mass is kept whatever the error in q.
    """
    settling_time = problem.laplacian.settling_time
    if gamma > settling_time:
        rate = problem.steady_rate(u, now)
        settled = _diffuse(problem, u, now, ratios, settling_time, degree)
        return [
            state + (gamma - settling_time) * ratio * rate
            for state, ratio in zip(settled, ratios, strict=True)
        ]
    solver = problem.laplacian.resolvent(gamma, problem.free)
    mass = problem.free_mass(u)
    start = gamma * solver(problem.force(u, now))
    changes = resolvent_series(start, lambda x: solver(mass * x), ratios, degree)
    return [u + problem.extend(change) for change in changes]


def heat_step(problem: Problem, u: Tensor, dt: Time, now: float = 0.0) -> Tensor:
    """One step of u' = −Δu + s from the time ``now``, which is stable at any length."""
    gamma = detached(dt) / STEP_RATIO
    # The derivative in the step's length needs more terms than its value does.
    degree = SERIES_DEGREE if isinstance(dt, Tensor) else STEP_DEGREE
    return _diffuse(problem, u, now + detached(dt) / 2, [dt / gamma], gamma, degree)[0]


def heat(problem: Problem, u: Tensor, times: Sequence[Time], dt: float | None) -> Tensor:
    """The solution of u' = −Δu + s at the times, ``[T, n, ...]``.

    Only a source that changes needs steps, and ``dt`` is then their length.
    """
    states = [u] * len(times)
    for number, time in enumerate(times):
        if isinstance(time, Tensor) and time == 0:  # the same value, with the time's gradient
            rate = problem.extend(problem.force(u, 0.0) / problem.free_mass(u))
            states[number] = u + time * rate
    last = max(map(detached, times))
    if callable(problem.source) and last > 0:
        solutions = _heat_in_steps(problem, u, times, dt or last / _SOURCE_STEPS)
    else:
        solutions = _heat_at_once(problem, u, times)
    for number, state in solutions:
        states[number] = state
    return torch.stack(states)


def _heat_at_once(
    problem: Problem, u: Tensor, times: Sequence[Time]
) -> Iterator[tuple[int, Tensor]]:
    """Yield each positive time's place in the list and the state then, for a constant source."""
    for gamma, group in time_groups(times):
        ratios = [times[number] / gamma for number in group]
        yield from zip(group, _diffuse(problem, u, 0.0, ratios, gamma, SERIES_DEGREE), strict=True)


def _heat_in_steps(
    problem: Problem, u: Tensor, times: Sequence[Time], dt: float
) -> Iterator[tuple[int, Tensor]]:
    """The same for a changing source: whole steps, and then a part of one to each time."""
    check_steps(max(map(detached, times)) / dt)
    span = _MOST_RATIO / _LEAST_RATIO
    steps = 0
    for number in _positive_in_order(times):
        end = detached(times[number])
        while (steps + 1) * dt < end * (1 - _TIME_ROUNDING):
            u = heat_step(problem, u, dt, steps * dt)
            steps += 1
        rest = end - steps * dt
        # γ is one of a few values, so that the cached solvers serve many times.
        gamma = dt / _MOST_RATIO / span ** math.floor(max(math.log(dt / rest, span), 0))
        ratio = (times[number] - steps * dt) / gamma
        yield number, _diffuse(problem, u, end - rest / 2, [ratio], gamma, SERIES_DEGREE)[0]


# Waves


def wave_step(
    problem: Problem, u: Tensor, v: Tensor, dt: Time, damping: Time, now: float = 0.0
) -> tuple[Tensor, Tensor]:
    """One implicit midpoint step of u'' = −Δu − damping·u' + s; it keeps the energy exactly.

    Gives the new state and its velocity v.
    """
    drag = 1 + damping * dt / 2
    gamma = dt**2 / 4 / drag
    solver = problem.laplacian.resolvent(detached(gamma), problem.free)
    v = problem.restrict(v)
    momentum = problem.free_mass(v) * v
    load = (momentum + dt / 2 * problem.force(u, now + detached(dt) / 2)) / drag
    mean_velocity = solver(load)
    if isinstance(gamma, Tensor):
        # The solver knows only γ's value. Each round keeps the result and adds one derivative in γ.
        for _ in range(_WAVE_DERIVATIVES):
            flux = multiply(problem.laplacian.stiffness, problem.extend(mean_velocity))
            mean_velocity = solver(load - (gamma - detached(gamma)) * problem.restrict(flux))
    return u + dt * problem.extend(mean_velocity), problem.extend(2 * mean_velocity - v)


def wave(
    problem: Problem, u: Tensor, v: Tensor, times: Sequence[Time], dt: float | None, damping: Time
) -> Tensor:
    """The solution at the times, ``[T, n, ...]``, interpolated between equal steps."""
    first_velocity = problem.extend(problem.restrict(v))
    states = [u + time * first_velocity if time == 0 else u for time in times]
    last = max(map(detached, times))
    if last == 0:
        return torch.stack(states)
    dt = dt or min(_WAVE_STEP * problem.laplacian.spacing, last / _LEAST_WAVE_STEPS)
    check_steps(last / dt)
    previous_u, previous_v = u, first_velocity
    steps = 0
    for number in _positive_in_order(times):
        time = times[number]
        while steps * dt < time:
            previous_u, previous_v = u, problem.extend(problem.restrict(v))
            u, v = wave_step(problem, u, v, dt, damping, steps * dt)
            steps += 1
        overshoot = steps - detached(time) / dt  # as a share of the last step
        state = torch.lerp(u, previous_u, overshoot)
        if isinstance(time, Tensor):  # this adds 0, but it carries the time's gradient
            state = state + (time - detached(time)) * v.lerp(previous_v, overshoot)
        states[number] = state
    return torch.stack(states)
