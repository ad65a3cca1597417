"""The HDF5 layouts of SDA and The Well, as lazily read xarray data sets."""

from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import lazy
from preview_da.io.formats import HDF5, check_size, closed_later

STATIC = "preview_da_static"  # Marks a variable as a map that all trajectories share.
PERIODIC = "preview_da_periodic"  # On a coordinate: whether the file says that its axis wraps.


def _lazy(path: Path, group: str | None, name: str, dims: tuple[str, ...]) -> xr.Variable:
    data = xr.open_dataset(path, group=group, phony_dims="sort", cache=False, **HDF5)
    variable = closed_later(data).variables[name].copy(deep=False)
    variable.dims = dims
    check_size(variable.sizes, path)
    return variable


def _texts(attribute: Any) -> list[str]:
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(attribute)]


def _sda(path: Path, file: h5py.File) -> xr.Dataset:
    """One array `x[sample, time, field, *grid]`, with no coordinates."""
    _, _, count, *grid = file["x"].shape
    x = _lazy(path, None, "x", ("sample", "time", "field", *"xyz"[: len(grid)]))
    names = "uv" if count <= 2 else [f"u{i}" for i in range(count)]
    return xr.Dataset({names[i]: x.isel(field=i) for i in range(count)})


def _well_arrays(path: Path, file: h5py.File, axes: list[str]) -> dict[str, xr.Variable]:
    """Each component of each scalar, vector and tensor, with the dimensions that it varies in."""
    found = {}
    for order in range(3):
        group, components = f"t{order}_fields", ("i", "j")[:order]
        for name, array in file.get(group, {}).items():
            leading = [d for d in ("sample", "time") if array.attrs.get(f"{d}_varying", True)]
            repeated = []
            if array.ndim == 2 + len(axes) + order:
                leading, repeated = ["sample", "time"], sorted({"sample", "time"} - set(leading))
            variable = _lazy(path, group, name, (*leading, *axes, *components))
            repeated += [axis for axis in axes if variable.sizes[axis] == 1]
            variable = variable.isel(dict.fromkeys(repeated, 0))
            for index in product(range(len(axes)), repeat=order):
                label = "_".join([name, *(axes[i] for i in index)])
                found[label] = variable.isel(dict(zip(components, index, strict=True)))
    return found


def _well(path: Path, file: h5py.File) -> xr.Dataset:
    """A constant field is a static map, or a field if it differs between trajectories."""
    axes = _texts(file["dimensions"].attrs["spatial_dims"])
    arrays = _well_arrays(path, file, axes)
    lines = {dim: file["dimensions"][dim] for dim in ("time", *axes)}
    sizes = {"sample": max(array.sizes.get("sample", 1) for array in arrays.values())}
    sizes |= {dim: line.shape[-1] for dim, line in lines.items()}
    check_size(sizes, path)
    data = xr.Dataset(coords={dim: c[0] if c.ndim > 1 else c[:] for dim, c in lines.items()})
    for name, array in arrays.items():
        if "time" not in array.dims:
            first = array.isel(sample=0, missing_dims="ignore").compute()
            if all(array[i].equals(first) for i in range(1, array.sizes.get("sample", 1))):
                data[name] = first.set_dims({axis: sizes[axis] for axis in axes})
                data[name].attrs[STATIC] = 1
                continue
        data[name] = array if array.sizes == sizes else lazy.broadcast(array, sizes)
    for boundary in file.get("boundary_conditions", {}).values():
        wraps = "periodic" in _texts(boundary.attrs.get("bc_type", ""))[0].lower()
        for axis in set(axes) & set(_texts(boundary.attrs.get("associated_dims", ()))):
            data[axis].attrs[PERIODIC] = wraps and data[axis].attrs.get(PERIODIC, True)
    return data


def open_layout(path: Path) -> xr.Dataset | None:
    """None for any other file, NetCDF included."""
    try:
        if not (path.is_file() and h5py.is_hdf5(path)):
            return None
        with h5py.File(path) as file:
            if "dimensions" in file and any(f"t{order}_fields" in file for order in range(3)):
                return _well(path, file)
            if list(file) == ["x"] and getattr(file["x"], "ndim", 0) in (4, 5, 6):
                return _sda(path, file)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not a readable NetCDF or HDF5 file: {error}") from error
    return None
