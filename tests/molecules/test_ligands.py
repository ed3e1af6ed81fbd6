"""A made-up trajectory: a piece of adenylate kinase that tumbles, and a ring that binds to it."""

import dataclasses

import MDAnalysis
import numpy as np
import pytest
import torch
from browser import rendered
from MDAnalysisTests.datafiles import DCD, PSF
from scipy.spatial.transform import Rotation
from scipy.stats import chi2

import pyg_diffgeo as pdg
from pyg_diffgeo.molecules import analyze, read

FRAMES = 1500
RESIDUES = 24
BOX = 80.0
LEAVING = 0.02
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis")


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    rng = np.random.default_rng(0)
    folder = tmp_path_factory.mktemp("ligand")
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


def test_a_pose_has_its_frames_residues_and_rates(system, tmp_path):
    trajectory, bound = system
    analysis = analyze(trajectory, geometry="none")
    np.testing.assert_array_equal(analysis.features["pose"], np.where(bound, 0, -1)[:, None])
    assert len(analysis.kinetics.states) == 1  # the protein only trembles
    assert analysis.rmsf[:RESIDUES] == pytest.approx(0.19, rel=0.2)
    (ligand,) = analysis.ligands
    (pose,) = ligand.poses
    assert ligand.copies == ["BEN25"]
    assert pose.share == pytest.approx(bound.mean())
    gaps = np.linalg.norm(pose.structure[:RESIDUES] - pose.structure[RESIDUES:].mean(0), axis=1)
    assert int(pose.residues[0][3:]) - 1 in np.argsort(gaps)[:2]
    arrivals, departures = (np.count_nonzero(np.diff(1 * bound) == step) for step in (1, -1))
    assert pose.residence_time == pytest.approx(100 * bound[:-1].sum() / departures)
    assert ligand.on.events == arrivals
    assert ligand.off.events == departures
    garwood = chi2.ppf([0.025, 0.975], [2 * departures, 2 * departures + 2]) / 2
    assert ligand.off.interval == pytest.approx(garwood / (100 * bound[:-1].sum()))
    molar = 1 / (6.022e23 * BOX**3 * 1e-27)
    assert ligand.on_per_molar_second == pytest.approx(1e12 * ligand.on.value / molar, rel=1e-3)

    analysis.save(tmp_path)
    loaded = pdg.molecules.Analysis.load(tmp_path)
    assert loaded.with_states().summary == analysis.summary
    applied = loaded.apply(trajectory, progress=False)
    np.testing.assert_array_equal(applied["pose"], analysis.features["pose"])
    written = MDAnalysis.Universe(tmp_path / "poses" / "ligand_0_pose_0.pdb").atoms.positions
    np.testing.assert_allclose(written, pose.structure, atol=1e-3)
    pdg.plot.report(loaded, tmp_path / "report.html")
    body, console = rendered(tmp_path / "report.html", tmp_path)
    assert not [line for line in console if "Uncaught" in line]
    assert all(words in body for words in ("Poses of BEN", ", ".join(pose.residues), "k_on"))


def with_ligands(trajectory, *centers):
    """The protein held still, with one copy of the ring at each array of centres."""
    first = trajectory.runs[0][0]
    atoms = [*range(RESIDUES)]
    protein, ring = (part - part.mean(0) for part in (first[:RESIDUES], first[RESIDUES:]))
    x = np.concatenate(
        [np.tile(protein, (len(centers[0]), 1, 1)), *(path[:, None] + ring for path in centers)], 1
    )
    x += 0.1 * np.random.default_rng(1).normal(size=x.shape)
    molecule = trajectory.molecule.take(atoms + [*range(RESIDUES, RESIDUES + 6)] * len(centers))
    rings = np.arange(RESIDUES, len(molecule)).reshape(-1, 6)
    molecule = dataclasses.replace(
        molecule,
        bonds=[
            *trajectory.molecule.take(atoms).bonds,
            *zip(rings.flat, np.roll(rings, 1, 1).flat, strict=True),
        ],
        residue_ids=[*range(1, RESIDUES + 1), *np.repeat(RESIDUES + 1 + np.arange(len(rings)), 6)],
    )
    return dataclasses.replace(
        trajectory, runs=[x.astype("float32")], molecule=molecule, indices=()
    )


def surface_site(trajectory):
    protein = trajectory.runs[0][0, :RESIDUES] - trajectory.runs[0][0, :RESIDUES].mean(0)
    outermost = protein[np.linalg.norm(protein, axis=1).argmax()]
    return outermost * (1 + 4.5 / np.linalg.norm(outermost))


def test_identical_ligands_share_one_pose(system):
    owner = np.cumsum(np.random.default_rng(0).random(FRAMES) < LEAVING) % 4  # 1 and 3: nobody
    away = 30 * Rotation.random(2 * FRAMES, random_state=2).apply([1, 0, 0]).reshape(2, -1, 3)
    centers = [
        np.where((owner == 2 * n)[:, None], surface_site(system[0]), away[n]) for n in (0, 1)
    ]
    analysis = analyze(with_ligands(system[0], *centers), geometry="none")
    (ligand,) = analysis.ligands
    assert ligand.copies == ["BEN25", "BEN26"]
    assert len(ligand.poses) == 1
    np.testing.assert_array_equal(analysis.features["pose"] == 0, owner[:, None] == [0, 2])
    assert ligand.poses[0].share == pytest.approx((owner % 2 == 0).mean())
    assert len(analysis.kinetics.states) == 1
    assert analysis.summary["timescales_ps"] == []
    swapped = analyze(with_ligands(system[0], *centers[::-1]), geometry="none").ligands[0]
    assert swapped.poses[0].residence_time == ligand.poses[0].residence_time


@pytest.mark.parametrize("step", [0.3, 1, 5])
def test_a_ligand_that_only_diffuses_has_no_pose(system, step):
    walk = step * np.random.default_rng(0).normal(size=(4000, 3)).cumsum(0)
    inside_a_box = np.abs(walk % 72 - 36) - 18
    analysis = analyze(with_ligands(system[0], inside_a_box), geometry="none")
    assert analysis.ligands[0].poses == ()
    assert analysis.features["pose"].max() == -1


def test_one_binding_gives_no_rate(system):
    away = 30 * Rotation.random(400, random_state=2).apply([1, 0, 0])
    centers = np.r_[away[:100], np.tile(surface_site(system[0]), (300, 1))]
    analysis = analyze(with_ligands(system[0], centers), geometry="none")
    (ligand,) = analysis.ligands
    assert (ligand.on.value, ligand.off.value, ligand.poses[0].residence_time) == (None,) * 3
    findings = " ".join(analysis.summary["findings"])
    assert all(words in findings for words in ("at least 8.11 ns", "only once", "never goes"))


def test_a_free_ligand_leaves_the_proteins_mobility_alone(system, tmp_path):
    trajectory = dataclasses.replace(system[0], runs=[system[0].runs[0][:300]])
    alone = dataclasses.replace(
        trajectory,
        runs=[trajectory.runs[0][:, :RESIDUES]],
        molecule=trajectory.molecule.take(range(RESIDUES)),
    )
    both, protein = (analyze(each, steps=2, progress=False) for each in (trajectory, alone))
    mobility = both.features["atom_mobility"]
    bound = system[1][:300]
    np.testing.assert_allclose(mobility[:, :RESIDUES], protein.features["atom_mobility"], rtol=0.02)
    np.testing.assert_allclose(both.features["mobility"], protein.features["mobility"], rtol=0.02)
    assert mobility[bound, RESIDUES:].mean() == pytest.approx(3 * 0.1**2 / 100, rel=0.5)
    assert np.median(mobility[~bound, RESIDUES:]) > 1
    both.save(tmp_path)
    gamma = pdg.load(tmp_path).cometric(trajectory.runs[0][:300:50])
    np.testing.assert_allclose(gamma.diagonal().view(6, -1, 3).sum(2), mobility[::50], rtol=1e-3)


def test_mobility_is_that_of_steps_fitted_on_the_alignment(alanine):
    short = dataclasses.replace(alanine, runs=[alanine.runs[0][:60]], names=["a"])
    analysis = analyze(short, geometry="pretrained", align="resname ALA", progress=False)
    x = short.runs[0][0].astype(float)
    rng = np.random.default_rng(0)
    gamma = analysis.model.cometric(torch.tensor(x[None])).dense()[0].numpy()
    steps = 1e-3 * rng.multivariate_normal(np.zeros(30), gamma, 3000, check_valid="ignore").reshape(
        -1, 10, 3
    )
    x = x - x[3:8].mean(0)
    squares = 0
    for y in x + steps:
        y = y - y[3:8].mean(0)
        squares += np.square(Rotation.align_vectors(x[3:8], y[3:8])[0].apply(y) - x).sum(1) / 3000
    np.testing.assert_allclose(analysis.features["atom_mobility"][0], 1e6 * squares, rtol=0.1)
    assert analysis.rmsf[3:8].max() < analysis.rmsf[[0, 9]].min()
