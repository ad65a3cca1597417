"""Variables that are given, and not forecast: forcings, which change with time, and static maps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import lazy, missing, names
from preview_da.io.alignment import align, check_grid, conversion_of, find_axis, stack_fields
from preview_da.systems.base import Domain


def check_names(data: xr.Dataset, wanted: Sequence[str], source: str) -> None:
    """Refuses names that the record lacks, or that are given twice."""
    present = [str(name) for name in data.variables if name not in data.dims]
    for name in wanted:
        if name not in present:
            raise InputError(f"{source} has no variable {name}, only {', '.join(present)}")
        if wanted.count(name) > 1:
            raise InputError(f"{name} is named twice among the forcings and the static maps")


def _on_grid(data: xr.Dataset, name: str, ours: str, domain: Domain, source: str) -> xr.Dataset:
    """The variable `name` as `ours`: aligned, converted, and repeated along axes that it lacks."""
    alone = replace(domain, fields=(ours,), record_fields=None, units=None, levels=())
    one = (data.reset_coords(name) if name in data.coords else data)[[name]]
    one = one.squeeze([d for d, n in one.sizes.items() if n == 1 and d != "time"], drop=True)
    lacking = {
        dim: size
        for dim, size in zip(domain.dims, domain.shape, strict=True)
        if not find_axis(one, domain, dim, list(one.dims), source)
    }
    variable = lazy.broadcast(one.variables[name], dict(one[name].sizes) | lacking)
    one = one.drop_vars(list(lacking), errors="ignore").assign({name: variable})
    one, _ = align(one, alone, {ours: name}, source)
    check_grid(one, domain, source)
    convert = conversion_of(one[ours], ours, alone, source)
    return one.assign({ours: lazy.mapped(one.variables[ours], convert, source)})


def _without_codes(values: np.ndarray) -> np.ndarray:
    return missing.without_codes(values, *missing.range_in_record(values))


def open_forcing(data: xr.Dataset, forcing: str, domain: Domain, source: str) -> xr.Dataset:
    """One of `domain.forcings`, on its grid and in its units, read when used."""
    name = names.find(data.variables, [forcing], source)
    if name is None:
        raise InputError(f"{source} lacks the forcing {forcing}: it has {tuple(data)}")
    if "time" not in data[name].coords and "time" not in data[name].dims:
        raise InputError(f"{source}: the forcing {name} has no time. A static map needs none")
    return _on_grid(data, name, forcing, domain, source)


def stack_forcings(data: xr.Dataset, domain: Domain, source: str) -> np.ndarray:
    """`[time, *grid, forcing]` of one sample. A cell with no value gets its frame's mean."""
    x = stack_fields(data, domain, domain.forcings)
    grid = tuple(range(1, x.ndim - 1))
    for i, forcing in enumerate(domain.forcings):
        values = _without_codes(x[..., i])
        known = np.isfinite(values)
        if (empty := ~known.any(grid)).any():
            time = domain.clock.times(data["time"].values[empty])[0]
            raise InputError(f"{source} has no value of the forcing {forcing} at {time}")
        mean = values.mean(grid, "float64", keepdims=True, where=known)
        x[..., i] = np.where(known, values, mean)
    return x


def static_map(data: xr.Dataset, name: str, domain: Domain, source: str) -> np.ndarray:
    """`[*grid, 1]`, with a mean of 0 and a deviation of 1, and 0 where it has no value."""
    one = _on_grid(data, name, name, domain, source)
    if along := [dim for dim, size in one.sizes.items() if size > 1 and dim not in domain.dims]:
        raise InputError(
            f"{source}: the static map {name} lies along {along[0]}: select one, or name it as a "
            "forcing"
        )
    values = _without_codes(stack_fields(one, domain, [name])[0]).astype("float64")
    known = np.isfinite(values)
    if not known.any() or not np.ptp(values[known]):
        raise InputError(f"{source}: the static map {name} must vary in space")
    return np.where(known, values - values[known].mean(), 0) / values[known].std()
