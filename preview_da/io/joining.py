"""Many files as one data set: along samples, along time, and by their variables."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from preview_da.clock import calendar_of
from preview_da.errors import InputError
from preview_da.io import cf, formats, hdf5, lazy, names, units
from preview_da.io.sources import Item, name_of


def _groups(parts: list[xr.Dataset], key: Callable[[xr.Dataset], Hashable]) -> list[list]:
    groups: dict[Hashable, list] = {}
    for part in parts:
        groups.setdefault(key(part), []).append(part)
    return list(groups.values())


def _times(data: xr.Dataset) -> tuple:
    return tuple(np.ravel(data["time"].values)) if "time" in {*data.dims, *data.coords} else ()


def _check_alike(parts: Sequence[xr.Dataset], along: str | None, source: str) -> None:
    first = parts[0]
    for part in parts[1:]:
        for dim in {*first.dims, *part.dims} - {along}:
            if dim not in first.dims or dim not in part.dims:
                continue
            ours, theirs = first[dim].values, part[dim].values
            same = ours.shape == theirs.shape and (
                np.allclose(ours, theirs, rtol=1e-6, atol=0)
                if ours.dtype.kind == theirs.dtype.kind == "f"
                else np.array_equal(ours, theirs)
            )
            if not same:
                raise InputError(f"{source}: the files cannot be joined, since their {dim} differs")


def _in_unit_of(first: xr.DataArray, other: xr.DataArray, source: str) -> xr.Variable:
    theirs, ours = other.attrs.get("units"), first.attrs.get("units")
    convert = units.conversion(theirs, ours, f"{source}: {first.name}")
    return other.variable if convert == units.Conversion() else lazy.mapped(other.variable, convert)


def _along(parts: list[xr.Dataset], dim: str, source: str) -> xr.Dataset:
    first = parts[0]
    if len(parts) == 1:
        return first
    _check_alike(parts, dim, source)
    joined = {}
    for name, variable in first.items():
        if "time" in variable.dims or ("time" not in first.dims and variable.ndim):
            if len({frozenset(part[name].dims) - {dim} for part in parts}) > 1:
                raise InputError(f"{source}: {name} has other dimensions in some of the files")
            pieces = [_in_unit_of(variable, part[name], source) for part in parts]
            joined[name] = lazy.concatenated(pieces, dim)
    data = first.drop_vars([*joined, dim], errors="ignore").drop_dims(dim, errors="ignore")
    data = data.assign(joined)
    if all(dim in part.coords for part in parts):
        pieces = [_in_unit_of(first[dim], part[dim], source) for part in parts]
        labels = np.concatenate([np.ravel(piece.values) for piece in pieces])
        if dim == "time" or len(set(labels)) == len(labels):
            data = data.assign_coords({dim: (dim, labels, first[dim].attrs)})
    return data


def _changing(data: xr.Dataset) -> frozenset:
    timed = [name for name in data if "time" in data[name].dims or "time" not in data.dims]
    return frozenset(timed)


def _joined(parts: list[xr.Dataset], source: str) -> xr.Dataset:
    if len({calendar_of(part["time"].values) for part in parts if "time" in part.coords}) > 1:
        raise InputError(f"{source}: the files have different calendars")
    present = [*parts[0].dims, *parts[0].coords]
    sample = names.find(present, (*names.TRAJECTORY, *names.MEMBER), source) or "sample"
    wholes = []
    for same_variables in _groups(parts, _changing):
        periods = [_along(group, sample, source) for group in _groups(same_variables, _times)]
        if len(periods) > 1 and not all("time" in period.coords for period in periods):
            raise InputError(f"{source}: files without a time coordinate must be equally long")
        wholes.append(
            _along(sorted(periods, key=lambda period: _times(period)[:1]), "time", source)
        )
    _check_alike(wholes, None, source)
    data = wholes[0]
    for whole in wholes[1:]:
        if twice := _changing(data) & _changing(whole) - cf.companions(data):
            raise InputError(
                f"{source}: the files with {min(twice)} differ in their other variables"
            )
        new = {name: whole.variables[name] for name in whole.coords if name not in data.coords}
        data = data.assign({name: whole.variables[name] for name in whole}).assign_coords(new)
    data.encoding = parts[0].encoding
    return data


def open_joined(items: Sequence[Item], in_memory: str, fields: Sequence[str] = ()) -> xr.Dataset:
    """All of `items` as one lazily read data set, whose time is named as `with_valid_time` does."""
    parts = []
    for item in items:
        source = name_of([item], in_memory)
        layout = hdf5.open_layout(item) if isinstance(item, Path) else None
        data = formats.open_item(item, source) if layout is None else layout
        parts.append(cf.with_valid_time(data, source, fields))
    return parts[0] if len(parts) == 1 else _joined(parts, name_of(items, in_memory))
