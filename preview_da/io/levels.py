"""Dimensions of levels: finding them in a file, and taking each level as a field."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import names, units
from preview_da.systems.base import Domain, Vertical, field_at

LEVEL = "level"  # Our name for any dimension of levels, in an order of dimensions.
SAME_LEVEL = 1e-5  # The relative difference that single precision and a change of unit may make.
HIGHEST_HPA = 1100  # Pressures with no unit that lie above this are in Pa.
SURFACE_HPA = (500, 1100)  # `level` with no unit is a pressure if its largest value lies here.
VERTICAL_NAME = re.compile(
    r"(\w*_)?(p?lev(el)?|layer|pres(sure)?|height|alt(itude)?|sigma|hybrid|n?z)s?(_\w+|\d*)"
    r"|(depth|isobaric|bottom_top)\w*|p"
)
TERRAIN_FOLLOWING = re.compile("sigma|hybrid")


def kind_of_unit(unit: object) -> str | None:
    """Whether `unit` is that of a "pressure" or of a "height"."""
    known = {"pressure": "Pa", "height": "m"}
    return next((kind for kind, si in known.items() if units.convertible(unit, si)), None)


def kind_of_name(name: object) -> str | None:
    """Whether `name` is that of a "pressure", a "height" or a "depth"."""
    known = {"pressure": names.PRESSURE, "height": names.HEIGHT, "depth": names.DEPTH}
    return next((kind for kind, usual in known.items() if names.plain(name) in usual), None)


def pressure_unit(values: np.ndarray) -> str:
    """Of pressures in the atmosphere that state none."""
    return "Pa" if np.nanmedian(values) > HIGHEST_HPA else "hPa"


def unit_of(vertical: Vertical, domain: Domain) -> str:
    """The unit of the record's levels: the one that it states, or else the likely one."""
    likely = {"pressure": pressure_unit(np.array(vertical.levels)), "height": "m", "depth": "m"}
    return domain.attrs(vertical.dim).get("units") or likely.get(vertical.kind, "")


def is_vertical(data: xr.Dataset, name: Hashable) -> bool:
    """Whether the name or the attributes of a coordinate make it one of levels."""
    attrs = data[name].attrs
    if VERTICAL_NAME.fullmatch(names.plain(name)) or "positive" in attrs:
        return True
    return str(attrs.get("axis")) == "Z" or bool(kind_of_name(attrs.get("standard_name")))


def level_dimension(data: xr.Dataset, dims: Iterable[Hashable]) -> str | None:
    """The one of three space dimensions that holds levels."""
    dims = list(dims)
    found = [str(dim) for dim in dims if is_vertical(data, dim)] if len(dims) == 3 else []
    return found[0] if len(found) == 1 else None


def _kind(axis: xr.DataArray) -> str:
    standard, unit = str(axis.attrs.get("standard_name", "")), axis.attrs.get("units")
    if TERRAIN_FOLLOWING.search(f"{standard} {axis.name}".lower()):
        return "other"
    named = kind_of_name(standard) or kind_of_name(axis.name)
    if not unit:
        low, high = SURFACE_HPA
        largest = float(axis.max()) / (100 if pressure_unit(axis.values) == "Pa" else 1)
        return named or ("pressure" if low <= largest <= high else "other")
    downward = named == "depth" or str(axis.attrs.get("positive")).lower() == "down"
    kind = kind_of_unit(unit) or "other"
    return "depth" if kind == "height" and downward else kind


def vertical_of(axis: xr.DataArray, variables: Sequence[str], source: str) -> Vertical:
    """What a domain keeps of a record's dimension of levels."""
    if axis.dtype.kind not in "fiu" or not np.isfinite(axis).all():
        raise InputError(f"{source}: {axis.name} must hold finite numbers")
    levels = tuple(axis.values.tolist())
    if len({field_at("", level) for level in levels}) < len(levels):
        raise InputError(f"{source}: {axis.name} holds a level twice")
    return Vertical(str(axis.name), _kind(axis), levels, tuple(variables))


def snapped(values: np.ndarray, vertical: Vertical) -> np.ndarray:
    """With the record's own number for each of `values` that is one of its levels."""
    values = np.array(values, "float64")
    for level in vertical.levels:
        values[np.isclose(values, level, SAME_LEVEL, 0)] = level
    return values


def _coordinate(data: xr.Dataset, name: str, vertical: Vertical, source: str) -> str:
    """The dimension of levels of the variable `name`, or else the scalar that is its one level."""
    scalars = [each for each, coordinate in data.coords.items() if not coordinate.ndim]
    for among in (data[name].dims, scalars):
        if own := names.find(among, [vertical.dim], source):
            return own
        found = [str(each) for each in among if is_vertical(data, each)]
        if found := [each for each in found if _kind(data[each]) in (vertical.kind, "other")]:
            return found[0]
    raise InputError(f"{source}: {name} needs a coordinate of levels, like {vertical.dim}")


def _listed(
    data: xr.Dataset, coordinate: str, vertical: Vertical, domain: Domain, source: str
) -> list[float]:
    """A file's levels in the record's unit. Without numbers, they are all of the record's."""
    axis = data[coordinate]
    if coordinate not in data.coords and axis.size == len(vertical.levels):
        return list(vertical.levels)
    if coordinate not in data.coords or axis.dtype.kind not in "fiu":
        raise InputError(f"{source}: {coordinate} must say in numbers which levels it holds")
    unit, values = axis.attrs.get("units"), np.ravel(axis.values)
    convert = units.conversion(unit, unit_of(vertical, domain), f"{source}: {coordinate}")
    listed = snapped(convert(values), vertical).tolist()
    if len(set(listed)) < len(listed):
        raise InputError(f"{source}: {coordinate} holds a level twice")
    return listed


def by_field(
    data: xr.Dataset,
    domain: Domain,
    variables: Mapping[str, str],
    source: str,
    beside: Sequence[str] = (),
) -> tuple[dict[str, xr.Variable], set[str]]:
    """The values of each field in `variables`, from our name to the file's, and its level's name.

    `beside` are the suffixes of variables that describe reports, and are split in the same way.
    Levels that the domain lacks are passed over in states, and refused in reports.
    """
    fields, coordinates = {}, set()
    for ours, name in sorted(variables.items(), key=lambda pair: list(data).index(pair[1])):
        parts = {"": data.variables[name]} | {x: data.variables[ours + x] for x in beside}
        places: dict[str, dict[str, int]] = {ours: {}}
        if vertical := domain.verticals.get(ours):
            coordinates.add(dim := _coordinate(data, name, vertical, source))
            listed = _listed(data, dim, vertical, domain, source)
            if beside and (others := [x for x in listed if x not in vertical.levels]):
                raise InputError(
                    f"{source}: {name} is given at {dim} {others[0]:g}, which the system lacks: "
                    "select its levels, or give the reports as a station table"
                )
            known = [level for level in vertical.levels if level in listed]
            places = {field_at(ours, level): {dim: listed.index(level)} for level in known}
        for field, place in places.items():
            for suffix, variable in parts.items():
                fields[field + suffix] = variable.isel(place, missing_dims="ignore")
    if not fields:
        raise InputError(f"{source} has none of the system's levels")
    return fields, coordinates
