"""Reading states from NetCDF: one variable a field, with dimensions found by name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.systems.base import Domain, System

FORMAT_VERSION = 1
TOLERANCE = 0.01  # Of a cell or a frame: how far a coordinate may be from the grid.
ERROR_SUFFIX = "_noise_std"
EPOCH = np.datetime64("2000-01-01", "ns")
LIMITS = {"frames": 10**7, "samples": 10**6, "cells": 2**22}
ROLES = {
    "time": ("time", "t", "date", "valid_time", "datetime"),
    "sample": ("sample", "trajectory", "member", "run", "realization", "number", "batch", "image"),
    "x": ("x", "lon", "longitude", "rlon", "easting"),
    "y": ("y", "lat", "latitude", "rlat", "northing"),
}


def open_file(path: Path) -> xr.Dataset:
    """A NetCDF file or a Zarr folder. Values are read only when they are used."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    try:
        engine = "zarr" if path.is_dir() else None
        data = xr.open_dataset(
            path, engine=engine, decode_timedelta=False, cache=False, create_default_indexes=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable NetCDF file or Zarr folder") from error
    check_version(data, path)
    for variable in data.variables.values():
        check_size(variable.sizes, path)
    return data.assign_coords(
        {dim: data[dim].compute().variable for dim in data.dims if dim in data.coords}
    )


def check_size(sizes: Mapping[Any, int], path: Path) -> None:
    """Refuses a variable by the sizes that it declares, before any value is read."""
    parts = dict.fromkeys(LIMITS, 1)
    for dim, size in sizes.items():
        name = str(dim).lower()
        part = (
            "frames" if name in ROLES["time"] else "samples" if name in ROLES["sample"] else "cells"
        )
        parts[part] *= size
    for part, size in parts.items():
        if size > LIMITS[part]:
            raise InputError(f"{path} declares {size:,} {part}, and the limit is {LIMITS[part]:,}")


def check_version(data: xr.Dataset, path: Path) -> None:
    if "preview_da" in data.attrs and data.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer preview_da: upgrade to read it")


def match_names(
    present: Iterable, domain: Domain, others: Iterable[str], path: Path
) -> dict[str, str]:
    """For the axes and `others`, the name that each has among `present`, in any letter case."""
    present, names = [str(name) for name in present], {}
    aliases = dict(zip(domain.dims, "xy", strict=False))
    for name in (*domain.dims, *others):
        matches = [p for p in present if p.lower() == name.lower()]
        matches = matches or [p for p in present if p.lower() == aliases.get(name)]
        if name not in matches and len(matches) > 1:
            raise InputError(f"{path}: {name!r} could be any of {sorted(matches)}")
        if matches:
            names[name] = name if name in matches else matches[0]
    return names


def to_numbers(times: np.ndarray, dates: bool, path: Path) -> np.ndarray:
    """Times as floats. Dates become seconds since `EPOCH`."""
    if dates and times.dtype.kind == "M":
        times = (times - EPOCH) / np.timedelta64(1, "s")
    elif dates or times.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: time must hold {'dates' if dates else 'numbers'}, as the system's does"
        )
    if not np.isfinite(times).all():
        raise InputError(f"{path}: time has missing values")
    return times.astype("float64")


def from_numbers(times: np.ndarray, dates: bool) -> np.ndarray:
    return EPOCH + np.rint(times * 1e3).astype("timedelta64[ms]") if dates else times


def _unit(text: str) -> str:
    """One spelling for m/s, m s-1 and m s**-1."""
    top, *bottom = "".join(c for c in text if c not in " *^.").split("/")
    return top + "".join(f"{unit}-1" for unit in bottom)


def standardise(data: xr.Dataset, domain: Domain, path: Path, partial: bool = False) -> xr.Dataset:
    """The fields under `domain`'s names, with times as numbers and coordinates ascending.

    With `partial`, some fields may be absent. `encoding` keeps the file's own `names`, and which
    axes were `descending`.
    """
    errors = [field + ERROR_SUFFIX for field in domain.fields]
    others = *domain.fields, *errors, "time", "sample", "member"
    names = match_names({*data.variables, *data.dims}, domain, others, path)
    fields = [field for field in domain.fields if field in names]
    if not fields or not (partial or len(fields) == len(domain.fields)):
        raise InputError(f"{path} needs the variables {domain.fields}, but has {tuple(data)}")
    data = data.rename({theirs: ours for ours, theirs in names.items()})
    data = data[fields + [name for name in errors if name in names and partial]]
    data = data if "time" in data.dims else data.expand_dims("time")
    if data.sizes.get("member", 1) > 1:
        raise InputError(f"{path} holds several members: select one")
    data = data.squeeze("member", drop=True) if "member" in data.dims else data

    for field in fields:
        if set(data[field].dims) - {"sample"} != {"time", *domain.dims}:
            raise InputError(
                f"{path}: {field} has dimensions {data[field].dims}, but needs time, "
                f"{', '.join(domain.dims)}, and optionally sample"
            )
        if not data[field].size:
            raise InputError(f"{path}: {field} is empty")
        theirs = str(data[field].attrs.get("units", ""))
        ours = domain.units[domain.fields.index(field)] if domain.units else ""
        if theirs and ours and _unit(theirs) != _unit(ours):
            raise InputError(f"{path}: {field} is in {theirs}, but the system's is in {ours}")
    if "time" in data.coords:
        numbers = to_numbers(data.time.values, domain.dates, path)
        data = data.assign_coords(time=("time", numbers, data.time.attrs))
    axes = [dim for dim in ("time", *domain.dims) if dim in data.coords]
    for dim in axes:
        if data[dim].dtype.kind not in "fiu" or not np.isfinite(data[dim]).all():
            raise InputError(f"{path}: {dim} must hold finite numbers")
    descending = [dim for dim in domain.dims if data[dim][0] > data[dim][-1]]
    for dim in axes:
        if dim in descending and data.indexes[dim].is_monotonic_decreasing:
            data = data.isel({dim: slice(None, None, -1)})
        elif not data.indexes[dim].is_monotonic_increasing:
            data = data.sortby(dim)
    data.encoding = {"names": names, "descending": descending}
    return data


def stack_fields(data: xr.Dataset, domain: Domain) -> np.ndarray:
    """`[time, *grid, field]` of one sample, with NaN for a field that `data` lacks."""
    shape = [data.sizes[dim] for dim in ("time", *domain.dims)]
    stacked = np.full((*shape, len(domain.fields)), np.nan, "float32")
    for i, field in enumerate(domain.fields):
        if field in data:
            stacked[..., i] = data[field].compute().transpose("time", *domain.dims)
    return stacked


def each_sample(data: xr.Dataset) -> list[xr.Dataset]:
    samples = range(data.sizes.get("sample", 1))
    return [data.isel(sample=i, missing_dims="ignore") for i in samples]


def describe_axis(values: np.ndarray) -> str:
    return f"{len(values)} points from {values[0]:.4g} to {values[-1]:.4g}"


def open_states(path: Path, domain: Domain) -> xr.Dataset:
    """States on `domain`'s grid."""
    data = standardise(open_file(path), domain, path)
    for (dim, expected), spacing in zip(domain.coords.items(), domain.spacing, strict=True):
        found = data[dim].values
        if len(found) != len(expected) or (
            dim in data.coords and abs(found - expected).max() > TOLERANCE * spacing
        ):
            raise InputError(
                f"{path} is on the wrong grid: {dim} has {describe_axis(found)}, "
                f"but the system has {describe_axis(expected)}"
            )
    return data


def read_first_frame(
    path: Path, system: System, coarsen: int = 1
) -> tuple[np.ndarray, float, xr.Dataset]:
    """The states `[sample, *grid, field]` of a file with one frame, their time, and the file.

    Cells where a field does not exist come back as they are in the file. A file of means over
    blocks of `coarsen` cells is spread over those cells.
    """
    domain = system.domain
    if (
        coarsen > 1
        and standardise(open_file(path), domain, path).sizes[domain.dims[0]] < domain.shape[0]
    ):
        data = open_states(path, domain.coarsened(coarsen))
        cells = {dim: np.arange(len(x)) // coarsen for dim, x in domain.coords.items()}
        data, encoding = data.isel(cells).assign_coords(domain.coords), data.encoding
        data.encoding = encoding
    else:
        data = open_states(path, domain)
    if data.sizes["time"] > 1:
        raise InputError(f"{path} holds {data.sizes['time']} frames: an initial state is one")
    if system.domain.dates and "time" not in data.coords:
        raise InputError(f"{path} has no time coordinate")
    first = np.concatenate([stack_fields(sample, system.domain) for sample in each_sample(data)])
    if not (np.isfinite(first) | (False if system.valid is None else ~system.valid)).all():
        raise InputError(f"{path} has missing or infinite values")
    return first, float(data.time[0]), data
