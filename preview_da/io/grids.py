"""Reports that stay on their grid, and are read a few frames at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import causes, missing, screening, timing
from preview_da.io.alignment import TOLERANCE
from preview_da.io.gridded import ERROR_SUFFIX, FLAG_SUFFIX, Layer
from preview_da.io.rows import make_rows
from preview_da.observations.operators import apply_along_axes
from preview_da.observations.streams import Observations, Stream, on_grid
from preview_da.systems.base import Domain, System

CHUNK_VALUES = 2**21  # Read at once.
JUDGED_TIMES, JUDGED_SAMPLES = 32, 4  # Behind the check of a layer's units.
OUTDONE = (causes.DUPLICATE, causes.THINNED)
CAUSES = ("", causes.FLAGGED, causes.CODE, causes.ABSURD, causes.ON_LAND, *OUTDONE)


class Block(NamedTuple):
    """Arrays `[time, *seen, field]`. `value` is NaN where unseen, and `cause` indexes `CAUSES`."""

    value: np.ndarray
    std: np.ndarray
    code: np.ndarray
    cause: np.ndarray

    @property
    def used(self) -> np.ndarray:
        """Where there is a value, and no cause to leave it out."""
        return ~np.isnan(self.value) & (self.cause == 0)

    def mark(self, where: np.ndarray, cause: str, field: int | slice = slice(None)) -> None:
        """Gives `cause` to the values at `where` that have none yet."""
        part = self.cause[..., field]
        part[where & (part == 0) & ~np.isnan(self.value[..., field])] = CAUSES.index(cause)


@dataclass(frozen=True, eq=False)
class Grid:
    """Layers on one grid. Entry `i` is the time `index[i]` of the layer `owner[i]`.

    `screen` and `land` apply as values are read, and `errors[field]` fills those not stated.
    """

    domain: Domain
    layers: tuple[Layer, ...]
    times: np.ndarray
    owner: np.ndarray
    index: np.ndarray
    errors: np.ndarray
    screen: screening.Screen | None = None
    land: np.ndarray | None = None

    @classmethod
    def of(cls, layers: Sequence[Layer], domain: Domain) -> Grid:
        """All times of `layers`, in order."""
        each = [layer.data["time"].values for layer in layers]
        owner = np.repeat(np.arange(len(each)), list(map(len, each)))
        index = np.concatenate([np.arange(len(times)) for times in each])
        errors = np.full(len(domain.fields), np.nan)
        grid = cls(domain, tuple(layers), np.concatenate(each), owner, index, errors)
        return grid.where(np.argsort(grid.times, kind="stable"))

    @property
    def matrices(self) -> list[np.ndarray]:
        """From the state to the grid of the reports."""
        return self.layers[0].matrices

    @property
    def samples(self) -> int:
        """The number of independent trajectories."""
        return self.layers[0].data.sizes.get("sample", 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the values at one time."""
        return (*map(len, self.matrices), len(self.domain.fields))

    def where(self, kept: np.ndarray) -> Grid:
        """With the entries that `kept` picks."""
        return replace(self, times=self.times[kept], owner=self.owner[kept], index=self.index[kept])

    def after(self, earlier: Layer) -> Grid:
        """With the entries of a layer that gives way to all others."""
        first = Grid.of([earlier], self.domain)
        both = replace(
            self,
            layers=(earlier, *self.layers),
            times=np.concatenate([first.times, self.times]),
            owner=np.concatenate([first.owner, self.owner + 1]),
            index=np.concatenate([first.index, self.index]),
        )
        return both.where(np.argsort(both.times, kind="stable"))

    def _read(self, sample: int, entries: np.ndarray) -> Block:
        shape, dims = (len(entries), *self.shape), ("time", *self.domain.dims)
        empty = np.full(shape, np.nan, "float32")
        block = Block(empty, empty.copy(), np.zeros(shape, bool), np.zeros(shape, "int8"))
        flagged = np.zeros(shape, bool)
        for owner in np.unique(self.owner[entries]):
            layer, mine = self.layers[owner], self.owner[entries] == owner
            place = {"time": self.index[entries][mine], "sample": sample}
            part = layer.data.isel(place, missing_dims="ignore")
            arrays = {
                name: each.variable.compute().set_dims(dims).values for name, each in part.items()
            }
            for field, convert in layer.conversions.items():
                at, raw = (mine, ..., self.domain.fields.index(field)), arrays[field]
                if np.isinf(raw).any():
                    raise InputError(
                        f"{layer.name} holds infinite values: write NaN where nothing was seen"
                    )
                block.value[at], block.code[at] = convert(raw), missing.looks_like_code(raw)
                block.std[at] = arrays[field + ERROR_SUFFIX]
                flagged[at] = arrays.get(field + FLAG_SUFFIX, False)
        np.copyto(block.std, self.errors.astype("float32"), where=np.isnan(block.std))
        block.mark(flagged, causes.FLAGGED)
        if self.screen is not None:
            for i in range(shape[-1]):
                value, std, code = (each[..., i] for each in block[:3])
                verdicts = self.screen.verdicts(i, value, std, code)
                for cause, where in verdicts.items():
                    block.mark(where, cause, i)
        if self.land is not None:
            block.mark(self.land, causes.ON_LAND)
        return block

    def _chunks(self, entries: np.ndarray) -> list[np.ndarray]:
        step = max(CHUNK_VALUES // int(np.prod(self.shape)), 1)
        return [entries[start : start + step] for start in range(0, len(entries), step)]

    def _blocks(self) -> Iterator[tuple[int, np.ndarray, Block]]:
        for sample in range(self.samples):
            for entries in self._chunks(np.arange(len(self.times))):
                yield sample, entries, self._read(sample, entries)

    def _resolved(self, sample: int, entries: np.ndarray, origin: float) -> Block:
        """With one value a cell and frame: the nearest in time, and of those the last layer's."""
        block, times = self._read(sample, entries), self.times[entries]
        frames = timing.nearest_frames(times, origin, self.domain)
        offsets = timing.offsets(times, origin, self.domain).round(6)
        for frame in np.unique(frames[1:][np.diff(frames) == 0]):
            rivals = np.flatnonzero(frames == frame)
            taken = np.full(self.shape, np.nan)
            for i in rivals[np.lexsort([-self.owner[entries][rivals], offsets[rivals]])]:
                one = Block(*(each[i] for each in block))
                one.mark(abs(taken - times[i]) < TOLERANCE * self.domain.interval, causes.DUPLICATE)
                one.mark(~np.isnan(taken), causes.THINNED)
                taken[one.used] = times[i]
        return block

    def _rows(
        self, sample: int, entries: np.ndarray, block: Block, picked: np.ndarray
    ) -> pd.DataFrame:
        entry, *cells, field = np.nonzero(picked)
        owner = self.owner[entries][entry]
        centres = [m @ x for m, x in zip(self.matrices, self.domain.coords.values(), strict=True)]
        stated = np.array([[f in x.stated for f in self.domain.fields] for x in self.layers])
        return make_rows(
            self.domain,
            np.stack([line[cell] for line, cell in zip(centres, cells, strict=True)], 1),
            np.array([np.count_nonzero(matrix[0]) for matrix in self.matrices]),
            sample=sample,
            time=self.times[entries][entry],
            field=field,
            value=block.value[picked].astype("float64"),
            std=block.std[picked].astype("float64"),
            code=block.code[picked],
            stated=stated[owner, field],
            status=np.array(CAUSES, object)[block.cause[picked]],
            source=np.array([layer.name for layer in self.layers], object)[owner],
        )

    def _table(
        self, blocks: Iterator[tuple[int, np.ndarray, Block]], wanted: Sequence[str]
    ) -> pd.DataFrame:
        """The values of `blocks` that have one of the `wanted` causes."""
        codes, none = [CAUSES.index(cause) for cause in wanted], np.arange(0)
        parts = [self._rows(0, none, self._read(0, none), np.zeros((0, *self.shape), bool))]
        for sample, entries, block in blocks:
            if (picked := np.isin(block.cause, codes) & ~np.isnan(block.value)).any():
                parts.append(self._rows(sample, entries, block, picked))
        return pd.concat(parts, ignore_index=True)

    def rows(self, wanted: Sequence[str] = ("",)) -> pd.DataFrame:
        """The reports in use, or those left out for the `wanted` causes, as rows."""
        return self._table(self._blocks(), wanted)

    def outdone(self, origin: float) -> pd.DataFrame:
        """The reports that give way to another of their cell and frame."""
        frames = timing.nearest_frames(self.times, origin, self.domain)
        shared = [np.flatnonzero(frames == x) for x in np.unique(frames[1:][np.diff(frames) == 0])]
        blocks = ((i, x, self._resolved(i, x, origin)) for i in range(self.samples) for x in shared)
        return self._table(blocks, OUTDONE)

    def on(self, system: System) -> Grid:
        """Without the values that touch land."""
        if system.valid is None:
            return self
        return replace(self, land=apply_along_axes(self.matrices, system.valid[None])[0] < 0.999)

    def screened(self, system: System, climate: screening.Climate) -> Grid:
        """Checks each layer's units on some of its times, and screens all that is read later."""
        grid, habits = self.on(system), [np.zeros(0, "float32")] * len(self.domain.fields)
        for owner in np.unique(self.owner):
            layer, mine = self.layers[owner], np.flatnonzero(self.owner == owner)
            count = min(JUDGED_TIMES, len(self._chunks(mine)[0]))
            entries = mine[np.unique(np.linspace(0, len(mine) - 1, count).astype(int))]
            blocks = [grid._read(i, entries) for i in range(min(self.samples, JUDGED_SAMPLES))]
            block = Block(*map(np.concatenate, zip(*blocks, strict=True)))
            used = block.used
            for i, field in enumerate(self.domain.fields):
                value, std, code = (each[..., i][used[..., i]] for each in block[:3])
                numbers = value[~code], std[~code], field in layer.stated
                own = tuple(each[i] for each in climate)
                screening.check_field(layer.name, self.domain, i, own, *numbers)
                habits[i] = np.union1d(habits[i], screening.habits(value, code))
        return replace(grid, screen=screening.Screen(climate, tuple(habits)))

    def unstated(self) -> set[int]:
        """The fields that have a report with no error."""
        stds = [x.data[field + ERROR_SUFFIX] for x in self.layers for field in x.conversions]
        if all(not std.ndim and std.notnull() for std in stds):
            return set()
        found = np.zeros(len(self.domain.fields), bool)
        for _, _, block in self._blocks():
            found |= (block.used & np.isnan(block.std)).reshape(-1, len(found)).any(0)
        return set(np.flatnonzero(found))

    def with_errors(self, stds: np.ndarray) -> Grid:
        """With `stds[field]` where no error is stated."""
        return replace(self, errors=np.where(np.isnan(self.errors), stds, self.errors))

    def _within(
        self, origin: float, start: int, first: int, stop: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entries in rows `first` to `stop` of the streams, and the row of each."""
        rows = timing.nearest_frames(self.times, origin, self.domain) - start - 1
        entries = np.arange(*np.searchsorted(rows, [first, stop]))
        return entries, rows[entries]

    def entries(
        self, origin: float, start: int, sample: int, first: int, stop: int
    ) -> pd.DataFrame:
        """The reports of one sample in rows `first` to `stop`, with their `row` and `slot`."""
        entries, rows = self._within(origin, start, first, stop)
        block = self._resolved(sample, entries, origin)
        entry, slot = np.divmod(np.flatnonzero(block.used), np.prod(self.shape))
        return self._rows(sample, entries, block, block.used).assign(row=rows[entry], slot=slot)

    def streams(
        self,
        system: System,
        origin: float,
        start: int,
        frames: int,
        drift: np.ndarray,
        samples: int,
    ) -> list[Stream]:
        """For each sample, the `frames` frames after frame `start`."""
        grid, offsets = self.on(system), timing.offsets(self.times, origin, self.domain)

        def window(sample: int, first: int, stop: int) -> Observations:
            entries, rows = grid._within(origin, start, first, stop)
            block = grid._resolved(sample, entries, origin)
            values = np.full((stop - first, *self.shape), np.nan, "float32")
            noise = np.zeros_like(values)
            for i, (row, used) in enumerate(zip(rows - first, block.used, strict=True)):
                std = timing.widened(block.std[i], offsets[entries[i]], drift)
                np.copyto(values[row], block.value[i], where=used)
                np.copyto(noise[row], std, "same_kind", used)
            return on_grid(self.matrices, values, noise)

        def arrivals(sample: int) -> np.ndarray:
            entries, rows = grid._within(origin, start, 0, frames)
            arrived = np.zeros(frames, bool)
            for part in grid._chunks(np.arange(len(entries))):
                used = grid._read(sample, entries[part]).used
                arrived[rows[part][used.reshape(len(part), -1).any(1)]] = True
            return arrived

        each = range(samples)
        return [timing.ListedStream(frames, partial(window, i), partial(arrivals, i)) for i in each]

    def content(self) -> Iterator[np.ndarray]:
        """The arrays that tell these reports from any others."""
        yield from (self.times, *self.matrices)
        for _, _, block in self._blocks():
            yield np.where(block.used, np.nan_to_num([block.value, block.std], nan=-1), np.inf)

    def to_dataset(self) -> xr.Dataset:
        """For a restart file: each time once, as `restored_layer` reads it."""
        new = np.diff(self.times, prepend=-np.inf) >= TOLERANCE * self.domain.interval
        moment, order = np.cumsum(new) - 1, np.argsort(self.owner, kind="stable")
        both = np.full((2, self.samples, new.sum(), *self.shape), np.nan, "float32")
        for sample in range(self.samples):
            block = self._read(sample, np.arange(len(self.times)))
            for i, used in zip(order, block.used[order], strict=True):
                np.copyto(both[:, sample, moment[i]], [block.value[i], block.std[i]], where=used)
        axes = dict(zip(self.domain.dims, self.matrices, strict=True))
        data = xr.Dataset(coords={dim: m @ self.domain.coords[dim] for dim, m in axes.items()})
        data.coords["time"] = self.times[new]
        means = " ".join(f"{dim}: mean" for dim, m in axes.items() if np.count_nonzero(m[0]) > 1)
        for i, field in enumerate(self.domain.fields):
            dims = ("sample", "time", *axes)
            data[field] = dims, both[0, ..., i], {"cell_methods": means or "area: point"}
            data[field + ERROR_SUFFIX] = dims, both[1, ..., i]
        return data
