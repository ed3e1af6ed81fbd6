"""Weights are found by name, and rows are matched to frames by their time."""

import json

import MDAnalysis
import mdtraj
import numpy as np
import pytest
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from benchmarks.support.windows import KT, write_colvar, write_colvars_traj
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import Analysis, analyze, read, read_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not used|no reliable time step)")

FILES, TOP = pdg.datasets.alanine_dipeptide()
FRAMES = 200
TIME = 10.0 + 2 * np.arange(FRAMES)
X = np.random.default_rng(0).normal(size=FRAMES)


def log_weight(time):
    return np.sin(time / 7)


def normalized(logs):
    return np.exp(logs) / np.exp(logs).sum()


EXPECTED = normalized(log_weight(TIME))


@pytest.fixture
def table(tmp_path):
    return read(write_colvar(tmp_path / "x.colvar", time=TIME, x=X))


@pytest.fixture
def xtc(tmp_path):
    run = mdtraj.load(FILES[0], top=TOP)[:FRAMES]
    run.time = TIME
    run.save(str(tmp_path / "run.xtc"))
    return tmp_path / "run.xtc"


def write_csv(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), "%.9g", ",", header=header, comments="")
    return path


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("weight", "weight"),
        ("Weights", "weight"),
        ("logweight", "log weight"),
        ("ln_w", "log weight"),
    ],
)
def test_the_name_says_whether_it_is_a_log(table, tmp_path, name, kind):
    values = 5 * EXPECTED if kind == "weight" else log_weight(TIME)
    weights = read_weights(table, write_csv(tmp_path / "w.csv", f"time,{name},x", TIME, values, X))
    np.testing.assert_allclose(weights.values, EXPECTED, rtol=1e-6)
    assert weights.source.kind == kind
    assert weights.source.columns == [name]


def test_a_column_with_no_name_serves_only_if_it_is_the_only_one(table, tmp_path):
    logs = log_weight(TIME)
    for columns in ([logs], [TIME, logs]):
        np.save(tmp_path / "w.npy", np.column_stack(columns))
        np.testing.assert_allclose(read_weights(table, tmp_path / "w.npy").values, EXPECTED)
    np.save(tmp_path / "w.npy", np.c_[TIME, X, logs])
    for file in (tmp_path / "w.npy", tmp_path / "x.colvar"):
        with pytest.raises(InputError, match=r"no column named as a weight.*--weight-column"):
            read_weights(table, file)
    np.testing.assert_allclose(read_weights(table, tmp_path / "w.npy", column="3").values, EXPECTED)


def test_minus_infinity_is_no_weight_and_nan_is_refused_by_row(tmp_path):
    logs = np.where(np.isin(np.arange(FRAMES), [7, 8]), -np.inf, log_weight(TIME))
    file = write_colvar(tmp_path / "COLVAR", fmt="%.9f", time=TIME, x=X, logweight=logs)
    np.testing.assert_allclose(read_weights(read(file)).values, normalized(logs), rtol=1e-6)
    logs[40] = np.nan
    write_colvar(file, time=TIME, x=X, logweight=logs)
    with pytest.raises(InputError, match="row 41, column 'logweight': the log weight is NaN"):
        read_weights(read(file))
    with pytest.raises(InputError, match="row 1, column 'weight': the weight is -1"):
        read_weights(read(file), write_csv(tmp_path / "w.csv", "weight", -np.ones(FRAMES)))


def test_a_bias_in_kilocalories(table, tmp_path):
    bias = KT / 4.184 * log_weight(TIME)
    file = write_colvar(tmp_path / "COLVAR", time=TIME, opes__bias=bias)
    weights = read_weights(table, file, temperature=300, energy_unit="KCAL/mol")
    np.testing.assert_allclose(weights.values, EXPECTED, rtol=1e-5)
    assert str(weights.source) == "the bias in column 'opes.bias' of COLVAR, in kcal/mol at 300 K"
    with pytest.raises(InputError, match="kJ/mol"):
        read_weights(table, file, temperature=300, energy_unit="eV")


@pytest.mark.parametrize(
    "times",
    [
        np.r_[8, TIME],
        np.r_[TIME, 410],
        np.arange(0, 500, 0.5),
        np.r_[TIME[:120], TIME[100:]],
    ],
    ids=["a row before", "a row after", "finer and longer", "a restart"],
)
@pytest.mark.parametrize(
    "window", [{}, {"start": 5, "stop": 150, "stride": 3}], ids=["all", "some"]
)
def test_rows_are_matched_by_time(xtc, tmp_path, times, window):
    file = write_colvar(tmp_path / "COLVAR", time=times, logweight=log_weight(times))
    trajectory = read(xtc, TOP, **window)
    expected = normalized(log_weight(TIME[trajectory.window.frames]))
    np.testing.assert_allclose(read_weights(trajectory, file).values, expected, rtol=1e-5)


def test_shifted_times_are_never_taken_row_by_row(xtc, tmp_path):
    def shifted(by):
        times = TIME + by
        return write_colvar(tmp_path / "COLVAR", time=times, logweight=log_weight(times))

    with pytest.warns(DiffGeoWarning, match="1 first or last frame"):
        values = read_weights(read(xtc, TOP), shifted(2)).values
    np.testing.assert_allclose(values, [0, *normalized(log_weight(TIME[1:]))], rtol=1e-5)
    for by in (1, 100):
        with pytest.raises(InputError, match=r"no row at the time.*from 10 to 408.*--start"):
            read_weights(read(xtc, TOP), shifted(by))
    values = read_weights(read(xtc, TOP, start=50), shifted(100)).values
    np.testing.assert_allclose(values, normalized(log_weight(TIME[50:])), rtol=1e-5)


def test_several_files_find_their_rows_in_any_order(tmp_path):
    def tables(prefix, name, values, parts):
        return [
            write_colvar(
                tmp_path / f"{prefix}{number}.dat", time=TIME[part], **{name: values[part]}
            )
            for number, part in parts.items()
        ]

    parts = {2: slice(120, None), 10: slice(120)}
    trajectory = read(tables("run", "x", X, parts))
    expected = np.r_[EXPECTED[120:], EXPECTED[:120]]
    whole = write_colvar(tmp_path / "COLVAR", time=TIME, logweight=log_weight(TIME))
    np.testing.assert_allclose(read_weights(trajectory, whole).values, expected, rtol=1e-5)
    each = tables("weights", "logweight", log_weight(TIME), parts)
    with pytest.warns(DiffGeoWarning, match="on one scale"):
        np.testing.assert_allclose(read_weights(trajectory, each[::-1]).values, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:No dimensions set")
@pytest.mark.parametrize("name", ["run.dcd", "run.xtc"])
def test_frames_find_their_steps_in_a_colvars_file(tmp_path, name):
    universe = MDAnalysis.Universe(TOP, FILES[0])
    with MDAnalysis.Writer(str(tmp_path / name), 22, dt=1, nsavc=500, istart=500) as writer:
        for frame in universe.trajectory[:FRAMES]:
            frame.data["step"] = 500 * (frame.frame + 1)
            writer.write(universe.atoms)
    steps = np.arange(0, 500 * FRAMES + 1, 100)
    file = write_colvars_traj(
        tmp_path / "run.colvars.traj", steps, d=np.cos(steps), E_wall=KT * log_weight(steps)
    )
    trajectory = read(tmp_path / name, TOP)
    with pytest.warns(DiffGeoWarning, match="kJ/mol is assumed"):
        weights = read_weights(trajectory, file, temperature=300)
    np.testing.assert_allclose(weights.values, normalized(log_weight(steps[5::5])))


def test_colvars_output_is_no_coordinate(tmp_path):
    extras = {"E_harmonic1": X**2, "x0_d": 0 * X, "fa_d": -X}
    file = write_colvars_traj(tmp_path / "a.colvars.traj", range(FRAMES), d=X, **extras)
    with pytest.warns(DiffGeoWarning, match="'E_harmonic1' is a bias that changes"):
        assert read(file).columns == ["d"]
    write_colvars_traj(file, range(FRAMES), d=X, **extras | {"x0_d": TIME})
    with pytest.raises(InputError, match="'x0_d' moves"):
        read_weights(read(file), temperature=300)


def test_a_growing_bias_is_noticed_whatever_its_label(table, tmp_path):
    file = write_colvar(tmp_path / "COLVAR", time=TIME, x=X, b1__bias=TIME / 20 - X**2)
    with pytest.warns(DiffGeoWarning, match="'b1.bias' grows"):
        read_weights(table, file, temperature=300)
    drift = np.sort(X)  # this bias rises only because the run moves
    write_colvar(
        file,
        time=TIME,
        x=np.r_[drift[::2], drift[1::2]],
        b1__bias=5 * np.r_[drift[::2], drift[1::2]],
    )
    assert not read_weights(table, file, temperature=300).warnings


def test_a_column_of_weights_is_no_coordinate_and_the_report_names_it(tmp_path):
    file = write_csv(tmp_path / "a.csv", "time (ps),x,weight", TIME, X, EXPECTED)
    words = [file, "--log-weights", file, "--geometry", "none", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, ["analyze", *map(str, words)])
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["columns"] == ["x"]
    assert summary["weights"]["kind"] == "weight"
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    effective = round(1 / (EXPECTED**2).sum())
    assert f"From the weight in column &#39;weight&#39; of a.csv; {effective} effective" in page
    in_python = analyze(read(file), weights=read_weights(read(file)), geometry="none")
    assert in_python.weight_source == Analysis.load(tmp_path / "out").weight_source
    assert in_python.summary["columns"] == ["x"]


def test_public_metadynamics_gives_the_weights_that_its_authors_printed(data):
    folder = data / "md" / "ala2_biased"
    trajectory = read(folder / "ala2.meta.xtc", folder / "ala2.pdb")
    printed = read_weights(trajectory, folder / "ala2.meta.CV.txt")
    computed = read_weights(trajectory, folder / "ala2.meta.CV.txt", temperature=300)
    assert printed.source.columns == ["logweight"]
    assert computed.source.columns == ["metad.rbias"]
    np.testing.assert_allclose(computed.values, printed.values, rtol=1e-3)
