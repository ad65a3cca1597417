"""A user's own trajectories, from files or from memory, and the system that they imply."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import cf, given, hdf5, lazy, missing, names
from preview_da.io.alignment import align, each_along, stack_fields
from preview_da.io.joining import open_joined
from preview_da.io.layout import GAP, dimension, implied_domain
from preview_da.io.sources import Source, items_of, name_of, paths_of
from preview_da.systems.base import Domain, System

IN_MEMORY = "the record"
IN_MEMORY_BYTES = 2**30  # Larger data is read a window at a time.
CHUNK_VALUES = 2**23  # Hashed at once.
SAMPLE = 128  # Frames behind the mask, the mean field and the test for periodic axes.
LARGE, FEWER = 2**20, 12  # A state of more values has only so many.
SHORTEST_SPAN = 16  # Frames. Shorter stretches between gaps are left out.
SHORTEST_PIECE = 4  # Frames of a split. 48 frames leave 5 each for validation and test.


@dataclass(frozen=True)
class Trajectory:
    """Frames `start` to `stop` of one sample, read when sliced. `fill` stands in for land."""

    data: xr.Dataset
    system: System
    fill: np.ndarray
    start: int
    stop: int
    name: str = "the data"
    sample: int = 0

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def times(self) -> np.ndarray:
        """Of its frames, in the clock's numbers."""
        return self.data["time"].values[self.start : self.stop].astype("float64")

    def continues(self, earlier: Trajectory) -> bool:
        """Whether its first frame follows the last of `earlier` with no gap."""
        step = (self.times[0] - earlier.times[-1]) / self.system.domain.interval
        return (self.sample, self.start) == (earlier.sample, earlier.stop) and step < GAP

    def forcings(self) -> np.ndarray:
        """`[time, *grid, forcing]` of its frames."""
        part = self.data.isel(time=slice(self.start, self.stop))
        return given.stack_forcings(part, self.system.domain, self.name)

    def __getitem__(self, frames: slice) -> np.ndarray:
        return self.read(frames, ())

    def read(self, frames: slice, cells: tuple[slice, ...]) -> np.ndarray:
        """Those `frames`, of those `cells` along the grid's first axes."""
        (first, last, _), domain = frames.indices(len(self)), self.system.domain
        where = dict(zip(domain.dims, cells, strict=False))
        x = stack_fields(
            self.data.isel(where | {"time": slice(self.start + first, self.start + last)}), domain
        )
        x = x if self.system.valid is None else np.where(self.system.valid[cells], x, self.fill)
        if not np.isfinite(x).all():
            raise InputError(
                f"{self.name} has missing values in frames {self.start + first} to "
                f"{self.start + last - 1}: only cells that are missing throughout are allowed. "
                "Fill values, codes such as -9999 and values outside valid_range count as missing"
            )
        return x


class Span(NamedTuple):
    """Frames with no gap: `states[time, *grid, field]` and `forcings[time, *grid, forcing]`.

    `start` is the time of the first, in the clock's numbers. The states of a record that does not
    fit in memory are read when sliced.
    """

    states: Any
    start: float
    forcings: np.ndarray


@dataclass(frozen=True)
class DataSet:
    """A record's system, and its trajectories for `train`, `validation` and `test`.

    `digest` identifies the record by a sample of its frames, wherever its `paths` lie, and
    `checksum` by all of its values and coordinates. `maps[*grid, map]` are its static maps,
    standardised, and `pieces` say where in the record each trajectory of `splits` lies.
    """

    system: System
    splits: dict[str, list]
    digest: str
    checksum: str
    paths: tuple[Path, ...]
    maps: np.ndarray
    pieces: dict[str, list[Trajectory]]

    @property
    def starts(self) -> dict[str, list[float]]:
        """The time of the first frame of each trajectory of `splits`, in the clock's numbers."""
        return {split: [float(x.times[0]) for x in part] for split, part in self.pieces.items()}

    def spans(self, splits: Sequence[str] = ("train", "validation", "test")) -> list[Span]:
        """The unbroken stretches of `splits`, in the order of samples and then of time."""
        pairs = [x for key in splits for x in zip(self.pieces[key], self.splits[key], strict=True)]
        runs: list[tuple[Trajectory, list]] = []
        for piece, states in sorted(pairs, key=lambda pair: (pair[0].sample, pair[0].start)):
            if runs and piece.continues(runs[-1][0]):
                earlier, parts = runs.pop()
                runs.append((replace(earlier, stop=piece.stop), [*parts, states]))
            else:
                runs.append((piece, [states]))
        return [Span(_joined(x, parts), float(x.times[0]), x.forcings()) for x, parts in runs]


def _joined(whole: Trajectory, parts: list) -> Trajectory | np.ndarray:
    """The states of `whole`, from those of its `parts` if they are in memory."""
    if not isinstance(parts[0], np.ndarray):
        return whole
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def fits_in_memory(size: int) -> bool:
    """In a cluster, each host reads only the windows of its own examples."""
    return size <= IN_MEMORY_BYTES and jax.process_count() == 1


def _as_record(data: xr.Dataset) -> xr.Dataset:
    """Unrelated fields along a sample dimension, as one record of as many frames."""
    sample = dimension(data, names.TRAJECTORY + names.MEMBER)
    if not sample or data.sizes.get("time", 1) > 1:
        return data
    data = data.isel(time=0, missing_dims="ignore").drop_vars(["time", sample], errors="ignore")
    return data.rename_dims({sample: "time"}).assign_coords(time=np.arange(data.sizes[sample]))


def _spans(data: xr.Dataset, domain: Domain, source: str) -> list[tuple]:
    """The first frame and the end of each stretch without a gap."""
    steps = np.diff(data["time"].values) / domain.interval
    if (abs(steps - np.rint(steps)) > 0.1).any() or (steps < 0.5).any():
        raise InputError(f"{source}: times must be distinct, and whole frames apart")
    edges = [0, *(np.flatnonzero(steps > GAP) + 1), data.sizes["time"]]
    spans = [(a, b) for a, b in pairwise(edges) if b - a >= SHORTEST_SPAN]
    if not spans:
        raise InputError(f"{source} is too short: it has no {SHORTEST_SPAN} consecutive frames")
    return spans


def _split(data: xr.Dataset, domain: Domain, spans: list, source: str) -> dict[str, list]:
    """The last tenth is for testing, and the tenth before it for validation."""

    def cut(piece: Trajectory, first: float, last: float) -> Trajectory:
        start, stop = (piece.start + int(share * len(piece)) for share in (first, last))
        return replace(piece, start=start, stop=stop)

    pieces = [
        Trajectory(sample, System(domain), np.zeros(()), start, stop, source, index)
        for index, sample in enumerate(each_along(data, "sample"))
        for start, stop in spans
    ]
    if tenth := len(pieces) // 10:
        parts = [pieces[: -2 * tenth], pieces[-2 * tenth : -tenth], pieces[-tenth:]]
    else:
        parts = [[cut(piece, *span) for piece in pieces] for span in pairwise((0, 0.8, 0.9, 1))]
    if min(len(piece) for part in parts for piece in part) < SHORTEST_PIECE:
        raise InputError(f"{source} is too short: give 40 frames, or 10 trajectories of 16")
    return dict(zip(("train", "validation", "test"), parts, strict=True))


def _some_frames(pieces: list[Trajectory], domain: Domain) -> np.ndarray:
    rng, count = np.random.default_rng(0), SAMPLE if np.prod(domain.state_shape) <= LARGE else FEWER
    chosen = [pieces[i] for i in rng.integers(len(pieces), size=count)]
    frames = [piece.data.isel(time=[rng.integers(piece.start, piece.stop)]) for piece in chosen]
    return np.concatenate([stack_fields(frame, domain) for frame in frames])


def _without_codes(
    data: xr.Dataset, x: np.ndarray, domain: Domain
) -> tuple[xr.Dataset, np.ndarray]:
    """The record, and its frames `x`, with NaN for codes that lie far outside those frames."""
    data, x = data.copy(), x.copy()
    for i, field in enumerate(domain.fields):
        low, high = missing.range_in_record(x[..., i])
        clean = partial(missing.without_codes, low=low, high=high)
        data[field], x[..., i] = lazy.mapped(data.variables[field], clean), clean(x[..., i])
    return data, x


def _climate(x: np.ndarray, domain: Domain, source: str) -> tuple[np.ndarray, ...]:
    """Where each field exists, and its mean and deviation there."""
    valid = np.isfinite(x).any(0)
    values = [x[..., i][:, valid[..., i]].astype("float64") for i in range(x.shape[-1])]
    for field, each in zip(domain.fields, values, strict=True):
        if not each.size or not np.isfinite(each).all() or not each.std():
            raise InputError(
                f"{source}: {field} must vary, and be missing only in fixed cells. Fill values, "
                "codes such as -9999 and values outside valid_range count as missing"
            )
    centre, deviation = np.array([[each.mean(), each.std()] for each in values], "float32").T
    return valid, centre, deviation


def _wraps(x: np.ndarray, axis: int) -> bool:
    """Whether the last cell differs from the first as much as their neighbours do from them."""
    lines = np.moveaxis(x, axis + 1, 0)[[-2, -1, 0, 1]]
    before, across, after = (
        np.nan_to_num(step**2).mean() ** 0.5 for step in np.diff(lines, axis=0)
    )
    return bool(0.7 * (before + after) < 2 * across < 1.4 * (before + after))


def _on_globe(wraps: list[bool], x: np.ndarray, domain: Domain) -> list[bool]:
    """`wraps`, put right where the grid is geographic.

    A longitude that covers 360 degrees wraps, and a latitude that ends at a pole does not. The two
    ends of a region may be alike by chance, as two seas are, so there each field and its anomalies
    must pass the test too.
    """
    if domain.circles_globe:
        known = {domain.longitude: True} | ({domain.latitude: False} if any(domain.poles) else {})
        return [known.get(dim, found) for dim, found in zip(domain.dims, wraps, strict=True)]
    if domain.sphere is None or not any(wraps):
        return wraps
    fields = np.moveaxis(x, -1, 0)
    each = [*fields, *(fields - fields.mean(1, keepdims=True))]
    return [found and all(_wraps(one, axis) for one in each) for axis, found in enumerate(wraps)]


def _periodic(setting: str, usual: list[bool], domain: Domain) -> list[bool]:
    named = {name.strip() for name in setting.split(",")} - {"", "none", "auto"}
    if named - set(domain.dims):
        raise InputError(f"system.periodic must be auto, none, or a list of {domain.dims}")
    return usual if setting == "auto" else [dim in named for dim in domain.dims]


def _maps(raw: xr.Dataset, domain: Domain) -> list[np.ndarray]:
    """The file's static maps that vary in space, each scaled to `[*grid, 1]` of order one."""
    maps = []
    for name in sorted(str(name) for name in raw if hdf5.STATIC in raw[name].attrs):
        values = raw[name].sortby(list(domain.dims)).squeeze().transpose(*domain.dims).values
        if deviation := np.nanstd(values):
            maps.append(np.nan_to_num((values - np.nanmean(values)) / deviation)[..., None])
    return maps


def _system(domain: Domain, scaled: np.ndarray, valid: np.ndarray, maps: list) -> System:
    ramps = np.meshgrid(*(np.linspace(-1, 1, size) for size in domain.shape), indexing="ij")
    walled = [r[..., None] for r, wraps in zip(ramps, domain.periodic, strict=True) if not wraps]
    static = [np.nan_to_num(scaled).mean(0), *walled, *[valid] * (not valid.all()), *maps]
    return System(
        domain,
        static=np.concatenate(static, -1, dtype="float32"),
        valid=None if valid.all() else valid,
        fixed_mean=bool(abs(scaled.mean(tuple(range(1, scaled.ndim - 1)))).max() < 1e-4),
    )


def _checksum(data: xr.Dataset, domain: Domain, digest: str, source: str) -> str:
    hashed = hashlib.sha256((digest + domain.calendar).encode())
    for dim in ("time", *domain.dims):
        hashed.update(data[dim].values.astype("float64").tobytes())
    step = max(CHUNK_VALUES // int(np.prod(domain.state_shape)), 1)
    for sample in each_along(data, "sample"):
        for start in range(0, data.sizes["time"], step):
            part = sample.isel(time=slice(start, start + step))
            hashed.update(stack_fields(part, domain).data)
            hashed.update(given.stack_forcings(part, domain, source).tobytes())
    return hashed.hexdigest()[:16]


def domain_of(source: Source) -> Domain:
    """The domain of any file of states, with no axis periodic. One frame has an interval of 1."""
    items = items_of(source)
    return implied_domain(open_joined(items, IN_MEMORY), name_of(items, IN_MEMORY), results=True)


def _record_domain(raw: xr.Dataset, forcings: list[str], static: list[str], source: str) -> Domain:
    """The domain of the variables that are neither `forcings` nor `static`."""
    given.check_names(raw, forcings + static, source)
    domain = implied_domain(
        raw.drop_vars([x for x in forcings + static if x in raw.data_vars]), source
    )
    described = [(x, *pair) for x in forcings for pair in cf.descriptions(raw[x]).items()]
    return replace(domain, forcings=tuple(forcings), attributes=(*domain.attributes, *described))


def _some_forcings(data: xr.Dataset, domain: Domain, source: str) -> bytes:
    """What the digest holds of the forcings: their names, their units and some of their frames."""
    frames = np.unique(np.linspace(0, data.sizes["time"] - 1, SAMPLE).astype(int))
    part = data.isel(time=frames, sample=0, missing_dims="ignore")
    named = "".join(repr((name, domain.attrs(name).get("units"))) for name in domain.forcings)
    return named.encode() + given.stack_forcings(part, domain, source).tobytes()


def open_dataset(
    source: Source,
    periodic: str = "auto",
    snapshots: bool = False,
    forcings: Sequence[str] = (),
    static: Sequence[str] = (),
) -> DataSet:
    """`periodic` lists the axes that wrap around, as in "x,y", or is "auto" to test each.

    With `snapshots`, the record need have no time. The variables named in `forcings` are given
    and not forecast, and those in `static` are maps that never change.
    """
    items = items_of(source)
    name, raw = name_of(items, IN_MEMORY), open_joined(items, IN_MEMORY)
    raw = _as_record(raw) if snapshots else raw
    if "time" not in raw.dims:
        raise InputError(f"{name} has no time dimension among {tuple(raw.dims)}")
    domain = _record_domain(raw, list(forcings), list(static), name)
    single = [dim for dim, size in raw.sizes.items() if size == 1 and dim != "time"]
    record = raw.squeeze(single, drop=True).drop_attrs(deep=False)
    data, _ = align(record, domain, {each: each for each in domain.variables}, name)
    for forcing in forcings:
        data[forcing] = given.open_forcing(record, forcing, domain, name).variables[forcing]
    spans = _spans(data, domain, name)
    x = _some_frames(_split(data, domain, spans, name)["train"], domain)
    data, x = _without_codes(data, x, domain)
    valid, centre, deviation = _climate(x, domain, name)
    scaled = (x - centre) / deviation

    tested = [_wraps(scaled, axis) for axis in range(len(domain.dims))]
    stated = [bool(raw[d].attrs.get(hdf5.PERIODIC, tested[i])) for i, d in enumerate(domain.dims)]
    stated = _on_globe(stated, scaled, domain) if periodic == "auto" else stated
    maps = _maps(raw, domain) + [given.static_map(record, each, domain, name) for each in static]
    wrapped = replace(domain, periodic=tuple(_periodic(periodic, stated, domain)))
    system = _system(wrapped, scaled, valid, maps)

    # Stored weights are filed under this, so it may change only with what a model is trained on.
    hashed = hashlib.sha256(x.tobytes() + repr((domain, data.sizes.get("sample"), spans)).encode())
    hashed.update(b"".join(each.tobytes() for each in maps) + bytes(stated) * (stated != tested))
    hashed.update(_some_forcings(data, domain, name))
    digest = hashed.hexdigest()[:16]

    pieces = {
        split: [replace(piece, system=system, fill=centre) for piece in part]
        for split, part in _split(data, domain, spans, name).items()
    }
    held = fits_in_memory(data.nbytes)
    splits = {split: [x[:] if held else x for x in part] for split, part in pieces.items()}
    stacked = np.concatenate([np.zeros((*domain.shape, 0)), *maps], -1, dtype="float32")
    checksum = _checksum(data, domain, digest, name)
    return DataSet(system, splits, digest, checksum, paths_of(items), stacked, pieces)
