"""Observation files: NetCDF on the state's grid, on part of it, or as block means."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.states import TOLERANCE, describe_axis, open_fields, stack_fields
from preview_da.observations.operators import averaging, selection
from preview_da.observations.streams import Observations, on_grid
from preview_da.systems.base import Domain

MAX_FRAMES = 100_000


@dataclass(frozen=True)
class ObservationFile:
    """One stream a sample, the time of each frame from the first state on, and the file itself."""

    streams: list[Observations]
    times: np.ndarray
    source: xr.Dataset


def _averaged_axes(data: xr.Dataset, domain: Domain, path: Path) -> set[str]:
    """The axes that the CF attribute `cell_methods` marks as means."""
    found = set()
    for values in data.values():
        text = str(values.attrs.get("cell_methods", "")).lower()
        names = {
            name
            for group, method in re.findall(r"((?:\w+\s*:\s*)+)(\w+)", text)
            for name in re.findall(r"\w+", group)
            if method == "mean"
        }
        if "time" in names:
            raise InputError(f"{path}: means over time are not supported ({text!r})")
        found.add(frozenset(domain.dims if "area" in names else names))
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
            f"{describe_axis(cells)}. Points must lie on those cells. Block means must tile them, "
            'and be marked with cell_methods = "x: y: mean".'
        )
    return matrix


def _frames(data: xr.Dataset, start: float, interval: float, path: Path) -> np.ndarray:
    if "time" not in data.coords:
        raise InputError(f"{path} has no time coordinate")
    times = data.time.values.astype("float64")
    exact = (times - start) / interval
    frames = np.rint(exact)
    if (off := abs(exact - frames) > TOLERANCE).any():
        raise InputError(
            f"{path}: the arrival at time {times[off][0]:g} is off the frame grid, "
            f"which starts at {start:g} in steps of {interval:g}"
        )
    if frames[0] < 0 or frames[-1] < 1:
        raise InputError(f"{path}: the arrival at time {times[0]:g} is not after the first state's")
    if (twice := np.diff(frames) == 0).any():
        raise InputError(f"{path}: time {times[1:][twice][0]:g} occurs twice")
    if frames[-1] > MAX_FRAMES:
        raise InputError(
            f"{path}: the last arrival is {frames[-1]:.0f} frames after the first state, and the "
            f"limit is {MAX_FRAMES}"
        )
    return frames.astype(int)


def _noise(data: xr.Dataset, field: str, path: Path) -> float:
    if field not in data:
        return 0.0
    try:
        noise = float(np.asarray(data[field].attrs["noise_std"]).item())
    except (KeyError, ValueError):
        noise = np.nan
    if not 0 <= noise < np.inf:
        raise InputError(
            f"{path}: {field} needs the attribute noise_std, which is 0 if it is exact"
        )
    return noise


def read_observations(path: Path, domain: Domain, start: float) -> ObservationFile:
    """The arrivals after the first state, which is at time `start`."""
    data = open_fields(path, domain, partial=True)
    means = _averaged_axes(data, domain, path)
    matrices = [_matrix(data, domain, i, dim in means, path) for i, dim in enumerate(domain.dims)]
    frames = _frames(data, start, domain.interval, path)
    noise = [_noise(data, field, path) for field in domain.fields]
    values = stack_fields(data, domain)[:, frames > 0]
    if np.isinf(values).any():
        raise InputError(f"{path} holds infinite values: write NaN where nothing was seen")
    if np.isnan(values).all():
        raise InputError(f"{path} holds no observed value")

    for axis in range(2, values.ndim - 1):  # Lines of cells that nobody sees cost time.
        seen = ~np.isnan(values).all(tuple(set(range(values.ndim)) - {axis}))
        values, matrices[axis - 2] = values.compress(seen, axis), matrices[axis - 2][seen]
    dense = np.full((len(values), frames[-1], *values.shape[2:]), np.nan, "float32")
    dense[:, frames[frames > 0] - 1] = values
    times = start + domain.interval * np.arange(frames[-1] + 1)
    times[frames] = data.time.values
    return ObservationFile([on_grid(matrices, rows, noise) for rows in dense], times, data)
