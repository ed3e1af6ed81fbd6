"""The compiled loop of the repair: FIRE (Bitzek et al., Phys. Rev. Lett. 97, 2006), and forces."""

import numpy as np

from pyg_diffgeo._compiled import compiler

MARGIN = 2.0  # Å: contacts are listed this far ahead
_STRONGEST_PULL = 1.5  # Å: a target that is further away pulls no harder
_SETTLED = 0.2  # Å: at rest, no force on an atom is above that of the pull over this distance
_LONGEST_STEP = 0.2  # Å
_LONGEST_TIME_STEP = 0.09  # the stiffest vibrations are stable below this
_STEERING = 0.1  # FIRE's α
_PATIENCE = 5  # steps downhill before it speeds up

_compiled = compiler(reorder=True)


@_compiled
def descend(
    x: np.ndarray,
    velocity: np.ndarray,
    target: np.ndarray,
    pull: float,
    steps: int,
    springs: tuple[np.ndarray, np.ndarray, np.ndarray],
    bends: tuple[np.ndarray, np.ndarray],
    twists: tuple[np.ndarray, np.ndarray],
) -> int:
    """FIRE, until the contacts must be listed again. Gives the steps left, or 0 at rest."""
    origin = x.copy()
    force = np.empty_like(x)
    dt, steering, downhill = _LONGEST_TIME_STEP / 2, _STEERING, 0
    for left in range(steps - 1, -1, -1):
        _set_pull(x, target, pull, force)
        _add_distance_forces(x, force, *springs)
        _add_angle_forces(x, force, *bends)
        _add_torsion_forces(x, force, *twists)
        power = speed = total = largest = 0.0
        for atom in range(len(x)):
            f, v = _row(force, atom), _row(velocity, atom)
            power += _dot(f, v)
            speed += _dot(v, v)
            total += _dot(f, f)
            largest = max(largest, _dot(f, f))
        if largest < (pull * _SETTLED) ** 2:
            return 0
        if power < 0:
            kept, turned = 0.0, 0.0
            dt, steering, downhill = dt / 2, _STEERING, 0
        else:
            kept, turned = 1 - steering, steering * (speed / total) ** 0.5
            downhill += 1
            if downhill > _PATIENCE:
                dt, steering = min(1.1 * dt, _LONGEST_TIME_STEP), 0.99 * steering
        furthest = 0.0
        for atom in range(len(x)):
            v = _sum(kept, _row(velocity, atom), turned + dt, _row(force, atom))
            brake = _LONGEST_STEP / max(dt * _dot(v, v) ** 0.5, _LONGEST_STEP)
            for axis in range(3):
                velocity[atom, axis] = brake * v[axis]
            _add(x, atom, brake * dt, v)
            moved = _sum(1.0, _row(x, atom), -1.0, _row(origin, atom))
            furthest = max(furthest, _dot(moved, moved))
        if furthest > (MARGIN / 2) ** 2:
            return left
    return 0


@_compiled
def _set_pull(x: np.ndarray, target: np.ndarray, pull: float, force: np.ndarray) -> None:
    for atom in range(len(x)):
        gap = _sum(1.0, _row(target, atom), -1.0, _row(x, atom))
        share = pull * _STRONGEST_PULL / max(_dot(gap, gap) ** 0.5, _STRONGEST_PULL)
        for axis in range(3):
            force[atom, axis] = share * gap[axis]


@_compiled
def _add_distance_forces(
    x: np.ndarray, force: np.ndarray, pairs: np.ndarray, bounds: np.ndarray, stiffness: np.ndarray
) -> None:
    """Of springs that are slack within their bounds."""
    for term in range(len(pairs)):
        a, b = pairs[term, 0], pairs[term, 1]
        step = _between(x, a, b)
        square = _dot(step, step)
        low, high = bounds[term, 0], bounds[term, 1]
        if square < low * low or square > high * high:
            length = square**0.5 + 1e-12
            tension = stiffness[term] * (1 - min(max(length, low), high) / length)
            _add(force, a, tension, step)
            _add(force, b, -tension, step)


@_compiled
def _add_angle_forces(
    x: np.ndarray, force: np.ndarray, corners: np.ndarray, bounds: np.ndarray
) -> None:
    """Torques k·|u||v|·sin(θ − θ₀) towards the nearer bound θ₀. ``bounds`` is k·exp(iθ₀).

    A spring between the ends would be cheaper, but has no force on an angle that is straight.
    """
    for term in range(len(corners)):
        a, b, c = corners[term, 0], corners[term, 1], corners[term, 2]
        u, v = _between(x, b, a), _between(x, b, c)
        uu, uv, vv = _dot(u, u) + 1e-6, _dot(u, v), _dot(v, v) + 1e-6
        area = (uu * vv - uv * uv) ** 0.5
        below = area * bounds[term, 0].real - uv * bounds[term, 0].imag
        above = area * bounds[term, 1].real - uv * bounds[term, 1].imag
        torque = (min(below, 0.0) + max(above, 0.0)) / area
        on_a, on_c = _sum(1.0, v, -uv / uu, u), _sum(1.0, u, -uv / vv, v)
        _add(force, a, torque, on_a)
        _add(force, b, -torque, _sum(1.0, on_a, 1.0, on_c))
        _add(force, c, torque, on_c)


@_compiled
def _add_torsion_forces(
    x: np.ndarray, force: np.ndarray, quads: np.ndarray, phases: np.ndarray
) -> None:
    """Of the energies −k cos(φ − φ₀), which have one minimum each. ``phases`` is k·exp(−iφ₀)."""
    for term in range(len(quads)):
        a, b, c, d = quads[term, 0], quads[term, 1], quads[term, 2], quads[term, 3]
        first, axis, last = _between(x, a, b), _between(x, b, c), _between(x, c, d)
        m, n = _cross(first, axis), _cross(axis, last)
        mm, nn, square = _dot(m, m) + 1e-6, _dot(n, n) + 1e-6, _dot(axis, axis) + 1e-6
        length = square**0.5
        cosine, sine = _dot(m, n), length * _dot(first, n)
        torque = (sine * phases[term].real + cosine * phases[term].imag) / (mm * nn) ** 0.5
        on_a, on_d = torque * length / mm, -torque * length / nn
        shared = _sum(-on_a * _dot(first, axis) / square, m, on_d * _dot(last, axis) / square, n)
        _add(force, a, on_a, m)
        _add(force, b, 1.0, _sum(1.0, shared, -on_a, m))
        _add(force, c, -1.0, _sum(1.0, shared, on_d, n))
        _add(force, d, on_d, n)


Vector = tuple[float, float, float]  # a tuple stays in registers, where an array is allocated


@_compiled
def _row(x: np.ndarray, atom: int) -> Vector:
    return x[atom, 0], x[atom, 1], x[atom, 2]


@_compiled
def _between(x: np.ndarray, a: int, b: int) -> Vector:
    return x[b, 0] - x[a, 0], x[b, 1] - x[a, 1], x[b, 2] - x[a, 2]


@_compiled
def _add(x: np.ndarray, atom: int, scale: float, v: Vector) -> None:
    x[atom, 0] += scale * v[0]
    x[atom, 1] += scale * v[1]
    x[atom, 2] += scale * v[2]


@_compiled
def _sum(s: float, u: Vector, t: float, v: Vector) -> Vector:
    return s * u[0] + t * v[0], s * u[1] + t * v[1], s * u[2] + t * v[2]


@_compiled
def _dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@_compiled
def _cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
