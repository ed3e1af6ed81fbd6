"""``flexibility`` against the dense covariance, on odd files, and through its command."""

import csv
import json
import re

import gemmi
import MDAnalysis
import numpy as np
import pytest
import torch
from browser import rendered
from MDAnalysisTests import datafiles
from pdb_text import at, place, protease
from scipy.linalg import null_space
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.molecules import flex, flexibility
from pyg_diffgeo.structure.rigid import superpose

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis")


@pytest.fixture(scope="module")
def lines():
    return protease(30)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("select", ["backbone", "name CA"])
def test_the_results_are_those_of_the_dense_covariance(select, lines, saved):
    whole, prediction = (flexibility(saved(lines), atoms, lag="0.5ns") for atoms in (None, select))
    field = pdg.molecules.pretrained().for_molecule(whole.molecule, 500)
    exact = 500 * field.cometric(whole.structure[None]).dense()[0].double().numpy()
    rows = np.isin(whole.molecule.names, prediction.molecule.names).repeat(3)
    n = len(prediction.rmsf)
    rigid = [
        v.ravel()
        for e in np.eye(3)
        for v in (np.cross(e, prediction.structure), np.tile(e, (n, 1)))
    ]
    basis = null_space(np.array(rigid))
    exact = basis @ basis.T @ exact[rows][:, rows] @ basis @ basis.T
    blocks = exact.reshape(n, 3, n, 3)
    values = np.linalg.eigvalsh(exact)[::-1]
    np.testing.assert_allclose(prediction.rmsf**2, np.einsum("aiai->a", blocks), rtol=1e-3)
    modes = prediction.modes.reshape(10, -1)
    np.testing.assert_allclose(modes @ exact @ modes.T, np.diag(values[:10]), atol=1e-3 * values[0])
    coupled = np.einsum("aibi->ab", blocks).reshape(30, n // 30, 30, n // 30).sum((1, 3))
    size = coupled.diagonal() ** 0.5
    np.testing.assert_allclose(prediction.coupling, coupled / np.outer(size, size), atol=1e-3)


def test_it_finds_the_domains_and_the_opening_of_adenylate_kinase():
    closed, opened = (
        flexibility(f, "name CA") for f in (datafiles.PDB_closed, datafiles.PDB_small)
    )
    lid = opened.rmsf[121:159].mean()
    core = np.r_[opened.rmsf[:29], opened.rmsf[79:115]].mean()
    assert lid > 1.5 * core
    x = torch.tensor(opened.structure)
    y = torch.tensor(closed.structure)
    move = (superpose(y[None], x)[0] - x + x.mean(0)).numpy().ravel()
    assert np.linalg.norm(opened.modes[:5].reshape(5, -1) @ move) > 0.8 * np.linalg.norm(move)


def test_the_form_of_the_file_does_not_matter(lines, saved):
    plain = flexibility(saved(lines))
    turn = Rotation.random(random_state=0)
    moved = [at(line, turn.apply(place(line)) + 300) for line in lines]
    twice = [
        text
        for line in lines
        for text in (
            [at(f"{line[:16]}A{line[17:54]}  0.30{line[60:]}", place(line) + 0.2),
             f"{line[:16]}B{line[17:54]}  0.70{line[60:]}"]
            if int(line[22:26]) == 8
            else [line]
        )
    ]  # fmt: skip
    water = ["HETATM 9000  O   HOH A 900       1.000   1.000   1.000  1.00 20.00           O\n"]
    cell = ["CRYST1   50.000   50.000   50.000  90.00  90.00  90.00 P 1           1\n"]
    files = [saved([], "a.CIF"), saved(moved, "moved.pdb"), saved(twice + water, "twice.pdb")]
    gemmi.read_structure(str(files[2])).make_mmcif_document().write_file(str(files[0]))
    files.append(saved(cell + [at(line, (place(line) + 25) % 50) for line in lines], "split.pdb"))
    for file in files:
        prediction = flexibility(file)
        assert prediction.molecule == plain.molecule
        np.testing.assert_allclose(prediction.rmsf, plain.rmsf, rtol=0.01)


def test_an_mmcif_topology_keeps_the_order_of_its_atoms(lines, saved):
    split = [f"{x[:21]}B{x[22:]}" if 10 < int(x[22:26]) <= 20 else x for x in lines]
    plain = saved(split)
    file = saved([], "a.cif")
    structure = gemmi.read_structure(str(plain), merge_chain_parts=False)
    structure.make_mmcif_document().write_file(str(file))
    assert pdg.molecules.read(plain, file).molecule == pdg.molecules.read(plain).molecule


def test_hydrogens_ride_on_their_atoms():
    every, heavy = (
        flexibility(datafiles.PDB_small, "resid 1:25" + s) for s in ("", " and not element H")
    )
    kept = np.array(every.molecule.elements) != "H"
    np.testing.assert_allclose(every.rmsf[kept], heavy.rmsf, rtol=0.15)  # the frames differ
    assert np.corrcoef(every.coupling.ravel(), heavy.coupling.ravel())[0, 1] > 0.97
    names = every.molecule.names
    assert every.rmsf[names.index("HA")] == pytest.approx(every.rmsf[names.index("CA")], rel=0.1)


def test_gaps_missing_atoms_and_insertion_codes(lines, saved):
    whole = flexibility(saved(lines))
    holed = [x for x in lines if int(x[22:26]) not in (16, 17) and x[12:16] != " CD1"]
    coded = [f"{x[:22]}   1A{x[27:]}" if int(x[22:26]) == 9 else x for x in holed]
    prediction = flexibility(saved(coded))
    assert len(prediction.residues) == 28
    assert prediction.residues[0] == "PRO1"
    assert prediction.residues[8] == "PRO1A"
    kept = np.delete(whole.residue_mobility, [15, 16])
    assert np.corrcoef(np.log(prediction.residue_mobility), np.log(kept))[0, 1] > 0.7


def test_a_homodimer_with_no_chains_keeps_its_residues_apart(tmp_path):
    trace = MDAnalysis.Universe(datafiles.PDB_full).select_atoms(
        "name CA and chainID A B and not altLoc B"
    )
    trace.write(tmp_path / "dimer.gro")
    bare = flexibility(tmp_path / "dimer.gro")
    named = flexibility(MDAnalysis.Merge(trace))
    assert bare.coupling.shape == named.coupling.shape == (198, 198)
    assert np.corrcoef(bare.rmsf, named.rmsf)[0, 1] > 0.99


def test_refusals_name_the_atoms(lines, saved, monkeypatch):
    with pytest.raises(InputError, match=r"CA of PRO 1 in chain A and .* of \w+ 30 .* 0\.17 Å"):
        flexibility(saved([*lines[:-1], at(lines[-1], place(lines[1]) + 0.1)]))
    with pytest.raises(InputError, match=r"not finite .* CA of PRO 1 in chain A"):
        flexibility(saved([lines[0], at(lines[1], [np.nan] * 3), *lines[2:]]))
    with pytest.raises(InputError, match="mmCIF"):
        flexibility(saved(["data_nothing\n"], "a.cif"))
    monkeypatch.setattr(flex.inputs, "_MOST_ATOMS", 100)
    with pytest.raises(LimitError, match="name CA"):
        flexibility(saved(lines))


def test_input_beyond_the_model_is_warned_of(lines, saved):
    zinc = at(
        "HETATM 9000 ZN    ZN A 900    " + " " * 24 + "  1.00 20.00          ZN\n",
        place(lines[0]) - 2,
    )
    beads = [f"{x[:12]} BB {x[16:]}" for x in lines if x[12:16] == " CA "]
    apart = lines + [at(f"{x[:21]}B{x[22:]}", place(x) + 80) for x in lines]
    for file, select, words in [
        (saved([*lines, zinc], "zinc.pdb"), "all", r"metals .*\(Zn\)"),
        (saved(beads, "beads.pdb"), "all", "beads"),
        (datafiles.RNA_PDB, "nucleic and resid 1:4", "nucleic acids"),
        (saved(apart, "apart.pdb"), "name CA", "2 parts"),
    ]:
        with pytest.warns(DiffGeoWarning, match=words):
            assert re.search(words, " ".join(flexibility(file, select).summary["warnings"]))


def test_the_command_writes_what_viewers_read(lines, saved, tmp_path):
    file = saved([x.replace("PRO A", "=P1 A") for x in lines], "<b>.pdb")
    out = tmp_path / "out"
    assert run("flex", file, "--out", out).exit_code == 0
    prediction = flexibility(file)
    written = gemmi.read_structure(str(out / "structure.pdb"))
    atoms = [site.atom for site in written[0].all()]
    np.testing.assert_allclose(
        [a.b_iso for a in atoms],
        prediction.b_factors,
        rtol=1e-3,
        atol=0.01,
    )
    np.testing.assert_allclose(
        [a.aniso.u13 for a in atoms], prediction.ellipsoids[:, 0, 2], atol=1e-3
    )
    np.testing.assert_allclose(
        MDAnalysis.Universe(out / "structure.pdb").atoms.positions, prediction.structure
    )
    with open(out / "residues.csv", encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    assert [row["name"] for row in rows[:2]] == ["'=P1", "GLN"]
    assert float(rows[0]["rmsf_angstrom"]) == pytest.approx(prediction.rmsf[1], abs=1e-3)
    assert float(rows[0]["rmsf_all_atoms"]) == pytest.approx(
        np.mean(prediction.rmsf[:7] ** 2) ** 0.5, abs=1e-3
    )
    assert (out / "modes.nmd").read_text().count("\nmode ") == 10
    body, console = rendered(out / "report.html", tmp_path)
    assert body.count("js-plotly-plot") == 7
    assert "&lt;b&gt;.pdb" in body
    assert not [line for line in console if "Uncaught" in line]
    assert "--overwrite" in run("flex", file, "--out", out).stderr
    assert "its input" in run("flex", out / "structure.pdb", "--out", out, "--overwrite").stderr


def test_several_structures_are_all_checked_first(lines, saved, tmp_path):
    good = [saved(lines[:60], "a.pdb"), saved(lines[:90], "A.ent")]
    out = tmp_path / "out"
    result = run("flex", *good, saved([*lines, lines[3]], "bad.pdb"), "--out", out)
    assert result.exit_code == 1
    assert "bad.pdb has 1 clash" in result.stderr
    assert not out.exists()
    assert run("flex", *good, "--out", out).exit_code == 0
    summaries = (json.loads((out / name / "summary.json").read_text()) for name in ("1-a", "2-A"))
    assert [summary["atoms"] for summary in summaries] == [60, 90]


def test_analyze_points_to_flex(lines, saved, tmp_path):
    result = run("analyze", saved(lines), "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "pyg-diffgeo flex" in result.stderr


def test_b_factors_follow_a_crystal_and_no_lag():
    atoms = MDAnalysis.Universe(datafiles.PDB_full).select_atoms("protein and name CA")
    prediction, later = (flexibility(MDAnalysis.Merge(atoms), lag=lag) for lag in ("2ns", "50ns"))
    measured = [residue.atoms.select_atoms("name CA").tempfactors[0] for residue in atoms.residues]
    squares = squareform(pdist(prediction.structure) ** 2) + np.diag(np.full(len(measured), np.inf))
    ours, by_contacts = np.corrcoef([measured, prediction.b_factors, 1 / (1 / squares).sum(1)])[
        0, 1:
    ]
    assert ours > by_contacts + 0.1
    assert 0.5 < np.median(prediction.b_factors / measured) < 2
    np.testing.assert_array_equal(prediction.b_factors, later.b_factors)


def test_the_ends_of_a_peptide_have_the_largest_b_factors(lines, saved):
    b_factors = flexibility(saved([x for x in lines if x[12:16] == " CA "][:8])).b_factors
    assert b_factors[[0, -1]].min() > b_factors[2:-2].max()
