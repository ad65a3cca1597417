"""Station series in NetCDF, in any of CF's layouts, as a long table."""

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import ancillary, cf, columns, levels, names, projections, soundings
from preview_da.io.alignment import find_axis, find_fields
from preview_da.io.units import conversion
from preview_da.systems.base import Domain

MAX_VALUES = 2**25


def _positions(data: xr.Dataset, domain: Domain, source: str) -> dict[str, str]:
    """The variables that hold positions, under the names that a table would give them."""
    among = [name for name in data.variables if name not in domain.variables]
    axes = {dim: find_axis(data, domain, dim, among, source) for dim in domain.dims}
    gridded = all(find_axis(data, domain, dim, list(data.dims), source) for dim in domain.dims)
    if domain.mesh and not gridded and None in axes.values():
        return dict(zip(("lon", "lat"), projections.find_lonlat(data, among, source), strict=False))
    return {dim: name for dim, name in axes.items() if name}


def holds_series(data: xr.Dataset, domain: Domain, source: str) -> bool:
    """Whether the positions in `data` belong to stations, and not to the axes of a grid."""
    found = list(_positions(data, domain, source).values())
    if len(found) < len(domain.dims):
        return False
    own = [data[name].dims for name in found]
    if len(set(own)) == len(own) > 1 and all(len(dims) == 1 for dims in own):
        return False
    if (
        len(own[0]) == 2
        and "featureType" not in data.attrs
        and not names.find(own[0], names.TIME, source)
    ):
        raise InputError(
            f"{source}: grids with two-dimensional {' and '.join(found)} are not supported: "
            "give the points as a table"
        )
    return own[0] != (found[0],) or len(own) > 1


def _unragged(data: xr.Dataset, source: str) -> xr.Dataset:
    """With what describes each station repeated for each of its entries in a ragged array."""
    for name, variable in data.variables.items():
        attrs = variable.attrs
        try:
            if entries := str(attrs.get("sample_dimension", "")):
                stations, counts = str(variable.dims[0]), variable.values.astype(int)
                if counts.sum() != data.sizes[entries]:
                    raise ValueError
                index = np.repeat(np.arange(len(counts)), counts)
            elif stations := str(attrs.get("instance_dimension", "")):
                entries, index = str(variable.dims[0]), variable.values.astype(int)
            else:
                continue
            return data.drop_vars([name]).compute().isel({stations: xr.Variable(entries, index)})
        except (IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{source}: {name} does not describe a ragged array") from error
    return data


def _station(data: xr.Dataset, source: str) -> str | None:
    roles = [name for name, each in data.variables.items() if "cf_role" in each.attrs]
    return str(roles[0]) if roles else names.find(data.variables, columns.STATION, source)


def _flat(variable: xr.Variable, sizes: dict) -> np.ndarray:
    values = variable.compute().set_dims(sizes).values.ravel()
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values


def _titled(ours: str, variable: xr.Variable) -> str:
    return f"{ours} ({variable.attrs['units']})" if variable.attrs.get("units") else ours


def _levels(
    data: xr.Dataset, name: str, among: list, placed: set, domain: Domain
) -> dict[str, xr.Variable]:
    """The columns for the levels of the variable `name`, whose other dimensions are `placed`.

    A dimension of levels outranks what only describes the station, such as its altitude.
    """
    usual, found = set(map(names.plain, soundings.level_names(domain))), {}
    for each in among:
        variable = data.variables[each]
        title = each if names.plain(each) in usual else None
        title = title or levels.kind_of_name(variable.attrs.get("standard_name"))
        title = title or (
            levels.LEVEL if each in data.dims and levels.is_vertical(data, each) else None
        )
        if title and variable.dtype.kind in "fiu" and set(variable.dims) <= set(data[name].dims):
            found[_titled(title, variable)] = variable
    along = {title: x for title, x in found.items() if set(x.dims) - placed}
    measured = {title: x for title, x in along.items() if title.split(" (")[0] not in data.dims}
    return measured or along or found


def series_table(data: xr.Dataset, domain: Domain, source: str) -> pd.DataFrame:
    """A row for each value that is not NaN, with the columns of a station table."""
    data = _unragged(data, source)
    fields = find_fields(data, domain, source)
    if not fields:
        raise InputError(
            f"{source} needs the variables {tuple(domain.variables)}, but has {tuple(data)}"
        )
    others = [name for name in data.variables if name not in fields.values()]
    time = names.find(others, ("valid_time", *names.TIME), source)
    time = time or next(iter(cf.marked(data, "time") + cf.marked(data, "T")), None)
    if time is None:
        raise InputError(f"{source} has no time coordinate")
    axes = _positions(data, domain, source).items()
    shared = {_titled(dim, data.variables[name]): data.variables[name] for dim, name in axes}
    times = cf.plus_lead(data, time, source).variable
    shared[_titled("time", times)] = times
    if station := _station(data, source):
        shared["station"] = data.variables[station]
    if "sample" in data.dims:
        shared["sample"] = xr.Variable("sample", np.arange(data.sizes["sample"]))
    parts = []
    for field, name in fields.items():
        cf.check_time_method(data[name], field, domain, source)
        sizes = dict(data[name].sizes)
        placed = {dim for each in shared.values() for dim in each.dims}
        own = _levels(data, name, others, placed, domain) if field in domain.verticals else {}
        placed |= {dim for each in own.values() for dim in each.dims}
        lacks = "coordinate of levels" if field in domain.verticals else "levels in the system"
        if placed - set(sizes) or any(sizes[dim] > 1 for dim in set(sizes) - placed):
            raise InputError(
                f"{source}: {name} has dimensions {tuple(sizes)}, but its times and positions "
                f"have {tuple(sorted(map(str, placed)))}. It has no {lacks}"
            )
        if data[name].size > MAX_VALUES:
            raise InputError(f"{source} declares more than the limit of {MAX_VALUES:,} values")
        unit, ours = data[name].attrs.get("units", ""), domain.attrs(field).get("units")
        scale = conversion(unit, ours, f"{source}: {name}").scale
        own["value"] = data.variables[name]
        own["std"] = ancillary.errors_of(data, name, field, domain, source).compute() / scale
        own["flagged"] = ancillary.flags_of(data, name, source)
        part = pd.DataFrame({title: _flat(each, sizes) for title, each in (shared | own).items()})
        parts.append(part[part["value"].notna()].assign(variable=field, units=unit))
    return pd.concat(parts)
