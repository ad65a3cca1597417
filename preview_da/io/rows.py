"""Reports as rows: each one value of one field, at a point or over a block of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import causes, screening, timing
from preview_da.io.alignment import TOLERANCE
from preview_da.observations.stations import ON_CELL, at_stations, on_land
from preview_da.observations.streams import Observations, Stream
from preview_da.systems.base import Domain, System

MAX_REPORTS = 1_000_000  # In one frame.
MAX_SAMPLES = 10_001
DEFAULTS: dict[str, Any] = {
    "sample": 0,
    "station": "",
    "std": np.nan,
    "code": False,
    "stated": True,
}
DEFAULTS |= {"status": "", "source": "", "line": 0}
TEXT = ("station", "variable", "status", "source")


def position_columns(domain: Domain) -> list[str]:
    """The columns of `make_rows` that hold the position, as the input gives it."""
    return [f"position_{axis}" for axis in range(len(domain.dims))]


def _width_columns(domain: Domain) -> list[str]:
    return [f"width_{axis}" for axis in range(len(domain.dims))]


def own_levels(domain: Domain) -> np.ndarray:
    """The level of each field, or NaN."""
    return np.array([domain.level_of(field) for field in domain.fields], "float64")


def _level_columns(domain: Domain) -> list[str]:
    return ["level"] * bool(domain.levels)


def make_rows(domain: Domain, positions: np.ndarray, widths: Any = 0, **given: Any) -> pd.DataFrame:
    """A row for each of `positions[report, axis]`: a point, or a block of `widths` cells.

    time, value, std  in the clock's numbers and the domain's units. An unstated `std` is NaN
    field, variable   the field's index or −1, and its name. Between levels it is the nearer
    level             in the record's unit, or NaN if the variable has none. By default the field's
    sample, station   an index, and a name or the empty text
    code, stated      whether the value was written like a missing code, and with a unit
    status            why the report is left out, or the empty text
    source, line      where it was read
    """
    known = np.array(domain.fields, object)[given["field"]]
    given["variable"] = np.where(given["field"] >= 0, known, given.get("variable", ""))
    given.setdefault("level", own_levels(domain)[given["field"]])
    columns = dict(zip(position_columns(domain), positions.T, strict=True))
    columns |= zip(_width_columns(domain), np.broadcast_to(widths, positions.shape).T, strict=True)
    index = pd.RangeIndex(len(positions))
    for name, values in (DEFAULTS | given).items():
        values = np.asarray(values) if np.ndim(values) else values
        columns[name] = pd.Series(values, index, object if name in TEXT else None)
    return pd.DataFrame(columns)


def shown(rows: pd.DataFrame, domain: Domain) -> pd.DataFrame:
    """The columns that users see, with times as their own dates or numbers."""
    axes = {
        dim: rows[name] for dim, name in zip(domain.dims, position_columns(domain), strict=True)
    }
    columns = {"sample": rows["sample"], "station": rows["station"].astype(str)}
    columns["time"] = pd.Series(domain.clock.times(rows["time"]), rows.index)
    columns |= axes | {name: rows[name] for name in _level_columns(domain)}
    columns |= {"variable": rows["variable"].astype(str), "value": rows["value"]}
    return pd.DataFrame(columns)


def _points(rows: pd.DataFrame, domain: Domain) -> np.ndarray:
    columns = zip(domain.dims, position_columns(domain), strict=True)
    return np.stack([domain.unwrapped(dim, rows[name]) for dim, name in columns], 1)


def _places(rows: pd.DataFrame, domain: Domain, step: Any) -> list[np.ndarray]:
    """Keys that are equal for reports of one sample, field, level and place, to `step` cells."""
    cells = np.rint((_points(rows, domain) - domain.origin) / domain.spacing / step)
    widths = rows[_width_columns(domain)].to_numpy().clip(1)
    levels = rows[_level_columns(domain)].to_numpy("float32")
    return [*cells.T, *widths.T, *levels.T, rows["sample"].to_numpy(), rows["field"].to_numpy()]


def _groups(keys: Sequence[np.ndarray]) -> np.ndarray:
    frame = pd.DataFrame(dict(enumerate(keys)))
    return frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()


@dataclass(frozen=True, eq=False)
class Rows:
    """The reports in use, as `make_rows` gives them, in one order whatever the input's."""

    table: pd.DataFrame
    domain: Domain

    @classmethod
    def of(cls, table: pd.DataFrame, domain: Domain) -> tuple[Rows, pd.DataFrame]:
        """The rows with no `status`, each once, and the others."""
        good = table[table["status"] == ""]
        order = [good["time"], *_points(good, domain).T, good["field"]]
        rest = *_level_columns(domain), "value", "std", "sample", *_width_columns(domain)
        order += [good[name] for name in rest]
        index = np.lexsort(order[::-1])
        keys = np.stack(order, 1)[index]
        repeated = np.zeros(len(good), bool)
        repeated[1:] = ((keys[1:] == keys[:-1]) | (np.isnan(keys[1:]) & np.isnan(keys[:-1]))).all(1)
        rows, twice = cls(good.iloc[index], domain).parted(np.where(repeated, causes.DUPLICATE, ""))
        return rows, pd.concat([table[table["status"] != ""], twice])

    @property
    def times(self) -> np.ndarray:
        """The time of each report."""
        return self.table["time"].to_numpy()

    def where(self, kept: np.ndarray) -> Rows:
        """With the reports at which `kept` is true."""
        return Rows(self.table[kept].reset_index(drop=True), self.domain)

    def parted(self, status: np.ndarray) -> tuple[Rows, pd.DataFrame]:
        """The reports whose `status` is empty, and the others."""
        gone = status != ""
        return self.where(~gone), self.table[gone].assign(status=status[gone].astype(object))

    def rows(self) -> pd.DataFrame:
        """All reports."""
        return self.table

    def screened(self, system: System, climate: screening.Climate) -> tuple[Rows, pd.DataFrame]:
        """The reports that are neither codes, nor absurd, nor on land, and the others."""
        table, domain = self.table, self.domain
        field, level, value, std, code = (
            table[name].to_numpy() for name in ("field", "level", "value", "std", "code")
        )
        land = on_land(system, _points(table, domain), field, table[_width_columns(domain)], level)
        centre, deviation = screening.at_levels(climate, domain, field, level)
        judged = table.assign(centre=centre, deviation=deviation)[~code & ~land]
        for (source, number, stated), part in judged.groupby(["source", "field", "stated"]):
            own = part["centre"].to_numpy(), part["deviation"].to_numpy()
            numbers = part["value"].to_numpy(), part["std"].to_numpy()
            screening.check_field(source, domain, number, own, *numbers, stated)
        each = [field == number for number in range(len(domain.fields))]
        screen = screening.Screen(climate, tuple(screening.habits(value[i], code[i]) for i in each))
        status = np.full(len(table), "", object)
        for number, i in enumerate(each):
            verdicts = screen.verdicts(number, value[i], std[i], code[i], (centre[i], deviation[i]))
            status[i] = causes.first(verdicts | {causes.ON_LAND: land[i]})
        return self.parted(status)

    def thinned(self, origin: float) -> tuple[Rows, pd.DataFrame]:
        """Each station's reports at its time nearest each frame, and the others.

        A station is a position, or a name within one cell, so that a ship's track is kept. Each
        level of a sounding counts by itself.
        """
        named = (self.table["station"] != "").to_numpy()
        places = _places(self.table, self.domain, np.where(named, 1, ON_CELL)[:, None])
        frames = timing.nearest_frames(self.times, origin, self.domain)
        group = _groups([frames, pd.factorize(self.table["station"])[0], *places])
        offset = pd.Series(timing.offsets(self.times, origin, self.domain).round(6))
        nearest = self.times[offset.groupby(group).transform("idxmin").to_numpy(int)]
        further = abs(self.times - nearest) > 1e-4 * self.domain.interval
        return self.parted(np.where(further, causes.THINNED, ""))

    def unstated(self) -> set[int]:
        """The fields that have a report with no error."""
        return set(self.table["field"][self.table["std"].isna()])

    def with_errors(self, stds: np.ndarray) -> Rows:
        """With `stds[field]` where no error is stated."""
        std = self.table["std"].fillna(pd.Series(stds[self.table["field"]], self.table.index))
        return Rows(self.table.assign(std=std), self.domain)

    def replaced_by(self, later: Rows) -> np.ndarray:
        """Which reports `later` has again: of the same field, level, place and time."""
        both = pd.concat([self.table, later.table])
        moment = np.rint(both["time"].to_numpy() / self.domain.interval / TOLERANCE * 10)
        group = _groups([moment, *_places(both, self.domain, ON_CELL)])
        return np.isin(group[: len(self.table)], group[len(self.table) :])

    def _placed(self, origin: float, start: int, first: int, stop: int) -> pd.DataFrame:
        """The reports in rows `first` to `stop` of the streams, with their `row` and `slot`."""
        rows = timing.nearest_frames(self.times, origin, self.domain) - start - 1
        part = slice(*np.searchsorted(rows, [first, stop]))
        table = self.table.iloc[part].assign(row=rows[part])
        return table.assign(slot=table.groupby(["sample", "row"]).cumcount())

    def entries(
        self, origin: float, start: int, sample: int, first: int, stop: int
    ) -> pd.DataFrame:
        """The reports of one sample in rows `first` to `stop`, with their `row` and `slot`."""
        table = self._placed(origin, start, first, stop)
        return table[table["sample"] == sample]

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
        domain, table = self.domain, self._placed(origin, start, 0, timing.MAX_FRAMES)
        slots = int(table["slot"].to_numpy().max(initial=0)) + 1
        if slots > MAX_REPORTS:
            source = table["source"].iloc[table["slot"].argmax()]
            raise InputError(
                f"{source} has {slots} reports in one frame, and the limit is {MAX_REPORTS}"
            )
        offset = timing.offsets(table["time"].to_numpy(), origin, domain)
        table["std"] = timing.widened(table["std"].to_numpy(), offset, drift[table["field"]])
        table[position_columns(domain)] = _points(table, domain)
        widest = int(table[_width_columns(domain)].to_numpy().max(initial=0))

        def window(sample: pd.DataFrame, first: int, stop: int) -> Observations:
            part = sample.iloc[slice(*sample["row"].searchsorted([first, stop]))]

            def spread(columns: str | list[str], fill: float = 0) -> np.ndarray:
                values = part[columns].to_numpy()
                dense = np.full((stop - first, slots, *values.shape[1:]), fill, values.dtype)
                dense[part["row"] - first, part["slot"]] = values
                return dense

            points, widths = spread(position_columns(domain)), spread(_width_columns(domain))
            fields, values, std = spread("field"), spread("value", np.nan), spread("std")
            levels = spread("level", np.nan)
            return at_stations(system, points, fields, values, std, widths, levels, widest)

        def arrivals(sample: pd.DataFrame) -> np.ndarray:
            places = sample[position_columns(domain)].to_numpy(), sample["field"].to_numpy()
            land = on_land(system, *places, sample[_width_columns(domain)], sample["level"])
            return np.isin(np.arange(frames), sample["row"][~land])

        parts = dict(list(table.groupby("sample")))
        each = (parts.get(sample, table[:0]) for sample in range(samples))
        return [timing.ListedStream(frames, partial(window, x), partial(arrivals, x)) for x in each]

    def content(self) -> list[np.ndarray]:
        """The arrays that tell these reports from any others."""
        names = ["sample", "time", "field", "value", "std", *_width_columns(self.domain)]
        names += _level_columns(self.domain)
        return [self.table[names].to_numpy("float64"), _points(self.table, self.domain)]

    def to_dataset(self) -> xr.Dataset:
        """For a restart file."""
        table = self.table.rename(columns={"sample": "trajectory"})
        names = [
            "trajectory",
            "time",
            "field",
            "value",
            "std",
            "code",
            *_level_columns(self.domain),
        ]
        names += [*position_columns(self.domain), *_width_columns(self.domain)]
        data = xr.Dataset({name: ("report", table[name].to_numpy()) for name in names})
        if (table["station"] != "").any():
            data["station"] = "report", table["station"].to_numpy(object)
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset, domain: Domain, source: str) -> Rows:
        """The inverse of `to_dataset`. Older restart files name positions by their axes."""
        axes = position_columns(domain) if "position_0" in data else domain.dims
        positions = np.stack([data[name].values for name in axes], 1)
        widths = [data[name].values for name in _width_columns(domain) if name in data]
        names = ("time", "field", "level", "value", "std", "code", "station")
        given: dict[str, Any] = {name: data[name].values for name in names if name in data}
        given["sample"] = data["trajectory"].values.astype(int) if "trajectory" in data else 0
        table = make_rows(
            domain, positions, np.stack(widths, 1) if widths else 0, source=source, **given
        )
        return cls.of(table, domain)[0]
