"""Station tables, long or wide, as rows of reports in the system's units."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from preview_da.errors import InputError
from preview_da.io import (
    causes,
    dates,
    flags,
    formats,
    missing,
    names,
    projections,
    soundings,
    units,
)
from preview_da.io.columns import Columns, Measured, find_columns, name_and_unit
from preview_da.io.numerals import read_numbers
from preview_da.io.rows import MAX_SAMPLES, make_rows, own_levels
from preview_da.io.tables import (
    Table,
    check_bytes,
    each_distinct,
    is_missing,
    parse_table,
    read_text,
)
from preview_da.systems.base import Domain

log = logging.getLogger("preview_da")
MAX_PARQUET_CELLS = 2**27
ROUNDING = 0.001  # Of a cell: how far beyond the edge of the grid a station may lie.
Numbers = dict[int, np.ndarray]


def _parquet(path: Path) -> pd.DataFrame:
    formats.require("pyarrow", "parquet", path)
    from pyarrow import ArrowException, parquet

    check_bytes(path)
    try:
        declared = parquet.read_metadata(path)
        if declared.num_rows * declared.num_columns <= MAX_PARQUET_CELLS:
            return pd.read_parquet(path)
    except (ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file") from error
    raise InputError(f"{path} declares more than the limit of {MAX_PARQUET_CELLS:,} cells")


def _text(item: Path | pd.DataFrame) -> str:
    if isinstance(item, Path):
        if formats.first_bytes(item) != b"PAR1" and item.suffix.lower() != ".parquet":
            return read_text(item)
        item = _parquet(item)
    named = [name for name in item.index.names if name is not None and name not in item.columns]
    return (item.reset_index(named) if named else item).to_csv(index=False)


def _header_units(table: Table, columns: Columns) -> tuple[Table, list[str]]:
    """The unit of each column, from brackets in the header or from a row of units below it."""
    found = [name_and_unit(cell)[1] for cell in table.header]
    first = table.cells.iloc[0].tolist() if len(table.cells) else []
    placing = [*columns.time.values(), *columns.axes, *(each.value for each in columns.measured)]
    if not first or any(first[column].lstrip("+-.,")[:1].isdigit() for column in placing):
        return table, found
    stated = [cell.strip("()[]") * (cell == "m" or not is_missing([cell])[0]) for cell in first]
    return table.rows(slice(1, None)), [a or b for a, b in zip(found, stated, strict=True)]


def _date_text(table: Table, parts: dict[str, int]) -> pd.Series:
    """One text for each row, from however many columns hold its date."""
    cells = {part: table.cells[column] for part, column in parts.items()}
    if "time" in cells:
        of_day = each_distinct(cells["time"], lambda x: x.str.match(r"\d\d?:\d\d|\d{1,4}$"))
        if "date" not in cells or not of_day.any():
            return cells["time"]
        digits = cells["time"].str.replace(r"^(\d\d?)(\d\d)$", r"\1:\2", regex=True)
        return cells["date"] + " " + digits.replace("", "?")
    whole = {part: text.str.replace(r"\.0*$", "", regex=True) for part, text in cells.items()}
    text = cells["date"] if "date" in cells else whole["year"] + "-" + whole["month"].str.zfill(2)
    text = text + "-" + whole["day"] if "day" in cells and "date" not in cells else text
    if "hour" not in cells:
        return text
    minute = ":" + whole["minute"].str.zfill(2) if "minute" in cells else ""
    timed = each_distinct(text, lambda x: x.str.contains(r":|\d{10}"))
    return text.where(timed, text + " " + whole["hour"].replace("", "?") + minute)


def _counts_time(columns: Columns, stated: list[str], domain: Domain) -> bool:
    """Whether the times are written as numbers."""
    return not domain.dates or " since " in stated[columns.first_of_time]


def _times(
    table: Table, columns: Columns, numbers: Numbers, stated: list[str], domain: Domain
) -> np.ndarray:
    column = columns.first_of_time
    unit = next((stated[each] for each in columns.time.values() if stated[each]), "")
    what = f"{table.name}: {table.header[column]}"
    if _counts_time(columns, stated, domain):
        values = numbers[column]
        if domain.dates:
            return dates.count_since(values, unit, domain.clock, what)
        return units.conversion(unit, domain.attrs("time").get("units"), what)(values)
    index, distinct = pd.factorize(_date_text(table, columns.time).to_numpy(object))

    def refuse(bad: np.ndarray, problem: str) -> None:
        table.refuse(bad[index], columns.time.get("date", column), problem)

    texts = pd.Series(distinct, dtype=object)
    return dates.read_dates(texts, unit, domain.clock, what, refuse)[index]


def _degrees(table: Table, columns: Columns, numbers: Numbers, stated: list[str]) -> np.ndarray:
    """The longitude and the latitude of each row, with NaN for a missing code."""
    found = []
    for column in columns.axes:
        values, what = numbers[column], f"{table.name}: {table.header[column]}"
        absent = missing.looks_like_code(values) & (abs(values) > 360)
        found.append(
            np.where(absent, np.nan, units.conversion(stated[column], "degree", what)(values))
        )
    return np.stack(found, 1)


def _positions(
    table: Table, columns: Columns, numbers: Numbers, stated: list[str], domain: Domain
) -> np.ndarray:
    """`[row, axis]`, with NaN for a missing code that lies outside the domain."""
    if columns.by_lonlat:
        return projections.located(_degrees(table, columns, numbers, stated), domain)
    positions = []
    for dim, column in zip(domain.dims, columns.axes, strict=True):
        what, values = f"{table.name}: {table.header[column]}", numbers[column]
        cells = domain.coords[dim]
        converted = units.conversion(stated[column], domain.attrs(dim).get("units"), what)(values)
        beyond = (converted < cells[0]) | (converted > cells[-1])
        limit = 360 if dim in (domain.longitude, domain.latitude) else 900
        absent = missing.looks_like_code(values) & beyond & (abs(values) > limit)
        positions.append(np.where(absent, np.nan, converted))
    return np.stack(positions, 1)


def _outside(positions: np.ndarray, domain: Domain) -> np.ndarray:
    outside = np.zeros(len(positions), bool)
    for dim, given in zip(domain.dims, positions.T, strict=True):
        (low, high), cells = domain.limits(dim), domain.positions(dim, given)
        outside |= (cells < low - ROUNDING) | (cells > high + ROUNDING)
        if dim == domain.longitude:
            outside |= (abs(given) > 360) & (domain.unwrapped(dim, given) != given)
    return outside


def _samples(table: Table, columns: Columns, numbers: Numbers) -> np.ndarray:
    if columns.sample is None:
        return np.zeros(len(table.cells), int)
    values = numbers[columns.sample]
    bad = ~((values % 1 == 0) & (values >= 0) & (values < MAX_SAMPLES))
    table.refuse(bad, columns.sample, "is not an index 0, 1, 2, …")
    return values.astype(int)


def _variables(
    table: Table, columns: Columns, measured: Measured, stated: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The name and the stated unit of each row's variable."""
    name = np.full(len(table.cells), measured.field, object)
    unit = np.full(len(name), stated[measured.value], object)
    if columns.variable is not None:
        text = table.cells[columns.variable]
        name = each_distinct(text, lambda x: x.map(lambda cell: name_and_unit(cell)[0]))
        own = each_distinct(text, lambda x: x.map(lambda cell: name_and_unit(cell)[1]))
        unit = np.where(own != "", own, unit)
    if columns.unit is not None:
        own = table.cells[columns.unit].to_numpy()
        unit = np.where(is_missing(own) & ~np.isin(own, ["m", "mm"]), unit, own)
    return name, unit


def _conversions(fields: np.ndarray, stated: np.ndarray, domain: Domain, source: str) -> np.ndarray:
    """The scale and the offset of each row, from its `stated` unit to that of its field."""
    found = np.tile([1.0, 0.0], (len(fields), 1))
    index, distinct = pd.factorize(stated)
    for number, field in enumerate(domain.fields):
        rows, ours = fields == number, domain.attrs(field).get("units")
        used = {i: distinct[i] for i in np.unique(index[rows]) if distinct[i]}
        for i, unit in used.items():
            convert = units.conversion(unit, ours or min(used.values()), f"{source}: {field}")
            if not ours and convert != units.Conversion():
                raise InputError(
                    f"{source}: {field} is in {' and '.join(used.values())}, and the training "
                    "data does not state its unit: give all values in that one"
                )
            found[rows & (index == i)] = convert.scale, convert.offset
    return found.T


def _errors(
    table: Table, measured: Measured, numbers: Numbers, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's error as a deviation, NaN if it states none, and whether it is unreadable."""
    if measured.error is None:
        return np.full(len(used), np.nan), np.zeros(len(used), bool)
    std = numbers[measured.error]
    unreadable = np.isnan(std) & ~is_missing(table.cells[measured.error])
    std = np.where(missing.is_code_for_error(std), np.nan, std)
    table.refuse(used & (std < 0), measured.error, "is negative")
    return np.sqrt(abs(std)) if measured.is_variance else std, unreadable


def _flagged(table: Table, measured: Measured, used: np.ndarray) -> np.ndarray:
    found = np.zeros(len(used), bool)
    for column in measured.flags:
        text, name = table.cells[column], table.header[column]
        bad = flags.bad_flags(text[used].unique(), name, f"{table.name}: the column {name}")
        found |= text.isin(bad).to_numpy()
    return found


def _fields(variable: np.ndarray, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """The field that each row names, or −1, and whether its level is needed to say which."""
    known = names.reportable(domain)
    number: dict = {name: i for i, name in enumerate(known)}
    named = each_distinct(
        variable, lambda x: [number.get(names.field_named(domain, n), -1) for n in x]
    )
    first = [domain.fields.index(domain.variables.get(name, [name])[0]) for name in known]
    return np.array([*first, -1])[named], named >= len(domain.fields)


def _levels(
    given: list[soundings.LevelColumn],
    field: np.ndarray,
    open_: np.ndarray,
    domain: Domain,
    source: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level, from the columns `given` where it is `open_`, and which are beyond all."""
    level = np.where(open_ | (field < 0), np.nan, own_levels(domain)[field])
    beyond = np.zeros(len(field), bool)
    for vertical in dict.fromkeys(domain.verticals.values()) if given else ():
        first = [domain.fields.index(domain.variables[name][0]) for name in vertical.variables]
        rows = open_ & np.isin(field, first)
        columns = [column._replace(values=column.values[rows]) for column in given]
        level[rows] = soundings.read_levels(columns, vertical, domain, source)
        beyond[rows] = soundings.beyond(level[rows], vertical)
    return level, beyond


def _values(
    table: Table,
    columns: Columns,
    measured: Measured,
    numbers: Numbers,
    stated: list[str],
    domain: Domain,
) -> dict[str, np.ndarray]:
    """The columns of `make_rows` that differ between the variables of one line."""
    variable, unit = _variables(table, columns, measured, stated)
    field, needs_level = _fields(variable, domain)
    raw = numbers[measured.value]
    absent = np.isnan(raw)
    absent[absent] = is_missing(table.cells[measured.value][absent])
    used, code = (field >= 0) & ~np.isnan(raw), missing.looks_like_code(raw)
    std, bad_error = _errors(table, measured, numbers, used & ~code)
    scale, offset = _conversions(np.where(used, field, -1), unit, domain, table.name)
    error_scale = scale
    if measured.error is not None and (error_unit := stated[measured.error]):
        error_unit = units.square_root(error_unit) if measured.is_variance else error_unit
        units_of_errors = np.full(len(raw), error_unit, object)
        error_scale = _conversions(np.where(used, field, -1), units_of_errors, domain, table.name)[
            0
        ]
    status = causes.first(
        {
            causes.UNKNOWN_VARIABLE: field < 0,
            causes.MISSING: absent,
            causes.FLAGGED: _flagged(table, measured, used),
            causes.UNREADABLE: np.isnan(raw) | bad_error,
        }
    )
    has_unit = np.array([bool(domain.attrs(each).get("units")) for each in domain.fields])
    with np.errstate(over="ignore"):
        value, std = raw * scale + offset, abs(std) * error_scale
    return {
        "field": field,
        "variable": variable,
        "value": value,
        "std": std,
        "code": code,
        "stated": (unit != "") & has_unit[field],
        "status": status,
        "needs_level": needs_level,
    }


def _check_one_level(table: Table, columns: Columns) -> None:
    """Refuses a station with several levels, for a system that has none."""
    place = [*columns.axes, *[columns.variable] * (columns.variable is not None)]
    for column in columns.levels:
        levels = table.cells.groupby(place)[column].transform("nunique")
        problem = "is one of several at this station, and the system has no levels: select one"
        table.refuse(levels.to_numpy() > 1, column, problem)


def _check_surface(table: Table, columns: Columns, rows: pd.DataFrame) -> None:
    """Refuses a profile of a variable that has no levels. One value for all of them is none."""
    flat = (rows["level"].isna() & (rows["status"] == "")).to_numpy()
    station = [rows[name][flat] for name in ("sample", "time", "field")]
    station += [table.cells[column].to_numpy()[flat] for column in columns.axes]
    for column in columns.levels if flat.any() else ():
        both = rows[["value"]].assign(level=table.cells[column].to_numpy())[flat]
        several = np.zeros(len(rows), bool)
        several[flat] = (both.groupby(station).transform("nunique") > 1).all(axis=1)
        problem = "is one of several for a variable that has no levels in the system: select one"
        table.refuse(several, column, problem)


def _rows(
    positions: np.ndarray,
    own: dict,
    given: list[soundings.LevelColumn],
    domain: Domain,
    source: str,
) -> pd.DataFrame:
    """`make_rows` of the columns `own`, with each upper-air report under its nearest level.

    One with no place among the levels stays under its variable's name.
    """
    needs_level = own.pop("needs_level")
    level, beyond = _levels(given, own["field"], needs_level, domain, source)
    unplaced = {causes.NO_POSITION: needs_level & np.isnan(level), causes.BEYOND_LEVELS: beyond}
    status = causes.first(unplaced)
    own["status"] = np.where(own["status"] == "", status, own["status"])
    own["field"] = domain.between_levels(own["field"], level)[0]
    rows = make_rows(domain, positions, level=level, **own)
    variables = np.array([domain.variable_of(field) for field in domain.fields], object)
    rows.loc[status != "", "variable"] = variables[own["field"][status != ""]]
    return rows


def read_stations(
    item: Path | pd.DataFrame, name: str, domain: Domain
) -> tuple[pd.DataFrame, bool]:
    """A row for each report, as `make_rows` gives them, and whether the table names samples."""
    table = parse_table(_text(item), name, lambda x: find_columns(x, domain, name, False).lacks)
    columns = find_columns(table.header, domain, name)
    table, stated = _header_units(table, columns)
    if table.cells.empty:
        raise InputError(f"{name} holds no observed value")
    if unused := [table.header[column] for column in columns.unused]:
        log.info("%s: these columns are not used: %s", name, ", ".join(unused))
    if not domain.levels:
        _check_one_level(table, columns)
    levels = columns.levels if domain.levels else ()
    numeric = [*columns.axes, *levels, columns.sample]
    numeric += [column for each in columns.measured for column in (each.value, each.error)]
    numeric += [columns.first_of_time] * _counts_time(columns, stated, domain)
    numbers = read_numbers(table, {column for column in numeric if column is not None})
    times = _times(table, columns, numbers, stated, domain)
    positions = _positions(table, columns, numbers, stated, domain)
    last = max(set(range(len(table.header))) - {*columns.unused, columns.station})
    placing = causes.first(
        {
            causes.UNREADABLE: np.isnan(times) | (table.lengths <= last),
            causes.NO_POSITION: np.isnan(positions).any(1),
            causes.OUTSIDE: _outside(positions, domain),
        }
    )
    shared = {"time": times, "sample": _samples(table, columns, numbers), "line": table.cells.index}
    shared["station"] = "" if columns.station is None else table.cells[columns.station].to_numpy()
    given = [
        soundings.LevelColumn(name_and_unit(table.header[x])[0], stated[x], numbers[x])
        for x in levels
    ]
    parts = []
    for measured in columns.measured:
        own = _values(table, columns, measured, numbers, stated, domain)
        own["status"] = np.where(own["status"] == "", placing, own["status"])
        parts.append(_rows(positions, shared | own, given, domain, name))
        if levels:
            _check_surface(table, columns, parts[-1])
    return pd.concat(parts, ignore_index=True), columns.sample is not None
