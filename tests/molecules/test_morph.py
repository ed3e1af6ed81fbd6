"""``morph`` joins two structures by valid conformations, and says what it left out."""

import json

import MDAnalysis
import numpy as np
import pytest
from browser import rendered
from MDAnalysis.analysis.rms import rmsd
from MDAnalysisTests import datafiles
from pdb_text import at, hetero, in_chain, number, place, protease, trace
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from benchmarks.support.validity import close_pairs, faults
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import morph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis")

FIRST, SECOND = protease(25), protease(25, "B")  # the two chains of a dimer differ a little


@pytest.fixture(scope="module")
def kinase():
    return morph(datafiles.PDB_closed, datafiles.PDB_small, "name CA")


def apart(x, y):
    return rmsd(x, y, superposition=True)


def test_a_trace_goes_evenly_from_end_to_end_through_valid_frames(kinase):
    x = kinase.frames
    for frame, file in ((x[0], datafiles.PDB_closed), (x[-1], datafiles.PDB_small)):
        assert apart(frame, MDAnalysis.Universe(file).select_atoms("name CA").positions) < 1e-2
    assert faults(kinase.molecule, x[[0, -1]], x)["bond"] < 0.1
    assert not any(close_pairs(kinase.molecule, frame, 3.4) for frame in x[1:-1])
    steps = [*map(apart, x[:-1], x[1:])]
    assert max(steps) < 2 * apart(x[0], x[-1]) / len(steps)


def test_the_path_is_no_further_from_a_simulated_one_than_a_line(kinase):
    universe = MDAnalysis.Universe(datafiles.PSF, datafiles.DCD)
    run = universe.trajectory.timeseries(universe.select_atoms("name CA"), order="fac")
    line = np.linspace(kinase.frames[0], kinase.frames[-1], 40)
    ours, straight = (
        np.mean([min(apart(x, y) for y in run) for x in path[::3]])
        for path in (kinase.frames, line)
    )
    assert ours < straight


def test_the_open_form_explains_the_change_better_than_the_closed_one(kinase):
    closed, opened = kinase.overlap
    assert (np.diff(kinase.overlap) >= 0).all()
    assert closed[-1] < opened[-1] <= 1
    assert opened[4] > 0.8


def test_heavy_atoms_stay_valid_and_the_other_way_round_is_the_same_path():
    ends = (datafiles.PDB_closed, datafiles.PDB_small)
    select = "resid 30:60"
    there = morph(*ends, select, 8)
    back = morph(*ends[::-1], select, 8)
    result = faults(there.molecule, there.frames[[0, -1]], there.frames[1:-1])
    assert max(result.pop("bond"), result.pop("planarity")) < 0.1
    assert result == {"mirrored": 0, "isomerised": 0, "clashes": 0}
    assert max(map(apart, there.frames, back.frames[::-1])) < 0.3


def test_structures_match_through_gaps_mutations_and_other_numbers(saved):
    turn = Rotation.random(random_state=0)
    end = [
        at(f"{x[:22]}{number(x) + 200:4}{x[26:]}", turn.apply(place(x))).replace(
            "LEU B 205", "ALA B 205"
        )
        for x in SECOND
        if number(x) not in (16, 17) and not (number(x) == 5 and x[13:15] in ("CG", "CD"))
    ]
    result = morph(saved(FIRST), saved(end, "end.pdb"), count=3)
    kept = [n for n in range(1, 26) if n not in (16, 17)]
    assert [int(name[3:]) - 200 for name in result.end_residues] == kept
    missing, mutated = result.summary["left_out"]
    assert "only the start has them: 2 residue(s), GLY16 to GLY17" in missing
    assert "LEU5 to ALA" in mutated


def test_a_trace_and_a_full_structure_share_a_linked_trace(saved):
    result = morph(saved(FIRST), saved(trace(SECOND), "end.pdb"), count=3)
    assert list(result.molecule.bonds) == [(n, n + 1) for n in range(24)]


def test_a_structure_with_itself_has_no_change_to_explain(saved):
    file = saved(trace(FIRST))
    result = morph(file, file, count=3)
    assert np.abs(result.frames - result.frames[0]).max() < 0.1
    assert np.isnan(result.overlap).all()
    assert result.summary["overlap"] is None


def test_a_ligand_that_turns_over_is_warned_of(saved):
    chain = trace(FIRST)
    rod = place(chain[0]) + np.outer(np.arange(-4, 5), [1.3, 0, 0]) + [0, 6, 0]
    files = [
        saved([*chain, *(hetero(f"C{n}", "ROD", 900, x, "C") for n, x in enumerate(atoms))], name)
        for name, atoms in (("a.pdb", rod), ("b.pdb", rod[::-1]))
    ]
    with pytest.warns(DiffGeoWarning, match="jumps by .* at ROD 900"):
        morph(*files, count=3)


def test_refusals_name_their_cause(saved):
    file = saved(FIRST)
    with pytest.raises(InputError, match="different proteins"):
        morph(file, datafiles.PDB_small)
    with pytest.raises(InputError, match="resname XYZ"):
        morph(file, file, "resname XYZ")
    with pytest.raises(InputError, match="at least 4 residues"):
        morph(file, file, "resid 1:3")
    with pytest.raises(InputError, match="count"):
        morph(file, file, count=1)


def test_the_command_writes_a_path_and_a_report(saved, tmp_path):
    start = saved(trace(FIRST), "<b>.pdb")
    end = saved([in_chain(x, "Q") for x in trace(SECOND)])
    out = tmp_path / "out"
    arguments = ["morph", str(start), str(end), "--out", str(out), "--count", "5"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    written = MDAnalysis.Universe(out / "morph.pdb").trajectory.timeseries(order="fac")
    np.testing.assert_allclose(written, morph(start, end, count=5).frames, atol=2e-3)
    assert json.loads((out / "summary.json").read_text())["frames"] == 5
    body, console = rendered(out / "report.html", tmp_path)
    assert "js-plotly-plot" in body
    assert "&lt;b&gt;.pdb" in body
    assert not [line for line in console if "Uncaught" in line]
    assert "--overwrite" in CliRunner().invoke(app, arguments).stderr
