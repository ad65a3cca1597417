"""Bringing a gridded data set under a domain's names, and into its order and units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import cf, levels, names, units
from preview_da.io.labels import Labels, whole_axis
from preview_da.systems.base import Domain

TOLERANCE = 0.01  # Of a cell or a frame: how far a coordinate may be from the grid.


def describe_axis(values: np.ndarray) -> str:
    """An axis in a few words, for messages."""
    return f"{len(values)} points from {values[0]:.4g} to {values[-1]:.4g}"


def check_grid(data: xr.Dataset, domain: Domain, source: str) -> None:
    """Refuses aligned `data` that is not on the domain's grid."""
    for (dim, expected), spacing in zip(domain.coords.items(), domain.spacing, strict=True):
        found = data[dim].values
        if len(found) != len(expected) or (
            dim in data.coords and abs(found - expected).max() > TOLERANCE * spacing
        ):
            raise InputError(
                f"{source} is on the wrong grid: {dim} has {describe_axis(found)}, "
                f"but the system has {describe_axis(expected)}"
            )


def find_fields(data: xr.Dataset, domain: Domain, source: str) -> dict[str, str]:
    """The file's name for each of the domain's variables, by name or else by standard name.

    A single level may also come under its field's own name, such as `ta@850`.
    """
    found: dict[str, str] = {}
    for ours in sorted(domain.variables, key=lambda x: domain.fields.index(domain.variables[x][0])):
        free = [name for name in data if name == ours or name not in domain.variables]
        name = names.find(free, [ours], source)
        single = {field: field for field in domain.variables[ours] if field in data}
        standard = domain.attrs(ours).get("standard_name")
        if name is None and not single and standard in names.descriptions(domain, ours):
            same = [each for each in cf.marked(data, str(standard)) if each in free]
            name = same[0] if len(same) == 1 else None
        found |= {ours: name} if name else single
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


def _without_closing_column(data: xr.Dataset, domain: Domain, source: str) -> xr.Dataset:
    """Without the longitude that repeats the first, as 360 does 0."""
    dim = domain.longitude
    if dim is None or dim not in data.coords or not domain.circles_globe:
        return data
    degrees = _positions(data[dim], domain, source)
    if abs(np.ptp(degrees) - 360) > TOLERANCE * domain.spacing[domain.dims.index(dim)]:
        return data
    return data.isel({dim: np.flatnonzero(degrees < degrees.max())})


def _check_field(variable: xr.DataArray, domain: Domain, source: str) -> None:
    if set(variable.dims) - {"sample", "member", "time"} != set(domain.dims):
        level = names.find(set(variable.dims) - set(domain.dims), names.LEVEL, source)
        raise InputError(
            f"{source}: {variable.name} has dimensions {variable.dims}, but needs time, "
            f"{', '.join(domain.dims)}, and optionally sample"
            + (f". In the system it has no levels: select one {level}" if level else "")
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
    data: xr.Dataset,
    domain: Domain,
    variables: dict[str, str],
    source: str,
    beside: Sequence[str] = (),
) -> tuple[xr.Dataset, Labels]:
    """The fields of `variables`, with times as numbers and coordinates ascending.

    `variables` is as `find_fields` gives it, and `data` as `cf.with_valid_time` does. Values stay
    in the file's units. For `beside`, see `levels.by_field`.
    """
    theirs = _find_dimensions(data, domain, source)
    time = {"time": data.encoding["time"]} if "time" in data.encoding else {}
    layout = max((data[name].dims for name in variables.values()), key=len)
    values, vertical = levels.by_field(data, domain, variables, source, beside)
    dims = {dim for variable in values.values() for dim in variable.dims}
    kept = {"time", *theirs.values()}
    coords = [n for n, c in data.coords.items() if n in kept or c.dims == (theirs.get("sample"),)]
    data = xr.Dataset(
        values,
        {n: data.variables[n] for n in coords if dims >= set(data[n].dims) and n not in values},
    )
    theirs = {ours: name for ours, name in theirs.items() if name in data.dims}
    data = data.squeeze([d for d, size in data.sizes.items() if size == 1 and d not in kept])
    if clash := [ours for ours, name in theirs.items() if ours != name and ours in data.dims]:
        raise InputError(f"{source}: both {clash[0]} and {theirs[clash[0]]} are dimensions")
    data = data.rename({name: ours for ours, name in theirs.items() if name != ours})
    fields = [field for field in domain.fields if field in values]
    for field in fields:
        _check_field(data[field], domain, source)
        if data[field].dims != data[fields[0]].dims and set(data[field].dims) != set(data.dims):
            raise InputError(f"{source}: {field} and {fields[0]} have different dimensions")
    labels = _labels(data, domain, theirs | time | variables, source)
    if vertical & set(layout):
        ours = {name: dim for dim, name in theirs.items()} | dict.fromkeys(vertical, levels.LEVEL)
        labels = replace(labels, dims=tuple(ours.get(str(dim), str(dim)) for dim in layout))
    data = _without_closing_column(data, domain, source)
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


def stack_fields(
    data: xr.Dataset, domain: Domain, fields: Sequence[str] | None = None
) -> np.ndarray:
    """`[time, *grid, field]` of one sample: of the domain's fields, or else of `fields`."""
    fields = domain.fields if fields is None else fields
    shape = [data.sizes[dim] for dim in ("time", *domain.dims)]
    stacked = np.empty((*shape, len(fields)), "float32")
    for i, field in enumerate(fields):
        variable = data.variables[field].compute()
        stacked[..., i] = variable.set_dims(("time", *domain.dims)).values
    return stacked


def each_along(data: xr.Dataset, dim: str) -> list[xr.Dataset]:
    """Each sample or member, or all of `data` if it lacks that dimension."""
    return [data.isel({dim: i}, missing_dims="ignore") for i in range(data.sizes.get(dim, 1))]
