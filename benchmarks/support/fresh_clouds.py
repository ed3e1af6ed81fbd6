"""Clouds that no threshold was chosen on. Keep it so: to mend a miss, write a new suite.

``FRESH`` maps a name to (sampler, Betti numbers).
"""

import numpy as np

from benchmarks.support.clouds import embedded, points, ring, with_outliers
from pyg_diffgeo.datasets import cube, sphere, torus


def angles(seed, n, count=1):
    return 2 * np.pi * np.random.default_rng(seed).random((count, n))


def box_surface(seed):
    x = points(sphere(3000, seed=seed))
    return x / abs(x).max(1, keepdims=True) * [1, 1.5, 0.7]


def box_edges(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([-1.0, 1.0], (2400, 3))
    x[np.arange(len(x)), rng.integers(3, size=len(x))] = rng.uniform(-1, 1, len(x))
    return x


def moebius(seed):
    u, v = angles(seed, 2500, 2)
    v = 0.6 * (v / np.pi - 1)
    radius = 2 + v * np.cos(u / 2)
    return np.c_[radius * np.cos(u), radius * np.sin(u), v * np.sin(u / 2)]


def pierced(x, holes, radius):
    return x[(np.linalg.norm(x[:, None] - np.array(holes), axis=2) > radius).all(1)]


def bumpy(seed):
    x = points(sphere(4000, seed=seed))
    return x * (1 + 0.15 * np.sin(4 * x[:, :1]) * np.cos(3 * x[:, 1:2]))


def solid_ring(seed):
    x = (points(cube(14_000, 3, seed=seed)) - 0.5) * [6, 6, 2]
    return x[np.hypot(np.hypot(x[:, 0], x[:, 1]) - 2, x[:, 2]) < 0.8]


def linked(seed):
    a, b = (np.pad(ring(600, seed + i, noise=0.03), ((0, 0), (0, 1))) for i in (0, 50))
    return np.r_[a, b[:, [0, 2, 1]] + [1, 0, 0]]


def helix(seed):
    t = 3 * angles(seed, 1500)[0]
    return np.c_[np.cos(t), np.sin(t), t / 6]


def cone(seed):
    u, v = angles(seed, 2500, 2)
    return (v[:, None] / 6) ** 0.5 * np.c_[np.cos(u), np.sin(u), 1.5 + 0 * u]


def sphere_with_disc(seed):
    disc = 2 * points(cube(1200, seed=seed)) - 1
    disc = np.pad(disc[np.linalg.norm(disc, axis=1) < 1], ((0, 0), (0, 1)))
    return np.r_[points(sphere(3800, seed=seed)), disc]


def twisted(seed):
    x, y, z = points(torus(4000, (2.5, 0.9), seed=seed)).T
    return np.c_[x, 0.7 * y, z + 0.15 * x * y]


FRESH = {
    "ellipse, noise 0.04": (lambda s: ring(700, s, noise=0.04) * [2, 1], (1, 1, 0)),
    "helix": (helix, (1, 0, 0)),
    "two linked circles, noise 0.03": (linked, (2, 2, 0)),
    "two crossing circles": (lambda s: np.r_[ring(700, s), ring(700, s + 50, (1, 0))], (1, 3, 0)),
    "edges of a cube": (box_edges, (1, 5, 0)),
    "surface of a box": (box_surface, (1, 0, 1)),
    "ellipsoid": (lambda s: points(sphere(2500, seed=s)) * [2, 1, 0.6], (1, 0, 1)),
    "bumpy sphere": (bumpy, (1, 0, 1)),
    "sphere with three holes": (
        lambda s: pierced(points(sphere(3500, seed=s)), np.eye(3), 0.45),
        (1, 2, 0),
    ),
    "sphere with a wall": (sphere_with_disc, (1, 0, 2)),
    "nested spheres": (
        lambda s: np.r_[points(sphere(3000, seed=s)), 0.5 * points(sphere(800, seed=s + 50))],
        (2, 0, 2),
    ),
    "sphere, 3% outliers": (
        lambda s: with_outliers(points(sphere(2500, seed=s)), 0.03, s),
        (1, 0, 1),
    ),
    "sphere, noise 0.02 in R^30": (
        lambda s: embedded(points(sphere(2000, seed=s)), 30, 0.02, s),
        (1, 0, 1),
    ),
    "cone": (cone, (1, 0, 0)),
    "Möbius strip": (moebius, (1, 1, 0)),
    "plate with four holes": (
        lambda s: pierced(
            points(cube(4000, seed=s)), [(a, b) for a in (0.28, 0.72) for b in (0.28, 0.72)], 0.11
        ),
        (1, 4, 0),
    ),
    "twisted torus": (twisted, (1, 2, 1)),
    "punctured torus": (
        lambda s: pierced(points(torus(4000, seed=s)), [(3, 0, 0)], 0.9),
        (1, 2, 0),
    ),
    "solid ring": (solid_ring, (1, 1, 0)),
    "solid cube with a cavity": (
        lambda s: pierced(points(cube(6000, 3, seed=s)), [(0.5, 0.5, 0.5)], 0.27),
        (1, 0, 1),
    ),
}
