"""Our thread pools leave torch's settings alone, and change no result."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from truth import close, threads

import pyg_diffgeo as pdg
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.cloud import patches


def with_all_cores(*words, seconds):
    """Python as a user starts it: the tests themselves run with one thread each."""
    environment = {
        key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")
    }
    words = [sys.executable, *map(str, words)]
    done = subprocess.run(words, env=environment, timeout=seconds, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "MKL ERROR" not in done.stdout + done.stderr


def test_the_users_own_inverse_still_works_after_ours():
    code = """
import torch, pyg_diffgeo as pdg
before = torch.__config__.parallel_info()
pdg.Geometry.from_points(pdg.datasets.sphere(20_000).pos).eigenpairs(4)
assert torch.__config__.parallel_info() == before
a = torch.randn(6, 672, 672, dtype=torch.float64)
assert (torch.linalg.inv(a) @ a - torch.eye(672)).abs().max() < 1e-5
"""
    with_all_cores("-c", code, seconds=240)


def test_large_blocks_are_solved_after_the_user_sets_the_threads():
    code = """
import torch, pyg_diffgeo as pdg
torch.set_num_threads(2)
a, v = torch.randn(6, 672, 1400, dtype=torch.float64), torch.randn(6, 672, dtype=torch.float64)
gamma = pdg.Cometric.from_dense(a @ a.mT)
assert (gamma.apply(gamma.solve(v)) - v).abs().max() < 1e-8
"""
    with_all_cores("-c", code, seconds=120)


def test_analyze_finishes_on_a_protein(data, tmp_path):
    folder = data / "proteins/train/ubiquitin"
    command = ["analyze", folder / "run-1.xtc", "--top", folder / "top.pdb", "--select", "name CA"]
    with_all_cores("-m", "pyg_diffgeo.cli", *command, "--steps", 5, "--out", tmp_path, seconds=400)
    assert pdg.molecules.Analysis.load(tmp_path).features["atom_mobility"].shape == (406, 76)


def test_each_item_has_one_thread_and_the_callers_number_survives_an_error(monkeypatch):
    with threads(3), monkeypatch.context() as patch:
        patch.delattr(torch, "set_num_threads")
        results = parallel_map(lambda item: (item, torch.get_num_threads()), range(9))
        assert results == [(item, 1) for item in range(9)]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda item: 1 / item, range(9))
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3


def test_a_geometry_does_not_depend_on_threads_or_inference_mode(monkeypatch):
    pos = pdg.datasets.torus(1500).pos.double()

    def results():
        geo = pdg.Geometry.from_points(pos)
        return geo.grad(pos), geo.scalar_curvature(), geo.eigenpairs(6)[0]

    with threads(1):
        alone = results()
    monkeypatch.setattr(patches, "_CHUNK_ENTRIES", 20_000)
    with threads(2), torch.inference_mode():
        for shared, exact in zip(results(), alone, strict=True):
            close(shared, exact, 1e-9)


def test_threads_keep_conformations_in_order():
    molecule = pdg.molecules.Molecule(["C"] * 300, [(0, 1)])
    model = pdg.learn.LearnedCometric(pdg.nn.MolecularGNN(8, 1, 2), (300, 3), molecule)
    x = 5 * torch.randn(30, 300, 3)
    with threads(2):
        close(model.cometric(x).factor, model(x).factor.detach(), 1e-4)
