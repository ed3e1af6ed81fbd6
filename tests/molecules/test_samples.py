"""Conformations and movies drawn from a predicted flexibility."""

import json

import MDAnalysis
import numpy as np
import pytest
import torch
from pdb_text import protease
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from benchmarks.support.validity import close_pairs, faults
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.molecules import flexibility

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "in.pdb"
    path.write_text("".join(protease(30)))
    return path


@pytest.fixture(scope="module")
def flex(file):
    return flexibility(file)


def assert_valid(flex, frames):
    prediction = faults(flex.molecule, flex.structure[None], frames)
    assert max(prediction["bond"], prediction["planarity"]) < 0.1
    assert prediction["mirrored"] == 0
    assert prediction["isomerised"] == 0
    assert prediction["clashes"] < 0.2


def test_samples_are_valid_and_have_the_predicted_spread(flex):
    frames = flex.sample(100)
    assert_valid(flex, frames)
    rmsf = np.sqrt(frames.var(0).sum(1))
    assert np.corrcoef(rmsf, flex.rmsf)[0, 1] > 0.95
    assert 0.85 < rmsf.mean() / flex.rmsf.mean() < 1.1
    along = (frames - flex.structure).reshape(100, -1) @ flex.modes[0].ravel()
    assert along.var() == pytest.approx(flex.eigenvalues[0], rel=0.4)


def test_the_samples_of_a_trace_are_valid_and_follow_the_lag(file):
    spreads = []
    for lag in ("0.1ns", "50ns"):
        flex = flexibility(file, "name CA", lag=lag)
        frames = flex.sample(40)
        assert_valid(flex, frames)
        assert not any(close_pairs(flex.molecule, x, 3.4) for x in frames)
        spreads.append(frames.std(0).mean())
    assert spreads[1] > 1.5 * spreads[0]


def test_the_seed_alone_decides_the_samples(flex):
    state = torch.get_rng_state()
    first = flex.sample(2, seed=1)
    again = flex.sample(2, seed=1)
    other = flex.sample(2, seed=2)
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).mean() > 0.1
    assert torch.equal(state, torch.get_rng_state())


def test_a_movie_follows_its_mode_with_valid_frames(flex):
    frames = flex.movie(1, 5)
    assert_valid(flex, frames)
    along = (frames - flex.structure).reshape(5, -1) @ flex.modes[1].ravel()
    np.testing.assert_allclose(along / flex.eigenvalues[1] ** 0.5, np.linspace(-3, 3, 5), atol=0.3)


def test_counts_are_checked_before_any_work(flex):
    with pytest.raises(InputError, match="count"):
        flex.sample(0)
    with pytest.raises(LimitError, match="at most"):
        flex.sample(10**7)
    with pytest.raises(InputError, match="mode"):
        flex.movie(10)


def test_the_command_writes_samples_that_others_and_we_can_read(file, flex, tmp_path):
    out = tmp_path / "out"
    arguments = ["flex", str(file), "--out", str(out), "--samples", "6", "--seed", "3"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    theirs = MDAnalysis.Universe(out / "samples.pdb").trajectory.timeseries(order="fac")
    np.testing.assert_allclose(theirs, flex.sample(6, seed=3), atol=0.02)
    with pytest.warns(DiffGeoWarning, match="no reliable time step"):
        ours = pdg.molecules.read(out / "samples.pdb")
    assert ours.molecule == flex.molecule
    assert sum(map(len, ours.runs)) == 6
    assert json.loads((out / "summary.json").read_text())["seed"] == 3
    assert len(MDAnalysis.Universe(out / "movies/mode_3.pdb").trajectory) == 11
    written = MDAnalysis.Universe(out / "rmsf.pdb").atoms.tempfactors
    np.testing.assert_allclose(written, flex.rmsf, atol=0.01)
