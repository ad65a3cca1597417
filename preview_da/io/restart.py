"""Restart files: where a run of cycles stands, and the observations that it still needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.files import atomic_hdf5
from preview_da.io.states import open_file
from preview_da.io.writing import STAMP

PER_MEMBER = ("position", "seed")


@dataclass(frozen=True)
class Restart:
    """The state `x[sample, member, *grid, field]` at `frame`, where frame 0 is at time `origin`.

    `position[sample, member]` and `seed` complete the method's state, and `streak[sample]` counts
    arrivals off track. `identity` names the weights and the settings that later runs must share,
    and `cycle` the run that wrote it.
    """

    x: np.ndarray
    position: np.ndarray
    seed: np.ndarray
    streak: np.ndarray
    frame: int
    origin: float
    identity: str
    pending: xr.Dataset
    cycle: str = ""


def write_restart(path: Path, restart: Restart) -> None:
    dims = "sample", "member", *(f"axis_{i}" for i in range(restart.x.ndim - 3)), "field"
    arrays = {name: (dims[:2], getattr(restart, name)) for name in PER_MEMBER}
    arrays |= {"x": (dims, restart.x), "streak": (dims[:1], restart.streak)}
    names = "frame", "origin", "identity", "cycle"
    attrs = STAMP | {name: getattr(restart, name) for name in names}
    with atomic_hdf5(path) as partial:
        xr.Dataset(arrays, attrs=attrs).to_netcdf(partial, engine="h5netcdf")
        restart.pending.drop_encoding().to_netcdf(partial, "a", group="pending", engine="h5netcdf")


def read_restart(path: Path) -> Restart:
    try:
        with open_file(path) as file:
            data = file.load()
        pending = xr.load_dataset(path, group="pending", engine="h5netcdf", decode_times=False)
        arrays = (data[name].values for name in ("x", *PER_MEMBER, "streak"))
        where = int(data.frame), float(data.origin), str(data.identity)
        parts: list[Any] = [*arrays, *where, pending, data.attrs.get("cycle", "")]
    except (AttributeError, KeyError, OSError) as error:
        raise InputError(f"{path} is not a restart file") from error
    return Restart(*parts)
