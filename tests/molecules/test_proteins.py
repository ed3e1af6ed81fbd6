"""Real folded proteins, against what deeptime and the literature give for them."""

import dataclasses

import numpy as np
import pytest

from benchmarks.support.systems import BPTI_VISIT, trajectory
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.molecules import analyze, compare

pytestmark = pytest.mark.filterwarnings("ignore:.*between frames:pyg_diffgeo.errors.DiffGeoWarning")


def test_bpti_keeps_its_rare_visit(data):
    analysis = analyze(trajectory(data, "bpti"), geometry="none")
    summary = analysis.summary
    state = analysis.features["state"]
    assert summary["timescales_ps"][:2] == pytest.approx([45e6, 18e6], rel=0.25)
    own = np.bincount(state[BPTI_VISIT]).argmax()
    inside = np.count_nonzero(state[BPTI_VISIT] == own)
    assert inside > 0.9 * max(len(state[BPTI_VISIT]), np.count_nonzero(state == own))
    assert summary["kinetics"]["well_sampled"] is False
    assert "seen once" in summary["findings"][0]


def test_the_halves_of_bpti_differ_by_a_novel_visit_and_no_claim(data):
    whole = trajectory(data, "bpti")
    halves = [dataclasses.replace(whole, runs=[x]) for x in np.array_split(whole.runs[0], 2)]
    first, second = (analyze(half, geometry="none") for half in halves)
    with pytest.warns(DiffGeoWarning, match="novel"):
        novel = np.r_[first.apply(halves[0])["novel"], first.apply(halves[1])["novel"]]
    assert novel[BPTI_VISIT].mean() > 0.9
    assert np.delete(novel, BPTI_VISIT).mean() < 0.02
    findings = " ".join(compare([first, second]).summary["findings"])
    assert "goes from" not in findings
    assert "beyond its 95%" not in findings


def test_benzamidine_has_poses_in_the_pocket_of_trypsin(data):
    analysis = analyze(trajectory(data, "trypsin"), geometry="none")
    table = np.loadtxt(data / "md/trypsin/pocket_distance.csv", delimiter=",", skiprows=1)
    distance = table[:, 2]
    pose = analysis.features["pose"][:, 0]
    pure = [n for n in range(pose.max() + 1) if (distance[pose == n] > 10).mean() < 0.1]
    assert np.isin(pose[distance < 6], pure).mean() > 0.8
    kinetics = analysis.kinetics
    assert len(kinetics.timescales) > 0
    assert not kinetics.well_sampled
    assert kinetics.timescale_intervals.min() >= 1000
    assert not (kinetics.mfpt_intervals[~np.eye(len(kinetics.states), dtype=bool)] < 1000).any()
    assert np.nanmax(kinetics.mfpt) < 6000 * 1000  # states that exchanged did so within the data


@pytest.mark.parametrize("seed", range(3))
def test_a_few_runs_that_drift_apart_are_no_single_well(data, seed):
    whole = trajectory(data, "trypsin", select="name CA")
    chosen = np.random.default_rng(seed).permutation(30)[:10]
    few = dataclasses.replace(
        whole, runs=[whole.runs[n] for n in chosen], names=[*map(str, chosen)]
    )
    kinetics = analyze(few, geometry="none").kinetics
    assert not kinetics.well_sampled
    assert kinetics.has_rates or (15 * kinetics.timescales < 2000 * whole.dt).all()


def test_chignolin_in_any_order(data):
    forward, backward = (
        analyze(trajectory(data, "chignolin", reverse), geometry="none")
        for reverse in (False, True)
    )
    for key in ("timescales_ps", "mfpt_ps", "channels"):
        assert forward.summary[key] == backward.summary[key]


def test_every_other_frame_of_glu7_stays_within_the_intervals(data):
    whole, strided = (
        analyze(trajectory(data, "glu7", stride=stride), geometry="none").kinetics
        for stride in (1, 2)
    )
    low, high = whole.timescale_intervals[:4].T
    assert ((low < strided.timescales[:4]) & (strided.timescales[:4] < high)).all()
