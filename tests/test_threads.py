from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from truth import close, threads

import pyg_diffgeo as pdg
from pyg_diffgeo._threads import each
from pyg_diffgeo.calculus import patches


def test_each_item_has_one_thread_and_the_callers_number_survives_an_error():
    with threads(3):
        found = each(lambda item: (item, torch.get_num_threads()), range(9))
        assert found == [(item, 1) for item in range(9)]
        with pytest.raises(ZeroDivisionError):
            each(lambda item: 1 / item, range(9))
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
