"""Kinetic networks, microstates and channels, against dense formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from pyg_diffgeo.kinetics.basis import Microstates, products
from pyg_diffgeo.kinetics.crossings import visits
from pyg_diffgeo.kinetics.tpt import Network
from pyg_diffgeo.molecules.analysis.channels import channels
from pyg_diffgeo.series.runs import Runs


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_passage_times_and_pathways_of_any_reversible_network(seed, count):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(count, 3))
    flux = np.triu(rng.uniform(0.1, 1, (count, count)), 1)
    network = Network(np.stack([shares] * 2), np.stack([flux + flux.T] * 2))
    rates = network.rates()[0]
    step = 1e-6
    np.testing.assert_allclose(shares @ rates, 0, atol=1e-12)
    fundamental = np.linalg.inv(np.eye(count) - linalg.expm(step * rates) + shares)
    kemeny = step * (fundamental.diagonal() - fundamental) / shares
    np.testing.assert_allclose(network.passage_times()[0], kemeny, rtol=1e-3, atol=1e-9)
    assert sum(way.share for way in network.pathways(0, count - 1)) == pytest.approx(1, abs=0.03)


def test_two_parallel_pathways_share_as_conductances_do():
    flux = np.zeros((4, 4))
    flux[0, 1], flux[1, 3], flux[0, 2], flux[2, 3] = 3, 6, 1, 1  # in series: 2 and ½
    ways = Network(np.full((2, 4), 0.25), np.stack([flux + flux.T] * 2)).pathways(0, 3)
    assert [(way.states, round(way.share, 6)) for way in ways] == [
        ([0, 1, 3], 0.8),
        ([0, 2, 3], 0.2),
    ]


def test_microstates_equal_a_dense_softmax_with_its_slopes_and_products():
    rng = np.random.default_rng(0)
    microstates = Microstates(rng.normal(size=(9, 3)), rng.normal(size=(9, 3, 3)), spread=2.0)
    x = rng.normal(size=(20, 3))
    direction = rng.normal(size=(20, 1, 3))
    weight = rng.random(20)

    def dense(y):
        offsets = np.einsum("nlm,lmk->nlk", y[:, None] - microstates.centers, microstates.roots)
        kernel = np.exp(-np.square(offsets).sum(2) / 8)
        return kernel / kernel.sum(1, keepdims=True)

    np.testing.assert_allclose(microstates.values(x).toarray(), dense(x), atol=1e-12)
    slope = (dense(x + 1e-6 * direction[:, 0]) - dense(x - 1e-6 * direction[:, 0])) / 2e-6
    np.testing.assert_allclose(microstates.slopes(x, direction).toarray(), slope, atol=1e-7)
    np.testing.assert_allclose(
        products(microstates.values(x), weight), dense(x).T * weight @ dense(x)
    )


def test_channels_are_ranked_by_flux_and_not_by_frames():
    view = np.random.default_rng(0).normal(size=(300, 2)) + 20.0 * (np.arange(300) < 100)[:, None]
    ranked = channels(view, np.full(300, 0.5), np.where(np.arange(300) < 100, 8.0, 1.0))
    assert [round(channel.share, 1) for channel in ranked[:2]] == [0.8, 0.2]
    assert ranked[0].gates.max() < 100 <= ranked[1].gates.min()


def test_stays_end_with_their_run():
    state = np.zeros(1000, int)
    everywhere = np.ones(1000, bool)
    state[100:110] = state[495:505] = 1
    stays = visits(state, everywhere, Runs.of([500, 500]), everywhere)
    ends = np.c_[stays.first, stays.last][stays.state == 1]
    assert ends.tolist() == [[100, 109], [495, 499], [500, 504]]
    assert stays.transition_counts(2).tolist() == [[0, 2], [2, 0]]
