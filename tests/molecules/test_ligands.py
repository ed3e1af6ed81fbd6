"""A made-up trajectory: a piece of adenylate kinase that tumbles, and a ring that binds to it."""

import dataclasses

import MDAnalysis
import numpy as np
import pytest
import torch
from MDAnalysisTests.datafiles import DCD, PSF
from scipy.spatial.transform import Rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import analyze, read

FRAMES, RESIDUES, BOX, LEAVING = 1500, 24, 80.0, 0.02
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis")


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("ligand")
    trace = MDAnalysis.Universe(PSF, DCD).select_atoms(f"name CA and resid 121:{120 + RESIDUES}")
    protein = trace.positions - trace.positions.mean(0)
    ring = (
        1.39
        * np.c_[np.cos(np.arange(6) * np.pi / 3), np.sin(np.arange(6) * np.pi / 3), np.zeros(6)]
    )
    bound = np.cumsum(rng.random(FRAMES) < LEAVING) % 2 == 1
    away = Rotation.random(FRAMES, random_state=0).apply([1, 0, 0]) * rng.uniform(
        24, 32, (FRAMES, 1)
    )
    site = protein[9] * (1 + 4.5 / np.linalg.norm(protein[9]))
    x = np.concatenate(
        [np.tile(protein, (FRAMES, 1, 1)), np.where(bound[:, None], site, away)[:, None] + ring], 1
    )
    x += 0.1 * rng.normal(size=x.shape)
    x[:, :RESIDUES, 0] += 0.1 * np.sin(np.arange(FRAMES) / 3)[:, None] * np.sign(protein[:, 0])
    x = x @ Rotation.random(FRAMES, random_state=1).as_matrix() + rng.uniform(
        0, BOX, (FRAMES, 1, 3)
    )
    universe = MDAnalysis.Universe.empty(
        RESIDUES + 6,
        RESIDUES + 1,
        atom_resindex=np.arange(RESIDUES + 6).clip(max=RESIDUES),
        trajectory=True,
    )
    for name, values in {
        "names": ["CA"] * RESIDUES + [f"C{n}" for n in range(1, 7)],
        "resnames": [*trace.resnames, "BEN"],
        "resids": np.arange(1, RESIDUES + 2),
    }.items():
        universe.add_TopologyAttr(name, values)
    universe.dimensions = [BOX] * 3 + [90] * 3
    with MDAnalysis.Writer(str(folder / "run.xtc"), RESIDUES + 6) as file:
        for frame in x[::-1] % BOX:
            universe.atoms.positions = frame
            file.write(universe)
    universe.atoms.write(str(folder / "top.pdb"))
    return read(folder / "run.xtc", folder / "top.pdb", dt=100), bound[::-1]


def test_bound_and_free_are_two_states(system):
    trajectory, bound = system
    found = analyze(trajectory, geometry="none")
    agreement = (found.features["state"] == bound).mean()
    assert (len(found.summary["states"]), max(agreement, 1 - agreement)) == (2, 1)
    assert found.summary["timescales_ps"][0] == pytest.approx(100 / (2 * LEAVING), rel=0.4)
    words = found.summary["states"][1]["description"]
    assert all(part in words for part in ("BEN25", "free", "bound at"))
    assert found.rmsf[:RESIDUES] == pytest.approx(0.19, rel=0.2)


def test_a_free_ligand_leaves_the_proteins_mobility_alone(system, tmp_path):
    trajectory = dataclasses.replace(system[0], runs=[system[0].runs[0][:300]])
    alone = dataclasses.replace(
        trajectory,
        runs=[trajectory.runs[0][:, :RESIDUES]],
        molecule=trajectory.molecule.take(range(RESIDUES)),
    )
    both, protein = (analyze(each, steps=2, progress=False) for each in (trajectory, alone))
    mobility, bound = both.features["atom_mobility"], system[1][:300]
    np.testing.assert_allclose(mobility[:, :RESIDUES], protein.features["atom_mobility"], rtol=0.02)
    np.testing.assert_allclose(both.features["mobility"], protein.features["mobility"], rtol=0.02)
    assert mobility[bound, RESIDUES:].mean() == pytest.approx(3 * 0.1**2 / 100, rel=0.5)
    assert np.median(mobility[~bound, RESIDUES:]) > 1
    both.save(tmp_path)
    gamma = pdg.load(tmp_path).cometric(trajectory.runs[0][:300:50])
    np.testing.assert_allclose(gamma.diagonal().view(6, -1, 3).sum(2), mobility[::50], rtol=1e-3)


def test_mobility_is_that_of_steps_fitted_on_the_alignment(alanine):
    short = dataclasses.replace(alanine, runs=[alanine.runs[0][:60]], names=["a"])
    found = analyze(short, geometry="pretrained", align="resname ALA", progress=False)
    x, rng = short.runs[0][0].astype(float), np.random.default_rng(0)
    gamma = found.model.cometric(torch.tensor(x[None])).dense()[0].numpy()
    steps = 1e-3 * rng.multivariate_normal(np.zeros(30), gamma, 3000, check_valid="ignore").reshape(
        -1, 10, 3
    )
    x, squares = x - x[3:8].mean(0), 0
    for y in x + steps:
        y = y - y[3:8].mean(0)
        squares += np.square(Rotation.align_vectors(x[3:8], y[3:8])[0].apply(y) - x).sum(1) / 3000
    np.testing.assert_allclose(found.features["atom_mobility"][0], 1e6 * squares, rtol=0.1)
    assert found.rmsf[3:8].max() < found.rmsf[[0, 9]].min()
