"""Reports from files or memory, gridded or of stations, as one stream for each sample."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import causes, formats, timing
from preview_da.io.gridded import Layer, read_layer, restored_layer
from preview_da.io.grids import CAUSES, Grid
from preview_da.io.labels import Labels
from preview_da.io.rows import MAX_SAMPLES, Rows, make_rows, shown
from preview_da.io.series import holds_series, series_table
from preview_da.io.sources import Item, Source, items_of, name_of, paths_of
from preview_da.io.stations import read_stations
from preview_da.observations.streams import Stream
from preview_da.systems.base import Domain, System

IN_MEMORY = "the reports"
PENDING = "the restart file"
# Rows that are left out. Those of a grid are read only if they are asked for.
type Omitted = pd.DataFrame | Callable[[], pd.DataFrame]


def _same_grid(layers: Sequence[Layer]) -> bool:
    pairs = (pair for x in layers for pair in zip(x.matrices, layers[0].matrices, strict=True))
    return all(np.array_equal(*pair) for pair in pairs)


def _extents(coordinates: Mapping[str, Any]) -> list[str]:
    return [f"{name} runs from {np.min(x):g} to {np.max(x):g}" for name, x in coordinates.items()]


def _with_status(grid: Grid, cause: str) -> pd.DataFrame:
    return grid.rows().assign(status=cause)


@dataclass(frozen=True, eq=False)
class Reports:
    """What `open_reports` has read. Each method that changes something returns new Reports.

    Messages call the input `name`. `labels` has one entry for each source.
    """

    name: str
    paths: tuple[Path, ...]
    samples: int
    labels: tuple[Labels, ...]
    body: Rows | Grid
    omitted: tuple[Omitted, ...] = ()

    @property
    def times(self) -> np.ndarray:
        """Ascending, in the clock's numbers: one for each row, or for each time of a grid."""
        return self.body.times

    def frames(self, origin: float, domain: Domain) -> np.ndarray:
        """The frame nearest each of `times`, where frame 0 is at the time `origin`."""
        return timing.nearest_frames(self.times, origin, domain)

    def first_frame(self, domain: Domain) -> float:
        """The time of the record's frame nearest the first report, or else that report's own."""
        first, origin = float(self.times[0]), domain.time_origin
        if origin is None:
            return first
        return origin + domain.interval * float(self.frames(origin, domain)[0])

    def where(self, kept: np.ndarray) -> Reports:
        """With the entries of `times` at which `kept` is true. The others are not counted."""
        return replace(self, body=self.body.where(np.asarray(kept, bool)))

    def _with(self, body: Rows | Grid, *omitted: Omitted) -> Reports:
        return replace(self, body=body, omitted=(*self.omitted, *omitted))

    def without(self, dropped: np.ndarray, cause: str) -> Reports:
        """Leaves out the entries of `times` at which `dropped` is true, and counts them.

        If most reports are then "too early", that is an InputError.
        """
        dropped = np.asarray(dropped, bool)
        if not dropped.any():
            return self
        if isinstance(self.body, Rows):
            reports = self._with(*self.body.parted(np.where(dropped, cause, "")))
            return reports._checked() if cause in causes.MISTAKES else reports
        if causes.mostly_mistaken({cause: int(dropped.sum())}, int((~dropped).sum()), True):
            raise InputError(f"{self.name}: {dropped.sum()} of {len(dropped)} times are {cause}")
        gone = cache(partial(_with_status, self.body.where(dropped), cause))
        return self._with(self.body.where(~dropped), gone)

    def _summary(self, gone: pd.DataFrame) -> str:
        """Counts by cause, with an example of each."""
        parts, domain = [], self.body.domain
        for cause, count in gone["status"].value_counts().items():
            rows = gone[gone["status"] == cause]
            line = rows["line"].iloc[0]
            notes = [f"first at line {line}"] if line else []
            if cause == causes.UNKNOWN_VARIABLE:
                unknown = ", ".join(rows["variable"].unique()[:5])[:200]
                notes.append(f"{unknown}, where the system has {', '.join(domain.variables)}")
            if cause == causes.OUTSIDE:
                notes += _extents(domain.coords | dict(domain.mesh))
            if cause == causes.BEYOND_LEVELS:
                notes += _extents({x.dim: x.levels for x in domain.verticals.values()})
            if cause == causes.NO_POSITION and rows["variable"].isin(domain.verticals).any():
                notes.append(f"a level is needed for {', '.join(domain.verticals)}")
            if cause == causes.UNREADABLE and rows["time"].isna().all():
                notes.append(
                    "time must be a date such as 2024-01-31T06:00"
                    if domain.dates
                    else "time must be a number"
                )
            parts.append(f"{count:,} {cause}" + (f" ({'; '.join(notes)})" if notes else ""))
        return ", ".join(parts)

    def _checked(self, mostly: bool = True) -> Reports:
        """Refuses rows of which none are left or, with `mostly`, most are mistaken."""
        known = [each for each in self.omitted if isinstance(each, pd.DataFrame) and len(each)]
        if not isinstance(self.body, Rows) or (len(self.times) and not known):
            return self
        if not known:
            raise InputError(f"{self.name} holds no observed value")
        gone = pd.concat(known)
        if not len(self.times):
            raise InputError(f"{self.name} holds no observed value: {self._summary(gone)}")
        seen = {*self.body.table["field"].unique(), *gone["field"].unique()} - {-1}
        domain, counts = self.body.domain, gone["status"].value_counts()
        complete = {domain.variable_of(domain.fields[i]) for i in seen} == set(domain.variables)
        if mostly and causes.mostly_mistaken(counts.to_dict(), len(self.times), complete):
            raise InputError(
                f"{self.name}: most reports are left out. {len(self.times):,} can be used, "
                f"against {self._summary(gone)}"
            )
        return self

    def screened(self, system: System, centre: Any, deviation: Any) -> Reports:
        """Without missing codes, absurd values and stations on land, by each field's climate.

        Raises an InputError if a field seems to be in another unit, or most rows are mistaken.
        """
        count = len(system.domain.fields)
        climate = tuple(
            np.broadcast_to(np.asarray(x, "float64"), count) for x in (centre, deviation)
        )
        if isinstance(self.body, Rows):
            return self._with(*self.body.screened(system, climate))._checked()
        grid = self.body.screened(system, climate)
        return self._with(grid, cache(partial(grid.rows, CAUSES[1:])))

    def thinned(self, origin: float, domain: Domain) -> Reports:
        """With each station's report of a field that is nearest each frame, and not its others."""
        if isinstance(self.body, Rows):
            return self._with(*self.body.thinned(origin))
        return self._with(self.body, cache(partial(self.body.outdone, origin)))

    @cached_property
    def unstated(self) -> tuple[str, ...]:
        """The fields that have a report with no stated error."""
        return tuple(self.body.domain.fields[i] for i in sorted(self.body.unstated()))

    def with_errors(self, stds: Mapping[str, float]) -> Reports:
        """With an error for those reports of each field that state none."""
        each = np.array([stds.get(field, np.nan) for field in self.body.domain.fields], "float64")
        return replace(self, body=self.body.with_errors(each))

    def streams(
        self, system: System, origin: float, start: int, frames: int, drift: Any = None
    ) -> list[Stream]:
        """For each sample, the `frames` frames after frame `start`. An unstated error is NaN.

        `drift` is each field's RMS change over a frame, as an array or by name. It widens the
        errors of reports between frames.
        """
        if frames > timing.MAX_FRAMES:
            raise InputError(
                f"{self.name}: the run needs {frames} frames, and the limit is {timing.MAX_FRAMES}"
            )
        fields = system.domain.fields
        drift = [drift[field] for field in fields] if isinstance(drift, Mapping) else drift
        drift = np.broadcast_to(np.asarray(0.0 if drift is None else drift, "float64"), len(fields))
        return self.body.streams(system, origin, start, frames, drift, self.samples)

    def entries(
        self, system: System, origin: float, start: int, sample: int, first_row: int, stop_row: int
    ) -> pd.DataFrame:
        """The reports in some rows of a sample's stream. `slot` is a flat index into a `row`."""
        body = self.body.on(system) if isinstance(self.body, Grid) else self.body
        rows = body.entries(origin, start, sample, first_row, stop_row).reset_index(drop=True)
        return pd.concat([rows[["row", "slot"]], shown(rows, system.domain)], axis=1)

    @cached_property
    def left_out(self) -> pd.DataFrame:
        """Each report that has been left out so far, with the cause as its `status`."""
        domain, none = self.body.domain, np.zeros(0)
        empty = make_rows(
            domain, np.zeros((0, len(domain.dims))), field=none.astype(int), time=none, value=none
        )
        parts = [each if isinstance(each, pd.DataFrame) else each() for each in self.omitted]
        rows = pd.concat([part for part in parts if len(part)] or [empty], ignore_index=True)
        return shown(rows, domain).assign(status=rows["status"].astype(str))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the reports in use, with their errors."""
        hashed = hashlib.sha256()
        for array in self.body.content():
            hashed.update(np.nan_to_num(array, nan=-1).tobytes())
        return hashed.hexdigest()[:16]

    def pending(self) -> xr.Dataset:
        """The reports in use, in memory and with times as numbers, for a restart file."""
        return self.body.to_dataset().assign_attrs(samples=self.samples)

    def after(self, pending: xr.Dataset, domain: Domain) -> Reports:
        """Together with what an earlier run left `pending`. A report given again replaces it."""
        if not pending["time"].size:
            return self
        if "report" in pending.dims:
            earlier = Rows.from_dataset(pending, domain, PENDING)
            samples = int(pending.attrs.get("samples", earlier.table["sample"].max() + 1))
        else:
            layer, samples = (
                restored_layer(pending, domain, PENDING),
                pending.sizes.get("sample", 1),
            )
        if samples != self.samples and (isinstance(self.body, Grid) or samples < self.samples):
            raise InputError(f"{PENDING} has {samples} samples, but {self.name} has {self.samples}")
        if "report" not in pending.dims:
            if isinstance(self.body, Grid) and _same_grid([layer, *self.body.layers]):
                return replace(self, body=self.body.after(layer))
            earlier = Rows.of(Grid.of([layer], domain).rows(), domain)[0]
        later = Rows(self.body.rows(), domain)
        both = pd.concat([earlier.table[~earlier.replaced_by(later)], later.table])
        return replace(self, samples=samples)._with(*Rows.of(both, domain))


class _Part(NamedTuple):
    name: str
    content: Layer | pd.DataFrame
    labels: Labels
    samples: int


def _read(item: Item, name: str, domain: Domain) -> _Part:
    if isinstance(item, xr.Dataset) or (isinstance(item, Path) and formats.holds_arrays(item)):
        data = formats.open_item(item, name)
        if not holds_series(data, domain, name):
            layer, labels = read_layer(data, domain, name)
            return _Part(name, layer, labels, layer.data.sizes.get("sample", 1))
        rows, has_samples = read_stations(series_table(data, domain, name), name, domain)
        rows["line"] = 0
    else:
        rows, has_samples = read_stations(item, name, domain)
    rows["source"] = pd.Series(name, rows.index, object)
    return _Part(name, rows, Labels(has_samples=has_samples), int(rows["sample"].max()) + 1)


def _samples(parts: Sequence[_Part]) -> int:
    """Their number, on which all sources must agree. A table may lack rows for the last ones."""
    most = max(parts, key=lambda part: part.samples)
    if most.samples > MAX_SAMPLES:
        raise InputError(f"{most.name} has {most.samples} samples, and the limit is {MAX_SAMPLES}")
    labelled = [part for part in parts if part.labels.samples is not None]
    for part in parts:
        indexed = isinstance(part.content, pd.DataFrame) and part.labels.has_samples
        if part.samples != most.samples and not indexed:
            raise InputError(
                f"{most.name} has {most.samples} samples, but {part.name} has {part.samples}"
            )
    for part in labelled[1:]:
        if not np.array_equal(part.labels.samples, labelled[0].labels.samples):  # type: ignore[arg-type]
            raise InputError(f"{labelled[0].name} and {part.name} label their samples differently")
    return most.samples


def open_reports(source: Source, domain: Domain) -> Reports:
    """Tables, station series and gridded reports, in any mix, under `domain`'s names and units."""
    items = items_of(source)
    several = [f"{IN_MEMORY} (item {i + 1})" for i in range(len(items))]
    called = zip(items, several if len(items) > 1 else [IN_MEMORY], strict=True)
    parts = [_read(item, name_of([item], name), domain) for item, name in called]
    labels = tuple(part.labels for part in parts)
    reports = partial(Reports, name_of(items, IN_MEMORY), paths_of(items), _samples(parts), labels)
    layers = [part.content for part in parts if isinstance(part.content, Layer)]
    if len(layers) == len(parts) and _same_grid(layers):
        return reports(Grid.of(layers, domain))
    tables = [part.content for part in parts if isinstance(part.content, pd.DataFrame)]
    tables += [Grid.of([layer], domain).rows(CAUSES) for layer in layers]
    rows, gone = Rows.of(pd.concat(tables, ignore_index=True), domain)
    found = reports(rows, (gone,))._checked(mostly=False)
    return found.without(timing.wild(found.times, domain.interval), causes.WILD_DATE)
