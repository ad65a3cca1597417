"""Restart files: where a run of cycles stands, and the observations that it still needs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.files import atomic
from preview_da.io.states import check_version
from preview_da.io.writing import STAMP

PER_MEMBER = ("position", "seed")


@dataclass(frozen=True)
class Restart:
    """The state `x[sample, member, *grid, field]` at `frame`, where frame 0 is at time `origin`.

    `position[sample, member]` and `seed` complete the method's state, and `streak[sample]` counts
    arrivals off track. `identity` names the weights and the settings that later runs must share.
    """

    x: np.ndarray
    position: np.ndarray
    seed: np.ndarray
    streak: np.ndarray
    frame: int
    origin: float
    identity: str
    pending: xr.Dataset


def write_restart(path: Path, restart: Restart) -> None:
    dims = "sample", "member", *(f"axis_{i}" for i in range(restart.x.ndim - 3)), "field"
    arrays = {name: (dims[:2], getattr(restart, name)) for name in PER_MEMBER}
    arrays |= {"x": (dims, restart.x), "streak": (dims[:1], restart.streak)}
    attrs = STAMP | {name: getattr(restart, name) for name in ("frame", "origin", "identity")}
    with atomic(path) as partial:
        xr.Dataset(arrays, attrs=attrs).to_netcdf(partial, engine="h5netcdf")
        restart.pending.drop_encoding().to_netcdf(partial, "a", group="pending", engine="h5netcdf")


def read_restart(path: Path) -> Restart:
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
        check_version(data, path)
        pending = xr.load_dataset(path, group="pending", engine="h5netcdf", decode_times=False)
        arrays = {name: data[name].values for name in ("x", "streak", *PER_MEMBER)}
        frame, origin, identity = int(data.frame), float(data.origin), str(data.identity)
    except (AttributeError, KeyError, OSError) as error:
        raise InputError(f"{path} is not a restart file") from error
    return Restart(**arrays, frame=frame, origin=origin, identity=identity, pending=pending)
