"""``compare`` claims the differences that are there, and no others."""

import csv
import dataclasses

import numpy as np
import pytest

import pyg_diffgeo as pdg
from benchmarks.support import three_wells
from benchmarks.support.wells import one_well, two_states
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.molecules import analyze, compare, dihedrals, read

PSI = [3, 4, 6, 8]


def of_table(*runs):
    return analyze(read(list(runs), dt=1), geometry="none")


def of_runs(trajectory, runs, **changes):
    names = [str(number) for number in range(len(runs))]
    return analyze(
        dataclasses.replace(trajectory, runs=runs, names=names, **changes), geometry="none"
    )


@pytest.fixture(scope="module")
def peptide(alanine):
    return analyze(alanine, geometry="none")


def test_a_mutant_that_lacks_a_state_and_a_side_chain(peptide, alanine, tmp_path):
    psi = dihedrals(alanine.runs[0], PSI)[:, 0].rad2deg().numpy()
    extended = alanine.runs[0][abs(psi) > 125]
    atoms = [a for a in range(10) if a != 5]
    names = ["GLY" if name == "ALA" else name for name in alanine.molecule.residue_names]
    glycine = dataclasses.replace(alanine.molecule, residue_names=names).take(atoms)
    mutant = dataclasses.replace(alanine, runs=[extended[:, atoms]], names=["a"], molecule=glycine)
    half = analyze(
        dataclasses.replace(alanine, runs=alanine.runs[:2], names=["a", "b"]), geometry="none"
    )
    comparison = compare([peptide, half, analyze(mutant, geometry="none")], ["all", "half", "=<b>"])
    truth = [[state["population"] for state in each.summary["states"]] for each in (peptide, half)]
    helix = comparison.populations[2].argmin()
    np.testing.assert_allclose(
        comparison.populations[:, helix], [truth[0][1], truth[1][1], 0], atol=0.01
    )
    low, high = comparison.summary["states"][helix]["population_intervals"][1]
    assert low < truth[0][1] < high < low + 0.25
    assert "no population changes" in comparison.summary["findings"][1]
    assert any(
        f"state {helix} goes from 4" in text and "to unseen" in text
        for text in comparison.summary["findings"]
    )
    change = comparison.differences["backbone_change"][:, 1]
    assert change == pytest.approx([0, abs(truth[0][0] - truth[1][0]), truth[0][1]], abs=0.06)
    comparison.save(tmp_path)
    pdg.plot.report(comparison, tmp_path / "report.html")
    assert "<b>" not in (tmp_path / "report.html").read_text().rsplit("<body>")[-1]
    assert len(list(csv.reader((tmp_path / "residues.csv").open()))) == 4


def test_compare_finds_a_state_that_one_analysis_merged(peptide):
    chain = of_table(*three_wells.simulate(10, 8000, seed=2)[1])
    comparison = compare([chain, chain.with_states(2)])
    np.testing.assert_allclose(*comparison.populations, atol=0.02)
    with pytest.raises(InputError, match="like with like"):
        compare([chain, peptide])


def test_two_halves_of_one_run_do_not_differ(alanine):
    halves = compare([of_runs(alanine, alanine.runs[:2]), of_runs(alanine, alanine.runs[2:])])
    findings = " ".join(halves.summary["findings"])
    assert "no population changes" in findings
    assert findings.count("is the same within its 95% interval") == 3
    assert findings.count("±") == 3
    rmsf = halves.differences["rmsf_angstrom"]
    assert (abs(rmsf[1] - rmsf[0]) < halves.margins["rmsf_angstrom"][1]).all()


def test_a_real_difference_is_claimed_where_it_is_and_nowhere_else():
    rng = np.random.default_rng(0)
    claims = []
    for _ in range(5):
        wider = one_well(rng, 4000, 3, 5) * [1, 1.3, 1]
        comparison = compare([of_table(one_well(rng, 4000, 3, 5)), of_table(wider)])
        spread = comparison.differences["standard_deviation"]
        claims.append(abs(spread[1] - spread[0]) > comparison.margins["standard_deviation"][1])
    assert np.array(claims).tolist() == [[False, True, False]] * 5
    assert (
        "standard deviation changes beyond its 95% interval at 2 (+0."
        in comparison.summary["findings"][-1]
    )


def test_a_change_of_population_is_claimed():
    rng = np.random.default_rng(0)
    runs = (two_states(rng, 8000, leaving)[1] for leaving in ((0.005, 0.02), (0.02, 0.02)))
    assert "state 1 goes from" in compare([*map(of_table, runs)]).summary["findings"][1]


def test_with_no_intervals_it_cannot_tell():
    rng = np.random.default_rng(0)
    jump = rng.normal(size=(2000, 2)) + 10.0 * (np.arange(2000) >= 860)[:, None]
    comparison = compare([of_table(jump), of_table(rng.normal(size=(2000, 2)))])
    findings = " ".join(comparison.summary["findings"])
    assert "cannot tell" in findings
    assert "57% to unseen" in findings
    assert "no population changes" not in findings


def test_other_residues_are_compared_on_their_backbone(peptide, alanine):
    molecule = alanine.molecule
    renamed = dataclasses.replace(
        molecule,
        residue_names=[
            {"ACE": "GLY", "ALA": "SER", "NME": "LEU"}[n] for n in molecule.residue_names
        ],
        residue_ids=[number + 10 for number in molecule.residue_ids],
    )
    comparison = compare([peptide, of_runs(alanine, list(alanine.runs), molecule=renamed)])
    assert set(comparison.molecule.names) <= {"N", "CA", "C", "O", "CB"}
    np.testing.assert_allclose(*comparison.populations, atol=0.01)
    assert "only the backbone" in comparison.summary["warnings"][0]
    shorter = of_runs(
        alanine, [run[:, :8] for run in alanine.runs], molecule=renamed.take(range(8))
    )
    with pytest.raises(InputError, match="chains of one length"):
        compare([peptide, shorter])
