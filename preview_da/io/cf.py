"""What CF says about a data set: which time it is for, and what its variables are."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from preview_da.clock import calendar_of
from preview_da.errors import InputError
from preview_da.io import names, units
from preview_da.systems.base import Domain

DESCRIPTIONS = ("units", "long_name", "standard_name")
LEADS = ("step", "lead_time", "leadtime", "forecast_period", "prediction_timedelta")


def marked(data: xr.Dataset, key: str) -> list[str]:
    """The variables whose attributes make them `key`: an axis such as T, or a standard name."""
    if not any(variable.attrs for variable in data.variables.values()):
        return []
    import cf_xarray  # noqa: F401

    # Without the attributes that name other variables, which cf_xarray would follow.
    kept = ("standard_name", "units", "axis")
    bare = xr.Dataset(
        coords={
            name: ((), 0, {a: each.attrs[a] for a in kept if isinstance(each.attrs.get(a), str)})
            for name, each in data.variables.items()
        }
    )
    found = bare.cf.standard_names | bare.cf.axes | bare.cf.coordinates
    return sorted(map(str, found.get(key, ())))


def descriptions(variable: xr.DataArray) -> dict[str, str]:
    """The attributes that results carry over. GRIB's `unknown` is no standard name."""
    found = {key: str(variable.attrs[key]) for key in DESCRIPTIONS if key in variable.attrs}
    return {key: text for key, text in found.items() if text not in ("", "unknown")}


def ancillaries(variable: xr.DataArray) -> list[str]:
    """The names of the variables that describe this one, such as its errors and flags."""
    return str(variable.attrs.get("ancillary_variables", "")).split()


def companions(data: xr.Dataset) -> set[str]:
    """The variables that only describe others: ancillary ones and the bounds of cells."""
    found = {name for variable in data.values() for name in ancillaries(variable)}
    found |= {str(variable.attrs.get("bounds")) for variable in data.variables.values()}
    return found | {str(name) for name in data if str(name).endswith(("_bnds", "_bounds"))}


def cell_methods(variable: xr.DataArray) -> dict[str, str]:
    """The method, such as `mean`, for each name in `cell_methods`. Points are left out."""
    text = re.sub(r"\(.*?\)", "", str(variable.attrs.get("cell_methods", "")).lower())
    found: dict[str, str] = {}
    for group, method in re.findall(r"((?:\w+\s*:\s*)+)(\w+)", text):
        for name in re.findall(r"\w+", group) if method != "point" else ():
            name = "time" if name in names.TIME else name
            found[name] = method if found.get(name, "mean") == "mean" else found[name]
    return found


def check_time_method(
    variable: xr.DataArray, field: str, domain: Domain, source: str, allowed: Sequence[str] = ()
) -> None:
    """Refuses a sum, a maximum or the like over time, unless the training data holds the same."""
    method = cell_methods(variable).get("time")
    if method and method not in allowed and f"time: {method}" not in domain.attrs(field).values():
        raise InputError(
            f"{source}: {field} is a {method} over time, by its cell_methods, "
            "and the system's is not"
        )


def _time_name(data: xr.Dataset, fields: Sequence[str], source: str) -> str | None:
    """The variable or dimension that says when the values hold, not when a forecast began."""
    coords = [name for name in (*data.dims, *data.coords) if name not in fields]
    dated = [name for name in data if calendar_of(np.empty(0, data[name].dtype))]
    if valid := names.find([*coords, *dated], ["valid_time"], source):
        return valid
    usual = names.find(data.dims, names.TIME, source) or names.find(coords, names.TIME, source)
    if usual and data[usual].attrs.get("standard_name") != "forecast_reference_time":
        return usual
    others = [name for name in marked(data, "time") + marked(data, "T") if name != usual]
    others += [str(dim) for dim in data.dims if dim != usual and calendar_of(data[dim].values)]
    return others[0] if others else usual


def plus_lead(data: xr.Dataset, time: str, source: str) -> xr.DataArray:
    """The times, with the lead added if they are those at which forecasts began."""
    times = data[time]
    lead = names.find(data.coords, LEADS, source)
    valid = time.lower() == "valid_time" or times.attrs.get("standard_name") == "time"
    if valid or not lead or not calendar_of(times.values) or "units" not in data[lead].attrs:
        return times
    seconds = units.conversion(data[lead].attrs["units"], "s", f"{source}: {lead}")
    spans = np.rint(seconds(data[lead].values) * 1e6).astype("timedelta64[us]")
    spans = spans if times.dtype.kind == "M" else spans.astype(object)
    return (times + xr.DataArray(spans, dims=data[lead].dims)).drop_attrs()


def with_valid_time(data: xr.Dataset, source: str, fields: Sequence[str] = ()) -> xr.Dataset:
    """With the time at which the values hold as `time`, a dimension unless it is a scalar.

    `encoding["time"]` keeps the file's name for it. `fields` are names that cannot be times.
    """
    name = _time_name(data, fields, source)
    if name is None:
        return data
    times, has_values = plus_lead(data, name, source).variable, name in data.variables
    along: list[Hashable] = [dim for dim, size in times.sizes.items() if size != 1]
    if len(along) > 1:
        raise InputError(f"{source} holds several forecasts of several leads: select one forecast")
    along = along or list(times.dims[:1])
    single = {dim: 0 for dim in times.dims if dim not in along}
    data, times = data.isel(single), times.isel(single)
    data = data.drop_vars([name, "time", *along], errors="ignore")
    if "time" in data.dims and along != ["time"]:
        if data.sizes["time"] != 1:
            raise InputError(f"{source}: {name} does not vary along time")
        data = data.isel(time=0)
    if along and along[0] != "time" and along[0] in data.dims:
        data = data.rename_dims({along[0]: "time"})
    if has_values:
        attrs = {key: text for key, text in times.attrs.items() if key in DESCRIPTIONS}
        if attrs.get("standard_name") == "forecast_reference_time":
            attrs = {}
        data = data.assign_coords(time=(("time",) * len(along), times.values, attrs))
    data.encoding = {"time": name}
    return data
