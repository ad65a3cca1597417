"""Opening NetCDF, Zarr and GRIB, and data sets in memory, with their values left unread."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from preview_da.clock import Clock, calendar_of
from preview_da.errors import InputError
from preview_da.io import missing, names
from preview_da.io.sources import Item

FORMAT_VERSION = 1
LIMITS = {"frames": 10**7, "samples": 10**6, "cells": 2**22}
GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb2")
ARRAY_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".zarr", *GRIB_SUFFIXES)
_OPENED: ContextVar[ExitStack | None] = ContextVar("opened", default=None)
# Under its default lock, xarray reuses any open handle of that path, even one of a file that has
# since been replaced. h5py has a lock of its own.
HDF5: dict[str, Any] = {"engine": "h5netcdf", "lock": False}


@contextmanager
def closing_files() -> Iterator[None]:
    """Closes what is opened inside, so that users can rewrite it. A later read reopens it."""
    with ExitStack() as stack:
        stack.callback(_OPENED.reset, _OPENED.set(stack))
        yield


def closed_later(data: xr.Dataset) -> xr.Dataset:
    """`data`, which the enclosing `closing_files` will close."""
    stack = _OPENED.get()
    return stack.enter_context(data) if stack else data


def first_bytes(path: Path) -> bytes:
    """The four bytes by which most formats are known."""
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error


def holds_arrays(path: Path) -> bool:
    """Whether `path` is for `open_file`, as opposed to a table."""
    if path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES:
        return True
    return first_bytes(path) in (b"\x89HDF", b"CDF\x01", b"CDF\x02", b"CDF\x05", b"GRIB")


def require(module: str, extra: str, path: Path) -> None:
    """Refuses a file whose format needs an extra that is not installed."""
    if find_spec(module) is None:
        raise InputError(f"{path} needs {module}: in the checkout, pip install '.[{extra}]'")


def _backend(path: Path) -> dict[str, Any]:
    if path.is_dir():
        return {"engine": "zarr"}
    start = first_bytes(path)
    if start == b"GRIB" or path.suffix.lower() in GRIB_SUFFIXES:
        require("cfgrib", "grib", path)
        return {"engine": "cfgrib", "indexpath": "", "errors": "raise"}
    if start == b"CDF\x05":
        require("netCDF4", "netcdf4", path)
        return {"engine": "netcdf4"}
    return HDF5 | {"phony_dims": "sort"} if h5py.is_hdf5(path) else {"engine": "scipy"}


def check_size(sizes: Mapping[Any, int], source: Path | str) -> None:
    """Refuses a variable by the sizes that it declares, before any value is read."""
    parts = dict.fromkeys(LIMITS, 1)
    kinds = dict.fromkeys(names.TIME, "frames")
    kinds |= dict.fromkeys((*names.TRAJECTORY, *names.MEMBER), "samples")
    for dim, size in sizes.items():
        parts[kinds.get(str(dim).lower(), "cells")] *= size
    for part, size in parts.items():
        if size > LIMITS[part]:
            raise InputError(
                f"{source} declares {size:,} {part}, and the limit is {LIMITS[part]:,}"
            )


def _months_decoded(variable: xr.Variable) -> xr.Variable:
    """Dates for `months since …`, which xarray reads only if all months are equally long."""
    attrs = dict(variable.attrs)
    start = {"units": attrs.pop("units").replace("months", "days", 1)}
    calendar = str(attrs.pop("calendar", "standard"))
    start["calendar"] = "360_day" if calendar == "360" else calendar
    origin = xr.decode_cf(xr.Dataset({"origin": ((), 0, start)})).origin.values
    clock = Clock(calendar_of(origin), (0.0, 0.0))
    return xr.Variable(variable.dims, clock.times(clock.numbers(origin) + variable.values), attrs)


def _decoded(data: xr.Dataset, source: str) -> xr.Dataset:
    if "preview_da" in data.attrs and data.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{source} was written by a newer preview_da: upgrade to read it")
    for name, variable in data.variables.items():
        check_size(variable.sizes, source)
        for key in variable.attrs.keys() & {"scale_factor", "add_offset"}:
            packing = np.ravel(variable.attrs[key])
            if (
                packing.dtype.kind not in "fiu"
                or packing.size != 1
                or variable.dtype.kind not in "fiu"
            ):
                raise InputError(f"{source}: the {key} of {name} must be one number, for numbers")
        if name in data.dims and variable.dims != (name,) and variable.dtype.kind != "S":
            raise InputError(f"{source}: the coordinate {name} must lie along that dimension alone")
    try:
        monthly = {
            name: _months_decoded(variable)
            for name, variable in data.variables.items()
            if str(variable.attrs.get("units", "")).startswith("months since")
        }
        return xr.decode_cf(data.assign(monthly) if monthly else data, decode_timedelta=False)
    except Exception as error:  # Attributes of the wrong type fail in many ways.
        raise InputError(f"{source} breaks the CF conventions: {error}") from error


def open_file(path: Path) -> xr.Dataset:
    """A NetCDF file, a GRIB file or a Zarr folder. Values are read only when they are used."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    backend = _backend(path)
    try:
        data = xr.open_dataset(
            path, decode_cf=False, cache=False, create_default_indexes=False, **backend
        )
    except Exception as error:  # Each backend has errors of its own for a damaged file.
        if backend["engine"] == "cfgrib":
            raise InputError(
                f"{path} is not GRIB of one grid and type of level: {error}"
            ) from error
        raise InputError(f"{path} is not a readable NetCDF file or Zarr folder") from error
    return _decoded(closed_later(data), str(path))


def open_item(item: Item, source: str) -> xr.Dataset:
    """A file or a data set, in which all that NetCDF calls missing is NaN."""
    if isinstance(item, Path):
        data = open_file(item)
    elif isinstance(item, xr.Dataset):
        data = _decoded(item.copy(), source)
    else:
        raise InputError(f"{source} must be a Dataset or a file of arrays, not a DataFrame")
    numeric = {name: each.variable for name, each in data.items() if each.dtype.kind in "fiu"}
    data = data.assign({name: missing.masked(each, source) for name, each in numeric.items()})
    spans = {name: each for name, each in data.coords.items() if each.dtype.kind == "m"}
    for name, span in spans.items():
        seconds = span.values / np.timedelta64(1, "s")
        data.coords[name] = span.dims, seconds, span.attrs | {"units": "s"}
    return data
