"""A user's own trajectories, from NetCDF, Zarr or HDF5, and the system that they imply."""

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import h5py
import jax
import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import hdf5, states
from preview_da.io.states import ROLES, TOLERANCE, stack_fields
from preview_da.systems.base import Domain, System

IN_MEMORY_BYTES = 2**31  # Larger data is read a window at a time.
SAMPLE = 128  # Frames behind the mask, the mean field and the test for periodic axes.


@dataclass(frozen=True)
class Trajectory:
    """Frames `start` to `stop` of one sample, read when sliced. `fill` stands in for land."""

    data: xr.Dataset
    system: System
    fill: np.ndarray
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, frames: slice) -> np.ndarray:
        first, last, _ = frames.indices(len(self))
        part = self.data.isel(time=slice(self.start + first, self.start + last))
        x = stack_fields(part, self.system.domain)
        x = x if self.system.valid is None else np.where(self.system.valid, x, self.fill)
        if not np.isfinite(x).all():
            raise InputError(
                f"the data has missing values in frames {self.start + first} to "
                f"{self.start + last - 1}: only cells that are missing throughout are allowed"
            )
        return x


@dataclass(frozen=True)
class DataSet:
    """`digest` identifies the content, wherever the file lies."""

    system: System
    splits: dict[str, list]
    digest: str


def fits_in_memory(size: int) -> bool:
    """In a cluster, each host reads only the windows of its own examples."""
    return size <= IN_MEMORY_BYTES and jax.process_count() == 1


def _role(data: xr.Dataset, role: str) -> str | None:
    found = [str(dim) for dim in data.dims if str(dim).lower() in ROLES[role]]
    return found[0] if found else None


def _layout(data: xr.Dataset, path: Path) -> tuple[xr.Dataset, Domain]:
    """The variables with the most dimensions are the fields."""
    if not (time := _role(data, "time")):
        raise InputError(f"{path} has no time dimension among {tuple(data.dims)}")
    data = data.squeeze([d for d, size in data.sizes.items() if size == 1 and d != time], drop=True)
    timed = {str(name): set(field.dims) for name, field in data.items() if time in field.dims}
    timed = {name: dims for name, dims in timed.items() if not name.endswith(("_bnds", "_bounds"))}
    dims = max(timed.values(), key=len, default=set())
    data = data[[name for name in timed if timed[name] == dims]]
    sample = _role(data, "sample")
    data = data.rename({time: "time"} | ({sample: "sample"} if sample else {}))
    axes = [str(dim) for dim in data.dims if dim not in ("time", "sample")]
    axes.sort(key=lambda dim: (dim != _role(data, "x"), dim == _role(data, "y"), dim))
    if len(axes) not in (1, 2):
        raise InputError(
            f"{path}: fields need one or two space dimensions beside time and sample, not {axes}"
        )
    dates, grids = data.time.dtype.kind == "M", {}
    for dim in ("time", *axes):
        values = np.sort(states.to_numbers(data[dim].values, dates and dim == "time", path))
        step = (values[-1] - values[0]) / max(len(values) - 1, 1)
        step = float(np.median(np.diff(values))) if dim == "time" and dates else step
        if not step or (dim != "time" and abs(np.diff(values) / step - 1).max() > TOLERANCE):
            raise InputError(f"{path}: {dim} must be evenly spaced")
        grids[dim] = len(values), float(values[0]), float(step)
    if not dates:  # The mean of the usual steps, since a record may have gaps.
        steps = np.diff(np.sort(data.time.values.astype("float64")))
        grids["time"] = 0, 0.0, float(steps[steps < 1.5 * np.median(steps)].mean())
    shape, origin, spacing = zip(*(grids[dim] for dim in axes), strict=True)
    fields = tuple(sorted(map(str, data)))
    units = tuple(str(data[field].attrs.get("units", "")) for field in fields)
    walls, interval = (False,) * len(axes), grids["time"][2]
    domain = Domain(
        fields, shape, origin, spacing, walls, interval, None, dates, tuple(axes), units
    )
    return states.standardise(data, domain, path), domain


def _wraps(x: np.ndarray, axis: int) -> bool:
    """Whether the last cell differs from the first as much as their neighbours do from them."""
    lines = np.moveaxis(x, axis + 1, 0)[[-2, -1, 0, 1]]
    before, across, after = (
        np.nan_to_num(step**2).mean() ** 0.5 for step in np.diff(lines, axis=0)
    )
    return bool(0.7 * (before + after) < 2 * across < 1.4 * (before + after))


def _split(pieces: list[Trajectory], path: Path) -> dict[str, list[Trajectory]]:
    """The last tenth is for testing, and the tenth before it for validation."""

    def cut(piece: Trajectory, first: float, last: float) -> Trajectory:
        start, stop = (piece.start + int(share * len(piece)) for share in (first, last))
        return replace(piece, start=start, stop=stop)

    if tenth := len(pieces) // 10:
        parts = [pieces[: -2 * tenth], pieces[-2 * tenth : -tenth], pieces[-tenth:]]
    else:
        parts = [[cut(piece, *span) for piece in pieces] for span in pairwise((0, 0.8, 0.9, 1))]
    if min(len(piece) for part in parts for piece in part) < 5:
        raise InputError(f"{path} is too short: give 50 frames, or 10 trajectories of 16")
    return dict(zip(("train", "validation", "test"), parts, strict=True))


def _as_record(data: xr.Dataset) -> xr.Dataset:
    """Unrelated fields along a sample dimension, as one record of as many frames."""
    time, sample = _role(data, "time"), _role(data, "sample")
    if not sample or (time and data.sizes[time] > 1):
        return data
    data = data.squeeze(time, drop=True) if time else data
    return data.rename({sample: "time"}).assign_coords(time=np.arange(data.sizes[sample]))


def open_dataset(path: Path, periodic: str = "auto", snapshots: bool = False) -> DataSet:
    """`periodic` lists the axes that wrap around, as in "x,y", or is "auto" to test each.

    With `snapshots`, the file need have no time.
    """
    raw = hdf5.open_layout(path) if path.is_file() and h5py.is_hdf5(path) else None
    raw = states.open_file(path) if raw is None else raw
    data, domain = _layout(_as_record(raw) if snapshots else raw, path)
    steps = np.diff(data.time.values) / domain.interval
    if (abs(steps - np.rint(steps)) > 0.1).any() or steps.min() < 0.5:
        raise InputError(f"{path}: times must be distinct, and whole frames apart")
    edges = [0, *(np.flatnonzero(steps > 1.5) + 1), data.sizes["time"]]
    spans = [(a, b) for a, b in pairwise(edges) if b - a >= 16]
    if not spans:
        raise InputError(f"{path} is too short: it has no 16 consecutive frames")
    unfilled = System(domain), np.zeros(())
    pieces = [Trajectory(s, *unfilled, *span) for s in states.each_sample(data) for span in spans]
    splits, rng = _split(pieces, path), np.random.default_rng(0)

    chosen = [splits["train"][i] for i in rng.integers(len(splits["train"]), size=SAMPLE)]
    frames = [piece.data.isel(time=[rng.integers(piece.start, piece.stop)]) for piece in chosen]
    x = np.concatenate([stack_fields(frame, domain) for frame in frames])
    valid = np.isfinite(x).any(0)
    values = [x[..., i][:, valid[..., i]].astype("float64") for i in range(x.shape[-1])]
    for field, each in zip(domain.fields, values, strict=True):
        if not each.size or not np.isfinite(each).all() or not each.std():
            raise InputError(f"{path}: {field} must vary, and be missing only in fixed cells")
    centre, deviation = np.array([[each.mean(), each.std()] for each in values], "float32").T
    scaled = (x - centre) / deviation

    named = set(periodic.split(",")) - {"", "none", "auto"}
    if named - set(domain.dims):
        raise InputError(f"system.periodic must be auto, none, or a list of {domain.dims}")
    wraps = [
        _wraps(scaled, i) if periodic == "auto" else d in named for i, d in enumerate(domain.dims)
    ]
    ramps = np.meshgrid(*(np.linspace(-1, 1, size) for size in domain.shape), indexing="ij")
    static = [
        np.nan_to_num(scaled).mean(0),
        *(r[..., None] for r, w in zip(ramps, wraps, strict=True) if not w),
    ]
    system = System(
        replace(domain, periodic=tuple(wraps)),
        static=np.concatenate(static + [valid] * (not valid.all()), -1, dtype="float32"),
        valid=None if valid.all() else valid,
        fixed_mean=bool(abs(scaled.mean(tuple(range(1, x.ndim - 1)))).max() < 1e-4),
    )

    def ready(piece: Trajectory) -> Trajectory | np.ndarray:
        piece = replace(piece, system=system, fill=centre)
        return piece[:] if fits_in_memory(data.nbytes) else piece

    digest = hashlib.sha256(
        x.tobytes() + repr((domain, dict(data.sizes).get("sample"), spans)).encode()
    )
    prepared = {name: [ready(piece) for piece in part] for name, part in splits.items()}
    return DataSet(system, prepared, digest.hexdigest()[:16])
