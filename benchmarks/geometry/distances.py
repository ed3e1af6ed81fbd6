"""Measure the error of geodesic distances on made-up meshes, against closed forms.

The peer is potpourri3d's heat method.
"""

import numpy as np
import potpourri3d
import torch
import trimesh
from scipy.spatial import Delaunay
from torch_geometric.data import Data

import pyg_diffgeo as pdg
from benchmarks.support.flat_meshes import around_a_corner, grid, notched
from benchmarks.support.harness import header, row

SEED = 7000  # of the random mesh and of the sources


def straight(x, source):
    return np.linalg.norm(x - x[source], axis=1)


def on_a_sphere(x, source):
    return np.arccos((x @ x[source]).clip(-1, 1))


def cases():
    for side in (11, 41):
        yield f"A square of {side} × {side}", *grid(side, side), straight
    yield "A square of 81 × 6", *grid(81, 6), straight
    x = np.r_[np.random.default_rng(SEED).random((1000, 2)), grid(2, 2)[0][:, :2]]
    yield (
        "A square of 1,004 random points",
        np.pad(x, ((0, 0), (0, 1))),
        Delaunay(x).simplices,
        straight,
    )
    yield "An L, cut from 41 × 41", *notched(41), around_a_corner
    for level in (2, 4):
        ball = trimesh.creation.icosphere(level)
        yield f"An icosphere of {len(ball.vertices):,}", ball.vertices, ball.faces, on_a_sphere


if __name__ == "__main__":
    header("Largest error from 20 sources (% of the diameter)", "Ours", "Heat method")
    for name, x, faces, truth in cases():
        x, faces = np.array(x), np.array(faces)
        sources = [0, *np.random.default_rng(SEED).choice(len(x), 19)]
        exact = np.stack([truth(x, source) for source in sources], 1)
        geo = pdg.Geometry.from_data(Data(pos=torch.tensor(x), face=torch.tensor(faces.T)))
        solver = potpourri3d.MeshHeatMethodDistanceSolver(x, faces)
        estimates = (
            geo.distance(sources).numpy(),
            np.stack([*map(solver.compute_distance, sources)], 1),
        )
        row(name, *(f"{100 * abs(each - exact).max() / exact.max():.2f}" for each in estimates))
