"""Durations in any spelling, and the time step and breaks of a file's time stamps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.series.clock import duration_ps, lag_frames, read_stamps

UNITS = {"fs": 1e-3, "ps": 1, "ns": 1e3, "NS": 1e3, "us": 1e6, "µs": 1e6, "ms": 1e9}


@given(st.floats(1e-6, 1e9), st.sampled_from(list(UNITS)), st.sampled_from(["", " "]))
def test_durations_in_any_spelling(number, unit, space):
    for text in (repr(number), f"{number:.15e}"):
        assert duration_ps(f" {text}{space}{unit}", "dt") == pytest.approx(number * UNITS[unit])


@pytest.mark.parametrize(
    ("lag", "frames"), [("10ps", 5), ("10 ps", 5), ("0.01ns", 5), ("10", 10), (10, 10)]
)
def test_a_lag_is_a_duration_or_a_number_of_frames(lag, frames):
    assert lag_frames(lag, 2.0) == frames


def test_a_lag_must_fit_a_known_time_step():
    with pytest.raises(InputError, match="Use 4ps or 6ps"):
        lag_frames("5ps", 2.0)
    with pytest.raises(InputError, match="--dt"):
        lag_frames("5ps", None)


@pytest.mark.parametrize(
    "text", ["", "ps", "-1ps", "0ps", "1,5ps", "1 parsec", "nan", "5", "1e999ps"]
)
def test_bad_durations(text):
    with pytest.raises(InputError, match="dt"):
        duration_ps(text, "dt")


def test_float32_stamps_late_in_a_run_make_no_breaks():
    times = (2e5 + 0.1 * np.arange(20_000)).astype(np.float32).astype(float)
    timing = read_stamps(times, np.zeros(len(times), bool))
    assert (timing.dt, timing.breaks) == (0.1, {})
