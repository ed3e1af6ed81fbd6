"""What commit 17c80eb stored, apart from models and analyses, still opens and is still ours."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import app
from pyg_diffgeo.io import formats

FIXTURES = Path(__file__).parent / "fixtures"
FILES, TOP = pdg.datasets.alanine_dipeptide()
SAVED = FIXTURES / "analysis-2"
COMMANDS = {
    formats.APPLIED: ["apply", SAVED, FILES[1], "--top", TOP],
    formats.COMPARISON: ["compare", SAVED, FIXTURES / "analysis-1"],
    formats.PATH: ["path", SAVED, "--start", 0, "--end", 1, "--count", 5],
    formats.EXPORT: ["export", SAVED],
    formats.FLEXIBILITY: ["flex", TOP],
    formats.CLOUD: ["cloud", FIXTURES / "cloud-1" / "fields.ply"],
}
each_format = pytest.mark.parametrize("kind", COMMANDS, ids=lambda kind: kind.kind)


@each_format
def test_the_manifest_opens_whole(kind):
    folder = FIXTURES / f"{kind.kind}-1"
    stored = json.loads((folder / kind.entries[-1]).read_text(encoding="utf-8"))
    for key in ("format", "format_version", "written_by", "files"):
        del stored[key]
    assert stored.items() <= kind.read(folder).items()


@each_format
def test_its_command_replaces_it_and_writes_the_same_files(kind, tmp_path):
    folder = shutil.copytree(FIXTURES / f"{kind.kind}-1", tmp_path / "out")
    before = json.loads((folder / kind.entries[-1]).read_text(encoding="utf-8"))
    result = CliRunner().invoke(app, [*map(str, COMMANDS[kind]), "--overwrite", f"--out={folder}"])
    assert result.exit_code == 0, result.output
    after = json.loads((folder / kind.entries[-1]).read_text(encoding="utf-8"))
    assert set(before) <= set(after)
    assert set(before["files"]) <= set(after["files"])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_saved_analysis_still_gives_the_stored_features_and_coordinate():
    analysis = pdg.molecules.Analysis.load(SAVED)
    run = pdg.molecules.read(FILES[1], TOP, stop=50)
    applied = analysis.apply(run, progress=False)
    for name, stored in np.load(FIXTURES / "features-1" / "features.npz").items():
        np.testing.assert_allclose(applied[name], stored, atol=1e-3)
    exported = torch.jit.load(FIXTURES / "export-1" / "slow.pt")(torch.tensor(run.runs[0]))
    np.testing.assert_allclose(exported[:, 0], applied["slow"][:, 0], atol=1e-2)


class Spheres(InMemoryDataset):
    processed_file_names = "data.pt"

    def process(self):
        raise AssertionError("the stored dataset was not used")


@pytest.mark.filterwarnings("error:.*pre_transform")
def test_a_processed_dataset_feeds_the_layers_as_a_fresh_one_does(tmp_path):
    steps = [
        pdg.transforms.DiffusionKernel(k=8),
        pdg.transforms.AddHeatKernelSignature(4, 8),
        pdg.transforms.AddOperators(8),
    ]
    root = shutil.copytree(FIXTURES / "dataset-1", tmp_path / "dataset")
    stored = Spheres(root, pre_transform=Compose(steps))
    stored.load(stored.processed_paths[0])
    fresh = [Compose(steps)(Data(pos=data.pos)) for data in stored]
    net = pdg.nn.OperatorNet(4, 8, 2, num_layers=1)
    conv = pdg.nn.CDCConv(3, 4)
    outputs = []
    for dataset in (stored, fresh):
        batch = next(iter(DataLoader(dataset, 2)))
        local = conv(batch.pos, batch.edge_index, batch.edge_weight, batch.diffusion_time)
        outputs.append(torch.cat([net(batch.hks, batch), local], 1))
    torch.testing.assert_close(*outputs, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("name", ["mesh", "two pieces", "noisy cloud", "graph"])
def test_saved_networks_give_what_they_gave(name):
    saved = torch.load(FIXTURES / "operators-1.pt")
    net = pdg.nn.OperatorNet(2, 4, 2, 2)
    heat = pdg.nn.HeatDiffusion(2)
    net.load_state_dict(saved["net"])
    heat.load_state_dict(saved["heat"])
    datasets = [Data(**saved["shapes"][name])]
    if name == "mesh":  # a later transform adds some of the attributes that the dataset lacks
        datasets.append(pdg.transforms.AddEigenbasis(6)(datasets[0]))
    if name in ("mesh", "graph"):  # the others now get more modes, or other probes
        datasets.append(pdg.transforms.AddOperators(6)(datasets[0]))
    for data in datasets:
        torch.testing.assert_close(heat(data.x, data), data.diffused)
        if name != "graph":
            torch.testing.assert_close(net(data.x, data), data.predicted)
