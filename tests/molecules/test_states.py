"""States, rates and paths against processes whose answers are known. No network is used."""

import csv
import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from browser import rendered

import pyg_diffgeo as pdg
from benchmarks.support import three_wells
from benchmarks.support.wells import one_well, two_states
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import Analysis, analyze, compare, dihedrals, read
from pyg_diffgeo.structure.rigid import mean_structure

PSI = [3, 4, 6, 8]


def analyze_table(runs, **options):
    return analyze(read(runs, dt=2.0), geometry="none", **options)


@pytest.fixture(scope="module")
def chain():
    sites, runs = three_wells.simulate(10, 8000, seed=2)
    return sites.ravel(), runs, analyze_table(runs)


@pytest.fixture(scope="module")
def peptide(alanine):
    names = ["ala2:PHI, Ala2 ψ", "Ace1 C-Nme3 N", "slow1,rmsd"]
    return analyze(alanine, geometry="none", surfaces=names)


def test_three_wells_with_their_rates(chain):
    sites, _, analysis = chain
    summary = analysis.summary
    wells = three_wells.WELL[sites]
    assert (analysis.features["state"] == wells).mean() > 0.98
    np.testing.assert_allclose(summary["timescales_ps"][:2], 2 * three_wells.TIMESCALES, rtol=0.15)
    for state, truth in zip(summary["states"], three_wells.POPULATIONS, strict=True):
        assert state["population_interval"][0] < truth < state["population_interval"][1]
        assert len(state["structures"]) == 5
    for start, end in ((0, 2), (2, 0), (1, 0)):
        low, high = summary["rates"]["mfpt_intervals"][start][end]
        assert low < 2 * three_wells.passage_time(start, end) < high < 2 * low
        assert low < summary["mfpt_ps"][start][end] < high
    matrix = np.array(summary["rates"]["transition_matrix"])
    shares = [s["population"] for s in summary["states"]]
    np.testing.assert_allclose([matrix.sum(1), shares @ matrix], [[1] * 3, shares])
    assert analysis.pathways(0, 2)[0].states == [0, 1, 2]
    assert summary["kinetics"]["chapman_kolmogorov"]["passed"] == [True] * 3
    assert re.search(r"column 1 (0\.9|1)\S* → (2\.9|3)", summary["states"][1]["description"])
    graph = analysis.network()
    assert graph.edges[0, 1]["rate"] > 20 * graph.edges.get((0, 2), {"rate": 0})["rate"]
    assert graph.graph["unit"] == "ps"
    assert graph.nodes[1]["population"] == shares[1]


def test_short_runs_from_chosen_starts_give_the_equilibrium():
    starts = np.bincount(three_wells.WELLS, [0.1, 0.2, 0.7], 31)
    sites, runs = three_wells.simulate(10_000, 25, 0, starts)
    analysis = analyze_table(runs)
    wells = three_wells.WELL[sites.ravel()]
    assert (wells == 2).mean() > 0.5
    np.testing.assert_allclose(
        np.bincount(wells, analysis.features["weight"]), three_wells.POPULATIONS, atol=0.06
    )
    assert any("not in equilibrium" in note for note in analysis.summary["warnings"])


def test_a_saved_analysis_is_cut_again(chain, tmp_path):
    chain[2].save(tmp_path)
    two = Analysis.load(tmp_path).with_states(2)
    assert two.features["membership"].shape[1] == len(two.summary["mfpt_ps"]) == 2
    assert [text[:11] for text in two.summary["findings"] if "There are" in text] == ["There are 2"]
    assert two.with_states().summary == chain[2].summary
    with pytest.raises(InputError, match=r"cannot be cut into 11 states.*from 2 to \d"):
        two.with_states(11)


def test_too_many_states_are_refused_before_training(chain, tmp_path):
    no_model = tmp_path / "missing"  # getting as far as the model would give another error
    with pytest.raises(InputError, match="only 2 states"):
        analyze(read([chain[1][0][:300]], dt=1), states=9, geometry=no_model)


def test_a_folder_of_format_1_gains_rates_and_names():
    old = Analysis.load(Path(__file__).parents[1] / "fixtures" / "analysis-1")
    with pytest.raises(InputError, match="with_states"):
        old.network()
    new = old.with_states()
    assert "Ala2 ψ" in new.summary["states"][1]["description"]
    assert sum("groups" in text or "states with" in text for text in new.summary["findings"]) == 1


def test_a_rare_visit_is_placed_by_run_and_frame(chain):
    runs = [run.copy() for run in chain[1][:4]]
    runs[2][3000:3400, 2] += 5
    summary = analyze(read(runs, dt=1, start=100, stride=2), geometry="none").summary
    assert summary["excursions"][0]["stays"] == [{"run": 2, "first": 3000, "last": 3398}]
    assert any(
        "column 3" in note and "run 2, frames 3000 to 3398" in note for note in summary["warnings"]
    )
    assert summary["timescales_ps"][:2] == pytest.approx([400, three_wells.TIMESCALES[0]], rel=0.3)


def test_a_motion_is_named_even_if_it_is_seen_once():
    run = np.random.default_rng(0).normal(size=(2000, 3))
    run[900:, 1] += 10
    summary = analyze_table([run]).summary
    assert summary["timescales_ps"] == []
    assert summary["mfpt_ps"] == []
    assert summary["processes"][0]["description"].startswith("column 2 ")


def test_the_path_crosses_where_real_transitions_do(peptide, alanine):
    psi = dihedrals(np.concatenate(alanine.runs), PSI)[:, 0].rad2deg().numpy()
    core = np.flatnonzero((abs(psi + 10) < 35) | (abs(psi) > 140))
    crossing = np.flatnonzero(np.diff(abs(psi[core]) > 140))
    turns = np.diff(np.unwrap(psi, period=360)[core])[crossing]
    over = np.mean((turns > 0) == (abs(psi[core[crossing]]) < 140))  # out of α upwards, or back
    main, other = peptide.paths(0, 1)
    angles = [
        float(dihedrals(p.frames, PSI)[abs(p.committor - 0.5).argmin()].rad2deg())
        for p in (main, other)
    ]
    assert angles == [pytest.approx(80, abs=20), pytest.approx(-115, abs=25)]
    assert main.share == pytest.approx(over, abs=0.06)
    assert (abs(main.committor - 0.5) < 0.4).sum() > 12
    assert not main.lower_bound
    assert other.lower_bound
    sentence = next(text for text in peptide.summary["findings"] if text.startswith("The path"))
    assert f"climbs {peptide.main_path.free_energy.max():.1f} kT" in sentence
    assert re.fullmatch(
        r"From state 0: Ala2 ψ \+1\d\d° → −\d+°\.", peptide.summary["states"][1]["description"]
    )


def test_surfaces_rmsf_and_the_page_without_a_network(peptide, alanine, tmp_path):
    peptide.save(tmp_path)
    analysis = Analysis.load(tmp_path)
    x = np.concatenate(alanine.runs)
    assert analysis.model is None
    assert analysis.molecule == alanine.molecule
    assert analysis.summary == peptide.summary
    counts = np.histogram(dihedrals(x, PSI).rad2deg(), 12, (-180, 180))[0]
    np.testing.assert_allclose(
        analysis.surface("ala2 psi", bins=12).free_energy, np.log(counts.max() / counts), atol=0.1
    )
    assert (
        (tmp_path / "surfaces/surface_1.csv").read_text().startswith("Ala2 φ (°),Ala2 ψ (°),free")
    )
    import mdtraj

    frames = mdtraj.Trajectory(x / 10, None)
    mean = mdtraj.Trajectory(mean_structure(torch.tensor(x)).numpy()[None] / 10, None)
    fitted = 10 * frames.superpose(mean, atom_indices=np.arange(10)).xyz
    rows = list(csv.DictReader((tmp_path / "rmsf.csv").open()))
    assert float(rows[1]["rmsf_angstrom"]) == pytest.approx(
        fitted[:, 4].var(0).sum() ** 0.5, rel=0.03
    )
    assert len(analysis.apply(alanine)["state"]) == len(x)
    with pytest.raises(InputError, match="no Γ"):
        analysis.motion(0)
    pdg.plot.report(analysis, tmp_path / "report.html")
    body, console = rendered(tmp_path / "report.html", tmp_path)
    assert not [line for line in console if "Uncaught" in line]
    assert body.index('id="network"') < body.index('class="card"') < body.index('id="findings"')
    assert body.count('class="card"') == 2
    assert f"{analysis.main_path.free_energy.max():.1f} kT</text>" in body


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"surfaces": ["Ala3 phi"]}, "no coordinate 'Ala3 phi'.*Ala2 φ"),
        ({"surfaces": ["rg,rg,rg"]}, "one or two"),
        ({"align": "name CB"}, "keeps 1 of"),
        ({"align": "nonsense"}, "MDAnalysis syntax"),
        ({"lag": 5000}, r"a lag from 1 to 3997 frames \(4 ns\)"),
        ({"states": 0}, "from 1 to"),
    ],
)
def test_refusals_name_what_would_do(alanine, options, words):
    with pytest.raises(InputError, match=words):
        analyze(alanine, **options)


def test_windows_of_the_files(alanine):
    files, top = pdg.datasets.alanine_dipeptide()
    trajectory = read(files[:2], top, start="0.1ns", stop=900, stride=7)
    np.testing.assert_array_equal(trajectory.runs[1], alanine.runs[1][100:900:7])
    assert trajectory.dt == read(files[0], top, dt="1ps", stride=7).dt == 7
    for options, words in [
        ({"start": 4000}, "from 0 to 3999"),
        ({"start": 9, "stop": 9}, "stop after"),
        ({"stride": 0}, "at least 1"),
    ]:
        with pytest.raises(InputError, match=words):
            read(files[0], top, **options)
    with pytest.raises(InputError, match="a stride from 1 to 399"):
        analyze(read(files[0], top, dt=1, stride=5000))


def test_numpy_integers_name_states(chain):
    by_int = chain[2].path(0, 2)
    by_numpy = chain[2].path(np.int64(0), np.int32(2))
    np.testing.assert_array_equal(by_int.frames, by_numpy.frames)


def test_a_barrier_has_an_interval_near_the_true_height(chain):
    path = chain[2].path(0, 1)
    low, high = path.barrier_interval
    assert low < path.free_energy.max() < high < low + 1
    assert path.free_energy.max() == pytest.approx(4.25, abs=0.7)  # sites 5 and 10 of the chain


def test_one_well_is_reported_as_one_state(tmp_path):
    analysis = analyze_table([one_well(np.random.default_rng(0), 8000, 3, 20)])
    summary = analysis.summary
    assert len(summary["states"]) == 1
    assert summary["mfpt_ps"] == []
    assert analysis.main_path is None
    assert summary["timescales_ps"][0] == pytest.approx(40, rel=0.25)
    assert summary["kinetics"]["well_sampled"] is True
    assert "relaxation within one state" in summary["findings"][0]
    analysis.save(tmp_path)
    pdg.plot.report(Analysis.load(tmp_path), tmp_path / "report.html")
    body, console = rendered(tmp_path / "report.html", tmp_path)
    assert not [line for line in console if "Uncaught" in line]
    assert body.count('class="card"') == 1
    assert "passage" not in body
    assert any("parts of one well" in note for note in analysis.with_states(2).summary["warnings"])


def test_a_page_of_many_states_folds_the_smaller_ones(tmp_path):
    rng = np.random.default_rng(0)
    state = rng.integers(12, size=300).repeat(40)
    corners = 3.0 * np.array(list(itertools.product(range(3), range(2), range(2))))
    analysis = analyze_table([corners[state] + 0.2 * rng.normal(size=(len(state), 3))])
    assert len(analysis.kinetics.states) == 12
    pdg.plot.report(analysis, tmp_path / "report.html")
    body, console = rendered(tmp_path / "report.html", tmp_path)
    assert not [line for line in console if "Uncaught" in line]
    assert body[: body.index("<details")].count('class="card"') == 6


def test_a_stray_row_is_named_and_the_rest_analysed(tmp_path):
    state, run = two_states(np.random.default_rng(0), 4000)
    run[1234, 0] = -999
    np.savetxt(tmp_path / "run.csv", run, delimiter=",", header="x,y", comments="")
    analysis = analyze(read(tmp_path / "run.csv", dt=1), geometry="none")
    assert "run.csv, row 1235 (frame 1234), column 'x'" in analysis.summary["warnings"][0]
    assert (analysis.features["state"] == state).mean() > 0.999
    assert np.flatnonzero(analysis.features["weight"] == 0).tolist() == [1234]
    analysis.save(tmp_path / "out")
    assert Analysis.load(tmp_path / "out").with_states().summary == analysis.summary


def test_a_file_given_twice_is_refused_before_training(alanine, tmp_path):
    no_model = tmp_path / "missing"  # getting as far as the model would give another error
    turned = alanine.runs[1][1000:3000] @ np.float32([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    twice = dataclasses.replace(alanine, runs=[alanine.runs[1], turned], names=["a", "b"])
    with pytest.raises(InputError, match="b repeats 2000 frames of a"):
        analyze(twice, geometry=no_model)


def test_files_in_another_order_give_the_same_analysis(alanine):
    runs = [run[: 1000 + 50 * number] for number, run in enumerate(alanine.runs)]
    forward, backward = (
        analyze(dataclasses.replace(alanine, runs=each), steps=2, progress=False)
        for each in (runs, runs[::-1])
    )
    for key in ("findings", "kinetics", "rates", "channels", "scores"):
        assert forward.summary[key] == backward.summary[key]
    masks = [each.features["run"] == number for each, number in ((forward, 0), (backward, 3))]
    for name in ("frame", "state", "slow", "free_energy", "atom_mobility"):
        np.testing.assert_array_equal(
            forward.features[name][masks[0]], backward.features[name][masks[1]]
        )
    for analysis, listed in ((forward, runs), (backward, runs[::-1])):
        place = analysis.summary["states"][1]
        frames = np.stack([listed[place["run"]][place["frame"]], analysis.structure(1)])
        assert dihedrals(frames, PSI).diff(dim=0).abs() < 1e-4
    committors = (
        each.committor(0, 1)[mask] for each, mask in zip((forward, backward), masks, strict=True)
    )
    np.testing.assert_array_equal(*committors)


def test_frames_unlike_any_that_were_seen_are_novel(chain):
    unseen = three_wells.simulate(1, 3000, seed=9)[1][0]
    assert chain[2].apply(read([unseen], dt=1))["novel"].mean() < 0.005
    unseen[1000:1100, 2] += 0.5  # off the slow axes, by ten times the noise
    with pytest.warns(DiffGeoWarning, match="of run 0. They are marked as novel"):
        novel = chain[2].apply(read([unseen], dt=1))["novel"]
    assert novel[1000:1100].all()
    with pytest.warns(DiffGeoWarning, match="3000 of the 3000 frames"):
        chain[2].apply(read([10 * unseen + 50], dt=1))


def test_nothing_but_the_sentences_is_read_from_the_summary(peptide, alanine, tmp_path):
    bare = dataclasses.replace(peptide, summary={"findings": [], "warnings": []})
    pdg.plot.report(bare, tmp_path / "report.html")
    pdg.molecules.export(bare, tmp_path / "export")
    assert bare.with_states().summary == peptide.summary
    assert bare.network()[0][1]["mfpt"] == peptide.summary["mfpt_ps"][0][1]
    assert compare([bare, peptide]).populations.shape == (2, 2)
    np.testing.assert_array_equal(bare.apply(alanine)["state"], peptide.features["state"])


def test_the_pentapeptide(data):
    folder = data / "md" / "pentapeptide"
    trajectory = read(sorted(folder.glob("*.xtc")), folder / "top.pdb", stride=5)
    analysis = analyze(trajectory, geometry="none")
    x = np.concatenate(trajectory.runs)
    assert (
        np.array(analysis.summary["timescales_ps"][:4]) > 0.85 * np.array([8300, 6200, 4000, 2500])
    ).all()
    for name, atoms in {
        "Leu2": [12, 14, 15, 20],
        "Ala3": [20, 22, 23, 25],
        "Leu4": [25, 27, 28, 33],
    }.items():
        assert (analysis.features["state"][dihedrals(x, atoms)[:, 0] > 0] > 0).mean() > 0.8
        assert any(
            re.search(f"{name} φ −\\d+° → \\+", s["description"])
            for s in analysis.summary["states"]
        )
