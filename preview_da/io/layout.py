"""The domain that a file of states implies: its fields, grid, clock and names."""

from typing import Any

import numpy as np
import xarray as xr

from preview_da.clock import clock_of
from preview_da.errors import InputError
from preview_da.io import cf, levels, names, projections
from preview_da.io.alignment import TOLERANCE
from preview_da.systems.base import Domain, Vertical, field_at

OWN_SUFFIXES = ("_std", "_noise_std")
GAP = 1.5  # A step of more frames than this is a gap in the record.
STRETCH = 1.5  # Steps in latitude may differ from their neighbours by less than this factor.
EVEN = 1e-3  # Of a cell. Latitudes that are this near to even ones are taken as those.
FEWEST_CELLS = 8  # Along the z of a box. Fewer are levels.
NOT_SPACE = ("time", *names.TRAJECTORY, *names.MEMBER)


def dimension(data: xr.Dataset, aliases: tuple[str, ...]) -> str | None:
    """The first dimension of `data` that has one of these names, in any letter case."""
    return next((str(dim) for dim in data.dims if str(dim).lower() in aliases), None)


def _is_box(data: xr.Dataset, space: list) -> bool:
    """Whether they are x, y and a z that is an axis like those, and not one of levels."""
    if sorted(str(dim).lower() for dim in space) != ["x", "y", "z"]:
        return False
    z = data[dimension(data, ("z",))]
    if (
        z.size < FEWEST_CELLS
        or z.dtype.kind not in "fiu"
        or {"positive", "standard_name"} & set(z.attrs)
    ):
        return False
    flat = (x for name, x in data.items() if "time" in x.dims and name not in cf.companions(data))
    has_surface = any(set(x.dims) & set(space) == set(space) - {z.name} for x in flat)
    return _is_even(np.sort(z.values)) and not has_surface


def _level_dimension(data: xr.Dataset, name: str) -> str | None:
    space = [dim for dim in data[name].dims if str(dim).lower() not in NOT_SPACE]
    return None if _is_box(data, space) else levels.level_dimension(data, space)


def fields_of(data: xr.Dataset, results: bool) -> list[str]:
    """The numeric variables with the most dimensions beside levels.

    In `results`, `u_std` describes `u`.
    """
    described = cf.companions(data)
    if results or "preview_da" in data.attrs:
        described |= {f"{name}{suffix}" for name in data for suffix in OWN_SUFFIXES}
    timed = {
        str(name): set(variable.dims) - {_level_dimension(data, str(name))}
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


def _is_smooth(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() and (abs(np.diff(np.log(steps))) < np.log(STRETCH)).all())


def _line(axis: xr.DataArray, role: str | None, source: str) -> np.ndarray:
    """The ascending coordinates of an axis, whose `role` may be longitude or latitude."""
    if axis.dtype.kind not in "fiu" or not np.isfinite(axis).all():
        raise InputError(f"{source}: {axis.name} must hold finite numbers")
    values = np.sort(axis.values.astype("float64"))
    if role == "longitude" and not _is_even(values):
        values = _joined_longitudes(values)
    if not (_is_smooth(values) if role == "latitude" else _is_even(values)):
        raise InputError(
            f"{source}: {axis.name} must be evenly spaced. Only latitudes may be uneven, and then "
            "smoothly, as Gaussian ones are: interpolate to a regular grid"
        )
    closed = abs(np.ptp(values) - 360) <= TOLERANCE * (values[1] - values[0])
    return values[:-1] if role == "longitude" and closed and len(values) > 2 else values


def _grid(
    data: xr.Dataset, axes: list[str], longitude: str | None, latitude: str | None, source: str
) -> dict[str, Any]:
    """The fields of a Domain that describe its axes."""
    roles = {longitude: "longitude", latitude: "latitude"}
    lines = {dim: _line(data[dim], roles.get(dim), source) for dim in axes}
    grid = {
        "shape": tuple(map(len, lines.values())),
        "origin": tuple(float(x[0]) for x in lines.values()),
        "spacing": tuple(float((x[-1] - x[0]) / (len(x) - 1)) for x in lines.values()),
        "record_coords": tuple(tuple(data[dim].values.tolist()) for dim in axes),
    }
    if latitude:
        rows = lines[latitude]
        even, step = np.linspace(rows[0], rows[-1], len(rows), retstep=True)
        grid |= {"latitudes": tuple(rows.tolist())} if abs(rows - even).max() > EVEN * step else {}
    return grid


def _verticals(data: xr.Dataset, variables: list[str], source: str) -> list[Vertical]:
    along = {name: _level_dimension(data, name) for name in variables}
    return [
        levels.vertical_of(data[dim], [name for name in variables if along[name] == dim], source)
        for dim in dict.fromkeys(filter(None, along.values()))
    ]


def _attributes(
    data: xr.Dataset, dims: list[str], variables: list[str]
) -> tuple[tuple[str, str, str], ...]:
    """As a Domain lists them."""
    found = [
        (name, key, text)
        for name in (*dims, *variables)
        if name in data.variables
        for key, text in cf.descriptions(data[name]).items()
        if key != "units" or name not in variables
    ]
    for dim in dims:
        if dim in data.variables and "positive" in data[dim].attrs:
            found.append((dim, "positive", str(data[dim].attrs["positive"])))
    for name in variables:
        if method := cf.cell_methods(data[name]).get("time"):
            found.append((name, "cell_methods", f"time: {method}"))
    return tuple(found)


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
    if _is_box(data, spatial):
        return sorted(spatial, key=str.lower), None, None
    if len(spatial) not in (1, 2):
        raise InputError(
            f"{source}: fields need one or two space dimensions, or x, y and z, beside time, "
            f"sample and level, not {spatial}. A dimension of levels needs a name such as level, "
            "or the attribute axis=Z"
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
    whole, data = data, data[listed]
    member = dimension(data, names.MEMBER) if results else None
    sample = dimension(data, names.TRAJECTORY + (() if results else names.MEMBER))
    verticals = _verticals(data, listed, source)
    vertical_dims = [vertical.dim for vertical in verticals]
    dims = [str(dim) for dim in max((data[name].dims for name in listed), key=len) if dim != member]
    spatial = [dim for dim in dims if dim not in ("time", sample, *vertical_dims)]
    axes, longitude, latitude = _axes(data, spatial, source)
    fields = {name: [name] for name in listed}
    fields |= {
        n: [field_at(n, x) for x in each.levels] for each in verticals for n in each.variables
    }
    unit = {f: str(data[n].attrs.get("units", "")) for n in sorted(listed) for f in fields[n]}
    ours = {sample: "sample"} | dict.fromkeys(vertical_dims, levels.LEVEL)
    geographic = longitude or latitude
    return Domain(
        tuple(unit),
        periodic=(False,) * len(axes),
        axes=tuple(axes),
        units=tuple(unit.values()),
        longitude=longitude,
        latitude=latitude,
        attributes=_attributes(data, ["time", *axes, *vertical_dims], sorted(listed)),
        record_names=(("time", time_name), ("sample", sample or "sample")),
        record_dims=tuple(ours.get(dim, dim) for dim in dims),
        record_fields=tuple(field for name in listed for field in fields[name]),
        levels=tuple((x.dim, x.kind, x.levels, x.variables) for x in verticals),
        **_grid(data, axes, longitude, latitude, source),
        **({} if geographic else projections.projection(whole, axes, listed[0], source)),
        **_timing(data, source),
    )
