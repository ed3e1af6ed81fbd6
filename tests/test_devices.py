"""Every part takes tensors on a GPU, and gives the CPU's results there."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from pretend_gpu import PretendGPU
from torch_geometric.data import Batch, Data
from truth import close

import pyg_diffgeo as pdg
from pyg_diffgeo.kernel import _search, ops
from pyg_diffgeo.learn.objectives.source import Source
from pyg_diffgeo.nn.backbones import _chemistry
from pyg_diffgeo.series.pairs import LaggedPairs

POINTS = pdg.datasets.sphere(300).pos.double()
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["pretend", pytest.param("cuda", marks=NEEDS_GPU)])
def agrees(request, monkeypatch):
    """Asserts that ``work(device)`` gives the same tensors on both devices."""

    def check(work, tolerance=1e-6):
        torch.manual_seed(0)
        exact = work("cpu")
        torch.manual_seed(0)
        if request.param == "cuda":
            return compare(work("cuda"), exact, tolerance)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # a mode binds one thread
        monkeypatch.setattr(_search, "torch_cluster", lambda: None)
        for name in ("outer", "spread", "pairing", "normalize"):  # or the mode would not see inside
            monkeypatch.setattr(ops, name, getattr(ops, name).__wrapped__)
        with PretendGPU():
            return compare(work("cuda"), exact, tolerance)

    yield check
    _chemistry.encode.cache_clear()  # it may hold tensors that only pretend


def compare(found, exact, tolerance):
    for mine, theirs in zip(found, exact, strict=True):
        if isinstance(theirs, np.ndarray):  # as analyses give them
            mine, theirs = torch.from_numpy(mine), torch.from_numpy(theirs)
        else:
            assert mine.is_cuda
        close(mine.detach().cpu().double(), theirs.detach().double(), tolerance)


def test_the_pretence_refuses_what_cuda_does():
    with PretendGPU():
        x = torch.ones(3).to("cuda") * torch.tensor(2.0)
        assert (x.is_cuda, x.cpu().is_cuda) == (True, False)
        for mistake in (lambda: x + torch.ones(3), x.numpy, lambda: torch.ones(3)[x > 0]):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


@pytest.mark.parametrize("options", [{}, {"radius": 0.5}, {"t": 0.01}, {"center": "mean"}])
def test_kernels(options, agrees):
    def work(device):
        x = POINTS.to(device)
        batch = torch.arange(300, device=device) % 2
        kernel = pdg.MarkovKernel.from_points(x, batch=batch, **options)
        again = pdg.MarkovKernel.from_data(kernel.to_data())
        gamma = kernel.cometric(1.01 * x[:9], batch[:9])
        return again.gamma(x), gamma.tangents(2), gamma.solve(x[:9], 0.1), gamma.diagonal_blocks()

    agrees(work)


def test_tied_neighbours_in_many_dimensions(agrees):
    def work(device):
        kernel = pdg.MarkovKernel.from_points(torch.eye(40, device=device).double(), 8)
        return kernel.edge_index, kernel.cometric().spectrum(3)

    agrees(work)


def test_layers(agrees):
    def work(device):
        x = POINTS.to(device)
        batch = torch.arange(300, device=device) // 150
        net = pdg.nn.CDCNet(3, 8, 2, 1, "graph").double().to(device)
        return net(x, x, batch), pdg.nn.DynamicCDCConv(3, 4).double().to(device)(x, None, batch)

    agrees(work)


def test_transforms(agrees):
    def work(device):
        clouds = [Data(pos=pos) for pos in (POINTS, POINTS[:100])]
        data = Batch.from_data_list(clouds).to(device)
        for name in pdg.transforms.__all__:
            data = data if "Learned" in name else getattr(pdg.transforms, name)()(data)
        names = ("edge_weight", "spectrum", "curvature", "hks", "betti", "angles_mask", "one_forms")
        return [data[name] for name in names]

    agrees(work)


def test_geometry(agrees):
    def work(device):
        x = POINTS.to(device)
        geo = pdg.Geometry.from_points(x)
        field = geo.grad(x[:, 0])
        void = geo.harmonic_forms(2)[0]
        return (
            *geo.eigenpairs(4),
            geo.heat(x[:, 0], [0.1], dirichlet=x[:, 1] > 0),
            geo.integral_curves(field, x[:2], [0.1]),
            geo.distance(0),
            geo.critical_points(x[:, 0]).position,
            geo.hodge_decomposition(field).exact,
            geo.interior(field, void).dense(),
            pdg.Geometry.from_points(x, cometric=geo.kernel).measure(),
        )

    agrees(work)


def test_paths(agrees):
    def work(device):
        x = POINTS.to(device)
        kernel = pdg.MarkovKernel.from_points(x)
        return [pdg.metric.interpolate(kernel, x[0], x[1], x, 8)]

    agrees(work)


@pytest.mark.parametrize("shape", [(5,), (8, 8), (20, 3)])
def test_the_training_loss(shape, agrees):
    def work(device):
        run = torch.randn(40, *shape).cumsum(0)
        molecule = pdg.molecules.Molecule(["C"] * 20, [(0, 1)]) if shape == (20, 3) else None
        pairs = LaggedPairs.of([run], 1, 1.0, molecule is not None)
        network = {5: lambda: pdg.nn.ResidualMLP(5), 8: pdg.nn.UNet, 20: pdg.nn.MolecularGNN}
        model = pdg.learn.LearnedCometric(network[shape[0]]().double(), shape, molecule).to(device)
        return [Source.of(pairs, pairs, molecule, 4).loss(model, pairs.steps(np.arange(4)))]

    agrees(work)


def test_an_analysis_with_its_model_on_the_gpu(alanine, agrees, tmp_path):
    short = replace(alanine, runs=[alanine.runs[0][:600]], names=["start"])
    trained = pdg.molecules.train([short], steps=2, progress=False)

    def work(device):
        model = copy.deepcopy(trained).double().to(device)
        analysis = pdg.molecules.analyze(short, model=model, progress=False)
        analysis.save(tmp_path / device)
        pdg.plot.report(analysis, tmp_path / "report.html")
        frame = Data(pos=torch.tensor(short.runs[0][0]).to(device))
        data = pdg.transforms.AddLearnedGeometry(model)(frame)
        return analysis.features["mobility"], analysis.main_path.frames, data.mobility

    agrees(work, 1e-3)


@NEEDS_GPU
def test_the_commands_on_a_gpu(tmp_path):
    from typer.testing import CliRunner

    from pyg_diffgeo.cli import app

    (file, *_), top = pdg.datasets.alanine_dipeptide()
    commands = {
        "saved": ["analyze", file, "--top", top, "--steps", 20],
        "applied": ["apply", tmp_path / "saved", file, "--top", top],
        "path": ["path", tmp_path / "saved", "--start", 0, "--end", 1],
    }
    for name, words in commands.items():
        words = [*words, "--device", "cuda", "--out", tmp_path / name]
        result = CliRunner().invoke(app, list(map(str, words)))
        assert result.exit_code == 0, result.output
    saved, applied = (np.load(tmp_path / name / "features.npz") for name in ("saved", "applied"))
    np.testing.assert_allclose(applied["mobility"], saved["mobility"], rtol=1e-3)
