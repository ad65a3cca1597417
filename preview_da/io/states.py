"""States as NetCDF: one variable a field, with dimensions found by name."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.files import atomic
from preview_da.systems.base import Domain

FORMAT_VERSION = 1
DESCRIPTIONS = ("units", "long_name", "standard_name")
TOLERANCE = 0.01  # Of a cell or a frame: how far a coordinate may be from the grid.


def open_fields(path: Path, domain: Domain, partial: bool = False) -> xr.Dataset:
    """The file's fields, with `domain`'s names in any letter case, and coordinates ascending.

    With `partial`, some fields may be absent. `encoding["names"]` maps names back to the file's.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        data = xr.load_dataset(path, decode_timedelta=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable NetCDF file") from error
    if data.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer preview_da: upgrade to read it")

    present, names = [str(name) for name in {*data.variables, *data.dims}], {}
    for name in (*domain.fields, *domain.dims, "time", "sample", "member"):
        matches = [other for other in present if other.lower() == name.lower()]
        if name not in matches and len(matches) > 1:
            raise InputError(f"{path}: {name!r} could be any of {sorted(matches)}")
        if matches:
            names[name] = name if name in matches else matches[0]
    fields = [field for field in domain.fields if field in names]
    if not fields or not (partial or len(fields) == len(domain.fields)):
        raise InputError(f"{path} needs the variables {domain.fields}, but has {tuple(data)}")
    data = data.rename({theirs: ours for ours, theirs in names.items()})[fields]

    if "time" not in data.dims:
        data = data.expand_dims("time")
    for field in fields:
        dims = set(data[field].dims)
        if not {"time", *domain.dims} <= dims <= {"time", "sample", "member", *domain.dims}:
            raise InputError(
                f"{path}: {field} has dimensions {data[field].dims}, but needs time, "
                f"{', '.join(domain.dims)}, and optionally sample"
            )
        if not data[field].size:
            raise InputError(f"{path}: {field} is empty")
    axes = [dim for dim in ("time", *domain.dims) if dim in data.coords]
    for dim in axes:
        if data[dim].dtype.kind not in "fiu" or not np.isfinite(data[dim]).all():
            raise InputError(f"{path}: {dim} must hold finite numbers in the system's own units")
    data = data.sortby(axes) if axes else data
    data.encoding = {"names": names, "source": str(path)}
    return data


def stack_fields(data: xr.Dataset, domain: Domain) -> np.ndarray:
    """`[sample, time, *grid, field]`, with NaN for a field that `data` lacks."""
    if data.sizes.get("member", 1) > 1:
        raise InputError(f"{data.encoding['source']} holds several members: select one")
    array = data.to_dataarray("field").reindex(field=list(domain.fields))
    array = array.squeeze("member", drop=True) if "member" in array.dims else array
    array = array if "sample" in array.dims else array.expand_dims("sample")
    return np.array(array.transpose("sample", "time", *domain.dims, "field"), "float32")


def describe_axis(values: np.ndarray) -> str:
    return f"{len(values)} points from {values[0]:.4g} to {values[-1]:.4g}"


def open_states(path: Path, domain: Domain) -> xr.Dataset:
    """Complete states on `domain`'s grid."""
    data = open_fields(path, domain)
    for (dim, expected), spacing in zip(domain.coords.items(), domain.spacing, strict=True):
        found = data[dim].values
        if len(found) != len(expected) or (
            dim in data.coords and abs(found - expected).max() > TOLERANCE * spacing
        ):
            raise InputError(
                f"{path} is on the wrong grid: {dim} has {describe_axis(found)}, "
                f"but the system has {describe_axis(expected)}"
            )
    for field, values in data.items():
        if not np.isfinite(values).all():
            raise InputError(f"{path}: {field} has missing or infinite values")
    return data


def to_dataset(
    states: np.ndarray, domain: Domain, leading: tuple[str, ...], times: np.ndarray | None = None
) -> xr.Dataset:
    """Labels `states[*leading, time, *grid, field]`."""
    if times is None:
        times = domain.interval * np.arange(states.shape[len(leading)])
    dims = (*leading, "time", *domain.dims)
    fields = {field: (dims, states[..., i]) for i, field in enumerate(domain.fields)}
    return xr.Dataset(fields, {"time": times, **domain.coords})


def labelled_like(data: xr.Dataset, *sources: xr.Dataset) -> xr.Dataset:
    """`data` with the names, units and sample labels of the files behind `sources`."""
    data, names = data.copy(), {}
    for source in sources:
        names |= source.encoding["names"]
        if "sample" in data.dims and source.sizes.get("sample") == data.sizes["sample"]:
            data.coords.update(
                {name: c for name, c in source.coords.items() if c.dims == ("sample",)}
            )
        for name in set(data.variables) & set(source.variables):
            data[name].attrs |= {k: v for k, v in source[name].attrs.items() if k in DESCRIPTIONS}
    return data.rename({a: b for a, b in names.items() if a in {*data.variables, *data.dims}})


def write_dataset(path: Path, data: xr.Dataset, **attributes: Any) -> None:
    with atomic(path) as partial:
        labelled = data.assign_attrs(format_version=FORMAT_VERSION, **attributes)
        labelled.to_netcdf(partial, engine="h5netcdf")


def read_first_frame(path: Path, domain: Domain) -> tuple[np.ndarray, float, xr.Dataset]:
    """The states `[sample, *grid, field]` of a file with one frame, their time, and the file."""
    data = open_states(path, domain)
    if data.sizes["time"] > 1:
        raise InputError(f"{path} holds {data.sizes['time']} frames: an initial state is one")
    return stack_fields(data, domain)[:, 0], float(data.time[0]), data
