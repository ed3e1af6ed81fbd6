"""The Numba loops of the minimiser: the fast inertial relaxation engine (FIRE), and its forces.

FIRE is molecular dynamics that steers the velocity towards the force, and stops whenever it moves
uphill. See Bitzek et al., Phys. Rev. Lett. 97, 2006.
"""

import numpy as np

from pyg_diffgeo._compiled import compiler

MARGIN = 2.0  # Å: the skin of the neighbour list, by which contacts are listed ahead
_STRONGEST_PULL = 1.5  # Å: a target that is further away pulls no harder
_SETTLED = 0.2  # Å: at rest, no force on an atom is above that of the pull over this distance
_LONGEST_STEP = 0.2  # Å
_LONGEST_TIME_STEP = 0.09  # the stiffest vibrations are stable below this
_STEERING = 0.1  # FIRE's α
_PATIENCE = 5  # steps downhill before it speeds up
_TIME_STEP_GROWTH = 1.1  # in each step after that
_STEERING_DECAY = 0.99  # in each step after that
_TINY_LENGTH = 1e-12  # keeps the force between atoms that coincide finite
_TINY_SQUARE = 1e-6  # does so for the squared lengths in straight angles

Vector = tuple[float, float, float]  # a tuple stays in registers, where an array is allocated

_compiled = compiler(reorder=True)


@_compiled
def descend(
    x: np.ndarray,
    velocity: np.ndarray,
    target: np.ndarray,
    pull: float,
    steps: int,
    distance_terms: tuple[np.ndarray, np.ndarray, np.ndarray],
    angle_terms: tuple[np.ndarray, np.ndarray],
    torsion_terms: tuple[np.ndarray, np.ndarray],
) -> int:
    """Take up to ``steps`` steps of FIRE, which change ``x`` and ``velocity`` in place.

    It returns 0 once the atoms are at rest. If one has moved so far that the contacts must be
    listed again, it returns the number of steps that are left.
    """
    origin = x.copy()
    force = np.empty_like(x)
    dt = _LONGEST_TIME_STEP / 2
    steering = _STEERING
    steps_downhill = 0
    for steps_left in range(steps - 1, -1, -1):
        _set_pull(x, target, pull, force)
        _add_distance_forces(x, force, *distance_terms)
        _add_angle_forces(x, force, *angle_terms)
        _add_torsion_forces(x, force, *torsion_terms)

        power = squared_speed = squared_force = largest_squared_force = 0.0
        for atom in range(len(x)):
            f, v = _row(force, atom), _row(velocity, atom)
            power += _dot(f, v)
            squared_speed += _dot(v, v)
            squared_force += _dot(f, f)
            largest_squared_force = max(largest_squared_force, _dot(f, f))
        if largest_squared_force < (pull * _SETTLED) ** 2:
            return 0

        if power < 0:  # uphill: stop, and go on with a shorter time step
            velocity_weight = 0.0
            force_weight = 0.0
            dt = dt / 2
            steering = _STEERING
            steps_downhill = 0
        else:
            velocity_weight = 1 - steering
            force_weight = steering * (squared_speed / squared_force) ** 0.5
            steps_downhill += 1
            if steps_downhill > _PATIENCE:
                dt = min(_TIME_STEP_GROWTH * dt, _LONGEST_TIME_STEP)
                steering = _STEERING_DECAY * steering

        largest_squared_move = 0.0
        for atom in range(len(x)):
            v = _combine(
                velocity_weight, _row(velocity, atom), force_weight + dt, _row(force, atom)
            )
            brake = _LONGEST_STEP / max(dt * _dot(v, v) ** 0.5, _LONGEST_STEP)
            for axis in range(3):
                velocity[atom, axis] = brake * v[axis]
            _add(x, atom, brake * dt, v)
            moved = _combine(1.0, _row(x, atom), -1.0, _row(origin, atom))
            largest_squared_move = max(largest_squared_move, _dot(moved, moved))
        if largest_squared_move > (MARGIN / 2) ** 2:  # two atoms may have crossed the skin
            return steps_left
    return 0


@_compiled
def _set_pull(x: np.ndarray, target: np.ndarray, pull: float, force: np.ndarray) -> None:
    """Set ``force`` to that of a spring from each atom to its target, with a cap on its size."""
    for atom in range(len(x)):
        offset = _combine(1.0, _row(target, atom), -1.0, _row(x, atom))
        stiffness = pull * _STRONGEST_PULL / max(_dot(offset, offset) ** 0.5, _STRONGEST_PULL)
        for axis in range(3):
            force[atom, axis] = stiffness * offset[axis]


@_compiled
def _add_distance_forces(
    x: np.ndarray, force: np.ndarray, pairs: np.ndarray, bounds: np.ndarray, stiffness: np.ndarray
) -> None:
    """Add the forces of flat-bottomed springs, which are slack within their bounds."""
    for term in range(len(pairs)):
        a, b = pairs[term, 0], pairs[term, 1]
        step = _between(x, a, b)
        square = _dot(step, step)
        low, high = bounds[term, 0], bounds[term, 1]
        if square < low * low or square > high * high:
            length = square**0.5 + _TINY_LENGTH
            tension = stiffness[term] * (1 - min(max(length, low), high) / length)
            _add(force, a, tension, step)
            _add(force, b, -tension, step)


@_compiled
def _add_angle_forces(
    x: np.ndarray, force: np.ndarray, corners: np.ndarray, bounds: np.ndarray
) -> None:
    """Add torques k·|u||v|·sin(θ − θ₀) towards the nearer bound θ₀. ``bounds`` is k·exp(iθ₀).

    A spring between the ends would be cheaper, but has no force on an angle that is straight.
    """
    for term in range(len(corners)):
        a, b, c = corners[term, 0], corners[term, 1], corners[term, 2]
        u, v = _between(x, b, a), _between(x, b, c)
        uu = _dot(u, u) + _TINY_SQUARE
        uv = _dot(u, v)  # |u||v| cos θ
        vv = _dot(v, v) + _TINY_SQUARE
        area = (uu * vv - uv * uv) ** 0.5  # |u||v| sin θ
        below = area * bounds[term, 0].real - uv * bounds[term, 0].imag
        above = area * bounds[term, 1].real - uv * bounds[term, 1].imag
        torque = (min(below, 0.0) + max(above, 0.0)) / area
        on_a = _combine(1.0, v, -uv / uu, u)  # the part of v that is normal to u
        on_c = _combine(1.0, u, -uv / vv, v)
        _add(force, a, torque, on_a)
        _add(force, b, -torque, _combine(1.0, on_a, 1.0, on_c))
        _add(force, c, torque, on_c)


@_compiled
def _add_torsion_forces(
    x: np.ndarray, force: np.ndarray, quads: np.ndarray, phases: np.ndarray
) -> None:
    """Add the forces of energies −k cos(φ − φ₀), with one minimum. ``phases`` is k·exp(−iφ₀)."""
    for term in range(len(quads)):
        a, b, c, d = quads[term, 0], quads[term, 1], quads[term, 2], quads[term, 3]
        first, axis, last = _between(x, a, b), _between(x, b, c), _between(x, c, d)
        m, n = _cross(first, axis), _cross(axis, last)  # the normals of the two planes
        mm = _dot(m, m) + _TINY_SQUARE
        nn = _dot(n, n) + _TINY_SQUARE
        square = _dot(axis, axis) + _TINY_SQUARE
        length = square**0.5
        cosine = _dot(m, n)  # |m||n| cos φ
        sine = length * _dot(first, n)  # |m||n| sin φ
        torque = (sine * phases[term].real + cosine * phases[term].imag) / (mm * nn) ** 0.5
        on_a = torque * length / mm
        on_d = -torque * length / nn
        # The two middle atoms take the reaction, so that there is no net force or torque.
        shared = _combine(
            -on_a * _dot(first, axis) / square, m, on_d * _dot(last, axis) / square, n
        )
        _add(force, a, on_a, m)
        _add(force, b, 1.0, _combine(1.0, shared, -on_a, m))
        _add(force, c, -1.0, _combine(1.0, shared, on_d, n))
        _add(force, d, on_d, n)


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
def _combine(s: float, u: Vector, t: float, v: Vector) -> Vector:
    """The linear combination su + tv."""
    return s * u[0] + t * v[0], s * u[1] + t * v[1], s * u[2] + t * v[2]


@_compiled
def _dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@_compiled
def _cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
