"""Projected grids: their two-dimensional longitudes and latitudes, and places on them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.geometry import Mesh
from preview_da.io import cf, names
from preview_da.systems.base import Domain

ROLES = {
    "longitude": (*names.LONGITUDE, "xlong", "nav_lon"),
    "latitude": (*names.LATITUDE, "xlat", "nav_lat"),
}


def find_lonlat(data: xr.Dataset, among: Sequence[Hashable], source: str) -> list[str]:
    """The two of `among` that hold longitudes and latitudes, or else none."""
    found = []
    for role, usual in ROLES.items():
        name = names.find(among, usual, source)
        found += [name] if name else [x for x in cf.marked(data, role) if x in among][:1]
    return found if len(found) == len(ROLES) else []


def _degrees(data: xr.Dataset, name: str, axes: Sequence[str]) -> np.ndarray:
    """The coordinate `name` on ascending `axes`."""
    order = {dim: np.argsort(data[dim].values) for dim in axes}
    variable = data.variables[name].isel(time=0, missing_dims="ignore").compute()
    values = variable.isel(order).transpose(*axes).values.astype("float64")
    return np.degrees(values) if "rad" in str(variable.attrs.get("units")) else values


def _grid_mapping(data: xr.Dataset, field: str) -> tuple | None:
    name = str((data[field].encoding | data[field].attrs).get("grid_mapping"))
    if name not in data.variables:
        return None
    values = {key: np.asarray(x).tolist() for key, x in data[name].attrs.items()}
    return name, tuple((key, tuple(x) if isinstance(x, list) else x) for key, x in values.items())


def projection(data: xr.Dataset, axes: Sequence[str], field: str, source: str) -> dict[str, Any]:
    """The fields of a Domain that place `axes` on the globe, if the record does that."""
    maps = [
        name
        for name, variable in data.variables.items()
        if set(variable.dims) - ({"time"} if name in data.coords else set()) == set(axes)
        if variable.dtype.kind in "fiu"
    ]
    found = find_lonlat(data, maps, source) if maps and len(axes) == 2 else []
    degrees = {name: _degrees(data, name, axes) for name in found}
    whole = all(np.isfinite(each).all() for each in degrees.values())
    mesh = tuple((name, tuple(map(tuple, x.tolist()))) for name, x in degrees.items() if whole)
    return {"mesh": mesh, "grid_mapping": _grid_mapping(data, field)}


def located(lonlat: np.ndarray, domain: Domain) -> np.ndarray:
    """`lonlat[place, 2]` in a projected grid's own coordinates: infinite if far off, or NaN."""
    assert isinstance(domain.sphere, Mesh)
    known = ~np.isnan(lonlat).any(1)
    on_globe = (abs(lonlat) <= (360, 90)).all(1)
    cells = np.where(known, np.inf, np.nan)[:, None].repeat(2, 1)
    index, places = pd.factorize(lonlat[on_globe, 0] + 1j * lonlat[on_globe, 1])
    cells[on_globe] = domain.sphere.locate(places.real, places.imag)[index]
    return domain.origin + cells * domain.spacing
