"""The HDF5 layouts of SDA and The Well, as lazily read xarray data sets."""

from itertools import product
from pathlib import Path

import h5py
import xarray as xr

from preview_da.io.states import check_size


def _lazy(path: Path, group: str | None, name: str, dims: tuple[str, ...]) -> xr.Variable:
    data = xr.open_dataset(path, engine="h5netcdf", group=group, phony_dims="sort", cache=False)
    variable = data.variables[name].copy(deep=False)
    variable.dims = dims
    check_size(variable.sizes, path)
    return variable


def _sda(path: Path, file: h5py.File) -> xr.Dataset:
    """One array `x[sample, time, field, *grid]`, with no coordinates."""
    _, _, count, *grid = file["x"].shape
    x = _lazy(path, None, "x", ("sample", "time", "field", *"xy"[: len(grid)]))
    names = "uv" if count <= 2 else [f"u{i}" for i in range(count)]
    return xr.Dataset({names[i]: x.isel(field=i) for i in range(count)})


def _well(path: Path, file: h5py.File) -> xr.Dataset:
    """Groups of scalars, vectors and tensors, each `[sample, time, *grid, *components]`."""
    axes = [str(axis) for axis in file["dimensions"].attrs["spatial_dims"]]
    fields = {}
    for order in range(3):
        group, components = f"t{order}_fields", ("i", "j")[:order]
        for name, array in file.get(group, {}).items():
            if array.ndim == 2 + len(axes) + order and array.attrs.get("time_varying", True):
                variable = _lazy(path, group, name, ("sample", "time", *axes, *components))
                for index in product(range(len(axes)), repeat=order):
                    label = "_".join([name, *(axes[i] for i in index)])
                    fields[label] = variable.isel(dict(zip(components, index, strict=True)))
    coords = {dim: file["dimensions"][dim] for dim in ("time", *axes)}
    return xr.Dataset(fields, {dim: c[0] if c.ndim > 1 else c[:] for dim, c in coords.items()})


def open_layout(path: Path) -> xr.Dataset | None:
    """None for any other file, NetCDF included."""
    with h5py.File(path) as file:
        if "dimensions" in file and any(f"t{order}_fields" in file for order in range(3)):
            return _well(path, file)
        if list(file) == ["x"] and getattr(file["x"], "ndim", 0) in (4, 5):
            return _sda(path, file)
    return None
