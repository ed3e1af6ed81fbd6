"""Measure areas, eigenvalues, normals and Betti numbers of clouds that resemble scans.

The clouds are unevenly sampled spheres, noisy samples of four public meshes, and the shapes of
SHREC11. The truth is the sphere, or the mesh that the points came from. To run only some parts,
name them: spheres, samples, normals, limbs, shrec.
"""

import sys
import warnings

import numpy as np
import robust_laplacian
import torch
import trimesh
from scipy.linalg import eigh
from scipy.spatial import cKDTree
from torch_geometric.data import Data

import pyg_diffgeo as pdg
from benchmarks.support.clouds import MESHES
from benchmarks.support.harness import header, public_data, row
from benchmarks.support.scans import SPHERES, cotan_eigenvalues, noisy_sample, shrec
from pyg_diffgeo.errors import DiffGeoWarning

SEEDS = range(7000, 7005)  # no threshold was chosen on these


def mesh(name):
    return trimesh.load_mesh(public_data() / "shapes" / f"{name}.obj", process=False)


def survey(points):
    """The geometry, its Betti numbers, and whether anything warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DiffGeoWarning)
        geo = pdg.Geometry.from_points(points)
        return geo, geo.betti(), bool(caught)


def spheres():
    header("Unit sphere", "Area error (%)", "λ₁ error (%)", "Betti numbers right", "Warned")
    for name, sample in SPHERES.items():
        runs = [survey(sample(seed)) for seed in SEEDS[:3]]
        area = max(abs(float(geo.measure().sum()) / (4 * np.pi) - 1) for geo, *_ in runs)
        first = max(abs(float(geo.eigenpairs(2)[0][1]) / 2 - 1) for geo, *_ in runs)
        right = sum(betti == (1, 0, 1) for _, betti, _ in runs)
        row(name, 100 * area, 100 * first, f"{right} of 3", sum(run[2] for run in runs))


def samples():
    header("Mesh", "Noise (%)", "Largest area error (%)", "Right", "Warned", "Wrong, unwarned")
    for name, exact in MESHES.items():
        shape = mesh(name)
        for noise in (0, 0.002):
            runs = [survey(noisy_sample(shape, 20_000, noise, seed)[0]) for seed in SEEDS]
            area = max((float(geo.measure().sum()) / shape.area - 1 for geo, *_ in runs), key=abs)
            right = sum(betti == exact for _, betti, _ in runs)
            silent = sum(betti != exact and not warned for _, betti, warned in runs)
            row(name, 100.0 * noise, 100 * area, f"{right} of 5", sum(r[2] for r in runs), silent)


def angle(found, exact):
    return float(np.degrees(np.arccos(abs((found * exact).sum(1)).clip(max=1))).mean())


def pca_normals(points, k):
    around = points[cKDTree(points).query(points, k)[1]]
    around -= around.mean(1, keepdims=True)
    return np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][..., 0]


def best_possible(points, shape, noise):
    """The mean normal of the places that each point may have come from, given the mesh itself."""
    dense, beneath = noisy_sample(shape, 400_000, 0, 1)
    sigma = noise * shape.scale
    normals = []
    for x, near in zip(points, cKDTree(dense).query_ball_point(points, 5 * sigma), strict=True):
        weight = np.exp(-np.square(dense[near] - x).sum(1) / (2 * sigma**2))
        normals.append(np.linalg.eigh(beneath[near].T * weight @ beneath[near])[1][:, -1])
    return np.array(normals)


def normals():
    """Against the face that a point came from, and against the one that it now lies nearest to."""
    header(
        "Normals, noise 0.5%", "Truth", "Error (°)", "PCA, best k (°)", "Less by (%)", "Outward (%)"
    )
    for name in MESHES:
        points, source = noisy_sample(mesh(name), 20_000, 0.005, SEEDS[0])
        dense, beneath = noisy_sample(mesh(name), 2_000_000, 0, 1)
        with warnings.catch_warnings(action="ignore"):
            estimate = pdg.Geometry.from_points(points).normals().numpy()
        peers = [pca_normals(points, k) for k in (32, 48, 64, 96, 128, 192, 256)]
        truths = {"source": source, "nearest": beneath[cKDTree(dense).query(points)[1]]}
        for truth, exact in truths.items():
            ours = angle(estimate, exact)
            peer = min(angle(each, exact) for each in peers)
            outward = float(((estimate * exact).sum(1) > 0).mean())
            row(name, truth, ours, peer, 100 * (1 - ours / peer), 100 * outward)
        best = angle(best_possible(points, mesh(name), 0.005), source)
        row(name, "source, knowing the mesh", best, "", "", "")


def limbs():
    """One shape of every other class of SHREC11: their limbs and plates are thin."""
    header("Noise (%)", "Median area error (%)", "Largest", "Right", "Warned", "Wrong, unwarned")
    shapes = [trimesh.Trimesh(x, f, process=False) for _, x, f in shrec(public_data(), 40)]
    for noise in (0, 0.002, 0.005):
        area, right, warned = [], [], []
        for shape in shapes:
            geo, betti, doubted = survey(noisy_sample(shape, 20_000, noise, SEEDS[0])[0])
            area.append(100 * abs(float(geo.measure().sum()) / shape.area - 1))
            right.append(betti == (1, 2 - shape.euler_number, 1))
            warned.append(doubted)
        silent = sum(not (a or b) for a, b in zip(right, warned, strict=True))
        count = f"{sum(right)} of {len(shapes)}"
        row(100.0 * noise, float(np.median(area)), max(area), count, sum(warned), silent)


def shrec11():
    differences = {"With faces": [], "Vertices alone": [], "robust-laplacian, vertices alone": []}
    surfaces = betti = close = 0
    for _, points, faces in (shapes := list(shrec(public_data(), 4))):
        exact = cotan_eigenvalues(points, faces)
        shape = trimesh.Trimesh(points, faces, process=False)
        whole = pdg.Geometry.from_data(Data(pos=torch.tensor(points), face=torch.tensor(faces.T)))
        stiffness, mass = robust_laplacian.point_cloud_laplacian(points)
        with warnings.catch_warnings(action="ignore"):
            cloud = pdg.Geometry.from_points(points)
            values = [geo.eigenpairs(16)[0][1:].numpy() for geo in (whole, cloud)]
        values.append(eigh(stiffness.toarray(), mass.toarray(), eigvals_only=True)[1:16])
        for errors, each in zip(differences.values(), values, strict=True):
            errors.append(abs(each / exact - 1).mean())
        fine = cotan_eigenvalues(
            *trimesh.remesh.subdivide(*trimesh.remesh.subdivide(points, faces))
        )
        ours, theirs = (abs(each / fine - 1).mean() for each in (values[0], exact))
        close += abs(values[0] / exact - 1).max() < 0.03 or ours < theirs
        pieces = shape.body_count
        betti += whole.betti() == (pieces, 2 * pieces - shape.euler_number, pieces)
        surfaces += cloud.dimension() == 2
    header("SHREC11, eigenvalues 1 to 15", "Median difference from the cotan Laplacian's (%)")
    for name, errors in differences.items():
        row(name, float(100 * np.median(errors)))
    print(
        f"\nOf {len(shapes)} shapes with faces, {betti} have the mesh's Betti numbers, and {close} "
        "have all values within 3% or closer to a subdivided mesh's. From the vertices alone, "
        f"{surfaces} have dimension 2."
    )


if __name__ == "__main__":
    parts = {
        "spheres": spheres,
        "samples": samples,
        "normals": normals,
        "limbs": limbs,
        "shrec": shrec11,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
