import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from preview_da.clock import Clock, clock_of
from preview_da.errors import InputError


def test_standard_dates_count_seconds_since_2000_at_any_resolution():
    clock, dates = Clock("standard"), np.array(["2000-01-02T06", "1999-12-31"], "datetime64[h]")
    for resolution in ("h", "s", "ns"):
        assert clock.numbers(dates.astype(f"M8[{resolution}]")).tolist() == [108000, -86400]
    np.testing.assert_array_equal(clock.times([108000, -86400]), dates)
    far = np.array(["2500-06-01"], "datetime64[s]")
    np.testing.assert_array_equal(clock.times(clock.numbers(far)), far)


@pytest.mark.parametrize(
    ("calendar", "days"), [("noleap", 365), ("360_day", 360), ("all_leap", 366)]
)
def test_a_year_has_the_length_of_its_calendar(calendar, days):
    dates = np.array([cftime.datetime(2003, 1, 1, 6, calendar=calendar)])
    clock = clock_of(dates)
    assert clock.numbers(dates) == (3 * days + 0.25) * 86400
    assert clock.times(clock.numbers(dates)) == dates
    np.testing.assert_allclose(clock.phases(clock.numbers(dates)), [[0.25, 0.25 / days]])


def test_a_real_date_keeps_its_day_in_another_calendar_unless_that_lacks_it():
    dates = np.array(["2000-03-01", "2000-02-29", "NaT"], "datetime64[ns]")
    np.testing.assert_array_equal(Clock("noleap").numbers(dates), [59 * 86400, np.nan, np.nan])


STARTS = pd.date_range("1999-11-01", periods=31, freq="MS")
MONTHLY = {
    "first": STARTS[:-1],
    "fifteenth": STARTS[:-1] + pd.Timedelta(days=14),
    "middle": STARTS[:-1] + (STARTS[1:] - STARTS[:-1]) / 2,
    "last": STARTS[1:] - pd.Timedelta(days=1),
    "noleap": xr.date_range("1999-11-01", periods=30, freq="MS", calendar="noleap"),
}


@pytest.mark.parametrize("dates", MONTHLY.values(), ids=MONTHLY)
def test_months_are_one_apart_and_later_ones_fall_on_the_same_day(dates):
    clock = clock_of(dates.values[:20])
    np.testing.assert_allclose(clock.numbers(dates.values), np.arange(-2, 28), atol=1e-9)
    np.testing.assert_array_equal(clock.times(np.arange(-2, 28)), dates.values)


def test_steps_of_thirty_days_are_not_months():
    assert clock_of(pd.date_range("2000-01-01", periods=5, freq="30D").values) == Clock("standard")


def test_phases_of_the_day_and_of_a_leap_year():
    clock = Clock("standard")
    numbers = clock.numbers(np.array(["2024-07-02T00", "1999-01-01T18"], "datetime64[h]"))
    np.testing.assert_allclose(clock.phases(numbers), [[0, 0.5], [0.75, 0.75 / 365]])
    np.testing.assert_array_equal(Clock().phases([1.5]), [[0, 0]])


def test_dates_and_numbers_do_not_mix():
    with pytest.raises(InputError, match="must hold dates"):
        Clock("standard").numbers([1.0])
    with pytest.raises(InputError, match="must hold numbers"):
        Clock().numbers(STARTS.values)
