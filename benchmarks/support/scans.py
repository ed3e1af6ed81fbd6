"""Awkward samplings of shapes with known answers, and the public meshes."""

import zipfile

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from trimesh.sample import sample_surface

from benchmarks.support.clouds import points, with_outliers
from pyg_diffgeo.datasets import sphere


def ball(n, seed):
    return points(sphere(n, seed=seed))


def globe(seed):
    """With its poles and its seam."""
    up, around = np.meshgrid(np.linspace(0, np.pi, 50 + seed % 10), np.linspace(0, 2 * np.pi, 100))
    return np.stack(
        [np.sin(up) * np.cos(around), np.sin(up) * np.sin(around), np.cos(up)], -1
    ).reshape(-1, 3)


def copies(times, jitter, seed, n=1500):
    x = np.repeat(ball(n, seed), times, 0)
    return x + jitter * np.random.default_rng(seed).normal(size=x.shape)


def hemispheres(seed):
    few = ball(1000, seed)
    many = ball(20_000, seed + 1)
    return np.r_[few[few[:, 2] < 0], many[many[:, 2] > 0]]


def patch(seed):
    x = np.c_[0.005 * np.random.default_rng(seed).random((2000, 2)), np.ones(2000)]
    return np.r_[ball(2000, seed), x / np.linalg.norm(x, axis=1, keepdims=True)]


def scan_lines(lines=16, along=256):
    x, y = np.meshgrid(np.linspace(0, 1, along), np.linspace(0, 1, lines))
    return np.c_[x.ravel(), y.ravel(), 0 * x.ravel()]


SPHERES = {
    "Latitude–longitude grid": globe,
    "Three copies, jitter 1e-6": lambda seed: copies(3, 1e-6, seed),
    "Three copies, jitter 1e-4": lambda seed: copies(3, 1e-4, seed),
    "Six copies, jitter 1e-4": lambda seed: copies(6, 1e-4, seed),
    "Six copies, jitter 3e-3": lambda seed: copies(6, 3e-3, seed),
    "Forty copies, jitter 1e-5": lambda seed: copies(40, 1e-5, seed, 800),
    "Hemispheres of 500 and 10,000": hemispheres,
    "2,000 more in a tiny patch": patch,
    "5% scattered through the box": lambda seed: with_outliers(ball(3000, seed), 0.05, seed),
    "One point at 1e9": lambda seed: np.r_[ball(2000, seed), [[1e9, 0, 0]]],
}


def shrec(folder, step=1):
    """The name, vertices and faces of every ``step``-th shape."""
    with zipfile.ZipFile(folder / "shapes" / "shrec11.zip") as archive:
        for name in sorted(n for n in archive.namelist() if n.endswith(".obj"))[::step]:
            lines = [line.split() for line in archive.read(name).decode().splitlines()]
            vertices, faces = ([line[1:4] for line in lines if line[:1] == [kind]] for kind in "vf")
            yield name, np.array(vertices, float), np.array(faces, int) - 1


def noisy_sample(mesh, n, noise, seed):
    """Points of a trimesh with noise as a share of its diagonal, and their faces' normals."""
    x, faces = sample_surface(mesh, n, seed=seed)
    jitter = np.random.default_rng(seed + 1000).normal(size=x.shape)
    return np.array(x) + noise * mesh.scale * jitter, np.array(mesh.face_normals[faces])


def cotan_eigenvalues(x, faces):
    """Numbers 1 to 15 of the textbook Laplacian, with a third of each face's area at a corner."""
    i = np.roll(faces, 1, 1)
    j = np.roll(faces, -1, 1)
    a, b = x[i] - x[faces], x[j] - x[faces]
    twice = np.linalg.norm(np.cross(a, b), axis=2)
    cotan = ((a * b).sum(2) / twice / 2).ravel()
    weights = sparse.csr_matrix((cotan, (i.ravel(), j.ravel())), (len(x),) * 2)
    mass = np.bincount(faces.ravel(), twice.ravel() / 6)
    stiffness = sparse.csgraph.laplacian(weights + weights.T).tocsc()
    # With no pairs to spare, ARPACK may miss a copy of a repeated value.
    start = np.random.default_rng(0).random(len(x))
    values = eigsh(stiffness, 32, sparse.diags(mass), sigma=-1 / mass.sum(), v0=start)[0]
    return np.sort(values)[1:16]
