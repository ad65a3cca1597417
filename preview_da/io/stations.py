"""Station tables, long or wide, as rows of reports in the system's units."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from preview_da.errors import InputError
from preview_da.io import causes, dates, flags, formats, missing, names, units
from preview_da.io.columns import Columns, Measured, find_columns, name_and_unit
from preview_da.io.numerals import read_numbers
from preview_da.io.rows import MAX_SAMPLES, make_rows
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
HALF_CELL = 0.501  # How far beyond the outermost centres a station may lie.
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


def _positions(
    table: Table, columns: Columns, numbers: Numbers, stated: list[str], domain: Domain
) -> np.ndarray:
    """`[row, axis]`, with NaN for a missing code that lies outside the domain."""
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
    for axis, (dim, cells) in enumerate(domain.coords.items()):
        spacing, values = domain.spacing[axis], domain.unwrapped(dim, positions[:, axis])
        high = cells[-1] + (HALF_CELL + domain.periodic[axis] / 2) * spacing
        outside |= (values < cells[0] - HALF_CELL * spacing) | (values > high)
        if dim == domain.longitude:
            outside |= (abs(positions[:, axis]) > 360) & (values != positions[:, axis])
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
    number: dict = {field: i for i, field in enumerate(domain.fields)}
    field = each_distinct(
        variable, lambda x: [number.get(names.field_named(domain, n), -1) for n in x]
    )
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
    }


def _check_levels(table: Table, columns: Columns) -> None:
    if columns.level is not None:
        place = [*columns.axes, *[columns.variable] * (columns.variable is not None)]
        levels = table.cells.groupby(place)[columns.level].transform("nunique")
        problem = "is one of several at this station: levels are not supported, so select one"
        table.refuse(levels.to_numpy() > 1, columns.level, problem)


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
    _check_levels(table, columns)
    numeric = [*columns.axes, columns.sample]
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
    parts = []
    for measured in columns.measured:
        own = _values(table, columns, measured, numbers, stated, domain)
        own["status"] = np.where(own["status"] == "", placing, own["status"])
        parts.append(make_rows(domain, positions, **shared, **own))
    return pd.concat(parts, ignore_index=True), columns.sample is not None
