"""The surrogate that stands in for a factorisation at every frame, against that factorisation."""

import dataclasses

import numpy as np
import pytest
import torch

import pyg_diffgeo as pdg
from pyg_diffgeo.learn import features
from pyg_diffgeo.learn._surrogate import LogKernelRidge


def test_leave_one_out_errors_are_those_of_fits_without_each_point():
    points = torch.randn(30, 3)
    values = torch.stack([points[:, 0].exp(), 2 + points[:, 1].sin()], 1)
    regression = LogKernelRidge.fit(points, values)
    distances = torch.cdist(points, points).double().numpy() / regression.width
    gram = (1 + distances) * np.exp(-distances)
    logs = (values.double().log() - regression.mean).numpy()
    ridge = np.median((logs - gram @ regression.weights.numpy()) / regression.weights.numpy())
    for left_out in (0, 17):
        rest = np.delete(np.arange(30), left_out)
        weights = np.linalg.solve(gram[np.ix_(rest, rest)] + ridge * np.eye(29), logs[rest])
        error = logs[left_out] - gram[left_out, rest] @ weights
        np.testing.assert_allclose(
            regression.leave_one_out_errors[left_out], error, rtol=0.05, atol=1e-3
        )


def test_fitted_mobility_is_as_close_as_it_says(alanine, monkeypatch):
    monkeypatch.setattr(features, "_TRAINING_ATOMS", 40_000)
    short = dataclasses.replace(alanine, runs=[alanine.runs[0][:1200]], names=["a"])
    analysis = pdg.molecules.analyze(short, geometry="pretrained", progress=False)
    exact = analysis.apply(short, progress=False, exact_mobility=True)["atom_mobility"]
    gamma = analysis.model.cometric(short.runs[0][::100]).diagonal().unflatten(1, (-1, 3)).sum(2)
    np.testing.assert_allclose(exact[::100], gamma, rtol=1e-3)

    errors = np.log(analysis.features["atom_mobility"] / exact)
    factored = abs(errors).max(1) < 1e-4
    error = np.sqrt(np.mean(errors[~factored] ** 2))
    (finding,) = (text for text in analysis.summary["findings"] if "exact at 300 frames" in text)
    assert factored.sum() == 300
    assert error < np.log(exact).std(0).mean() / 2
    assert 100 * error == pytest.approx(float(finding.split("within ")[1].split("%")[0]), rel=0.3)
