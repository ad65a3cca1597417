"""Restart files: where a run of cycles stands, and the observations that it still needs."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da import __version__
from preview_da.errors import InputError
from preview_da.io import migrations
from preview_da.io.files import atomic_hdf5
from preview_da.io.formats import HDF5

FORMAT_VERSION = 2
NOTES = ("identity", "chosen", "cycle")


@dataclass(frozen=True)
class Restart:
    """The estimate `x[sample, member, *grid, field]` at `frame`, where frame 0 is at `origin`.

    state      the leaves of the method's own state there
    fitted     the leaves of whatever the method fitted to the first cycle's reports
    streaks    for each sample, the arrivals in a row and the frames that were off track
    pending    the reports after `frame`
    identity   the weights and the settings that later cycles must share
    chosen     the settings that the first cycle chose for its reports
    cycle      what identifies the run that wrote it
    before     where that run began, so that it can be done again
    std        the expected error of `x`, if the method knows it
    """

    x: np.ndarray
    frame: int
    origin: float
    state: list[np.ndarray]
    fitted: list[np.ndarray]
    streaks: tuple[np.ndarray, np.ndarray]
    pending: xr.Dataset
    identity: dict[str, Any]
    chosen: dict[str, Any]
    cycle: dict[str, Any] | None = None
    before: Restart | None = None
    std: np.ndarray | None = None


def _variable(name: str, array: np.ndarray) -> xr.Variable:
    """NetCDF has no complex numbers, so their parts lie along a last axis."""
    if is_complex := np.iscomplexobj(array):
        array = np.stack([array.real, array.imag], -1)
    dims = [f"{name}_axis_{axis}" for axis in range(array.ndim)]
    return xr.Variable(dims, array, {"complex": int(is_complex)})


def _leaves(data: xr.Dataset, prefix: str) -> list[np.ndarray]:
    count = sum(str(name).startswith(prefix) for name in data)
    leaves = (data[f"{prefix}{i}"] for i in range(count))
    return [
        x.values @ np.array([1, 1j], "complex64") if x.attrs.get("complex") else x.values
        for x in leaves
    ]


def _write_group(file: Any, restart: Restart, group: str) -> None:
    arrays = {"x": restart.x} | dict(zip(("arrivals", "frames"), restart.streaks, strict=True))
    arrays |= {f"state_{i}": leaf for i, leaf in enumerate(restart.state)}
    arrays |= {f"fitted_{i}": leaf for i, leaf in enumerate(restart.fitted)}
    arrays |= {} if restart.std is None else {"std": restart.std}
    attrs = {"preview_da": __version__, "format_version": FORMAT_VERSION}
    attrs |= {"frame": restart.frame, "origin": restart.origin}
    attrs["notes"] = json.dumps({name: getattr(restart, name) for name in NOTES})
    attrs["has_before"] = int(restart.before is not None)
    data = xr.Dataset(
        {name: _variable(name, np.asarray(x)) for name, x in arrays.items()}, None, attrs
    )
    data.to_netcdf(file, "a" if group else "w", group=group or None, engine="h5netcdf")
    restart.pending.drop_encoding().to_netcdf(
        file, "a", group=f"{group}/pending", engine="h5netcdf"
    )


def write_restart(path: Path, restart: Restart) -> None:
    """Whole or not at all. Of the restarts `before` it, only the last is kept."""
    with atomic_hdf5(path) as file:
        _write_group(file, restart, "")
        if restart.before:
            _write_group(file, replace(restart.before, before=None), "before")


def _read_group(path: Path, group: str) -> Restart:
    def load(name: str) -> xr.Dataset:
        return xr.load_dataset(path, group=name or None, decode_times=False, **HDF5)

    data = load(group)
    if data.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer preview_da: upgrade to read it")
    data = migrations.restart_group(data)
    return Restart(
        data["x"].values,
        int(data.attrs["frame"]),
        float(data.attrs["origin"]),
        _leaves(data, "state_"),
        _leaves(data, "fitted_"),
        (data["arrivals"].values, data["frames"].values),
        load(f"{group}/pending"),
        **json.loads(data.attrs["notes"]),
        before=_read_group(path, "before") if data.attrs.get("has_before") else None,
        std=data["std"].values if "std" in data else None,
    )


def read_restart(path: Path) -> Restart:
    """A restart file of any released version."""
    try:
        return _read_group(path, "")
    except (KeyError, OSError) as error:
        raise InputError(f"{path} is not a restart file") from error
