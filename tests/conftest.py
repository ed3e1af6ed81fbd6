"""Options and fixtures that all tests share."""

import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import pyg_diffgeo as pdg
from pyg_diffgeo.kernel import _search, ops, unfused

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Imports and compilation make millions of lasting objects, which Python would otherwise scan often.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--require-cluster", action="store_true", help="fail without torch-cluster")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker."""
    for item in items:
        group = "analysis" if "analysis" in getattr(item, "fixturenames", ()) else item.path.name
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster") and _search.torch_cluster() is None:
        stop = pytest.fail if item.config.getoption("--require-cluster") else pytest.skip
        stop("torch-cluster is not installed; run `make cluster`")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The folder of public data."""
    if not os.environ.get("PYG_DIFFGEO_DATA"):
        pytest.skip("PYG_DIFFGEO_DATA is not set")
    return Path(os.environ["PYG_DIFFGEO_DATA"])


@pytest.fixture(params=["compiled", "torch"])
def edge_loops(request, monkeypatch):
    """Run a test on the compiled loops, and on the torch path in tiny blocks."""
    if request.param == "torch":
        monkeypatch.setattr(ops, "compiled", lambda: None)
        monkeypatch.setattr(unfused, "_BLOCK_ENTRIES", 200)
    else:
        assert ops.compiled() is not None


@pytest.fixture(scope="session")
def alanine():
    files, top = pdg.datasets.alanine_dipeptide()
    return pdg.molecules.read(files, top)


@pytest.fixture(scope="session")
def analysis(alanine):
    """A short but real analysis of the bundled trajectory."""
    return pdg.molecules.analyze(alanine, steps=200, progress=False)


@pytest.fixture
def saved(tmp_path):
    """Writes lines to a file, and gives its path."""

    def save(lines, name="in.pdb"):
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    return save
