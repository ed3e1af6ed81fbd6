"""``estimate`` and its model, on processes whose answers are known."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import linalg

import pyg_diffgeo as pdg
from benchmarks.support import three_wells
from benchmarks.support.wells import one_well, two_states, two_wells
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.kinetics import KineticModel, estimate
from pyg_diffgeo.kinetics.validation import verdict


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def chain():
    sites, runs = three_wells.simulate(10, 6000, seed=1)
    return sites, runs, estimate(runs, lag=10, dt=0.5)


def test_three_wells_have_their_exact_rates(chain):
    sites, _, model = chain
    assert (model.lag, model.lag_time, model.well_sampled) == (10, 5, True)
    assert (np.array(model.assignments) == three_wells.WELL[sites]).mean() > 0.98
    np.testing.assert_allclose(model.timescales[:2], three_wells.TIMESCALES / 2, rtol=0.15)
    low, high = model.population_intervals.T
    assert ((low < three_wells.POPULATIONS) & (high > three_wells.POPULATIONS)).all()
    for start, end in ((0, 2), (2, 0)):
        low, high = model.mfpt_intervals[start, end]
        assert low < three_wells.passage_time(start, end) / 2 < high
    np.testing.assert_allclose(model.populations @ model.rate_matrix, 0, atol=1e-12)
    np.testing.assert_allclose(
        model.transition_matrix, linalg.expm(5 * model.rate_matrix), atol=0.01
    )


def test_the_committor_is_that_of_the_chain(chain):
    sites, _, model = chain
    between = np.arange(three_wells.WELLS[0] + 2, three_wells.WELLS[2] - 1)
    exact = 1.0 * (between[-1] < three_wells.SITES)
    inner = np.eye(len(between)) - three_wells.MATRIX[np.ix_(between, between)]
    exact[between] = np.linalg.solve(inner, three_wells.MATRIX[between] @ exact)
    assert abs(np.array(model.committor(0, 2)) - exact[sites]).mean() < 0.04  # from 100 transitions


def test_deeptime_gets_the_same_model(chain):
    model = chain[2]
    msm = model.to_deeptime()
    assert msm.lagtime == 10
    np.testing.assert_allclose(msm.stationary_distribution, model.populations)
    np.testing.assert_allclose(msm.timescales() * model.dt, model.timescales[:2], rtol=0.1)
    assert msm.mfpt([0], [2]) * model.dt == pytest.approx(model.mfpt[0, 2])


def test_it_is_frozen_and_is_the_model_of_an_analysis(chain):
    _, runs, model = chain
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.dt = 1
    analysis = pdg.molecules.analyze(pdg.molecules.read(runs[:4], dt=0.5), geometry="none")
    assert type(analysis.kinetics) is KineticModel
    np.testing.assert_allclose(analysis.kinetics.mfpt, estimate(runs[:4], dt=0.5).mfpt, rtol=0.01)
    assert analysis.kinetics.mfpt.tolist() == analysis.summary["mfpt_ps"]


def test_the_order_of_the_runs_changes_nothing(chain):
    runs = [run[: 3000 + 100 * number] for number, run in enumerate(chain[1][:5])]
    forward = estimate(runs)
    backward = estimate([*map(torch.tensor, runs[::-1])])
    for name in ("timescales", "timescale_intervals", "populations", "mfpt_intervals"):
        np.testing.assert_allclose(getattr(forward, name), getattr(backward, name), rtol=1e-9)
    for mine, theirs in zip(forward.assignments, backward.assignments[::-1], strict=True):
        np.testing.assert_array_equal(mine, theirs)


@pytest.mark.parametrize("memory", [2, 20, 200, 5000])
def test_one_well_is_one_state(rng, memory):
    models = [estimate([one_well(rng, 5000, 3, memory)]) for _ in range(5)]
    assert [model.populations.tolist() for model in models] == [[pytest.approx(1)]] * 5
    assert all(model.mfpt.tolist() == [[0]] and not model.has_rates for model in models)
    if memory <= 20:
        assert [model.timescales[0] for model in models] == pytest.approx([memory] * 5, rel=0.35)
    if memory == 5000:
        assert not any(len(model.timescales) or model.well_sampled for model in models)


@pytest.mark.parametrize("view", [np.exp, np.tanh], ids=["skewed", "flattened"])
def test_one_well_in_other_coordinates_is_one_state(rng, view):
    assert len(estimate([view(one_well(rng, 8000, 2, 50))]).states) == 1


def test_a_barrier_of_2_kt_makes_two_states(rng):
    for x in two_wells(rng, 4, 5000, 0.05):
        model = estimate([np.c_[x, one_well(rng, 5000, 2, 5)]])
        assert len(model.states) == 2
        agreement = (model.assignments[0] == (x > 0))[abs(x) > 0.4].mean()
        assert max(agreement, 1 - agreement) > 0.99


def test_a_barrier_is_found_beside_a_slower_well(rng):
    x = two_wells(rng, 1, 5000, 0.2)[0]
    model = estimate([np.c_[x, one_well(rng, 5000, 2, 100)]])
    assert model.populations == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("noise", [0.05, 0.3, 1])
def test_a_drift_has_no_rate(rng, noise):
    drift = 5 * np.exp(-np.arange(5000) / 500)
    model = estimate([drift[:, None] + noise * rng.normal(size=(5000, 2))])
    assert (len(model.states), len(model.timescales), model.well_sampled) == (1, 0, False)


def test_a_visit_seen_once_is_a_state_with_a_wide_interval(rng):
    run = one_well(rng, 5000, 3, 3)
    run[2000:2100, 1] += 9
    model = estimate([run])
    assert np.flatnonzero(model.assignments[0]).tolist() == list(range(2000, 2100))
    assert (model.states[1].visits, model.states[1].well_sampled) == (1, False)
    assert not model.well_sampled
    assert model.timescales[0] == pytest.approx(100, rel=0.3)
    assert model.mfpt[[0, 1], [1, 0]] == pytest.approx([4900, 100], rel=0.05)
    for low, high in (model.timescale_intervals[0], model.mfpt_intervals[1, 0]):
        assert 1 <= low < 50 < 1000 < high  # one event allows from 0.27 to 40 times the estimate


def test_a_state_that_is_never_left_keeps_its_frames_and_hides_no_other_rate(rng):
    runs = [two_states(rng, 3000)[1] for _ in range(4)]
    runs[2][2700:] = [0, 4] + 0.2 * rng.normal(size=(300, 2))
    model = estimate(runs)
    assert [state.connected_set for state in model.states] == [0, 0, 2]
    assert (model.assignments[2][2700:] == 2).all()
    assert model.populations[2] == pytest.approx(300 / 12_000, rel=0.02)
    assert (model.unsampled, model.timescales[0]) == (1, pytest.approx(1 / 0.025, rel=0.25))
    assert np.isnan(model.mfpt[[0, 2], [2, 0]]).all()
    assert model.mfpt[0, 1] == pytest.approx(200, rel=0.3)
    assert model.to_deeptime().count_model.state_symbols.tolist() == [0, 1]
    with pytest.raises(InputError, match="not seen to exchange"):
        model.pathways(0, 2)


def test_flickers_do_not_make_a_state_well_sampled(rng):
    side = 1.0 * (np.arange(200) > rng.integers(20, 400, (30, 1)))  # a run that crosses stays
    side[np.flatnonzero(side[:, -1] == 0)[:4], 100] = 1
    model = estimate(list(side[..., None] + 0.05 * rng.normal(size=(30, 200, 2))), lag=5)
    kept = model.assignments[side.sum(1).argmax()][-1]
    assert (model.states[kept].exits, model.states[kept].well_sampled) == (4, False)
    assert model.mfpt[kept, 1 - kept] < side.sum()  # the time in which it was left four times


@pytest.mark.parametrize("length", [8, 12])
def test_short_runs_in_the_rare_state_leave_the_populations_alone(rng, length):
    state, run = two_states(rng, 8000)
    starts = rng.choice(np.flatnonzero(state[:-length]), 500)
    short = [2.0 * state[at : at + length, None] * [1, 0] for at in starts]
    short = [x + 0.2 * rng.normal(size=x.shape) for x in short]
    if length > 10:
        model = estimate([run, *short], lag=10)
    else:
        with pytest.warns(DiffGeoWarning, match="499 more runs") as caught:
            model = estimate([run, *short], lag=10)
        assert len(caught) == 1
    assert model.populations[1] == pytest.approx(state.mean(), abs=0.03)


def test_one_slow_column_among_many_of_noise(rng):
    state, run = two_states(rng, 5000)
    model = estimate([np.c_[rng.normal(size=(5000, 300)), run[:, 0]]])
    assert (model.assignments[0] == state).mean() > 0.99


@pytest.mark.parametrize("rows", [[0], [1234], [7, 8, 9, 3000]])
@pytest.mark.parametrize("mark", [-999, 9999])
def test_stray_values_are_named_and_left_out(rng, rows, mark):
    run = two_states(rng, 5000)[1]
    clean = estimate([run], lag=2)
    run[rows, 1] = mark
    with pytest.warns(DiffGeoWarning, match=f"run 0, frame {rows[0]}"):
        model = estimate([run], lag=2)
    np.testing.assert_allclose(model.populations, clean.populations, atol=0.01)
    assert model.timescales[0] == pytest.approx(clean.timescales[0], rel=0.05)


@pytest.mark.parametrize(
    "copy", [np.copy, lambda run: run.round(3)[500:1500]], ids=["whole", "part"]
)
def test_a_repeated_run_is_refused(rng, copy):
    runs = [two_states(rng, 2000)[1] for _ in range(3)]
    with pytest.raises(InputError, match=r"Run [13] repeats \d+ frames of Run [13]"):
        estimate([*runs, copy(runs[1])])


def test_short_runs_of_labels_may_well_be_equal():
    sites = three_wells.simulate(500, 40, seed=0)[0]
    assert len(estimate(list(1.0 * three_wells.WELL[sites])).states) == 3


def test_a_number_of_states_may_be_given(chain):
    runs = chain[1][:3]
    one, two = (estimate(runs, states=count) for count in (1, 2))
    assert (one.populations.tolist(), one.timescales[0]) == ([pytest.approx(1)], two.timescales[0])
    assert (len(two.states), two.has_barriers) == (2, True)
    halves = estimate([one_well(np.random.default_rng(0), 5000, 1, 20)], states=2)
    assert (len(halves.states), halves.has_barriers) == (2, False)


def test_shuffled_frames_show_no_kinetics(rng):
    with pytest.warns(DiffGeoWarning, match="time order"):
        model = estimate([rng.permutation(two_states(rng, 3000)[1])])
    assert (len(model.states), len(model.timescales)) == (1, 0)


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        ([], {}, "empty"),
        ([np.zeros((50, 2, 3))], {}, r"\[frames, features\]"),
        ([np.eye(30), np.eye(30, 2)], {}, "same features"),
        ([np.full((50, 2), np.nan)], {}, "NaN"),
        ([np.ones((50, 2))], {}, "All frames are the same"),
        ([np.eye(30)], {"lag": 25}, "5 pairs"),
        ([np.eye(30)], {"lag": 0.5}, "whole number"),
        ([np.eye(30)], {"dt": 0}, "above 0"),
    ],
)
def test_bad_input_is_refused_by_name(runs, options, words):
    with pytest.raises(InputError, match=words):
        estimate(runs, **options)


@pytest.mark.parametrize(
    ("counted", "bounds", "expected"),
    [
        (0.36, (0.1, 0.7), "inconclusive"),
        (0.5, (0.1, 0.7), "inconclusive"),
        (0.36, (0.3, 0.42), "fails"),
        (0.5, (0.45, 0.55), "passes"),
    ],
)
def test_chapman_kolmogorov_needs_narrow_intervals_to_pass(counted, bounds, expected):
    assert verdict(np.array([0.53]), np.array([counted]), np.array([bounds])) == expected
