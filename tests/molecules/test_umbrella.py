"""Umbrella windows, against pymbar and against the potential that they were drawn from."""

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.support import windows
from benchmarks.support.windows import (
    CENTERS,
    KT,
    STIFFNESS,
    plumed_files,
    write_colvar,
    write_colvars_traj,
)
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import Analysis, read, read_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not used|no reliable|as the time)")

RUNS = windows.sampled(np.random.default_rng(1), 4000)
SHORT = RUNS[:, :600]
TIME = np.arange(600)
BIASES = STIFFNESS / 2 * (SHORT - CENTERS[:, None]) ** 2


def joined(files, **options):
    return read_weights(read(files), temperature=300, **options)


def each_window(folder, runs=SHORT, header="", **more):
    """COLVAR files with the restraint, and with further columns ``[windows, frames]``."""
    columns = {"x": runs, "r__bias": KT * BIASES} | more
    return [
        write_colvar(
            folder / f"COLVAR.{n}", header, time=TIME, **{k: v[n] for k, v in columns.items()}
        )
        for n in range(len(runs))
    ]


@pytest.fixture(scope="module")
def peer():
    """pymbar's free energies, weights and overlap for the short runs."""
    import pymbar

    biases = STIFFNESS / 2 * (SHORT.ravel() - CENTERS[:, None]) ** 2
    mbar = pymbar.MBAR(biases, [600] * 15)
    weight = 1 / np.exp(mbar.f_k[:, None] - biases).sum(0)
    return mbar.f_k, weight / weight.sum(), mbar.compute_overlap()["matrix"]


def test_the_command_finds_the_true_populations_and_profile(tmp_path):
    words = [*plumed_files(tmp_path, RUNS), "--temperature", 300, "--geometry", "none"]
    result = CliRunner().invoke(app, ["analyze", *map(str, words), f"--out={tmp_path / 'out'}"])
    assert result.exit_code == 0, result.output
    assert "physical only with weights" not in result.output
    analysis = Analysis.load(tmp_path / "out")
    for outcome in (analysis, analysis.with_states()):
        low, high = outcome.kinetics.states[0].population_interval
        assert low < windows.left_population() < high < low + 0.2
        assert outcome.kinetics.populations == pytest.approx([0.87, 0.13], abs=0.05)
    profile = analysis.umbrella.profiles[0]
    between = np.abs(profile.centers) < 1.3
    errors = (profile.free_energy - windows.potential(profile.centers))[between]
    assert np.ptp(errors) < 0.7
    saved = np.genfromtxt(tmp_path / "out/umbrella/profile_1.csv", delimiter=",", names=True)
    np.testing.assert_allclose(saved["high_kT"], profile.intervals[:, 1], atol=1e-5)
    assert "Umbrella windows" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_as_pymbar_and_in_any_order(peer, tmp_path):
    files = plumed_files(tmp_path, SHORT)
    weights = joined(files)
    backward = joined(files[::-1])
    umbrella = weights.umbrella
    np.testing.assert_allclose([each.free_energy for each in umbrella.windows], peer[0], atol=1e-3)
    np.testing.assert_allclose(weights.values, peer[1], rtol=1e-3)
    np.testing.assert_allclose(umbrella.overlap, peer[2], atol=1e-5)
    assert umbrella.windows[3].centers == {"x": pytest.approx(CENTERS[3], abs=1e-5)}
    assert umbrella.windows[3].force_constants == {"x": pytest.approx(KT * STIFFNESS, rel=1e-4)}
    np.testing.assert_allclose(backward.values.reshape(15, -1)[::-1].ravel(), weights.values)
    np.testing.assert_allclose(
        backward.umbrella.profiles[0].intervals, umbrella.profiles[0].intervals
    )


def test_intervals_match_the_spread_over_repeats(tmp_path):
    centers = np.linspace(-1, 1, 5)
    rng = np.random.default_rng(0)
    estimates = []
    widths = []
    for _ in range(40):  # on a flat potential, where each window's frames are normal
        runs = centers[:, None] + rng.normal(size=(5, 200)) / 4
        last = joined(plumed_files(tmp_path, runs, centers, 16)).umbrella.windows[-1]
        estimates.append(last.free_energy)
        widths.append(np.ptp(last.free_energy_interval))
    assert np.mean(widths) / 3.92 == pytest.approx(np.sqrt(np.mean(np.square(estimates))), rel=0.25)


@pytest.mark.parametrize("line", ["{} {} {}", "{}\t{}\t{}\t0\t300", "{};{};{}"])
def test_a_wham_list_gives_the_restraints(peer, tmp_path, line):
    files = [tmp_path / f"w{n}.dat" for n in range(15)]
    for file, x in zip(files, SHORT, strict=True):
        np.savetxt(file, np.c_[TIME, np.cos(TIME), x])
    k = STIFFNESS * KT / 4.184
    lines = [line.format(file.name, c, k) for file, c in zip(files, CENTERS, strict=True)]
    text = "\r\n".join(["# file centre k", "", *lines[::-1]])
    (tmp_path / "list").write_text(
        text.replace(".", ",").replace(",dat", ".dat") if ";" in line else text
    )
    weights = joined(files, restraints=tmp_path / "list", energy_unit="kcal/mol")
    np.testing.assert_allclose(weights.values, peer[1], rtol=1e-3)
    assert [*weights.umbrella.windows[0].centers] == ["3"]


def test_a_list_that_the_files_contradict_is_refused(peer, tmp_path):
    files = plumed_files(tmp_path, SHORT)

    def listed(centers, k, names=files):
        rows = (f"{file} {center} {k}" for file, center in zip(names, centers, strict=False))
        (tmp_path / "list").write_text("\n".join(rows))
        return joined(files, restraints=tmp_path / "list")

    np.testing.assert_allclose(listed(CENTERS, KT * STIFFNESS).values, peer[1], rtol=1e-3)
    with pytest.raises(InputError, match="force constant is 2 times the listed one"):
        listed(CENTERS, KT * STIFFNESS / 2)
    with pytest.raises(InputError, match="lies about the centres"):
        listed(10 * CENTERS, KT * STIFFNESS)
    with pytest.raises(InputError, match=r"COLVAR\.0 exactly once"):
        listed(CENTERS[1:], KT * STIFFNESS, files[1:])


def test_colvars_windows_on_an_angle_across_its_seam(peer, tmp_path):
    angles = (70 * SHORT + 330) % 360 - 180
    files = [
        write_colvars_traj(tmp_path / f"w{n}.colvars.traj", 100 * TIME, phi=x, E_us=KT / 4.184 * u)
        for n, (x, u) in enumerate(zip(angles, BIASES, strict=True))
    ]
    np.testing.assert_allclose(joined(files, energy_unit="kcal/mol").values, peer[1], rtol=1e-3)


def test_windows_joined_in_one_file_or_split_in_several(peer, tmp_path):
    columns = {"x": SHORT.ravel(), "r__bias": KT * BIASES.ravel()}
    one = write_colvar(tmp_path / "COLVAR", time=np.tile(TIME, 15), **columns)
    with pytest.warns(DiffGeoWarning, match="has breaks"):
        np.testing.assert_allclose(joined(one).values, peer[1], rtol=1e-3)
    halves = joined(plumed_files(tmp_path, SHORT.reshape(30, -1), CENTERS.repeat(2)))
    assert len(halves.umbrella.windows) == 15
    np.testing.assert_allclose(halves.values, peer[1], rtol=1e-3)


def test_a_bias_that_all_windows_share_is_divided_out(peer, tmp_path):
    shared = np.sin(3 * SHORT) + np.abs(SHORT - 0.1)
    expected = peer[1] * np.exp(shared.ravel())
    weights = joined(each_window(tmp_path, ext__bias=KT * shared))
    np.testing.assert_allclose(weights.values, expected / expected.sum(), rtol=1e-3)


def test_restraints_on_two_coordinates(peer, tmp_path):
    y = np.random.default_rng(0).normal(size=SHORT.shape)
    weights = joined(each_window(tmp_path, y=y, r__bias=KT * (BIASES + y**2 / 20)))
    expected = peer[1] * np.exp(y.ravel() ** 2 / 20)
    np.testing.assert_allclose(weights.values, expected / expected.sum(), rtol=1e-3)
    assert [profile.coordinate for profile in weights.umbrella.profiles] == ["x"]


def test_walkers_with_one_bias_are_pooled(tmp_path):
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (3, 600))
    for name in ("ext__bias", "md__rbias"):
        files = [
            write_colvar(
                tmp_path / f"COLVAR.{n}", time=TIME, x=run, **{name: -KT * windows.potential(run)}
            )
            for n, run in enumerate(x)
        ]
        weights = joined(files)
        expected = np.exp(-windows.potential(x.ravel()))
        np.testing.assert_allclose(weights.values, expected / expected.sum(), rtol=1e-3)
        assert weights.umbrella is None


def test_windows_that_do_not_overlap_are_refused(tmp_path):
    files = plumed_files(tmp_path, SHORT)
    with pytest.raises(InputError, match=r"do not overlap.*2 groups.*COLVAR\.4 .* and .*COLVAR\.9"):
        joined(files[:5] + files[9:])
    with pytest.warns(DiffGeoWarning, match=r"COLVAR\.6 .* and .*COLVAR\.8 .* overlap by only"):
        joined(files[:7] + files[8:])


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"r__bias": KT * BIASES**2}, "no harmonic restraint"),
        ({"r__bias": KT * (BIASES - 0.5).clip(min=0)}, "no harmonic restraint"),
        ({"x": np.cos(np.arange(9000.0)).reshape(15, -1) ** 3 + CENTERS[:, None]}, "no harmonic"),
        ({"metad__rbias": np.tile(np.sin(TIME), (15, 1))}, "is built during each run"),
    ],
    ids=["quartic", "flat bottom", "coordinate not printed", "metadynamics in each"],
)
def test_a_bias_that_cannot_be_evaluated_elsewhere_is_refused(tmp_path, columns, words):
    with pytest.raises(InputError, match=f"{words}.*cannot be evaluated.*--same-bias"):
        joined(each_window(tmp_path, **columns))


def test_windows_that_still_drift_get_a_warning(tmp_path):
    runs = np.sort(SHORT, 1)
    with pytest.warns(DiffGeoWarning, match="15 window.*still drift"):
        joined(plumed_files(tmp_path, runs))


def test_a_single_well_has_one_state(tmp_path):
    centers = np.linspace(-1.5, 1.5, 11)
    rng = np.random.default_rng(0)  # in the well 2x², under restraints of stiffness 40
    runs = 40 / 44 * centers[:, None] + rng.normal(size=(11, 1000)) / 44**0.5
    words = [*plumed_files(tmp_path, runs, centers, 40), "--temperature", 300, "--geometry", "none"]
    result = CliRunner().invoke(app, ["analyze", *map(str, words), f"--out={tmp_path / 'out'}"])
    assert "There is one state" in result.stdout
