"""Seeded clouds with known Betti numbers. ``SUITE`` maps a name to (sampler, Betti numbers)."""

import numpy as np

from pyg_diffgeo.datasets import cube, flat_torus, sphere, torus


def points(shape):
    return shape.pos.double().numpy()


def ring(n, seed, center=(0, 0), noise=0.0):
    return points(sphere(n, 1, noise=noise, seed=seed)) + center


def annulus(seed):
    x = 4 * points(cube(3500, seed=seed)) - 2
    return x[abs(np.linalg.norm(x, axis=1) - 1.5) < 0.5]


def shell(seed):
    x = 4 * points(cube(12_000, 3, seed=seed)) - 2
    return x[abs(np.linalg.norm(x, axis=1) - 1.6) < 0.4]


def with_outliers(x, share, seed):
    extra = np.random.default_rng(seed).uniform(
        x.min(0), x.max(0), (int(share * len(x)), x.shape[1])
    )
    return np.r_[x, extra]


def embedded(x, dim, noise, seed):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(dim, x.shape[1])))[0]
    return x @ turn.T + noise * rng.normal(size=(len(x), dim))


def handles(genus, n, seed):
    """The surface of a row of overlapping solid rings."""
    centers = np.array([[4.4 * i, 0, 0] for i in range(genus)])
    x = points(torus(2 * n, (2.0, 0.8), seed=seed))
    owner = np.random.default_rng(seed).integers(genus, size=len(x))
    x += centers[owner]
    offset = x[:, None] - centers
    depth = np.hypot(np.hypot(offset[..., 0], offset[..., 1]) - 2, offset[..., 2])
    return x[(depth > 0.7999).all(1)][:n]


def klein_bottle(seed):
    u, v = 2 * np.pi * np.random.default_rng(seed).random((2, 4000))
    ring = 2 + np.cos(v)
    height = np.sin(v)
    return np.stack(
        [ring * np.cos(u), ring * np.sin(u), height * np.cos(u / 2), height * np.sin(u / 2)], 1
    )


def projective_plane(seed):
    x = points(sphere(3000, seed=seed))
    return (x[:, :, None] * x[:, None]).reshape(-1, 9)


def swiss_roll(seed):
    u, v = np.random.default_rng(seed).random((2, 3000))
    angle = 1.5 * np.pi * (1 + 2 * u)
    return np.stack([angle * np.cos(angle), 21 * v, angle * np.sin(angle)], 1)


def trefoil(seed):
    t = 2 * np.pi * np.random.default_rng(seed).random(1500)
    return np.stack(
        [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)], 1
    )


def sphere_with_circles(seed):
    circles = [
        np.pad(ring(500, seed + i + 1, (2 * side, 0)), ((0, 0), (0, 1)))
        for i, side in enumerate((1, -1))
    ]
    return np.vstack([points(sphere(3000, seed=seed)), *circles])


def cylinder(seed):
    return np.c_[ring(2000, seed), 3 * np.random.default_rng(seed).random(2000)]


def three_pieces(seed):
    circle = np.pad(ring(400, seed, (-8, 0)), ((0, 0), (0, 1)))
    return np.vstack([points(torus(2500, seed=seed)), points(sphere(800, seed=seed)) + 8, circle])


SUITE = {
    "circle": (lambda s: ring(500, s), (1, 1, 0)),
    "circle, noise 0.1": (lambda s: ring(1000, s, noise=0.1), (1, 1, 0)),
    "trefoil": (trefoil, (1, 1, 0)),
    "annulus": (annulus, (1, 1, 0)),
    "cylinder": (cylinder, (1, 1, 0)),
    "figure eight": (lambda s: np.r_[ring(500, s, (-1, 0)), ring(500, s + 99, (1, 0))], (1, 2, 0)),
    "figure eight, noise 0.05": (
        lambda s: np.r_[ring(700, s, (-1, 0), 0.05), ring(700, s + 99, (1, 0), 0.05)],
        (1, 2, 0),
    ),
    "sphere": (lambda s: points(sphere(2000, seed=s)), (1, 0, 1)),
    "sphere, 400 points": (lambda s: points(sphere(400, seed=s)), (1, 0, 1)),
    "sphere, noise 0.1": (lambda s: points(sphere(2000, noise=0.1, seed=s)), (1, 0, 1)),
    "solid shell": (shell, (1, 0, 1)),
    "two touching spheres": (
        lambda s: np.r_[
            points(sphere(1500, seed=s)), points(sphere(1500, seed=s + 99)) + np.array([2, 0, 0])
        ],
        (1, 0, 2),
    ),
    "sphere with two circles": (sphere_with_circles, (1, 2, 1)),
    "torus, 2,000 points": (lambda s: points(torus(2000, seed=s)), (1, 2, 1)),
    "torus, uneven": (lambda s: points(torus(3000, uneven=6, seed=s)), (1, 2, 1)),
    "torus, noise 0.1": (lambda s: points(torus(3000, noise=0.1, seed=s)), (1, 2, 1)),
    "torus, 2% outliers": (
        lambda s: with_outliers(points(torus(3000, seed=s)), 0.02, s),
        (1, 2, 1),
    ),
    "torus, thin": (lambda s: points(torus(4000, (3.0, 0.5), seed=s)), (1, 2, 1)),
    "torus, flat in R^4": (lambda s: points(flat_torus(2000, seed=s)), (1, 2, 1)),
    "torus, noise 0.05 in R^50": (
        lambda s: embedded(points(torus(3000, seed=s)), 50, 0.05, s),
        (1, 2, 1),
    ),
    "genus 2": (lambda s: handles(2, 5000, s), (1, 4, 1)),
    "genus 3": (lambda s: handles(3, 7000, s), (1, 6, 1)),
    "genus 5": (lambda s: handles(5, 12_000, s), (1, 10, 1)),
    "Klein bottle": (klein_bottle, (1, 1, 0)),
    "projective plane": (projective_plane, (1, 0, 0)),
    "3-sphere": (lambda s: points(sphere(3000, 3, seed=s)), (1, 0, 0)),
    "torus, sphere and circle apart": (three_pieces, (3, 3, 2)),
    "square": (lambda s: points(cube(2000, seed=s)), (1, 0, 0)),
    "Swiss roll": (swiss_roll, (1, 0, 0)),
    "Gaussian blob in the plane": (
        lambda s: np.random.default_rng(s).normal(size=(2000, 2)),
        (1, 0, 0),
    ),
    "Gaussian blob in space": (
        lambda s: np.random.default_rng(s).normal(size=(3000, 3)),
        (1, 0, 0),
    ),
}

MESHES = {
    "spot": (1, 0, 1),
    "torus": (1, 2, 1),
    "double-torus": (1, 4, 1),
    "skull_low_resolution": (1, 4, 1),
}


def mesh_sample(path, n, seed):
    """Points spread evenly by area over an OBJ file's faces."""
    lines = [line.split() for line in path.read_text().splitlines()]
    vertices = np.array([line[1:4] for line in lines if line[:1] == ["v"]], float)
    faces = [[int(v.split("/")[0]) - 1 for v in line[1:]] for line in lines if line[:1] == ["f"]]
    corners = vertices[[[f[0], f[i], f[i + 1]] for f in faces for i in range(1, len(f) - 1)]]
    area = np.linalg.norm(np.cross(*(corners[:, 1:] - corners[:, :1]).transpose(1, 0, 2)), axis=1)
    rng = np.random.default_rng(seed)
    chosen = corners[rng.choice(len(area), n, p=area / area.sum())]
    return np.einsum("nk,nkd->nd", rng.dirichlet([1, 1, 1], n), chosen)


def cyclo_octane(folder):
    from scipy.io import loadmat

    return loadmat(folder / "shapes" / "pointsCycloOctane.mat")["pointsCycloOctane"]
