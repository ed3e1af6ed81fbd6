"""Count how often the Betti numbers of a cloud are right, and measure its harmonic forms' errors.

The clouds are made up, with known topology. If PYG_DIFFGEO_DATA is set, samples of four public
meshes and the conformations of cyclo-octane are counted too.
"""

import os

import numpy as np
import torch
from scipy.linalg import subspace_angles

import pyg_diffgeo as pdg
from benchmarks.support.clouds import MESHES, SUITE, cyclo_octane, mesh_sample, sphere_with_circles
from benchmarks.support.fresh_clouds import FRESH
from benchmarks.support.harness import header, public_data, row

SEEDS = range(7000, 7005)  # no threshold was chosen on these


def largest_angle(geo, forms):
    """Degrees between the forms' span and that of du and dv / (2 + cos v), on the torus (2, 1)."""
    x, y, z = geo.pos.double().T
    ring = x.hypot(y)
    du = torch.stack([-y, x, 0 * z], 1) / ring[:, None] ** 2
    dv = torch.stack([-z * x / ring, -z * y / ring, ring - 2], 1) / ring[:, None]
    spans = ([du, dv], [form.dense().double() for form in forms])
    return np.degrees(
        subspace_angles(*(torch.stack(s, 2).flatten(0, 1).numpy() for s in spans)).max()
    )


def form_errors(seed):
    geo = pdg.Geometry.from_points(pdg.datasets.torus(5000, seed=seed).pos)
    loops = geo.harmonic_forms(1)
    (void,) = geo.harmonic_forms(2)
    wedge = pdg.Geometry.from_points(sphere_with_circles(seed))
    ball = pdg.Geometry.from_points(pdg.datasets.sphere(5000, seed=seed).pos)
    return {
        "Torus, 1-forms: largest angle to the exact span (°)": largest_angle(geo, loops),
        "Torus, 2-form: largest change of the norm (%)": 100
        * (void.norm() / void.norm().mean() - 1).abs().max(),
        "Torus: cup product (exact: 1)": geo.cup_product(*loops).abs().max(),
        "Sphere with two circles: cup product (exact: 0)": wedge.cup_product(
            *wedge.harmonic_forms(1)
        )
        .abs()
        .max(),
        "Sphere, first six values on 1-forms: largest error (%)": 50
        * (ball.hodge_spectrum(1, 6)[0] - 2).abs().max(),
    }


def count_right(cases):
    header("Cloud", "Betti numbers", "Right", "Stable", "Other answers")
    total = 0
    for name, (sample, exact) in cases.items():
        topologies = [pdg.Geometry.from_points(sample(seed)).topology() for seed in SEEDS]
        other = [
            f"{t.betti}{'' if t.stable else ' (unstable)'}" for t in topologies if t.betti != exact
        ]
        right = f"{len(topologies) - len(other)} of {len(topologies)}"
        stable = sum(t.stable for t in topologies)
        row(name, exact, right, stable, ", ".join(other))
        total += len(topologies) - len(other)
    print(f"\nRight in {total} of {len(cases) * len(SEEDS)} runs.")


def public_shapes():
    folder = public_data()
    meshes = {
        name: (
            lambda seed, name=name: mesh_sample(folder / "shapes" / f"{name}.obj", 20_000, seed),
            exact,
        )
        for name, exact in MESHES.items()
    }
    octane = cyclo_octane(folder)
    return meshes | {
        "cyclo-octane, shuffled": (
            lambda s: np.random.default_rng(s).permutation(octane),
            (1, 1, 2),
        )
    }


if __name__ == "__main__":
    runs = [form_errors(seed) for seed in SEEDS]
    header("Check", "Least", "Most")
    for check in runs[0]:
        row(check, *(float(pick(run[check] for run in runs)) for pick in (min, max)))
    count_right(FRESH)
    count_right(SUITE)
    if os.environ.get("PYG_DIFFGEO_DATA"):
        count_right(public_shapes())
