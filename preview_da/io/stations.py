"""Station tables: CSV with columns time, x, y, variable, value, and optionally std and sample."""

import csv
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.states import match_names, to_numbers
from preview_da.observations.stations import at_stations
from preview_da.observations.streams import Observations, Stream
from preview_da.systems.base import Domain, System

MAX_REPORTS = 10_000  # In one frame.
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?"}
SEPARATORS = ",;\t| "


def _table(path: Path, domain: Domain) -> pd.DataFrame:
    """The text below the header, indexed by line number, with the system's column names."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    needed = ["time", *domain.dims, "variable", "value"]
    for above, line in enumerate(lines):
        words = re.findall(r"\w+", line)
        if set(needed) <= set(match_names(set(words), domain, needed, path)):
            separator = max(SEPARATORS[:-1], key=line.count)
            separator = separator if separator in line else " "
            rows = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
            header = [cell.strip() for cell in next(rows)]
            names = match_names(header, domain, [*needed, "std", "sample"], path)
            if set(needed) <= set(names):
                break
    else:
        raise InputError(f"{path} has no header with the columns {', '.join(needed)}")

    records, width = {}, max(i for i, name in enumerate(header) if name) + 1
    for row in rows:
        cells, number = [cell.strip() for cell in row], above + rows.line_num
        if any(cells[width:]):
            raise InputError(f"{path}, line {number}: there are more cells than columns")
        comment = cells[:1] and re.match(r"#(\s|$)", cells[0])  # Not an error such as #REF!.
        if any(cells) and not comment and cells != header:
            records[number] = (cells + [""] * width)[:width]
    table = pd.DataFrame.from_dict(records, "index", columns=range(width), dtype=object)
    table = pd.DataFrame({ours: table[header.index(theirs)] for ours, theirs in names.items()})
    table.attrs["decimal_comma"] = separator != ","
    return table


def _refuse(bad: pd.Series, column: pd.Series, problem: str, path: Path) -> None:
    if bad.any():
        line = bad.idxmax()
        raise InputError(f"{path}, line {line}: {column.name} {str(column[line])!r} {problem}")


def _numbers(column: pd.Series, decimal_comma: bool, path: Path) -> pd.Series:
    text = column.str.replace("\N{MINUS SIGN}", "-")
    numbers = pd.to_numeric(text.str.replace(",", ".") if decimal_comma else text, errors="coerce")
    _refuse(~np.isfinite(numbers), column, "is not a number", path)
    return numbers.astype("float64")


def _dates(column: pd.Series, path: Path) -> np.ndarray:
    year_first = column.str.match(r"\d{4}")
    _refuse(~year_first & ~column.str.contains("[A-Za-z]{3}"), column, "needs the year first", path)
    dates = pd.to_datetime(column, format="mixed", utc=True, errors="coerce")
    _refuse(dates.isna(), column, "is not a date such as 2024-01-31T06:00", path)
    return to_numbers(dates.dt.tz_localize(None).to_numpy(), True, path)


def _tidy(table: pd.DataFrame) -> xr.Dataset:
    """In one order whatever the file's, and with a repeated report counted once."""
    table = table.drop_duplicates().sort_values(list(table.columns), ignore_index=True)
    return xr.Dataset({name: ("report", np.array(list(table[name]))) for name in table})


def read(path: Path, domain: Domain) -> xr.Dataset:
    """One entry along `report` for each row that has a value."""
    text = _table(path, domain)
    text = text[~text["value"].str.lower().isin(MISSING)]
    if text.empty:
        raise InputError(f"{path} holds no observed value")
    numbers = partial(_numbers, decimal_comma=text.attrs["decimal_comma"], path=path)
    table = pd.DataFrame(index=text.index)
    table["time"] = _dates(text["time"], path) if domain.dates else numbers(text["time"])
    for (dim, cells), spacing in zip(domain.coords.items(), domain.spacing, strict=True):
        table[dim] = numbers(text[dim])
        wraps = domain.periodic[domain.dims.index(dim)]
        low, high = cells[0] - 0.501 * spacing, cells[-1] + (0.501 + wraps / 2) * spacing
        problem = f"is outside the domain, which runs from {cells[0]:g} to {cells[-1]:g}"
        _refuse(~table[dim].between(low, high), text[dim], problem, path)
    names = match_names(text["variable"].unique(), domain, domain.fields, path)
    fields = {field.lower(): i for i, field in enumerate(domain.fields)}
    fields |= {names[field]: i for i, field in enumerate(domain.fields) if field in names}
    table["field"] = text["variable"].map(
        lambda name: fields.get(name, fields.get(name.lower(), -1))
    )
    _refuse(table["field"] < 0, text["variable"], f"is not one of {domain.fields}", path)
    table["value"] = numbers(text["value"])
    table["std"] = numbers(text["std"]) if "std" in text else 0.0
    if "std" in text:
        _refuse(table["std"] < 0, text["std"], "is negative", path)
    if "sample" in text:
        table["trajectory"] = numbers(text["sample"])
        bad = (table["trajectory"] % 1 > 0) | ~table["trajectory"].between(0, 10_000)
        _refuse(bad, text["sample"], "is not an index 0, 1, 2, …", path)
    return _tidy(table)


def merge(earlier: xr.Dataset, later: xr.Dataset, domain: Domain, path: Path) -> xr.Dataset:
    if set(earlier) != set(later):
        raise InputError(f"{path}: the column sample must be in every table of a run, or in none")
    return _tidy(pd.concat([earlier.to_dataframe()[list(later)], later.to_dataframe()]))


def streams(
    data: xr.Dataset, rows: np.ndarray, frames: int, system: System, path: Path
) -> list[Stream]:
    """`rows[i]` is the row of the stream to which report `i` belongs."""
    domain, table = system.domain, data.to_dataframe().assign(row=rows)
    table["trajectory"] = table.get("trajectory", 0)
    table["slot"] = table.groupby(["trajectory", "row"]).cumcount()
    slots = int(table["slot"].max()) + 1
    if slots > MAX_REPORTS:
        raise InputError(f"{path} has {slots} reports in one frame, and the limit is {MAX_REPORTS}")

    def window(sample: pd.DataFrame, start: int, stop: int) -> Observations:
        part = sample.iloc[slice(*sample["row"].searchsorted([start, stop]))]

        def spread(columns: str | list[str], fill: float) -> np.ndarray:
            values = part[columns].to_numpy()
            dense = np.full((stop - start, slots, *values.shape[1:]), fill, values.dtype)
            dense[part["row"] - start, part["slot"]] = values
            return dense

        points, fields = spread(list(domain.dims), 0), spread("field", 0)
        return at_stations(system, points, fields, spread("value", np.nan), spread("std", 0))

    samples = range(int(table["trajectory"].max()) + 1)
    return [Stream(frames, partial(window, table[table["trajectory"] == i])) for i in samples]
