"""Observations as NetCDF: on the state's grid, on part of it, or as block means."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import states
from preview_da.io.states import ERROR_SUFFIX, TOLERANCE, describe_axis, stack_fields
from preview_da.observations.operators import apply_along_axes, averaging, selection
from preview_da.observations.streams import Observations, Stream, on_grid
from preview_da.systems.base import Domain, System


def _averaged_axes(data: xr.Dataset, domain: Domain, path: Path) -> set[str]:
    """The axes that the CF attribute `cell_methods` marks as means."""
    found = set()
    for field in set(domain.fields) & set(data):
        text = str(data[field].attrs.get("cell_methods", "")).lower()
        groups = re.findall(r"((?:\w+\s*:\s*)+)(\w+)", text)
        names = re.findall(r"\w+", "".join(group for group, method in groups if method == "mean"))
        if "time" in names:
            raise InputError(f"{path}: means over time are not supported ({text!r})")
        axes = domain.dims if "area" in names else states.match_names(names, domain, (), path)
        found.add(frozenset(axes))
    if len(found) > 1:
        raise InputError(f"{path}: the fields must have the same cell_methods")
    return set(found.pop())


def _matrix(data: xr.Dataset, domain: Domain, axis: int, mean: bool, path: Path) -> np.ndarray:
    dim, size = domain.dims[axis], domain.shape[axis]
    found, cells, matrix = data[dim].values, domain.coords[dim], None
    if (mean or len(found) == size) and size % len(found) == 0:
        matrix = averaging(size, size // len(found))
    elif not mean and dim in data.coords:
        nearest = np.rint((found - cells[0]) / domain.spacing[axis]).clip(0, size - 1).astype(int)
        matrix = selection(size, nearest) if len(set(nearest)) == len(found) else None
    if matrix is None or (
        dim in data.coords and abs(matrix @ cells - found).max() > TOLERANCE * domain.spacing[axis]
    ):
        raise InputError(
            f"{path} is on the wrong grid: {dim} has {describe_axis(found)}, and the system has "
            f"{describe_axis(cells)}. Points must lie on those cells, or come as a station table. "
            'Block means must tile them, and be marked with cell_methods = "x: y: mean".'
        )
    return matrix


def _matrices(data: xr.Dataset, domain: Domain, path: Path) -> list[np.ndarray]:
    means = _averaged_axes(data, domain, path)
    return [_matrix(data, domain, axis, dim in means, path) for axis, dim in enumerate(domain.dims)]


def read(path: Path, domain: Domain) -> xr.Dataset:
    """The observed fields, each with a variable that holds its errors."""
    data = states.standardise(states.open_file(path), domain, path, partial=True)
    _matrices(data, domain, path)
    if "time" not in data.coords:
        raise InputError(f"{path} has no time coordinate")
    for field in set(domain.fields) & set(data):
        if field + ERROR_SUFFIX not in data:
            try:
                data[field + ERROR_SUFFIX] = float(
                    np.asarray(data[field].attrs["noise_std"]).item()
                )
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"{path}: {field} needs a number in its attribute noise_std, 0 if it is exact"
                ) from error
    return data


def merge(earlier: xr.Dataset, later: xr.Dataset, domain: Domain, path: Path) -> xr.Dataset:
    """Both sets of values. Where both have one, the later stands."""
    pairs = zip(_matrices(earlier, domain, path), _matrices(later, domain, path), strict=True)
    if not all(np.array_equal(*pair) for pair in pairs):
        raise InputError(f"{path} is on another grid than the restart file's pending observations")

    def aligned(data: xr.Dataset) -> xr.Dataset:
        data = data.compute().drop_vars(domain.dims, errors="ignore")
        gaps = abs(data.time.values[:, None] - earlier.time.values) < TOLERANCE * domain.interval
        times = np.where(gaps.any(1), earlier.time.values[gaps.argmax(1)], data.time)
        for field in set(domain.fields) & set(data):
            data[field + ERROR_SUFFIX] = data[field + ERROR_SUFFIX].where(data[field].notnull())
        return data.assign_coords(time=times)

    merged = aligned(later).combine_first(aligned(earlier))
    for name in merged:
        merged[name].attrs = (later if name in later else earlier)[name].attrs
    return merged.assign_coords({dim: later[dim] for dim in domain.dims if dim in later.coords})


def streams(
    data: xr.Dataset, rows: np.ndarray, frames: int, system: System, path: Path
) -> list[Stream]:
    """`rows[i]` is the row of the stream to which `data.time[i]` belongs."""
    domain, matrices = system.domain, _matrices(data, system.domain, path)
    if (twice := np.diff(rows) == 0).any():
        time = states.from_numbers(data.time.values[1:][twice], domain.dates)[0]
        raise InputError(f"{path}: time {time} occurs twice")

    def window(sample: xr.Dataset, start: int, stop: int) -> Observations:
        first, last = np.searchsorted(rows, [start, stop])
        part = sample.isel(time=slice(first, last)).compute()
        errors = {
            f: part[f + ERROR_SUFFIX].broadcast_like(part[f]) for f in domain.fields if f in part
        }
        values = np.full((stop - start, *map(len, matrices), len(domain.fields)), np.nan, "float32")
        noise = np.zeros_like(values)
        values[rows[first:last] - start] = stack_fields(part, domain)
        noise[rows[first:last] - start] = stack_fields(xr.Dataset(errors), domain)
        if system.valid is not None:
            values[:, apply_along_axes(matrices, system.valid[None])[0] < 0.999] = np.nan
        if np.isinf(values).any():
            raise InputError(f"{path} holds infinite values: write NaN where nothing was seen")
        noise[np.isnan(values)] = 0
        if not (np.isfinite(noise) & (noise >= 0)).all():
            raise InputError(f"{path}: noise_std must be finite and not negative")
        return on_grid(matrices, values, noise)

    return [Stream(frames, partial(window, sample)) for sample in states.each_sample(data)]
