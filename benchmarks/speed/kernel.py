"""From points to Γ beside SciPy's search alone; the search back ends; start-up times."""

import functools
import subprocess
import sys
from pathlib import Path

import torch
from scipy.spatial import cKDTree

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, peak_mb, row, side_by_side
from pyg_diffgeo.kernel import _search, knn_graph


def to_cometric():
    header("Points to cometric", "Ours (s)", "SciPy's kNN query (s)", "Ratio", "Ours (MB)")
    for n in (100_000, 1_000_000):
        x = pdg.datasets.sphere(n).pos
        tree = cKDTree(x.numpy())

        def ours(x=x):
            pdg.MarkovKernel.from_points(x, 32).cometric()

        mine, query = side_by_side(ours, functools.partial(tree.query, x.numpy(), 32, workers=2))
        row(f"{n:,}", mine, query, mine / query, peak_mb(ours))


def searches():
    header(
        "Search, k = 32",
        "Automatic (s)",
        "SciPy",
        "Matrix product",
        "torch-cluster",
        "Automatic / best",
    )
    turn = torch.linalg.qr(torch.randn(64, 3)).Q.T
    cases = {  # with the back ends that would take minutes left out
        "100k in 3-D": (torch.randn(100_000, 3), None, ["matmul"]),
        "32 clouds of 1,024": (torch.randn(32 * 1024, 3), torch.arange(32 * 1024) // 1024, []),
        "10k in 64-D": (torch.randn(10_000, 64), None, ["torch_cluster"]),
        "10k on a torus in 64-D": (pdg.datasets.torus(10_000).pos @ turn, None, []),
        "2k in 784-D": (torch.randn(2000, 784), None, []),
    }
    names = ["auto", "scipy", "matmul", "torch_cluster"]
    absent = [] if _search.torch_cluster() else ["torch_cluster"]
    for name, (x, batch, skipped) in cases.items():
        used = [backend for backend in names if backend not in skipped + absent]
        calls = (functools.partial(knn_graph, x, 32, batch, backend=backend) for backend in used)
        times = dict(zip(used, side_by_side(*calls, repeats=7), strict=True))
        row(
            name,
            *(times.get(backend, "") for backend in names),
            times["auto"] / min(times[b] for b in used[1:]),
        )


def start_up():
    header("Start-up", "Seconds")
    run = functools.partial(subprocess.run, check=True, capture_output=True, text=True)
    command = [Path(sys.executable).with_name("pyg-diffgeo"), "--help"]
    row("`pyg-diffgeo --help`", *side_by_side(lambda: run(command)))
    code = "import time, torch_geometric; t = time.time(); import pyg_diffgeo.nn; "
    code += "print(time.time() - t)"
    row(
        "`import pyg_diffgeo.nn`, after PyG",
        sorted(float(run([sys.executable, "-c", code]).stdout) for _ in range(3))[1],
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    to_cometric()
    searches()
    start_up()
