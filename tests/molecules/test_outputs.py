"""Motions, the files for viewers, and saved folders that are old or damaged."""

import dataclasses
import json
import shutil
from pathlib import Path

import MDAnalysis
import mdtraj
import numpy as np
import pytest
import torch
from truth import close

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.molecules import Analysis, dihedrals, motion

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_dihedrals_and_their_diffusion(analysis, alanine):
    x = torch.tensor(alanine.runs[0])
    chains = [[1, 3, 4, 6], [3, 4, 6, 8]]
    theirs = mdtraj.compute_dihedrals(
        mdtraj.Trajectory(x.numpy() / 10, None), chains, periodic=False
    )
    angles = dihedrals(x, chains)
    close(angles.sin(), torch.tensor(theirs).sin(), 1e-4)
    gamma = pdg.metric.pushforward(analysis.model, lambda y: dihedrals(y, chains), x[::8]).mean(0)
    steps = (angles.diff(dim=0) + torch.pi) % (2 * torch.pi) - torch.pi
    close(gamma, steps.T @ steps / len(steps) / 2, 0.3)


def test_motion_equals_the_dense_matrix(analysis):
    x = analysis.structure(0)
    moves = motion(analysis.model, x)
    dense = analysis.model.cometric(x[None]).dense()[0].numpy()
    blocks = dense.reshape(10, 3, 10, 3)
    owner = np.repeat(np.eye(3), [3, 5, 2], 0)
    np.testing.assert_allclose(moves.ellipsoids, np.einsum("aiaj->aij", blocks), atol=1e-5)
    np.testing.assert_allclose(
        dense @ moves.modes[0].ravel(), moves.eigenvalues[0] * moves.modes[0].ravel(), atol=1e-4
    )
    coupled = owner.T @ np.einsum("aibi->ab", blocks) @ owner
    np.testing.assert_allclose(
        moves.coupling, coupled / np.sqrt(np.outer(*[coupled.diagonal()] * 2)), atol=1e-3
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_files_for_viewers_and_reloading(analysis, tmp_path):
    analysis.save(tmp_path)
    universe = MDAnalysis.Universe(tmp_path / "path.pdb")
    moves = analysis.motion(1)
    np.testing.assert_allclose(
        universe.trajectory.timeseries(order="fac"), analysis.main_path.frames, atol=1e-3
    )
    assert len(universe.bonds) == 9
    assert tuple(universe.atoms.names) == analysis.model.molecule.names
    records = [
        line
        for line in (tmp_path / "states/state_1.pdb").read_text().splitlines()
        if line[:6] == "ANISOU"
    ]
    assert [int(records[4][i : i + 7]) for i in (28, 49, 63)] == pytest.approx(
        2e4 * moves.ellipsoids[4][[0, 0, 1], [0, 1, 2]], abs=1
    )
    mode = next(
        line
        for line in (tmp_path / "states/state_1.nmd").read_text().splitlines()
        if line[:6] == "mode 1"
    )
    np.testing.assert_allclose(np.array(mode.split()[3:], float), moves.modes[0].ravel(), atol=1e-4)
    loaded = Analysis.load(tmp_path)
    assert loaded.summary == analysis.summary
    np.testing.assert_allclose(
        loaded.path(*loaded.summary["path_states"]).frames, analysis.main_path.frames, atol=1e-4
    )


def test_folders_of_format_version_1_still_open(alanine):
    expected = np.load(FIXTURES / "expected-1.npz")
    analysis = Analysis.load(FIXTURES / "analysis-1")
    applied = analysis.apply(
        dataclasses.replace(alanine, runs=[alanine.runs[0][:300]]), progress=False
    )
    for name in ("atom_mobility", "slow", "membership"):
        np.testing.assert_allclose(applied[name], analysis.features[name], atol=1e-3, rtol=1e-3)
    assert analysis.path(0, 1).frames.shape == analysis.main_path.frames.shape
    for name in ("points", "images"):
        gamma = pdg.load(FIXTURES / f"model-1-{name}").cometric(expected[name])
        np.testing.assert_allclose(
            gamma.spectrum(3), expected[f"{name}_spectrum"], rtol=1e-3, atol=1e-6
        )


def test_damaged_and_newer_analyses_are_refused_by_name(tmp_path):
    folder = shutil.copytree(FIXTURES / "analysis-1", tmp_path / "a")
    (folder / "landscape.npz").write_bytes((folder / "landscape.npz").read_bytes()[:-99])
    with pytest.raises(FormatError, match="is damaged"):
        Analysis.load(folder)
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps(summary | {"format_version": 4}))
    with pytest.raises(FormatError, match=r"version 4.*Upgrade"):
        Analysis.load(folder)
