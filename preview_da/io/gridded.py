"""Reading gridded reports: on the state's grid, on part of it, or as block means."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import ancillary, cf, names
from preview_da.io.alignment import TOLERANCE, align, conversion_of, describe_axis, find_fields
from preview_da.io.labels import Labels
from preview_da.io.units import Conversion
from preview_da.observations.operators import averaging, selection
from preview_da.systems.base import Domain

ERROR_SUFFIX = "_noise_std"
FLAG_SUFFIX = "_flagged"


@dataclass(frozen=True, eq=False)
class Layer:
    """One source's fields, read when used, with errors and flags under the suffixes above.

    `matrices` map the state to its grid. Errors are in the domain's units, and `conversions` bring
    each field's values there. `stated` are the fields whose unit is known.
    """

    name: str
    data: xr.Dataset
    matrices: list[np.ndarray]
    conversions: dict[str, Conversion]
    stated: frozenset[str]


def _averaged_axes(variables: list[xr.DataArray], domain: Domain, source: str) -> set[str]:
    """The axes that the CF attribute `cell_methods` marks as means."""
    found = set()
    for variable in variables:
        methods, means = cf.cell_methods(variable), set()
        for dim in domain.dims:
            name = names.find(methods, [*names.axis_names(domain, dim), "area"], source)
            if name and methods[name] != "mean":
                raise InputError(
                    f"{source}: {variable.name} is a {methods[name]} over {name}, by its "
                    "cell_methods, and only means are supported"
                )
            means |= {dim} if name else set()
        found.add(frozenset(means))
    if len(found) > 1:
        raise InputError(f"{source}: the fields must have the same cell_methods")
    return set(found.pop())


def _matrix(data: xr.Dataset, domain: Domain, axis: int, mean: bool, source: str) -> np.ndarray:
    dim, size = domain.dims[axis], domain.shape[axis]
    found, cells = data[dim].values, domain.coords[dim]
    options = []
    if (mean or len(found) == size) and size % len(found) == 0:
        options.append(averaging(size, size // len(found)))
    if dim in data.coords:
        nearest = domain.cells(dim, found).clip(0, size - 1)
        single_cells = not mean or len(nearest) > 1 and (np.diff(nearest) == 1).all()
        if single_cells and len(set(nearest)) == len(found):
            options.append(selection(size, nearest))
    for matrix in options:
        misplaced = abs(matrix @ cells - found).max() if dim in data.coords else 0
        if misplaced <= TOLERANCE * domain.spacing[axis]:
            return matrix
    raise InputError(
        f"{source} is on the wrong grid: {dim} has {describe_axis(found)}, and the system has "
        f"{describe_axis(cells)}. Points must lie on those cells, or come as a station table. "
        'Block means must tile them, and be marked with cell_methods = "x: y: mean".'
    )


def _matrices(data: xr.Dataset, domain: Domain, source: str) -> list[np.ndarray]:
    means = _averaged_axes([data[f] for f in domain.fields if f in data], domain, source)
    return [_matrix(data, domain, i, dim in means, source) for i, dim in enumerate(domain.dims)]


def read_layer(data: xr.Dataset, domain: Domain, source: str) -> tuple[Layer, Labels]:
    """The fields that `data` has, with their errors and flags."""
    data = cf.with_valid_time(data, source, list(domain.variables))
    fields = find_fields(data, domain, source)
    if not fields:
        raise InputError(
            f"{source} needs the variables {tuple(domain.variables)}, but has {tuple(data)}"
        )
    if "time" not in data.coords:
        raise InputError(f"{source} has no time coordinate")
    beside = {}
    for field, name in fields.items():
        cf.check_time_method(data[name], field, domain, source)
        beside[field + ERROR_SUFFIX] = ancillary.errors_of(data, name, field, domain, source)
        beside[field + FLAG_SUFFIX] = ancillary.flags_of(data, name, source)
    data, labels = align(data.assign(beside), domain, fields, source, (ERROR_SUFFIX, FLAG_SUFFIX))
    if data.sizes.get("member", 1) > 1:
        raise InputError(f"{source} holds several members: select one")
    data = data.isel(member=0, missing_dims="ignore")
    if (twice := np.diff(data["time"].values) < 1e-4 * domain.interval).any():
        time = domain.clock.times(data["time"].values[1:][twice])[0]
        raise InputError(f"{source}: time {time} occurs twice")
    conversions = {f: conversion_of(data[f], f, domain, source) for f in domain.fields if f in data}
    stated = frozenset(
        f for f in conversions if data[f].attrs.get("units") and "units" in domain.attrs(f)
    )
    return Layer(source, data, _matrices(data, domain, source), conversions, stated), labels


def restored_layer(data: xr.Dataset, domain: Domain, source: str) -> Layer:
    """From a restart file, whose names, units and times are already ours."""
    conversions = {field: Conversion() for field in domain.fields if field in data}
    return Layer(source, data, _matrices(data, domain, source), conversions, frozenset(conversions))
