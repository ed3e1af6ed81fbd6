"""The minimiser that restores valid molecular geometry."""

from pathlib import Path

import numpy as np
import pytest
from MDAnalysisTests import datafiles
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from benchmarks.support.validity import close_pairs, faults, groups
from pyg_diffgeo.io.structures import read_structure
from pyg_diffgeo.structure.repair import Restraints, attainable, repair, strain, strain_notes


def read(file, select):
    atoms = read_structure(file, select).atoms
    x = atoms.pos.astype(float)
    return atoms.molecule, x, attainable(Restraints.of(atoms.molecule, x[None]), x)


@pytest.fixture(scope="module")
def peptide():
    """A part of adenylate kinase, with the cis peptide bond before proline 87."""
    return read(datafiles.PDB_closed, "resid 78:108 and not element H")


def assert_valid(molecule, x, frames):
    measured = faults(molecule, x[None], np.array(frames))
    assert max(measured.pop("bond"), measured.pop("planarity")) < 0.1
    assert measured == {"mirrored": 0, "isomerised": 0, "clashes": 0}


def rms(offsets):
    return np.square(offsets).sum(-1).mean() ** 0.5


@pytest.mark.parametrize("noise", [0.3, 1.0, 3.0])
def test_any_target_gives_a_valid_conformation_nearer_to_it(peptide, noise):
    molecule, x, restraints = peptide
    ends = x[groups(molecule)[2][:, [0, 3]]]
    assert np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).min() < 3.2  # the cis peptide
    targets = x + noise * np.random.default_rng(0).normal(size=(3, *x.shape))
    frames = [repair(restraints, x, target) for target in targets]
    assert faults(molecule, x[None], targets)["bond"] > 0.5
    assert_valid(molecule, x, frames)
    # Torsions are a sixth of the coordinates, so about √(5/6) of the noise cannot be followed.
    assert rms(frames - targets) < 0.95 * rms(x - targets)


def test_a_mirror_image_is_not_reached(peptide):
    molecule, x, restraints = peptide
    mirrored = (x - x.mean(0)) * [1, 1, -1] + x.mean(0)
    assert faults(molecule, x[None], mirrored[None])["mirrored"] > 30
    assert_valid(molecule, x, [repair(restraints, x, mirrored)])


def test_a_valid_target_is_reached(peptide):
    _, x, restraints = peptide
    target = Rotation.from_rotvec([0.1, 0.2, 0]).apply(x - x.mean(0)) + x.mean(0) + 1
    assert rms(repair(restraints, x, target) - target) < 0.1


def test_the_order_of_the_atoms_does_not_matter(peptide):
    molecule, x, restraints = peptide
    rng = np.random.default_rng(1)
    target = x + 0.3 * rng.normal(size=x.shape)
    order = rng.permutation(len(x))
    shuffled = attainable(Restraints.of(molecule.take(order), x[None, order]), x[order])
    repaired = repair(shuffled, x[order], target[order])
    assert rms(repaired - repair(restraints, x, target)[order]) < 0.05


def test_a_squeezed_trace_keeps_its_spacing_and_its_volume():
    molecule, x, restraints = read(datafiles.PDB_closed, "name CA")
    repaired = repair(restraints, x, (x + x.mean(0)) / 2)
    assert pdist(repaired).mean() < 0.95 * pdist(x).mean()
    assert faults(molecule, x[None], repaired[None])["bond"] < 0.1
    assert not close_pairs(molecule, repaired, 3.4)


def test_the_rings_of_a_ligand_stay_flat():
    molecule, x, restraints = read(Path(datafiles.PDB_full).with_name("1hvr.pdb"), "resname XK2")
    repaired = repair(restraints, x, x + np.random.default_rng(0).normal(size=x.shape))
    for numbers in (range(20, 30), range(32, 38), range(62, 68), range(70, 80)):  # aromatic
        ring = np.isin(molecule.names, [f"C{n}" for n in numbers])
        assert (
            np.linalg.svd(repaired[ring] - repaired[ring].mean(0))[1][2] < 0.1 * ring.sum() ** 0.5
        )


def test_strain_that_remains_is_reported(peptide):
    _, x, restraints = peptide
    assert strain_notes([strain(restraints, repair(restraints, x, x))]) == []
    assert "1 of 1 conformations" in strain_notes([strain(restraints, 1.2 * x)])[0]
