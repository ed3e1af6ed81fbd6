"""Heat and waves on all modes of the Laplacian, so that rough data need no eigenbasis."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from pyg_diffgeo.calculus.laplacian import Laplacian
from pyg_diffgeo.calculus.pde.times import Time, plain
from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.cloud.rows import by_row
from pyg_diffgeo.errors import LimitError

# A Chebyshev series in the resolvent (I + γΔ)⁻¹ gives e^{−tΔ} on the whole spectrum at once.
DEGREE, _RATIOS = 32, (6.0, 36.0)  # error below 1e-7 while t / γ lies between these
STEP_DEGREE, STEP_RATIO = 12, 9.0  # error below 1e-4
_SOURCE_STEPS = 100  # to the last time, when a source changes and no step is given
_WAVE_STEP = 0.4  # of the point spacing: the error in time is then below the error in space
_LEAST_WAVE_STEPS = 32
_TIME_ORDERS = 2  # of the derivatives in its length that a wave step has
_MAX_STEPS = 10_000_000


@dataclass(frozen=True)
class Problem:
    """An operator, the points that are not held fixed ``[n]``, and a source if there is one."""

    laplacian: Laplacian
    free: np.ndarray
    source: Tensor | Callable[[float], Tensor] | None = None

    def force(self, u: Tensor, time: float) -> Tensor:
        """M s − L u at the free points."""
        force = -multiply(self.laplacian.stiffness, u)
        if self.source is not None:
            source = self.source(time) if callable(self.source) else self.source
            force = force + by_row(self.laplacian.mass, u) * source
        return self.restrict(force)

    def drift(self, u: Tensor, time: float) -> Tensor:
        """The rate of change once all has settled: the source's mean, where no point is held."""
        part, mass = torch.from_numpy(self.laplacian.components), by_row(self.laplacian.mass, u)
        source = self.source(time) if callable(self.source) else self.source
        held = np.isin(part, self.laplacian.components[~self.free])
        amounts = mass * (0 * u if source is None else source) * by_row(~held, u)
        total, volume = (torch.zeros_like(x).index_add(0, part, x)[part] for x in (amounts, mass))
        return total / volume

    def restrict(self, u: Tensor) -> Tensor:
        return u if self.free.all() else u[self.free]

    def extend(self, change: Tensor) -> Tensor:
        """Values at the free points, and zero at the others."""
        if self.free.all():
            return change
        zeros = change.new_zeros(len(self.free), *change.shape[1:])
        return zeros.index_put((torch.from_numpy(self.free),), change)


def resolvent_series(
    start: Tensor, resolve: Callable[[Tensor], Tensor], ratios: Sequence[Time], degree: int
) -> list[Tensor]:
    """q(R) applied to ``start``, where q(r) = (1 − e^{−tλ}) / (1 − r), for each t = γ·ratio.

    ``resolve`` applies R = (I + γΔ)⁻¹, whose eigenvalues r = 1 / (1 + γλ) lie in (0, 1].
    """
    nodes = chebyshev.chebpts2(degree + 1)
    r = torch.from_numpy(nodes[1:-1, None] + 1) / 2
    ratio = torch.stack([torch.as_tensor(each, dtype=torch.float64) for each in ratios])
    q = torch.vstack([ratio**0, -torch.expm1(-ratio * (1 - r) / r) / (1 - r), ratio])
    series = torch.from_numpy(np.linalg.inv(chebyshev.chebvander(nodes, degree))) @ q
    previous = term = start
    sums = [weight * term for weight in series[0]]
    for order, weights in enumerate(series[1:]):
        image = 2 * resolve(term) - term
        previous, term = term, 2 * image - previous if order else image
        sums = [total + weight * term for total, weight in zip(sums, weights, strict=True)]
    return sums


def time_groups(times: Sequence[Time]) -> Iterator[tuple[float, list[int]]]:
    """The numbers of the positive times, in groups that one resolvent serves, each with its γ."""
    pending = sorted((plain(time), number) for number, time in enumerate(times) if time > 0)
    while pending:
        gamma = pending[0][0] / _RATIOS[0]
        group = [number for time, number in pending if time <= _RATIOS[1] * gamma]
        yield gamma, group
        pending = pending[len(group) :]


def _diffuse(
    problem: Problem, u: Tensor, now: float, ratios: Sequence[Time], gamma: float, degree: int
) -> list[Tensor]:
    """u after each time γ·ratio, with the source frozen at the time ``now``.

    The change is q(R) γ (M + γL)⁻¹ (Ms − Lu), so mass is kept whatever the error in q.
    """
    if gamma > (settled := problem.laplacian.settled):
        drift = problem.drift(u, now)
        states = _diffuse(problem, u, now, ratios, settled, degree)
        return [
            x + (gamma - settled) * ratio * drift for x, ratio in zip(states, ratios, strict=True)
        ]
    solver = problem.laplacian.resolvent(gamma, problem.free)
    mass = by_row(problem.laplacian.mass[problem.free], u)
    start = gamma * solver(problem.force(u, now))
    changes = resolvent_series(start, lambda x: solver(mass * x), ratios, degree)
    return [u + problem.extend(change) for change in changes]


def heat_step(problem: Problem, u: Tensor, dt: Time, now: float = 0.0) -> Tensor:
    """One step of u' = −Δu + s, stable at any length. Its derivative in time needs more terms."""
    gamma, degree = plain(dt) / STEP_RATIO, DEGREE if isinstance(dt, Tensor) else STEP_DEGREE
    return _diffuse(problem, u, now + plain(dt) / 2, [dt / gamma], gamma, degree)[0]


def heat(problem: Problem, u: Tensor, times: Sequence[Time], dt: float | None) -> Tensor:
    """The solution at the times, ``[T, n, ...]``. Only a source that changes needs steps."""
    states, last = [u] * len(times), max(map(plain, times))
    for number, time in enumerate(times):
        if isinstance(time, Tensor) and time == 0:
            mass = by_row(problem.laplacian.mass[problem.free], u)
            states[number] = u + time * problem.extend(problem.force(u, 0.0) / mass)
    if callable(problem.source) and last:
        dt, done = dt or last / _SOURCE_STEPS, 0
        check_steps(last / dt)
        for number in (number for _, group in time_groups(times) for number in group):
            end = plain(times[number])
            while (done + 1) * dt < end * (1 - 1e-9):
                u, done = heat_step(problem, u, dt, done * dt), done + 1
            rest = end - done * dt
            gamma = dt / _RATIOS[1] / 6 ** math.floor(max(math.log(dt / rest, 6), 0))
            ratio = (times[number] - done * dt) / gamma
            states[number] = _diffuse(problem, u, end - rest / 2, [ratio], gamma, DEGREE)[0]
    else:
        for gamma, group in time_groups(times):
            solved = _diffuse(problem, u, 0.0, [times[n] / gamma for n in group], gamma, DEGREE)
            for number, state in zip(group, solved, strict=True):
                states[number] = state
    return torch.stack(states)


def wave_step(
    problem: Problem, u: Tensor, v: Tensor, dt: Time, damping: Time, now: float = 0.0
) -> tuple[Tensor, Tensor]:
    """One implicit midpoint step of u'' = −Δu − damping·u' + s; it keeps the energy exactly."""
    drag = 1 + damping * dt / 2
    gamma = dt**2 / 4 / drag
    solver = problem.laplacian.resolvent(plain(gamma), problem.free)
    v = problem.restrict(v)
    momentum = by_row(problem.laplacian.mass[problem.free], v) * v
    load = (momentum + dt / 2 * problem.force(u, now + plain(dt) / 2)) / drag
    mean = solver(load)
    for _ in range(_TIME_ORDERS * isinstance(gamma, Tensor)):  # each adds nothing but a derivative
        flux = problem.restrict(multiply(problem.laplacian.stiffness, problem.extend(mean)))
        mean = solver(load - (gamma - plain(gamma)) * flux)
    return u + dt * problem.extend(mean), problem.extend(2 * mean - v)


def wave(
    problem: Problem, u: Tensor, v: Tensor, times: Sequence[Time], dt: float | None, damping: Time
) -> Tensor:
    """The solution at the times, ``[T, n, ...]``, interpolated between equal steps."""
    last, start = max(map(plain, times)), problem.extend(problem.restrict(v))
    states = [u + time * start if time == 0 else u for time in times]
    if last:
        dt = dt or min(_WAVE_STEP * problem.laplacian.spacing, last / _LEAST_WAVE_STEPS)
        check_steps(last / dt)
        before, done = (u, start), 0
        for number in (number for _, group in time_groups(times) for number in group):
            while done * dt < times[number]:
                before = u, problem.extend(problem.restrict(v))
                (u, v), done = wave_step(problem, u, v, dt, damping, done * dt), done + 1
            back = done - plain(times[number]) / dt
            states[number] = torch.lerp(u, before[0], back)
            if isinstance(time := times[number], Tensor):
                states[number] = states[number] + (time - plain(time)) * v.lerp(before[1], back)
    return torch.stack(states)


def check_steps(steps: float, remedy: str = "Give a larger dt or earlier times") -> None:
    """Refuse a solve that would never end."""
    if steps > _MAX_STEPS:
        raise LimitError(
            f"This would take {steps:.2g} steps, above the limit of {_MAX_STEPS:,}. {remedy}."
        )
