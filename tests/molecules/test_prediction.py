"""Kinetics with no time order."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import linalg

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.tables import log_weights
from pyg_diffgeo.molecules import Analysis, analyze, read

GRID = np.linspace(-1.9, 1.9, 800)


def speed(x):
    return 10 ** (x / 2)


class Exact(torch.nn.Module):
    """Γ of a diffusion that is ten times faster in one well than in the other."""

    def __init__(self):
        super().__init__()
        self.one = torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        return torch.diag_embed(torch.stack([speed(x[:, 0]), self.one.expand(len(x))], 1).sqrt())


def double_well(height, flattening, frames=12_000):
    """An analysis of samples from the flattened potential; the exact timescale and passage time."""
    rng = np.random.default_rng(0)
    energy = height * (GRID**2 - 1) ** 2
    mass, drawn = (
        np.exp(-f * energy.clip(max=300)) / np.exp(-f * energy.clip(max=300)).sum()
        for f in (1, flattening)
    )
    rows = rng.choice(len(GRID), frames, p=drawn)
    x = np.c_[GRID[rows] + rng.uniform(-0.002, 0.002, frames), 0.2 * rng.normal(size=frames)]
    model = pdg.learn.LearnedCometric(Exact(), (2,))
    model.info = {"objective": "igm", "lag": 1, "dt": 1.0, "units": "length²/time"}
    analysis = analyze(read([x], dt=1), model=model, weights=(mass / drawn)[rows], progress=False)
    between = abs(GRID) < 1
    resistance = (np.diff(GRID)[0] ** 2 / (mass * speed(GRID)))[between].sum()
    return analysis, resistance / 4, resistance / 2, x


def test_a_weighted_double_well_with_uneven_diffusion():
    analysis, timescale, passage, x = double_well(6, 0.3)
    summary = analysis.summary
    assert summary["timescales_ps"] == []
    assert not summary["prediction"]["lower_bound"][0]
    assert summary["predicted_timescales_ps"][0] == pytest.approx(timescale, rel=0.1)
    low, high = summary["prediction"]["intervals"][0]
    assert 0.7 * timescale < low < summary["predicted_timescales_ps"][0] < high < 1.3 * timescale
    np.testing.assert_allclose(summary["mfpt_ps"], passage * (1 - np.eye(2)), rtol=0.15)
    matrix, rates = (
        np.array(summary["rates"][key]) for key in ("transition_matrix", "rate_matrix")
    )
    np.testing.assert_allclose(matrix, linalg.expm(summary["rates"]["lag"] * rates))
    exact = np.cumsum(np.exp(6 * (GRID**2 - 1) ** 2) / speed(GRID) * (abs(GRID) < 1))
    committor = analysis.committor(x[:, 0] < -0.9, x[:, 0] > 0.9)
    assert abs(committor - np.interp(x[:, 0], GRID, exact / exact[-1])).mean() < 0.03
    assert "predicted" in summary["findings"][0]
    assert f"{summary['effective_frames']:,.0f} effective frames" in " ".join(summary["findings"])


def test_an_empty_barrier_gives_only_a_bound():
    analysis, timescale, *_ = double_well(18, 1, 4000)
    assert analysis.summary["prediction"]["lower_bound"][0]
    assert 10 < analysis.summary["predicted_timescales_ps"][0] < timescale
    assert "at least" in analysis.summary["findings"][0]
    assert "is at least" in next(text for text in analysis.summary["findings"] if "passage" in text)


def test_shuffled_alanine_is_calibrated_by_a_short_run(alanine, tmp_path):
    frames = np.random.default_rng(0).permutation(np.concatenate(alanine.runs[1:]))[:3000]
    shuffled = dataclasses.replace(alanine, runs=[frames], names=["a"], dt=None)
    short = dataclasses.replace(alanine, runs=[alanine.runs[0][:2500]])
    analysis = analyze(shuffled, calibration=short, progress=False)
    summary = analysis.summary
    assert summary["timescales_frames"] == []
    assert analysis.model.info["pretrained"] == "untuned"
    assert summary["predicted_timescales_ps"][0] == pytest.approx(36, rel=0.3)  # by the time order
    assert summary["processes"][0]["description"].startswith("Ala2 ψ")
    psi = pdg.molecules.dihedrals(analysis.main_path.frames, [3, 4, 6, 8])[:, 0].rad2deg()
    assert float(psi[abs(analysis.main_path.committor - 0.5).argmin()]) == pytest.approx(80, abs=25)
    analysis.save(tmp_path)
    assert Analysis.load(tmp_path).with_states().summary["mfpt_ps"] == summary["mfpt_ps"]
    pdg.plot.report(analysis, tmp_path / "report.html")
    assert "Predicted mean first passage" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (np.ones(7), "wrong length.*16000 frames"),
        (np.r_[np.ones(15_999), np.inf], "not finite.*frame 15999"),
        (np.r_[np.ones(49), np.zeros(15_951)], "49.0 effective frames"),
        (-np.ones(16_000), "exponential"),
    ],
)
def test_bad_weights_are_refused_by_name(alanine, weights, words):
    with pytest.raises(InputError, match=words):
        analyze(alanine, weights=weights)


def test_weights_follow_the_window():
    x = np.random.default_rng(0).normal(size=(2, 500, 2))
    weights = np.exp(-0.3 * x[..., 0])
    analysis = analyze(
        read(list(x), dt=1, start=5, stride=3), weights=weights.ravel(), geometry="none"
    )
    np.testing.assert_allclose(
        analysis.features["weight"], weights[:, 5::3].ravel() / weights[:, 5::3].sum()
    )


def test_a_bias_is_divided_by_kt(tmp_path):
    def colvar(fields):
        np.savetxt(
            tmp_path / "COLVAR",
            [[0, 1, 2, 4], [1, 2, 3, 5]],
            header=f"! FIELDS time {fields}",
            comments="#",
        )
        return tmp_path / "COLVAR"

    both = colvar("metad.bias metad.rbias wall.bias")
    np.testing.assert_allclose(log_weights(both, 300), np.array([6, 8]) / 2.49434, rtol=1e-5)
    with pytest.raises(InputError, match="--temperature"):
        log_weights(both, None)
    with pytest.warns(DiffGeoWarning, match="stopped growing"):
        log_weights(colvar("a b metad.bias"), 300)
    assert log_weights(colvar("a logweight metad.rbias"), None).tolist() == [2, 3]
    with pytest.raises(InputError, match="no column such as"):
        log_weights(colvar("a b c"), 300)
