"""Station tables: CSV with columns time, x, y, variable, value, and optionally std and sample."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.states import match_names, to_numbers
from preview_da.io.tables import MISSING, numbers, read_table, refuse
from preview_da.observations.stations import at_stations
from preview_da.observations.streams import Observations, Stream
from preview_da.systems.base import Domain, System

MAX_REPORTS = 10_000  # In one frame.


def _dates(column: pd.Series, path: Path) -> np.ndarray:
    year_first = column.str.match(r"\d{4}")
    refuse(~year_first & ~column.str.contains("[A-Za-z]{3}"), column, "needs the year first", path)
    dates = pd.to_datetime(column, format="mixed", utc=True, errors="coerce")
    refuse(dates.isna(), column, "is not a date such as 2024-01-31T06:00", path)
    return to_numbers(dates.dt.tz_localize(None).to_numpy(), True, path)


def _tidy(table: pd.DataFrame) -> xr.Dataset:
    """In one order whatever the file's, and with a repeated report counted once."""
    table = table.drop_duplicates().sort_values(list(table.columns), ignore_index=True)
    return xr.Dataset({name: ("report", np.array(list(table[name]))) for name in table})


def read(path: Path, domain: Domain) -> xr.Dataset:
    """One entry along `report` for each row that has a value."""
    needed = ["time", *domain.dims, "variable", "value"]
    known = [*needed, "std", "sample"]
    text = read_table(path, needed, lambda cells: match_names(cells, domain, known, path))
    text = text[~text["value"].str.lower().isin(MISSING)]
    if text.empty:
        raise InputError(f"{path} holds no observed value")
    table = pd.DataFrame(index=text.index)
    table["time"] = _dates(text["time"], path) if domain.dates else numbers(text, "time", path)
    for (dim, cells), spacing in zip(domain.coords.items(), domain.spacing, strict=True):
        table[dim] = numbers(text, dim, path)
        wraps = domain.periodic[domain.dims.index(dim)]
        low, high = cells[0] - 0.501 * spacing, cells[-1] + (0.501 + wraps / 2) * spacing
        problem = f"is outside the domain, which runs from {cells[0]:g} to {cells[-1]:g}"
        refuse(~table[dim].between(low, high), text[dim], problem, path)
    names = match_names(text["variable"].unique(), domain, domain.fields, path)
    fields = {field.lower(): i for i, field in enumerate(domain.fields)}
    fields |= {names[field]: i for i, field in enumerate(domain.fields) if field in names}
    table["field"] = text["variable"].map(
        lambda name: fields.get(name, fields.get(name.lower(), -1))
    )
    refuse(table["field"] < 0, text["variable"], f"is not one of {domain.fields}", path)
    table["value"] = numbers(text, "value", path)
    table["std"] = numbers(text, "std", path) if "std" in text else 0.0
    if "std" in text:
        refuse(table["std"] < 0, text["std"], "is negative", path)
    if "sample" in text:
        table["trajectory"] = numbers(text, "sample", path)
        bad = (table["trajectory"] % 1 > 0) | ~table["trajectory"].between(0, 10_000)
        refuse(bad, text["sample"], "is not an index 0, 1, 2, …", path)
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
