"""Each station's bias and error, learned from its past reports against the record."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from preview_da.errors import InputError
from preview_da.io.alignment import each_along, stack_fields
from preview_da.io.observations import Reports, open_reports
from preview_da.io.rows import Rows, position_columns
from preview_da.io.states import open_states
from preview_da.model.sources import Record
from preview_da.model.stages import Stages
from preview_da.observations.streams import PIECE

log = logging.getLogger("preview_da")
FEWEST = 20  # Reports of a station, below which nothing is learned of it.
SAME_PLACE = 0.01  # Of a cell.
OUTLYING = 5.0  # Deviations of a station's departures, beyond which one is left out.


def _places(stages: Stages, points: np.ndarray, fields: np.ndarray) -> pd.MultiIndex:
    """What identifies a station: its field, and its position to within `SAME_PLACE`."""
    domain = stages.system.domain
    points = np.stack(
        [domain.unwrapped(*pair) for pair in zip(domain.dims, points.T, strict=True)], 1
    )
    cells = np.rint(points / np.array(domain.spacing) / SAME_PLACE).astype(int)
    return pd.MultiIndex.from_arrays([np.asarray(fields, int), *cells.T])


def _departures(stages: Stages, record: Record, reports: Reports) -> pd.DataFrame:
    """Each report that falls on a frame of the record, with its `departure` from that."""
    system, domain = stages.system, stages.system.domain
    data, parts = open_states(record.data, domain), []
    origin = float(data["time"][0])
    frames = pd.Index(np.rint((data["time"].values - origin) / domain.interval).astype(int))
    reports = reports.where(np.isin(reports.frames(origin, domain), frames))
    if not len(reports.times):
        raise InputError(f"{reports.name} has no report from the time of the record")
    reports = reports.thinned(origin, domain)
    theirs = reports.frames(origin, domain)
    for first in np.unique(theirs // PIECE) * PIECE:
        part = reports.where((first <= theirs) & (theirs < first + PIECE))
        rows = frames.get_indexer(first + np.arange(PIECE)).clip(0)
        streams = part.streams(system, origin, first - 1, PIECE)
        for sample, (stream, states) in enumerate(
            zip(streams, each_along(data, "sample"), strict=False)
        ):
            x = system.masked(stack_fields(states.isel(time=rows), domain))
            departures = np.asarray(stream[:].innovations(x)).reshape(PIECE, -1)
            table = part.entries(system, origin, first - 1, sample, 0, PIECE)
            parts.append(table.assign(departure=departures[table["row"], table["slot"]]))
    return pd.concat(parts)


def learn_stations(stages: Stages, source: Any) -> dict[str, np.ndarray]:
    """The `points`, `fields`, `bias` and `error` of each station that has reported often enough.

    Its error includes what the grid cannot represent. The record stands in for the truth.
    """
    if not isinstance(record := stages.source, Record):
        raise InputError("past reports are compared with a record, and this model has none at hand")
    domain, climate = stages.system.domain, stages.climate()
    reports = open_reports(source, domain).screened(stages.system, *map(np.asarray, climate[:2]))
    table = _departures(stages, record, reports)
    table["field"] = table["variable"].map(domain.fields.index)
    table.index = _places(stages, table[list(domain.dims)].to_numpy(float), table["field"])

    def by_station(table: pd.DataFrame) -> Any:
        return table.groupby(level=list(range(table.index.nlevels)))

    departures = by_station(table)["departure"]
    distance = abs(table["departure"] - departures.transform("median"))
    stations = by_station(table[distance <= OUTLYING * departures.transform("std")])
    stats = stations["departure"].agg(["mean", "std", "size"])
    known = stats["size"] >= FEWEST
    first = stations[[*domain.dims, "field"]].first()[known]
    log.info("learned the bias and the error of %d of %d stations", known.sum(), len(known))
    places = {
        "points": first[list(domain.dims)].to_numpy(float),
        "fields": first["field"].to_numpy(int),
    }
    return places | {
        "bias": stats["mean"][known].to_numpy(),
        "error": stats["std"][known].to_numpy(),
    }


def corrected(stages: Stages, reports: Reports) -> Reports:
    """Known stations lose their bias, and get their learned error where they state none."""
    found = stages.fitting("stations")
    if not found or not isinstance(reports.body, Rows):
        return reports
    known, table, dims = (
        stages.use(*found[0]).arrays(),
        reports.body.table,
        position_columns(stages.system.domain),
    )
    ours = _places(stages, table[dims].to_numpy(float), table["field"])
    index = _places(stages, known["points"], known["fields"]).get_indexer(ours)
    bias, error = np.append(known["bias"], 0)[index], np.append(known["error"], np.nan)[index]
    table = table.assign(
        value=table["value"] - bias, std=table["std"].where(table["std"].notna(), error)
    )
    return replace(reports, body=replace(reports.body, table=table))
