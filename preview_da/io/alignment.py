"""Bringing a gridded data set under a domain's names, and into its order and units."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import cf, names, units
from preview_da.io.labels import Labels, whole_axis
from preview_da.systems.base import Domain

TOLERANCE = 0.01  # Of a cell or a frame: how far a coordinate may be from the grid.


def describe_axis(values: np.ndarray) -> str:
    """An axis in a few words, for messages."""
    return f"{len(values)} points from {values[0]:.4g} to {values[-1]:.4g}"


def find_fields(data: xr.Dataset, domain: Domain, source: str) -> dict[str, str]:
    """The variable that holds each field, by its name or else by its standard name."""
    found: dict[str, str] = {}
    for field in domain.fields:
        free = [name for name in data if name == field or name not in domain.fields]
        name = names.find(free, [field], source)
        standard = domain.attrs(field).get("standard_name")
        if name is None and standard in names.descriptions(domain, field):
            same = [each for each in cf.marked(data, str(standard)) if each in free]
            name = same[0] if len(same) == 1 else None
        found |= {field: name} if name else {}
    return found


def find_axis(
    data: xr.Dataset, domain: Domain, dim: str, among: Sequence, source: str
) -> str | None:
    """The one of `among` that holds the coordinate `dim`, by its name or by its attributes."""
    if name := names.find(among, names.axis_names(domain, dim), source):
        return name
    role = {domain.longitude: "longitude", domain.latitude: "latitude"}.get(dim)
    return next((name for name in cf.marked(data, role) if name in among), None) if role else None


def _find_dimensions(data: xr.Dataset, domain: Domain, source: str) -> dict[str, str]:
    found = {dim: find_axis(data, domain, dim, list(data.dims), source) for dim in domain.dims}
    rest = [dim for dim in data.dims if dim not in found.values()]
    own = dict(domain.record_names).get("sample", "sample")
    own = "sample" if own == "member" and "preview_da" in data.attrs else own
    found["sample"] = names.find(rest, ("sample", own, *names.TRAJECTORY), source)
    rest = [dim for dim in rest if dim != found["sample"]]
    found["member"] = names.find(rest, names.MEMBER, source)
    return {ours: theirs for ours, theirs in found.items() if theirs}


def time_numbers(time: xr.DataArray, domain: Domain, source: str) -> np.ndarray:
    """The coordinate `time` in the numbers of the domain's clock."""
    try:
        numbers = domain.clock.numbers(time.values)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"{source}: time has missing values, or dates that the calendar lacks")
    if domain.dates:
        return numbers
    ours = domain.attrs("time").get("units")
    return units.conversion(time.attrs.get("units"), ours, f"{source}: time")(numbers)


def _positions(axis: xr.DataArray, domain: Domain, source: str) -> np.ndarray:
    dim = str(axis.name)
    if axis.dtype.kind not in "fiu" or not np.isfinite(axis).all():
        raise InputError(f"{source}: {dim} must hold finite numbers")
    ours = domain.attrs(dim).get("units")
    return units.conversion(axis.attrs.get("units"), ours, f"{source}: {dim}")(axis.values)


def _ascending(data: xr.Dataset, dim: str, values: np.ndarray) -> xr.Dataset:
    data = data.assign_coords({dim: (dim, values, data[dim].attrs)})
    if (np.diff(values) >= 0).all():
        return data
    descending = (np.diff(values) < 0).all()
    return data.isel({dim: slice(None, None, -1) if descending else np.argsort(values)})


def _check_field(variable: xr.DataArray, domain: Domain, source: str) -> None:
    if set(variable.dims) - {"sample", "member", "time"} != set(domain.dims):
        levels = names.find(set(variable.dims) - set(domain.dims), names.LEVEL, source)
        raise InputError(
            f"{source}: {variable.name} has dimensions {variable.dims}, but needs time, "
            f"{', '.join(domain.dims)}, and optionally sample"
            + (f". Several levels are not supported: select one {levels}" if levels else "")
        )
    if not variable.size:
        raise InputError(f"{source}: {variable.name} is empty")
    if variable.dtype.kind not in "fiub":
        raise InputError(f"{source}: {variable.name} must hold numbers")


def _labels(data: xr.Dataset, domain: Domain, theirs: dict[str, str], source: str) -> Labels:
    fields = tuple(str(name) for name in data if name in domain.fields)
    axes = [dim for dim in domain.dims if dim in data.coords]
    coords = {dim: whole_axis(domain, dim, _positions(data[dim], domain, source)) for dim in axes}
    along = {str(n): c.values for n, c in data.coords.items() if c.dims == ("sample",)}
    return Labels(
        theirs,
        tuple(map(str, data[fields[0]].dims)),
        fields,
        {dim: values for dim, values in coords.items() if values is not None},
        {n: cf.descriptions(data[n]) for n in ("time", *axes, *fields) if n in data.variables},
        "sample" in data.dims,
        data.indexes.get("sample"),
        {name: values for name, values in along.items() if name != "sample"},
    )


def align(
    data: xr.Dataset, domain: Domain, variables: dict[str, str], source: str
) -> tuple[xr.Dataset, Labels]:
    """`variables`, from our name to the file's, with times as numbers and coordinates ascending.

    `data` is as `cf.with_valid_time` gives it. Values stay in the file's units.
    """
    theirs = _find_dimensions(data, domain, source)
    time = {"time": data.encoding["time"]} if "time" in data.encoding else {}
    order = sorted(variables, key=lambda ours: list(data).index(variables[ours]))
    dims = {dim for name in variables.values() for dim in data[name].dims}
    kept = {"time", *theirs.values()}
    coords = [n for n, c in data.coords.items() if n in kept or c.dims == (theirs.get("sample"),)]
    data = xr.Dataset(
        {ours: data.variables[variables[ours]] for ours in order},
        {n: data.variables[n] for n in coords if dims >= set(data[n].dims) and n not in variables},
    )
    theirs = {ours: name for ours, name in theirs.items() if name in data.dims}
    data = data.squeeze([d for d, size in data.sizes.items() if size == 1 and d not in kept])
    if clash := [ours for ours, name in theirs.items() if ours != name and ours in data.dims]:
        raise InputError(f"{source}: both {clash[0]} and {theirs[clash[0]]} are dimensions")
    data = data.rename({name: ours for ours, name in theirs.items() if name != ours})
    fields = [field for field in domain.fields if field in variables]
    for field in fields:
        _check_field(data[field], domain, source)
        if data[field].dims != data[fields[0]].dims and set(data[field].dims) != set(data.dims):
            raise InputError(f"{source}: {field} and {fields[0]} have different dimensions")
    labels = _labels(data, domain, theirs | time | {f: variables[f] for f in fields}, source)
    data = data if "time" in data.dims else data.expand_dims("time")
    if "time" in data.coords:
        data = _ascending(data, "time", time_numbers(data["time"], domain, source))
    for dim in domain.dims:
        if dim in data.coords:
            data = _ascending(
                data, dim, domain.unwrapped(dim, _positions(data[dim], domain, source))
            )
    return data, labels


def conversion_of(
    variable: xr.DataArray, field: str, domain: Domain, source: str
) -> units.Conversion:
    """From the unit that `variable` states to that of `field`."""
    ours = domain.attrs(field).get("units")
    return units.conversion(variable.attrs.get("units"), ours, f"{source}: {variable.name}")


def stack_fields(data: xr.Dataset, domain: Domain) -> np.ndarray:
    """`[time, *grid, field]` of one sample."""
    shape = [data.sizes[dim] for dim in ("time", *domain.dims)]
    stacked = np.empty((*shape, len(domain.fields)), "float32")
    for i, field in enumerate(domain.fields):
        variable = data.variables[field].compute()
        stacked[..., i] = variable.set_dims(("time", *domain.dims)).values
    return stacked


def each_along(data: xr.Dataset, dim: str) -> list[xr.Dataset]:
    """Each sample or member, or all of `data` if it lacks that dimension."""
    return [data.isel({dim: i}, missing_dims="ignore") for i in range(data.sizes.get(dim, 1))]
