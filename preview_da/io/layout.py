"""The domain that a file of states implies: its fields, grid, clock and names."""

from typing import Any

import numpy as np
import xarray as xr

from preview_da.clock import clock_of
from preview_da.errors import InputError
from preview_da.io import cf, names
from preview_da.io.alignment import TOLERANCE
from preview_da.systems.base import Domain

OWN_SUFFIXES = ("_std", "_noise_std")
GAP = 1.5  # A step of more frames than this is a gap in the record.


def dimension(data: xr.Dataset, aliases: tuple[str, ...]) -> str | None:
    """The first dimension of `data` that has one of these names, in any letter case."""
    return next((str(dim) for dim in data.dims if str(dim).lower() in aliases), None)


def fields_of(data: xr.Dataset, results: bool) -> list[str]:
    """The numeric variables with the most dimensions. In `results`, `u_std` describes `u`."""
    described = cf.companions(data)
    if results or "preview_da" in data.attrs:
        described |= {f"{name}{suffix}" for name in data for suffix in OWN_SUFFIXES}
    timed = {
        str(name): set(variable.dims)
        for name, variable in data.items()
        if name not in described and variable.dtype.kind in "fiub"
        if "time" in variable.dims or "time" not in data.dims
    }
    most = max(timed.values(), key=len, default=set())
    return [name for name, dims in timed.items() if dims == most]


def _geographic(data: xr.Dataset, axes: list[str], role: str, aliases: tuple) -> str | None:
    named = [dim for dim in axes if dim.lower() in aliases]
    found = named or [dim for dim in cf.marked(data, role) if dim in axes]
    return found[0] if found and "rad" not in str(data[found[0]].attrs.get("units")) else None


def _is_even(values: np.ndarray) -> bool:
    step = (values[-1] - values[0]) / max(len(values) - 1, 1)
    return bool(step > 0 and abs(np.diff(values) / step - 1).max() <= TOLERANCE)


def _joined_longitudes(values: np.ndarray) -> np.ndarray:
    """Ascending longitudes of a region whose numbers jump, at Greenwich or at the dateline."""
    start = np.argmax(np.diff(values)) + 1
    joined = np.concatenate([values[start:], values[:start] + 360])
    return joined - 360 * (joined[-1] > 360)


def _grid(axis: xr.DataArray, longitude: bool, source: str) -> tuple[int, float, float]:
    """The size, origin and spacing of an axis."""
    if axis.dtype.kind not in "fiu" or not np.isfinite(axis).all():
        raise InputError(f"{source}: {axis.name} must hold finite numbers")
    values = np.sort(axis.values.astype("float64"))
    if longitude and not _is_even(values):
        values = _joined_longitudes(values)
    if not _is_even(values):
        raise InputError(
            f"{source}: {axis.name} must be evenly spaced. Gaussian and stretched grids are not "
            "supported: interpolate to a regular one"
        )
    return len(values), float(values[0]), float((values[-1] - values[0]) / (len(values) - 1))


def _timing(data: xr.Dataset, source: str) -> dict[str, Any]:
    """The fields of a Domain that describe time."""
    times = np.ravel(data["time"].values) if "time" in {*data.dims, *data.coords} else np.zeros(1)
    clock = clock_of(times)
    if clock.calendar is None and times.dtype.kind not in "fiu":
        raise InputError(f"{source}: time must hold numbers or dates")
    numbers = np.sort(clock.numbers(times))
    if not np.isfinite(numbers).all():
        raise InputError(f"{source}: time has missing values")
    numbers = np.rint(numbers) if clock.month_anchor else numbers
    steps = np.diff(numbers) if len(numbers) > 1 else np.ones(1)
    if not steps.min() > 0:
        twice = clock.times(numbers[np.argmin(steps)])
        raise InputError(f"{source}: times must be distinct, but {twice} occurs twice")
    usual = np.median(steps)
    return {
        "interval": float(usual if clock.calendar else steps[steps < GAP * usual].mean()),
        "dates": clock.calendar is not None,
        "calendar": clock.calendar or "standard",
        "month_anchor": clock.month_anchor,
        "time_origin": float(numbers[0]),
    }


def _axes(data: xr.Dataset, spatial: list[str], source: str) -> tuple[list[str], Any, Any]:
    """The space dimensions with x first, and which are longitude and latitude."""
    if len(spatial) not in (1, 2):
        levels = dimension(data, names.LEVEL)
        raise InputError(
            f"{source}: fields need one or two space dimensions beside time and sample, not "
            f"{spatial}" + (f". Levels are not supported: select one {levels}" if levels else "")
        )
    x, y = dimension(data, names.X), dimension(data, names.Y)
    longitude = _geographic(data, spatial, "longitude", names.LONGITUDE)
    latitude = _geographic(data, spatial, "latitude", names.LATITUDE)
    return sorted(spatial, key=lambda dim: (dim != x, dim == y, dim)), longitude, latitude


def implied_domain(data: xr.Dataset, source: str, results: bool = False) -> Domain:
    """Of `data` as `open_joined` gives it, with no axis periodic.

    In `results`, members are apart from samples. In a record they are its trajectories.
    """
    if empty := [dim for dim, size in data.sizes.items() if not size]:
        raise InputError(f"{source} is empty along {empty[0]}")
    time_name = data.encoding.get("time", "time")
    data = data.squeeze([d for d, size in data.sizes.items() if size == 1 and d != "time"], True)
    listed = fields_of(data, results)
    if not listed:
        raise InputError(f"{source} holds no numeric variable that changes with time")
    data = data[listed]
    member = dimension(data, names.MEMBER) if results else None
    sample = dimension(data, names.TRAJECTORY + (() if results else names.MEMBER))
    dims = [str(dim) for dim in data[listed[0]].dims if dim != member]
    axes, longitude, latitude = _axes(data, [d for d in dims if d not in ("time", sample)], source)
    grids = [_grid(data[dim], dim == longitude, source) for dim in axes]
    shape, origin, spacing = zip(*grids, strict=True)
    fields = tuple(sorted(listed))
    attributes = [
        (name, key, text)
        for name in ("time", *axes, *fields)
        if name in data.variables
        for key, text in cf.descriptions(data[name]).items()
        if key != "units" or name not in fields
    ]
    for field in fields:
        if method := cf.cell_methods(data[field]).get("time"):
            attributes.append((field, "cell_methods", f"time: {method}"))
    return Domain(
        fields,
        shape,
        origin,
        spacing,
        periodic=(False,) * len(axes),
        axes=tuple(axes),
        units=tuple(str(data[field].attrs.get("units", "")) for field in fields),
        longitude=longitude,
        latitude=latitude,
        attributes=tuple(attributes),
        record_names=(("time", time_name), ("sample", sample or "sample")),
        record_dims=tuple("sample" if dim == sample else dim for dim in dims),
        record_fields=tuple(listed),
        record_coords=tuple(tuple(data[dim].values.tolist()) for dim in axes),
        **_timing(data, source),
    )
