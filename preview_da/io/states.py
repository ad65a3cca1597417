"""Reading states on a system's grid: one variable a field, with dimensions found by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import cf, given, lazy, missing
from preview_da.io.alignment import (
    TOLERANCE,
    align,
    check_grid,
    conversion_of,
    each_along,
    find_fields,
    stack_fields,
)
from preview_da.io.formats import open_file
from preview_da.io.joining import open_joined
from preview_da.io.labels import Labels
from preview_da.io.sources import Item, Source, items_of, name_of, paths_of
from preview_da.io.units import Conversion
from preview_da.systems.base import Domain, System

__all__ = ["Labels", "Source", "States", "open_file", "open_states", "read_forcings", "read_states"]
IN_MEMORY = "the state"
FORCINGS = "the data set of forcings"
MONTH_TOLERANCE = 0.1  # Of a frame. Monthly means are dated on days that differ.


@dataclass(frozen=True, eq=False)
class States:
    """`x[sample, member, frame, *grid, field]` in the domain's units, with NaN on land.

    `times` are in the numbers of the domain's clock, and messages call the input `name`.
    """

    x: np.ndarray
    times: np.ndarray
    labels: Labels
    name: str
    paths: tuple[Path, ...]


def _aligned(items: list[Item], domain: Domain) -> tuple[xr.Dataset, Labels]:
    source, wanted = name_of(items, IN_MEMORY), tuple(domain.variables)
    data = open_joined(items, IN_MEMORY, wanted)
    variables = find_fields(data, domain, source)
    if set(wanted) - set(map(domain.variable_of, variables)):
        raise InputError(f"{source} needs the variables {wanted}, but has {tuple(data)}")
    for ours, name in variables.items():
        cf.check_time_method(data[name], ours, domain, source, allowed=["mean"])
    data, labels = align(data, domain, variables, source)
    if lacking := [field for field in domain.fields if field not in data]:
        raise InputError(f"{source} needs all levels, but lacks {', '.join(lacking)}")
    return data, labels


def _same_time(domain: Domain) -> float:
    """How far apart two numbers of the clock may be, and still mean one frame."""
    return domain.interval * (MONTH_TOLERANCE if domain.month_anchor else TOLERANCE)


def open_states(source: Source, domain: Domain) -> xr.Dataset:
    """States on `domain`'s grid, one variable a field and in its units, read only when used."""
    items = items_of(source)
    name = name_of(items, IN_MEMORY)
    data, _ = _aligned(items, domain)
    check_grid(data, domain, name)
    for field in domain.fields:
        if (convert := conversion_of(data[field], field, domain, name)) != Conversion():
            data[field] = lazy.mapped(data.variables[field], convert)
    return data


def _values(data: xr.Dataset, domain: Domain, source: str) -> np.ndarray:
    """`[sample, member, frame, *grid, field]` in the domain's units, with NaN for codes."""
    sizes = [data.sizes.get(dim, 1) for dim in ("sample", "member", "time", *domain.dims)]
    x = np.empty((*sizes, len(domain.fields)), "float32")
    for i, sample in enumerate(each_along(data, "sample")):
        for j, member in enumerate(each_along(sample, "member")):
            x[i, j] = stack_fields(member, domain)
    for i, field in enumerate(domain.fields):
        values = missing.without_codes(x[..., i], *missing.believable_range(x[:, 0, -1, ..., i]))
        x[..., i] = conversion_of(data[field], field, domain, source)(values)
    return x


def _last_frames(data: xr.Dataset, domain: Domain) -> xr.Dataset:
    """The last frame, and the one before it if that is one interval earlier."""
    follows = abs(np.diff(data["time"].values[-2:]) - domain.interval) <= _same_time(domain)
    return data.isel(time=slice(-1 - int(follows.any()), None))


def read_states(
    source: Source, system: System, coarsen: int = 1, frames: Literal["one", "last", "all"] = "one"
) -> States:
    """The `one` frame of one member that an initial state is, the `last` frames, or `all`.

    The `last` are two if the one before the last is whole and one interval earlier, and else one.
    Only with `all` may values be missing off land. A file of means over blocks of `coarsen` cells
    is spread over those cells.
    """
    domain, items = system.domain, items_of(source)
    name = name_of(items, IN_MEMORY)
    data, labels = _aligned(items, domain)
    coarse = coarsen > 1 and data.sizes[domain.dims[0]] < domain.shape[0]
    check_grid(data, domain.coarsened(coarsen) if coarse else domain, name)
    if frames == "one" and data.sizes.get("member", 1) > 1:
        raise InputError(f"{name} holds several members: select one")
    if frames == "one" and data.sizes["time"] > 1:
        raise InputError(f"{name} holds {data.sizes['time']} frames: an initial state is one")
    if "time" not in data.coords:
        if domain.dates:
            raise InputError(f"{name} has no time coordinate")
        data = data.assign_coords(time=domain.interval * np.arange(data.sizes["time"]))
    data = _last_frames(data, domain) if frames == "last" else data
    x, times = _values(data, domain, name), data["time"].values.astype("float64")
    for axis, size in enumerate(domain.shape if coarse else (), 3):
        x = x.take(np.minimum(np.arange(size) // coarsen, x.shape[axis] - 1), axis)
    land = np.zeros((), bool) if system.valid is None else ~system.valid
    if frames == "last" and not (np.isfinite(x[:, :, 0]) | land).all():
        x, times = x[:, :, -1:], times[-1:]
    if frames != "all" and not (np.isfinite(x) | land).all():
        raise InputError(
            f"{name} has missing or infinite values, where missing includes fill values, codes "
            "such as -9999 and values outside valid_range"
        )
    np.copyto(x, np.nan, where=land)
    return States(x, times, labels, name, paths_of(items))


def _frames_at(data: xr.Dataset, times: np.ndarray, domain: Domain, source: str) -> xr.Dataset:
    """The frames of one forcing at `times`."""
    known = data["time"].values
    index = np.searchsorted(known, times - _same_time(domain)).clip(max=len(known) - 1)
    if (lacking := abs(known[index] - times) > _same_time(domain)).any():
        time = domain.clock.times(times[lacking])[0]
        raise InputError(f"{source} lacks the forcing {next(iter(data))} at {time}")
    return data.isel(time=index).assign_coords(time=times)


def read_forcings(source: Source, system: System, times: Any) -> np.ndarray:
    """`[time, *grid, forcing]` in the record's units, at `times` in the numbers of its clock."""
    domain, times = system.domain, np.atleast_1d(np.asarray(times, "float64"))
    if not domain.forcings or not len(times):
        return np.zeros((len(times), *domain.shape, len(domain.forcings)), "float32")
    items = items_of(source)
    name = name_of(items, FORCINGS)
    data, found = open_joined(items, FORCINGS, domain.forcings), {}
    for forcing in domain.forcings:
        one = given.open_forcing(data, forcing, domain, name)
        if "time" not in one.coords:
            raise InputError(f"{name} has no time coordinate")
        if several := [dim for dim in ("sample", "member") if dim in one.dims]:
            raise InputError(f"{name} holds {forcing} for several {several[0]}s: select one")
        found[forcing] = _frames_at(one, times, domain, name).variables[forcing]
    return given.stack_forcings(xr.Dataset(found, {"time": times}), domain, name)
