"""What each column of a table of reports holds, by its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from preview_da.errors import InputError
from preview_da.io import flags, names
from preview_da.io.soundings import level_names
from preview_da.systems.base import Domain

TIME: tuple[str, ...] = (
    "valid_time",
    "time",
    "datetime",
    "date_time",
    "timestamp",
    "obs_time",
    "observation_time",
)
TIME += ("time_utc", "datetime_utc", "date_utc", "yyyymmddhh", "yyyymmddhhmm", "t")
DATE = ("date", "yyyymmdd")
PARTS = {"year": ("year", "yyyy", "yr"), "month": ("month", "mo"), "day": ("day", "dd", "dy")}
PARTS |= {"hour": ("hour", "hh", "hr"), "minute": ("minute", "mn")}
VARIABLE = ("variable", "var", "field", "parameter", "param", "element", "quantity")
VALUE = ("value", "val", "observation", "obs", "obs_value", "measurement")
STATION: tuple[str, ...] = (
    "station",
    "station_id",
    "station_name",
    "stn",
    "stid",
    "site",
    "site_id",
    "name",
    "id",
)
STATION += ("wmo", "wmo_id", "platform", "buoy", "sensor", "city", "location")
FLAG = (*names.FLAG, *flags.TRUE_IS_GOOD, *flags.TRUE_IS_BAD)
WITH_UNIT = re.compile(r"(.*?)\s*[(\[（](.*)[)\]）]")


def name_and_unit(cell: str) -> tuple[str, str]:
    """`slp (hPa)` and `slp [hPa]` are slp, in hPa."""
    found = WITH_UNIT.fullmatch(cell[:200])
    return (found[1], found[2].strip()) if found else (cell, "")


@dataclass(frozen=True)
class Measured:
    """The columns of some values. `field` is None where a column names the variable of each row."""

    field: str | None
    value: int
    error: int | None
    is_variance: bool
    flags: tuple[int, ...]


@dataclass(frozen=True)
class Columns:
    """The index of each column. `time` has those of time, date, year, … minute that exist.

    `lacks` describes what a table needs and this header does not have. `by_lonlat` says
    that `axes` are the longitude and the latitude, and not those of a projected grid.
    """

    time: dict[str, int]
    axes: tuple[int, ...]
    by_lonlat: bool
    measured: tuple[Measured, ...]
    variable: int | None
    unit: int | None
    station: int | None
    sample: int | None
    levels: tuple[int, ...]
    unused: tuple[int, ...]
    lacks: tuple[str, ...]

    @property
    def first_of_time(self) -> int:
        """The column that holds the time, or its largest part."""
        return next(iter(self.time.values()))


class _Header:
    """Hands out each column once. Unless `strict`, it passes over ambiguities."""

    def __init__(self, cells: Sequence[str], source: str, strict: bool) -> None:
        self.cells, self.source, self.strict = cells, source, strict
        self.free = {i: name_and_unit(cell)[0] for i, cell in enumerate(cells)}
        self.plain = {i: names.plain(name) for i, name in self.free.items()}

    def matching(self, wanted: Sequence[str]) -> list[int]:
        spellings = set(map(names.plain, wanted)) - {""}
        return [i for i in self.free if self.plain[i] in spellings or self.cells[i] in wanted]

    def only(self, matches: list[int], what: str) -> int | None:
        if len(matches) > 1 and self.strict:
            listed = " and ".join(self.cells[i] for i in matches[:4])
            raise InputError(f"{self.source}: the columns {listed} could each be the {what}")
        for i in matches:
            del self.free[i]
        return matches[0] if matches else None

    def take(self, wanted: Sequence[str]) -> int | None:
        """The column of the first of the `wanted` names that the header has."""
        for name in wanted if self.matching(wanted) else ():
            if matches := self.matching([name]):
                return self.only([i for i in matches if self.free[i] == name] or matches, name)
        return None

    def take_error(self, stds: Sequence[str], variances: Sequence[str]) -> tuple[int | None, bool]:
        matches = self.matching([*stds, *variances])
        matches = [i for i in matches if self.plain[i] == "std"] or matches
        is_variance = bool(set(matches) & set(self.matching(variances)))
        return self.only(matches, "error"), is_variance

    def take_all(self, wanted: Sequence[str]) -> tuple[int, ...]:
        matches = self.matching(wanted)
        self.free = {i: name for i, name in self.free.items() if i not in matches}
        return tuple(matches)


def _values(header: _Header, domain: Domain, long: bool) -> dict[str | None, int]:
    """The column of values for each field, or under None the one of a long table."""
    if long:
        found: dict[str | None, int | None] = {None: header.take(VALUE)}
    else:
        known = names.reportable(domain)
        ranked = sorted(known, key=lambda name: name not in header.free.values())
        found = {name: header.take(names.spellings(domain, name)) for name in ranked}
        if len(domain.variables) == 1 and set(found.values()) == {None}:
            found = {next(iter(domain.variables)): header.take(VALUE)}
    return {field: column for field, column in found.items() if column is not None}


def _measured(header: _Header, values: dict[str | None, int]) -> tuple[Measured, ...]:
    """A column such as `u_std` describes u, and `std` describes all that have none of their own."""
    own = {}
    for field, column in values.items():
        owner = header.plain[column]
        stds, variances = (names.attached(owner, kinds) for kinds in (names.ERROR, names.VARIANCE))
        marks = header.take_all(names.attached(owner, (*names.FLAG, "q")))
        own[field] = header.take_error(stds, variances), marks
    shared, shared_marks = header.take_error(names.ERROR, names.VARIANCE), header.take_all(FLAG)
    return tuple(
        Measured(
            field, values[field], *(shared if error[0] is None else error), marks + shared_marks
        )
        for field, (error, marks) in own.items()
    )


def _axes(header: _Header, domain: Domain) -> tuple[dict[str, int | None], bool]:
    """The column of each axis, and whether those are longitude and latitude on a projected grid."""
    wanted = {dim: names.axis_names(domain, dim) for dim in domain.dims}
    by_lonlat = bool(domain.mesh) and not all(map(header.matching, wanted.values()))
    if by_lonlat:
        usual = zip(domain.mesh, (names.LONGITUDE, names.LATITUDE), strict=True)
        wanted = {name: (name, *aliases) for (name, _), aliases in usual}
    return {name: header.take(aliases) for name, aliases in wanted.items()}, by_lonlat


def _levels(header: _Header, domain: Domain) -> tuple[int, ...]:
    """The columns that may hold levels. `sigma` is an error, unless the record's levels need it."""
    if not domain.levels:
        return header.take_all(names.LEVEL)
    found = header.take_all(level_names(domain))
    unnamed = any(vertical.kind == "other" for vertical in domain.verticals.values())
    return found or (header.take_all(["sigma"]) if unnamed else ())


def _time(header: _Header, domain: Domain) -> dict[str, int]:
    usual = [*TIME, dict(domain.record_names).get("time", "")]
    found = {"time": header.take(usual), "date": header.take(DATE)}
    if found["time"] is None and domain.dates:
        found |= {part: header.take(aliases) for part, aliases in PARTS.items()}
    if found["time"] is None and found["date"] is None and found.get("month") is None:
        found = {"time": header.take(["valid"])}
    return {part: column for part, column in found.items() if column is not None}


def find_columns(cells: Sequence[str], domain: Domain, source: str, strict: bool = True) -> Columns:
    """Reads the header of a long table, with `variable` and `value`, or of a wide one."""
    header = _Header(cells, source, strict)
    long = bool(header.matching(VARIABLE) and header.matching(VALUE))
    variable = header.take(VARIABLE) if long else None
    values = _values(header, domain, long)
    axes, by_lonlat = _axes(header, domain)
    time, levels = _time(header, domain), _levels(header, domain)
    measured = _measured(header, values)
    lacks = ["time"] * (not (time.keys() & {"time", "date"} or time.keys() >= {"year", "month"}))
    lacks += [dim for dim, column in axes.items() if column is None]
    lacks += [f"{' or '.join(domain.variables)} (or for variable and value)"] * (not values)
    return Columns(
        time,
        tuple(column for column in axes.values() if column is not None),
        by_lonlat,
        measured,
        variable,
        header.take(("units", "unit", "uom", "value_units", "value_unit")),
        header.take(STATION),
        header.take(("sample",)),
        levels,
        tuple(i for i, name in header.free.items() if name),
        tuple(lacks),
    )
