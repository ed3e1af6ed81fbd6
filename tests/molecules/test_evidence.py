"""A prediction beside the evidence, without a part, under a push, and of a predicted structure."""

import csv
from pathlib import Path

import MDAnalysis
import numpy as np
import pytest
from MDAnalysis.analysis import align, rms
from MDAnalysisTests import datafiles
from pdb_text import at, models, number, place, protease, trace, with_b
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import flexibility

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis")

COMPLEX = Path(datafiles.PDB_full).with_name("1hvr.pdb")
TRACE = trace(protease())


def table(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def kinase():
    run = MDAnalysis.Universe(datafiles.PSF, datafiles.DCD)
    against = [datafiles.PDB_closed, datafiles.DCD]
    return flexibility(datafiles.PDB_small, "name CA", against=against, top=datafiles.PSF), run


def test_a_second_conformation_is_compared_with_the_modes(kinase):
    flex = kinase[0]
    [evidence] = [each for each in flex.evidence if each.kind == "conformation"]
    closed = MDAnalysis.Universe(datafiles.PDB_closed).select_atoms("name CA").positions
    x = flex.structure - flex.structure.mean(0)
    y = closed - closed.mean(0)
    change = y @ align.rotation_matrix(y, x)[0].T - x
    np.testing.assert_allclose(evidence.observed, np.linalg.norm(change, axis=1), atol=1e-3)
    overlap = np.linalg.norm(flex.modes[:5].reshape(5, -1) @ change.ravel())
    assert evidence.overlap == pytest.approx(overlap / np.linalg.norm(change), abs=0.01)


def test_a_trajectory_gives_the_rmsf_of_mdanalysis(kinase):
    flex, run = kinase
    mean = align.AverageStructure(run, select="name CA").run().results.universe
    align.AlignTraj(run, mean, select="name CA", in_memory=True).run()
    rmsf = rms.RMSF(run.select_atoms("name CA")).run().results.rmsf
    evidence = flex.evidence[-1]
    assert evidence.kind == "ensemble"
    assert evidence.frames == 98
    np.testing.assert_allclose(evidence.observed, rmsf, atol=0.01)
    assert evidence.correlation == pytest.approx(np.corrcoef(rmsf, flex.rmsf)[0, 1], abs=0.01)


def test_the_hinges_of_adenylate_kinase_flank_its_lid(kinase):
    hinges = np.concatenate(kinase[0].hinges) + 1
    assert ((hinges > 105) & (hinges < 125)).any()
    assert ((hinges > 155) & (hinges < 177)).any()
    assert kinase[0].sensors[0] + 1 in [*range(30, 60), *range(122, 160)]  # the mobile domains


def test_the_files_own_b_factors_are_shown_with_where_they_disagree(saved, tmp_path):
    predicted = flexibility(saved(TRACE)).b_factors
    stillest = predicted.argmin()
    column = np.where(np.arange(99) == stillest, predicted.max(), predicted)
    flex = flexibility(saved(map(with_b, TRACE, 100 + column)))
    [evidence] = flex.evidence
    assert evidence.kind == "B-factors"
    assert np.flatnonzero(evidence.disagreement) == [stillest]
    assert f"more than predicted: {flex.residues[stillest]}" in " ".join(flex.summary["findings"])
    flex.save(tmp_path / "out")
    observed = [float(row["observed"]) for row in table(tmp_path / "out/evidence.csv")]
    np.testing.assert_allclose(observed, 100 + column, atol=0.01)


def test_models_of_pure_noise_agree_with_nothing(saved):
    noise = np.random.default_rng(0).normal(0, 0.1, (10, 99, 3))
    noise[0] = 0
    frames = [[at(x, place(x) + step) for x, step in zip(TRACE, n, strict=True)] for n in noise]
    [evidence] = flexibility(saved(models(*frames))).evidence
    assert evidence.kind == "ensemble"
    assert evidence.frames == 10
    assert abs(evidence.correlation) < 0.3


def test_what_is_no_evidence_is_refused(saved):
    blank = saved([with_b(line, 0) for line in TRACE])
    assert flexibility(blank).evidence == []
    with pytest.raises(InputError, match="no evidence of motion"):
        flexibility(blank, against=blank)
    with pytest.raises(InputError, match="different proteins"):
        flexibility(blank, against=datafiles.PDB_small)


def test_without_a_chain_the_other_moves_as_it_does_alone(saved):
    dimer = saved(TRACE + trace(protease(chain="B")), "dimer.pdb")
    removal = flexibility(dimer, without="chainID B").without
    alone = flexibility(saved(TRACE))
    np.testing.assert_allclose(removal.rmsf_without, alone.residue_rmsf, rtol=1e-3)
    assert removal.rmsf_change[[0, 98]].min() > 1  # the chains' ends form a sheet together
    for selection, cause in (("all", "nothing"), ("resname XYZ", "XYZ")):
        with pytest.raises(InputError, match=cause):
            flexibility(dimer, without=selection)


def test_a_ligand_is_named_and_holds_its_site(tmp_path):
    flex = flexibility(COMPLEX, "name CA or resname XK2", without="resname XK2")
    assert [name[:3] for name in flex.summary["ligands"]] == ["XK2"]
    assert "No ligand was in the training" in flex.summary["warnings"][-1]
    is_ligand = np.array(flex.molecule.residue_names) == "XK2"
    gaps = cdist(flex.structure[~is_ligand], flex.structure[is_ligand]).min(1)
    loosened = flex.without.rmsf_without / flex.without.rmsf_with
    assert loosened[gaps < 5].mean() > loosened[gaps > 12].mean() + 0.1
    flex.save(tmp_path / "out")
    written = [float(row["rmsf_change"]) for row in table(tmp_path / "out/without.csv")]
    np.testing.assert_allclose(written, flex.without.rmsf_change, atol=1e-3)


def test_the_response_is_that_of_the_dense_covariance(saved):
    flex = flexibility(saved(TRACE[:30]))
    field = pdg.molecules.pretrained().for_molecule(flex.molecule, 2000)
    exact = 2000 * field.cometric(flex.structure[None]).dense()[0].double().numpy()
    turns = [np.cross(e, flex.structure).ravel() for e in np.eye(3)]
    basis = null_space(np.r_[turns, np.tile(np.eye(3), 30)])
    blocks = (basis @ basis.T @ exact @ basis @ basis.T).reshape(30, 3, 30, 3)
    response = np.sqrt(np.square(blocks).sum((1, 3)) / 3)
    np.testing.assert_allclose(flex.response, response, rtol=2e-3)
    relative = (response / response.diagonal()[:, None]) ** 2 - np.eye(30)
    np.testing.assert_allclose(flex.effectiveness, relative.sum(1) / 29, rtol=0.01)
    np.testing.assert_allclose(flex.sensitivity, relative.sum(0) / 29, rtol=0.01)
    assert flex.effectors[0] == relative.sum(1).argmax()


@pytest.mark.parametrize("scale", [1, 0.01], ids=["percent", "shares"])
def test_a_tail_of_low_confidence_leaves_the_core_alone(saved, scale):
    x = np.array([*map(place, TRACE)])
    burial = (cdist(x, x) < 10).sum(1)
    core = [with_b(line, scale * (65 + n)) for line, n in zip(TRACE, burial, strict=True)]
    outwards = (x[-1] - x.mean(0)) / np.linalg.norm(x[-1] - x.mean(0))
    aside = null_space(outwards[None])[:, 0]
    last = with_b(TRACE[-1], scale * 30)
    tail = [
        at(
            f"{last[:22]}{number(last) + n:4}{last[26:]}",
            x[-1] + 3.3 * n * outwards + n % 2 * 1.9 * aside,
        )
        for n in range(1, 31)
    ]
    alone = flexibility(saved(core))
    with pytest.warns(DiffGeoWarning, match="pLDDT below 50 at 30 residues") as caught:
        flex = flexibility(saved(core + tail))
    assert len(caught) == 1
    assert flex.evidence == []
    assert flex.core.sum() == 99
    np.testing.assert_allclose(flex.rmsf[:99], alone.rmsf, rtol=1e-3)
    np.testing.assert_allclose(flex.coupling[:99, :99], alone.coupling, atol=1e-3)
    assert np.median(flex.rmsf[99:]) > 2 * np.median(alone.rmsf)
