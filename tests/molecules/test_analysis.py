"""Held-out scores and per-frame features of an analysis, against direct computations."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.linalg import null_space
from scipy.spatial.transform import Rotation

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import scores as scoring
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.rigid import mean_structure


def fitted(x, target):
    x = x - x.mean(0)
    return Rotation.align_vectors(target - target.mean(0), x)[0].apply(x)


def test_scores_equal_a_plain_numpy_version(analysis, alanine, monkeypatch):
    monkeypatch.setattr(scoring, "_KERNEL_SIZES", (20,))
    known, held = (alanine.runs[n][:length].astype(float) for n, length in ((0, 301), (1, 41)))
    pairs = [LaggedPairs.of([run], 1, 1.0, True) for run in (known, held)]
    scores = scoring.held_out_scores(analysis.model, *pairs)

    reference = mean_structure(torch.tensor(known[:-1])).numpy()
    x_known, x_held = (np.array([fitted(x, reference) for x in run[:-1]]) for run in (known, held))
    z_known, z_held = (
        np.array([(fitted(y, x) - x).ravel() for x, y in zip(xs, run[1:], strict=True)])
        for xs, run in ((x_known, known), (x_held, held))
    )
    scale = np.mean(z_known**2)
    for name in ("learned", "constant", "kernel"):
        error = total = nll = 0
        for x, step in zip(x_held, z_held, strict=True):
            near = z_known[
                np.argsort(((x_known - x) ** 2).sum((1, 2)))[: 20 if name == "kernel" else None]
            ]
            c = near.T @ near / len(near)
            if name == "learned":
                c = 2 * analysis.model.cometric(x[None]).dense()[0].numpy()
            rigid = [v.ravel() for e in np.eye(3) for v in (np.cross(e, x), np.tile(e, (10, 1)))]
            basis = null_space(np.array(rigid))
            c = basis.T @ c @ basis / scale
            z = basis.T @ step / scale**0.5
            error = error + np.sum((c - np.outer(z, z)) ** 2)
            total = total + (z @ z) ** 2
            c += 1e-3 * np.eye(24)
            nll += (np.linalg.slogdet(c)[1] + z @ np.linalg.solve(c, z)) / 2 / len(z_held)
        assert getattr(scores, name).explained == pytest.approx(1 - error / total, abs=1e-5)
        assert getattr(scores, name).nll == pytest.approx(nll, abs=1e-3)


def test_a_short_training_beats_the_baselines(analysis):
    scores = analysis.summary["scores"]
    assert scores["learned"]["explained"] > scores["constant"]["explained"]
    assert scores["learned"]["nll"] < scores["kernel"]["nll"] < scores["constant"]["nll"]


def test_features_describe_each_frame_in_real_units(analysis, alanine):
    features = analysis.features
    row = 4000 + 17
    assert features["run"][row] == 1
    assert features["frame"][row] == 17
    values = analysis.model.cometric(alanine.runs[1][17:18]).spectrum()[0].numpy()
    assert features["mobility"][row] == pytest.approx(values.sum() / 10, rel=1e-3)
    assert features["effective_dimension"][row] == pytest.approx(
        values.sum() ** 2 / (values @ values), rel=1e-3
    )
    run = alanine.runs[0].astype(float)
    squares = [
        ((fitted(y, x) - x + x.mean(0)) ** 2).sum()
        for x, y in zip(run[:-1:4], run[1::4], strict=True)
    ]
    assert features["mobility"].mean() == pytest.approx(np.mean(squares) / 10 / 2, rel=0.15)


def test_short_runs_are_named_and_too_few_pairs_refused(alanine):
    uneven = dataclasses.replace(
        alanine, runs=[alanine.runs[0][:150], alanine.runs[1][:2]], names=["a", "b"]
    )
    summary = pdg.molecules.analyze(uneven, "2ps", steps=2, progress=False).summary
    assert any(text.startswith("b has 2 frames") for text in summary["warnings"])
    assert summary["lag_frames"] == 2
    assert summary["lag_ps"] == 2.0
    with pytest.raises(InputError, match="5 pairs"):
        pdg.molecules.analyze(uneven, 145)
