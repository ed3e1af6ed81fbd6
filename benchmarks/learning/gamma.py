"""Measure the error of a learned Γ against the exact one, on made-up data with default options.

Riemannian metric matching (RMM) learns from points of an 8-sphere in R^64, and intrinsic geometry
matching (IGM) from Brownian motion on a torus.
"""

import time

import torch

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, row

SEED = 7000


def projector_error(gamma, exact):
    tangents = gamma.tangents(8)
    return float((tangents @ tangents.mT - exact).norm(dim=(1, 2)).mean())


def rmm(noise):
    torch.manual_seed(SEED)
    turn = torch.linalg.qr(torch.randn(64, 9)).Q
    fresh = pdg.datasets.sphere(1000, 8, seed=SEED + 1)
    points = pdg.datasets.sphere(10_000, 8, seed=SEED).pos @ turn.T
    points += noise * torch.randn_like(points)
    queries = fresh.pos @ turn.T
    exact = turn @ fresh.cometric(fresh.pos).dense() @ turn.T
    start = time.perf_counter()
    model = pdg.learn.fit_rmm(points, seed=SEED, progress=False)
    took = time.perf_counter() - start
    gamma = model.cometric(queries)
    kernels = (
        pdg.MarkovKernel.from_points(points, k, center="mean").cometric(queries)
        for k in (32, 128, 512)
    )
    share = float((gamma.dimension() == 8).float().mean())
    row(
        noise,
        projector_error(gamma, exact),
        f"{share:.0%}",
        took,
        *(projector_error(k, exact) for k in kernels),
    )


def igm(view):
    process = pdg.datasets.brownian_torus(view=view, seed=SEED + view)
    start = time.perf_counter()
    model = pdg.learn.fit_igm(list(process.runs), dt=process.dt, seed=SEED, progress=False)
    took = time.perf_counter() - start
    hidden = 2 * torch.pi * torch.rand(5000, 2)
    points = process.observe(hidden)
    exact = process.exact(hidden).dense()
    error = float((model.cometric(points).dense() - exact).norm() / exact.norm())
    spectra = [
        pdg.Geometry.from_points(points, cometric=field).eigenpairs(9)[0][1:]
        for field in (model, None)
    ]
    row(view, error, took, *(" ".join(f"{value:.2f}" for value in values) for values in spectra))


def across_spaces():
    own = pdg.datasets.brownian_torus(10, 51, seed=SEED)
    other = pdg.datasets.brownian_torus(40, 501, seed=SEED + 1)
    hidden = 2 * torch.pi * torch.rand(2000, 2)
    exact = own.exact(hidden).dense()
    for name, others in (
        ("500 own pairs", ()),
        ("and 20,000 from the hidden space", [(list(other.hidden), own.observe)]),
    ):
        model = pdg.learn.fit_igm(
            list(own.runs), dt=own.dt, others=others, seed=SEED, progress=False
        )
        row(
            name, float((model.cometric(own.observe(hidden)).dense() - exact).norm() / exact.norm())
        )


if __name__ == "__main__":
    header("Noise", "RMM", "Dimension 8", "Training (s)", "Kernel, k = 32", "128", "512")
    for noise in (0.0, 0.05):
        rmm(noise)
    header(
        "Observation", "Error of Γ", "Training (s)", "Eigenvalues, learned", "Eigenvalues, plain"
    )
    for view in (0, 1):
        igm(view)
    header("Trained on", "Error of Γ")
    across_spaces()
