"""The head that stands in for a factorisation at every frame, against that factorisation."""

import dataclasses

import numpy as np
import pytest
import torch

import pyg_diffgeo as pdg
from pyg_diffgeo.learn import features
from pyg_diffgeo.learn._head import Head


def test_the_misses_are_those_of_fits_without_each_point():
    points = torch.randn(30, 3)
    values = torch.stack([points[:, 0].exp(), 2 + points[:, 1].sin()], 1)
    head = Head.fitted(points, values)
    gaps = torch.cdist(points, points).double().numpy() / head.width
    gram, logs = (1 + gaps) * np.exp(-gaps), (values.double().log() - head.mean).numpy()
    ridge = np.median((logs - gram @ head.weights.numpy()) / head.weights.numpy())
    for left in (0, 17):
        rest = np.delete(np.arange(30), left)
        weights = np.linalg.solve(gram[np.ix_(rest, rest)] + ridge * np.eye(29), logs[rest])
        missed = logs[left] - gram[left, rest] @ weights
        np.testing.assert_allclose(head.misses[left], missed, rtol=0.05, atol=1e-3)


def test_fitted_mobility_is_as_close_as_it_says(alanine, monkeypatch):
    monkeypatch.setattr(features, "_KNOWN_ATOMS", 40_000)
    short = dataclasses.replace(alanine, runs=[alanine.runs[0][:1200]], names=["a"])
    found = pdg.molecules.analyze(short, geometry="pretrained", progress=False)
    exact = found.apply(short, progress=False, exact_mobility=True)["atom_mobility"]
    gamma = found.model.cometric(short.runs[0][::100]).diagonal().unflatten(1, (-1, 3)).sum(2)
    np.testing.assert_allclose(exact[::100], gamma, rtol=1e-3)

    errors = np.log(found.features["atom_mobility"] / exact)
    factored = abs(errors).max(1) < 1e-4
    error = np.sqrt(np.mean(errors[~factored] ** 2))
    (said,) = (text for text in found.summary["findings"] if "exact at 300 frames" in text)
    assert factored.sum() == 300
    assert error < np.log(exact).std(0).mean() / 2
    assert 100 * error == pytest.approx(float(said.split("within ")[1].split("%")[0]), rel=0.3)
