"""Matching the residues of two structures by their sequences."""

from dataclasses import replace

import numpy as np
import pytest
from MDAnalysisTests import datafiles
from scipy.spatial.transform import Rotation

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.structures import read_structure
from pyg_diffgeo.structure.sequences import match_residues


@pytest.fixture(scope="module")
def kinase():
    return read_structure(datafiles.PDB_closed, "name CA").atoms


def matched(first, second):
    traces = first.molecule, second.molecule
    return match_residues(traces, first.pos, second.pos, ("a.pdb", "b.pdb"))


def relabelled(atoms, **labels):
    return replace(atoms, molecule=replace(atoms.molecule, **labels))


@pytest.mark.parametrize("seed", range(5))
def test_residues_match_through_missing_loops_mutations_and_other_numbers(kinase, seed):
    rng = np.random.default_rng(seed)
    count = len(kinase)
    gaps = rng.choice(np.arange(0, 200, 25), (2, 2), replace=False)[..., None] + np.arange(7)
    ours, theirs = (np.setdiff1d(np.arange(count), gap) for gap in gaps)
    names = np.array(kinase.molecule.residue_names)
    names[rng.choice(count, 12)] = "TRP"
    other = relabelled(kinase, residue_names=[*names], residue_ids=[*range(500, 500 + count)])
    i, j = matched(kinase.take(ours), other.take(theirs)).T
    assert ours[i].tolist() == theirs[j].tolist() == np.intersect1d(ours, theirs).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_another_sequence_of_the_same_composition_is_refused(kinase, seed):
    names = np.random.default_rng(seed).permutation(kinase.molecule.residue_names)
    with pytest.raises(InputError, match=r"a\.pdb and b\.pdb are different proteins"):
        matched(kinase, relabelled(kinase, residue_names=[*names]))


def test_the_copies_of_a_chain_are_paired_by_their_shapes():
    dimer = read_structure(datafiles.PDB_full, "name CA and chainID A B").atoms
    order = np.roll(np.arange(198), 99)
    swapped = relabelled(dimer.take(order), chains=dimer.molecule.chains)
    swapped = replace(swapped, pos=Rotation.random(random_state=0).apply(swapped.pos))
    i, j = matched(dimer, swapped).T
    assert i.tolist() == order[j].tolist() == [*range(198)]
