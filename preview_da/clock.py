"""Times as numbers in which frames are evenly spaced, and back, in any calendar."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from preview_da.errors import InputError

DAY = 86400.0
EPOCH_YEAR = 2000
EPOCH = np.datetime64(f"{EPOCH_YEAR}-01-01", "us")
SECONDS = f"seconds since {EPOCH_YEAR}-01-01"
MEAN_MONTH = 365.2425 * DAY / 12
NANOSECOND_RANGE = 250 * 12 * MEAN_MONTH  # How far from `EPOCH` datetime64[ns] surely reaches.
STANDARD = ("standard", "gregorian", "proleptic_gregorian")


def calendar_of(times: Any) -> str | None:
    """The calendar of an array of dates, or None if it holds anything else."""
    times = np.asarray(times)
    if times.dtype.kind == "M":
        return "standard"
    if times.dtype.kind != "O" or not times.size or not hasattr(times.flat[0], "year"):
        return None
    calendar = getattr(times.flat[0], "calendar", "standard")
    return "standard" if calendar in STANDARD else calendar


@dataclass(frozen=True)
class Clock:
    """Without a `calendar`, times are plain numbers. Dates count seconds since 2000-01-01.

    With a `month_anchor` they count months since January 2000, and whole numbers fall at that
    place of each month: a fraction of its length, plus some seconds. So (0, 0) is the first day,
    (0.5, 0) the middle and (1, -86400) the last day.
    """

    calendar: str | None = None
    month_anchor: tuple[float, float] | None = None

    def numbers(self, times: Any) -> np.ndarray:
        """`times` as float64. A date that is missing, or that the calendar lacks, is NaN."""
        times = np.asarray(times)
        if self.calendar is None:
            if times.dtype.kind not in "fiu":
                raise InputError("time must hold numbers, as the system's does")
            return times.astype("float64")
        if times.size and calendar_of(times) is None:
            raise InputError("time must hold dates, as the system's does")
        seconds = self._seconds(times)
        return self._months(seconds) if self.month_anchor else seconds

    def times(self, numbers: Any) -> np.ndarray:
        """The inverse of `numbers`, to a millisecond: floats, datetime64 or cftime's dates."""
        numbers = np.asarray(numbers, "float64")
        if self.calendar is None:
            return numbers
        milliseconds = np.rint(self._elapsed(numbers) * 1e3)
        if self.calendar == "standard":
            dates = EPOCH + milliseconds.astype("timedelta64[ms]")
            fits = not (abs(milliseconds) > 1e3 * NANOSECOND_RANGE).any()
            return dates.astype("datetime64[ns]") if fits else dates
        epoch = self.date(EPOCH_YEAR, 1, 1)
        distinct, index = np.unique(milliseconds, return_inverse=True)
        dates = [None if np.isnan(x) else epoch + timedelta(milliseconds=x) for x in distinct]
        return np.array(dates, object)[index].reshape(numbers.shape)

    def phases(self, numbers: Any) -> np.ndarray:
        """`[..., 2]`: the fraction of the day and of the year, or zeros for plain numbers."""
        numbers = np.asarray(numbers, "float64")
        if self.calendar is None:
            return np.zeros((*numbers.shape, 2))
        seconds = self._elapsed(numbers)
        january = np.floor(Clock(self.calendar, (0.0, 0.0))._months(seconds) / 12) * 12
        start, end = self._month_start(january), self._month_start(january + 12)
        return np.stack([seconds % DAY / DAY, (seconds - start) / (end - start)], -1) % 1

    def date(self, year: int, month: int, day: int) -> Any:
        """That day's midnight as cftime's date. A day that the calendar lacks is a ValueError."""
        import cftime

        calendar: Any = self.calendar
        return cftime.datetime(year, month, day, calendar=calendar)

    def _seconds(self, times: np.ndarray) -> np.ndarray:
        """Since the epoch. A date of another calendar keeps its year, month, day and hour."""
        if self.calendar == "standard" and times.dtype.kind == "M":
            epoch = EPOCH.astype("datetime64[s]")
            return np.asarray((times - epoch) / np.timedelta64(1, "s"))
        if times.dtype.kind == "M":
            times = times.astype("datetime64[us]").astype(object)
        known = {date: self._seconds_of(date) for date in set(times.flat)}
        return np.array([known[date] for date in times.flat], "float64").reshape(times.shape)

    def _seconds_of(self, date: Any) -> float:
        try:
            if self.calendar == "standard":
                day = np.datetime64(f"{date.year:04}-{date.month:02}-{date.day:02}")
                midnight = (day - EPOCH) / np.timedelta64(1, "s")
            else:
                day = self.date(date.year, date.month, date.day)
                midnight = (day - self.date(EPOCH_YEAR, 1, 1)).total_seconds()
        except AttributeError, ValueError:
            return np.nan
        zone = date.utcoffset().total_seconds() if getattr(date, "tzinfo", None) else 0
        of_day = 3600 * date.hour + 60 * date.minute + date.second + date.microsecond / 1e6
        return float(midnight + of_day - zone)

    def _month_start(self, months: np.ndarray) -> np.ndarray:
        """The seconds at which the months with these whole numbers begin."""
        months = np.nan_to_num(months).astype(int)
        if self.calendar == "standard":
            return self._seconds(EPOCH.astype("datetime64[M]") + months.astype("timedelta64[M]"))
        distinct, index = np.unique(months, return_inverse=True)
        dates = [self.date(EPOCH_YEAR + month // 12, month % 12 + 1, 1) for month in distinct]
        return self._seconds(np.array(dates, object))[index].reshape(months.shape)

    def _anchor(self, months: np.ndarray) -> np.ndarray:
        fraction, offset = self.month_anchor or (0.0, 0.0)
        start, end = self._month_start(months), self._month_start(months + 1)
        return start + fraction * (end - start) + offset

    def _elapsed(self, numbers: np.ndarray) -> np.ndarray:
        """Seconds since the epoch."""
        if not self.month_anchor:
            return numbers
        whole = np.floor(numbers)
        before, after = self._anchor(whole), self._anchor(whole + 1)
        return before + (numbers - whole) * (after - before)

    def _months(self, seconds: np.ndarray) -> np.ndarray:
        """The inverse of `_elapsed`, by Newton's method on its straight pieces."""
        months = seconds / MEAN_MONTH
        for _ in range(4):
            whole = np.floor(months)
            before, after = self._anchor(whole), self._anchor(whole + 1)
            months = whole + (seconds - before) / (after - before)
        return months


def clock_of(times: Any) -> Clock:
    """The clock in which a record's `times` are evenly spaced."""
    plain = Clock(calendar_of(times))
    if plain.calendar is None:
        return plain
    seconds = np.unique(plain.numbers(times))
    steps = np.diff(seconds)
    if not steps.size or not steps.min() >= 28 * DAY or not (steps % steps.min()).any():
        return plain
    months = np.floor(Clock(plain.calendar, (0.0, 0.0))._months(seconds))
    offsets = {
        fraction: seconds - Clock(plain.calendar, (fraction, 0.0))._anchor(months)
        for fraction in (0.0, 1.0, 0.5)
    }
    fraction = min(offsets, key=lambda fraction: np.ptp(offsets[fraction]))
    if np.ptp(offsets[fraction]) > 2 * DAY:
        return plain
    return Clock(plain.calendar, (fraction, float(np.median(offsets[fraction]))))
