"""Reading states on a system's grid: one variable a field, with dimensions found by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import cf, lazy, missing
from preview_da.io.alignment import (
    TOLERANCE,
    align,
    conversion_of,
    describe_axis,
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

__all__ = ["Labels", "Source", "States", "open_file", "open_states", "read_states"]
IN_MEMORY = "the state"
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
    source = name_of(items, IN_MEMORY)
    data = open_joined(items, IN_MEMORY, domain.fields)
    fields = find_fields(data, domain, source)
    if len(fields) < len(domain.fields):
        raise InputError(f"{source} needs the variables {domain.fields}, but has {tuple(data)}")
    for field, name in fields.items():
        cf.check_time_method(data[name], field, domain, source, allowed=["mean"])
    return align(data, domain, fields, source)


def _check_grid(data: xr.Dataset, domain: Domain, source: str) -> None:
    for (dim, expected), spacing in zip(domain.coords.items(), domain.spacing, strict=True):
        found = data[dim].values
        if len(found) != len(expected) or (
            dim in data.coords and abs(found - expected).max() > TOLERANCE * spacing
        ):
            raise InputError(
                f"{source} is on the wrong grid: {dim} has {describe_axis(found)}, "
                f"but the system has {describe_axis(expected)}"
            )


def open_states(source: Source, domain: Domain) -> xr.Dataset:
    """States on `domain`'s grid, under its names and in its units, read only when used."""
    items = items_of(source)
    name = name_of(items, IN_MEMORY)
    data, _ = _aligned(items, domain)
    _check_grid(data, domain, name)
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
    steps = np.diff(data["time"].values[-2:]) / domain.interval
    tolerance = MONTH_TOLERANCE if domain.month_anchor else TOLERANCE
    return data.isel(time=slice(-1 - int((abs(steps - 1) <= tolerance).any()), None))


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
    _check_grid(data, domain.coarsened(coarsen) if coarse else domain, name)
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
