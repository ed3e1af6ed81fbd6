"""Exported coordinates agree with the analysis, in TorchScript and in PLUMED."""

import dataclasses
import json
import shutil
from pathlib import Path

import mdtraj
import numpy as np
import pytest
import torch
from MDAnalysisTests.datafiles import DCD, PSF
from typer.testing import CliRunner

import pyg_diffgeo as pdg
from benchmarks.support import plumed_driver
from pyg_diffgeo.cli import app
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.molecules import Analysis, analyze, dihedrals, distances, export, read

FILES, TOP = pdg.datasets.alanine_dipeptide()
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def driven(folder, frames, extra="", **options):
    """The slow coordinates that ``plumed driver`` prints, with the suggested bias switched on."""
    if shutil.which("plumed") is None:
        pytest.skip("plumed is not on PATH")
    return plumed_driver.slow_coordinates(folder, frames, extra, **options)


@pytest.fixture(scope="module", params=["measured", "predicted"])
def exported(request, tmp_path_factory):
    known = read(FILES[:3], TOP, stride=2)
    folder = tmp_path_factory.mktemp("export")
    options = {"geometry": "none"} if request.param == "measured" else {"unordered": True}
    known = (
        known
        if request.param == "measured"
        else dataclasses.replace(known, runs=[run[:500] for run in known.runs])
    )
    analysis = analyze(known, progress=False, **options)
    export(analysis, folder)
    return analysis, folder, 10 * mdtraj.load(FILES[3], top=TOP).xyz[::5]


def test_the_script_module_is_the_slow_coordinate_and_has_gradients(exported):
    analysis, folder, every = exported
    module = torch.jit.load(folder / "slow.pt")
    unseen = read(FILES[3], TOP, stride=5)
    values = module(torch.tensor(unseen.runs[0]))
    torch.testing.assert_close(module(torch.tensor(every)), values, atol=1e-4, rtol=0)
    assert (
        np.corrcoef(values[:, 0], analysis.apply(unseen, progress=False)["slow"][:, 0])[0, 1]
        > 0.999
    )
    assert torch.autograd.gradcheck(
        module, torch.tensor(unseen.runs[0][:2]).double().requires_grad_()
    )
    terms = json.loads((folder / "export.json").read_text())["smooth"]
    angles = dihedrals(every, terms["torsions"])
    smooth = module.smooth(torch.tensor(every))[:, 0]
    total = angles.cos() @ torch.tensor(terms["cos"][0]) + angles.sin() @ torch.tensor(
        terms["sin"][0]
    )
    if terms["distances"]:
        total += distances(every, terms["distances"]) @ torch.tensor(terms["per_angstrom"][0])
    torch.testing.assert_close(total + terms["constant"][0], smooth, atol=1e-3, rtol=0)
    assert np.corrcoef(smooth, values[:, 0])[0, 1] > 0.95


def test_plumed_gives_the_same(exported):
    _, folder, every = exported
    np.testing.assert_allclose(
        driven(folder, every), torch.jit.load(folder / "slow.pt")(torch.tensor(every)), atol=1e-4
    )


@pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")
@pytest.mark.parametrize(
    "options", [{"geometry": "none"}, {"unordered": True}], ids=["contacts", "folds"]
)
def test_plumed_on_a_trace_within_a_larger_topology(options, tmp_path):
    analysis = analyze(read(DCD, PSF, "name CA and resid 30:60"), progress=False, **options)
    module = export(analysis, tmp_path)
    every = read(DCD, PSF, "all", stride=10).runs[0]
    assert "/(1+(x/0.8)^6)" in (tmp_path / "plumed.dat").read_text()
    np.testing.assert_allclose(driven(tmp_path, every), module(torch.tensor(every)), atol=1e-4)


def test_a_colvar_table_exports_on_its_own_labels(alanine, tmp_path):
    angles = dihedrals(alanine.runs[0], [[1, 3, 4, 6], [3, 4, 6, 8]]).numpy()
    periods = "".join(f"\n! SET min_{name} -pi\n! SET max_{name} pi" for name in ("phi", "psi"))
    np.savetxt(
        tmp_path / "in.colvar",
        np.c_[:4000, angles],
        header="! FIELDS time phi psi" + periods,
        comments="#",
    )
    table = read(tmp_path / "in.colvar")
    module = export(analyze(table, geometry="none"), tmp_path)
    with pytest.warns(DiffGeoWarning, match="no plumed.dat"):
        export(analyze(read([table.runs[0]], dt=1), geometry="none"), tmp_path / "nameless")
    printed = driven(
        tmp_path, alanine.runs[0][:200], "phi: TORSION ATOMS=2,4,5,7\npsi: TORSION ATOMS=4,5,7,9\n"
    )
    np.testing.assert_allclose(printed, module(torch.tensor(table.runs[0][:200])), atol=1e-4)


def test_format_1_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match="Analyse the files again"):
        export(Analysis.load(Path(__file__).parents[1] / "fixtures" / "analysis-1"), tmp_path)


@pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")
@pytest.mark.parametrize("skew", [0, 0.3], ids=["cubic", "triclinic"])
def test_plumed_keeps_two_touching_chains_together_in_a_tight_box(skew, tmp_path):
    complex_ = plumed_driver.two_chains(read(DCD, PSF, "name CA"))
    module = export(analyze(complex_, geometry="none", progress=False), tmp_path)
    frames = complex_.runs[0][::10]
    printed = driven(tmp_path, frames, skew=skew)
    np.testing.assert_allclose(printed, module(torch.tensor(frames)), atol=1e-4)


def test_the_user_chooses_the_coordinates(exported, tmp_path):
    analysis, _, every = exported
    frames = torch.tensor(every[:50])
    second = export(analysis, tmp_path, coordinates="2")(frames)
    torch.testing.assert_close(
        second, export(analysis, tmp_path / "both", coordinates="1-2")(frames)[:, 1:]
    )
    np.testing.assert_allclose(driven(tmp_path, every[:50]), second, atol=1e-4)
    assert (tmp_path / "COLVAR").read_text().split()[2:4] == ["time", "slow2"]
    assert export(analysis, tmp_path, True, coordinates=[2, 1])(frames)[:, 0].equal(second[:, 0])
    for wrong in ("0", "1-99", "first", []):
        with pytest.raises(InputError, match="slow coordinates 1 to"):
            export(analysis, tmp_path, True, coordinates=wrong)


def test_the_exported_bias_weights_the_next_analysis(exported, tmp_path):
    _, folder, _ = exported
    run = mdtraj.load(FILES[3], top=TOP)[:1500]
    run.time = np.arange(1500.0)
    run.save(str(tmp_path / "biased.xtc"))
    shutil.copy(folder / "plumed.dat", tmp_path)
    driven(tmp_path, 10 * run.xyz)
    words = [tmp_path / "biased.xtc", "--top", TOP, "--log-weights", tmp_path / "COLVAR"]
    words += ["--temperature", 300, "--geometry", "none", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, ["analyze", *map(str, words)])
    assert result.exit_code == 0, result.output
    analysis = Analysis.load(tmp_path / "out")
    assert analysis.weight_source.columns == ["metad.rbias"]
    expected = np.exp(np.loadtxt(tmp_path / "COLVAR")[:, -1] / 2.4943388)
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(analysis.features["weight"], expected / expected.sum(), rtol=1e-5)
