"""Dates in a table's text, in any spelling that can be read in one way only."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.clock import DAY, EPOCH_YEAR, Clock
from preview_da.errors import InputError

Refuse = Callable[[np.ndarray, str], None]
YEARS = range(1700, 2300)  # Of dates without separators, which would otherwise be any long number.
OF_DAY = r"(?:[T _,]+\d.*)?"
ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?(Z|[+-]\d\d:\d\d)?")
DAY_END = r"[T ]24:00(?::00)?(?![:.])"
COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T _]?(\d\d):?(\d\d)?:?(\d\d)?)?(?:\.0*)?")
YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?)({OF_DAY})")
YEAR_LAST = re.compile(rf"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{{4}}|\d\d)({OF_DAY})")
MONTH = re.compile(r"(\d{4})[-/]?(\d\d)")
CLOCK = re.compile(r"(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?([AP]M)?", re.IGNORECASE)
OFFSET = re.compile(r"(?:UTC|GMT)? ?([+\-−]) ?(\d\d?):?(\d\d)?", re.IGNORECASE)
ZONE = re.compile(
    r"(.*\d) ?\(?(?:UTC|GMT|Z)\)?"
    r"|(.*\d(?: ?[AP]M)?) ?\(?((?:UTC|GMT) ?[+\-−] ?[\d:]+)\)?"
    r"|(.*:\d\d(?:\.\d+)?(?: ?[AP]M)?|\d{8}T\d+) ?([+\-−][\d:]+)"
    r"|(.*[AP]M) ?(?:UTC|GMT|Z)",
    re.IGNORECASE,
)
NAMED_ZONE = re.compile(r".*:\d\d(?: ?[AaPp][Mm])? \(?(?![AP]M)[A-Z]{2,5}\)?")
MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
NAMED_MONTH = re.compile(
    rf"(?:[a-z]+,? )?(\d\d?(?:st|nd|rd|th)?[ .-]*{MONTH_NAME}[ ,-]*\d{{4}}"
    rf"|{MONTH_NAME}[ -]*\d\d?(?:st|nd|rd|th)?[ ,-]+\d{{4}}|\d{{4}}[ -]{MONTH_NAME}[ -]\d\d?)"
    rf"({OF_DAY})",
    re.IGNORECASE,
)


def _offset(zone: str) -> str | None:
    """`UTC+2` as ISO 8601 writes it, `+02:00`: two hours ahead of UTC."""
    if not (found := OFFSET.fullmatch(zone)):
        return None
    return f"{'+' if found[1] == '+' else '-'}{int(found[2]):02}:{found[3] or '00'}"


def _without_zone(text: str) -> tuple[str, str]:
    if not (found := ZONE.fullmatch(text)):
        return text, ""
    rest, *zone = (group for group in found.groups() if group)
    return rest, (_offset(zone[0]) or "?") if zone else "Z"


def _time_of_day(text: str) -> str:
    """As ISO 8601 appends it to a date, or as something that is no date."""
    text = text.lstrip("T _,")
    if not (found := CLOCK.fullmatch(text or "0")):
        return "?"
    hour, half = int(found[1]), (found[4] or "").upper()
    if half and not 1 <= hour <= 12:
        return "?"
    hour = hour % 12 + 12 * (half == "PM") if half else hour
    return f"T{hour:02}:{found[2] or '00'}:{found[3] or '00'}"


def _day_first(texts: list[str], refuse: Refuse) -> bool:
    """Whether dates that end in the year begin with the day, which a day above 12 must prove."""
    found = [YEAR_LAST.fullmatch(text) for text in texts]
    ending = np.array([each is not None for each in found])
    parts = np.array([[int(x) for x in each.groups()[:3]] for each in found if each]).reshape(-1, 3)
    first, second = ((parts[:, i] > 12).any() for i in range(2))
    if first == second or (parts[:, 2] < 100).any():
        refuse(ending, "needs the year first, since its day and month could be swapped")
    return bool(first)


def _iso(text: str, day_first: bool, monthly: bool) -> str:
    """A date without its zone in ISO 8601, or something that is no date."""
    if (found := COMPACT.fullmatch(text)) and int(found[1]) in YEARS:
        return "{}-{}-{}T{}:{}:{}".format(*found.groups("00"))
    if found := YEAR_FIRST.fullmatch(text):
        year, month, day, rest = found.groups()
    elif found := YEAR_LAST.fullmatch(text):
        day, month, year, rest = found.groups()
        day, month = (day, month) if day_first else (month, day)
    elif found := NAMED_MONTH.fullmatch(text):
        date = pd.to_datetime(found[1], format="mixed", errors="coerce")
        return "?" if pd.isna(date) else f"{date:%Y-%m-%d}{_time_of_day(found[2])}"
    else:
        return (
            "{}-{}".format(*found.groups()) if monthly and (found := MONTH.fullmatch(text)) else "?"
        )
    return f"{year}-{int(month):02}-{int(day):02}{_time_of_day(rest)}"


def _standardised(texts: pd.Series, monthly: bool, refuse: Refuse) -> pd.Series:
    odd = np.array([not ISO.fullmatch(text) for text in texts], bool)
    if not odd.any():
        return texts

    def refuse_odd(bad: np.ndarray, problem: str) -> None:
        refuse(np.isin(np.arange(len(texts)), np.flatnonzero(odd)[bad]), problem)

    rest, zones = zip(*(_without_zone(" ".join(x.split())[:80]) for x in texts[odd]), strict=True)
    named = np.array([bool(NAMED_ZONE.fullmatch(text)) for text in rest])
    refuse_odd(named, "names a time zone that could be several: write an offset such as +01:00")
    day_first = _day_first(list(rest), refuse_odd)
    texts = texts.copy()
    texts[odd] = [_iso(text, day_first, monthly) + z for text, z in zip(rest, zones, strict=True)]
    return texts


def _in_utc(texts: pd.Series, zone: str, what: str) -> np.ndarray:
    """ISO 8601 as datetime64, in which `zone` holds for those that state none."""
    day_end = texts.str.contains(DAY_END)
    texts = texts.mask(day_end, texts[day_end].str.replace(DAY_END, "T00:00", regex=True))
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
    dates += pd.to_timedelta(day_end.astype(int), "D")
    if zone and not re.fullmatch(r"utc|gmt|z|iso.*|y+\W?m+.*", zone, re.IGNORECASE):
        if not (_offset(zone) or "/" in zone):
            raise InputError(
                f"{what} is in {zone}: write UTC, an offset, or a zone as Europe/Paris"
            )
        try:
            local = dates.dt.tz_localize(_offset(zone) or zone, ambiguous="NaT", nonexistent="NaT")
        except (KeyError, ValueError, OSError) as error:
            raise InputError(f"{what} is in {zone}, which is no time zone") from error
        stated = texts.str.contains(r"(?:Z|[+-]\d\d:\d\d)$")
        dates = dates.where(stated, local.dt.tz_convert(None))
    return dates.to_numpy()


def _in_calendar(texts: pd.Series, zone: str, clock: Clock, what: str) -> np.ndarray:
    """For calendars with days that pandas refuses, such as 30 February."""
    days = Clock(clock.calendar)
    of_day = Clock("standard").numbers(_in_utc(f"{EPOCH_YEAR}-01-01" + texts.str[10:], zone, what))
    midnights = {}
    for day in set(texts.str[:10]):
        try:
            date = clock.date(*map(int, day.split("-")))
            midnights[day] = float(days.numbers(np.array(date, object)))
        except TypeError, ValueError:
            midnights[day] = np.nan
    return _recounted(texts.str[:10].map(midnights).to_numpy(float) + of_day, clock)


def _recounted(seconds: np.ndarray, clock: Clock) -> np.ndarray:
    """Seconds since the epoch as the numbers of `clock`, which may count months."""
    known = abs(seconds) < 10_000 * 366 * DAY
    numbers = np.where(known, seconds, np.nan)
    if clock.month_anchor:
        numbers[known] = clock.numbers(Clock(clock.calendar).times(seconds[known]))
    return numbers


def read_dates(texts: pd.Series, zone: str, clock: Clock, what: str, refuse: Refuse) -> np.ndarray:
    """The numbers of `clock`, or NaN for a text that is no date.

    `zone` is what the header puts in brackets. `refuse(bad, problem)` raises for ambiguous ones.
    """
    texts = _standardised(texts, clock.month_anchor is not None, refuse)
    if clock.calendar == "standard":
        numbers = _recounted(Clock("standard").numbers(_in_utc(texts, zone, what)), clock)
    else:
        numbers = _in_calendar(texts, zone, clock, what)
    for i in np.flatnonzero(texts.str.fullmatch(r"\d{4}-(0[1-9]|1[0-2])")):
        numbers[i] = 12 * (int(texts.iloc[i][:4]) - EPOCH_YEAR) + int(texts.iloc[i][5:]) - 1
    return numbers


def count_since(values: np.ndarray, unit: str, clock: Clock, what: str) -> np.ndarray:
    """The numbers of `clock` for `values` in a unit such as `hours since 2020-01-01`."""
    attrs = {"units": unit, "calendar": clock.calendar}
    try:
        with warnings.catch_warnings(action="ignore"):
            ends = xr.decode_cf(xr.Dataset({"t": ("t", [0, 1], attrs)}))["t"].values
        zero, one = Clock(clock.calendar).numbers(ends)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{what} is in {unit}, which is no unit of dates") from error
    return _recounted(zero + values.clip(-1e20, 1e20) * (one - zero), clock)
