"""Each station's bias and error, learned from its past reports against the record."""

import logging
from collections.abc import Mapping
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
from preview_da.observations.stations import positions_in_cells
from preview_da.observations.streams import PIECE
from preview_da.systems.base import Domain

log = logging.getLogger("preview_da")
FEWEST = 20  # Reports of a station, below which nothing is learned of it.
SAME_PLACE = 0.01  # Of a cell.
OUTLYING = 5.0  # Deviations of a station's departures, beyond which one is left out.
SEASONAL_PRIOR = 30.0  # Against the sum of a harmonic's squares: it halves that of 60 reports.
MOST_SHARED = 0.9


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
            table["departure"] = departures[table["row"], table["slot"]]
            parts.append(table.assign(frame=first + table["row"]))
    return pd.concat(parts)


def _seasonal(domain: Domain, numbers: np.ndarray) -> np.ndarray:
    """`[report, 3]`: a constant and the year's first harmonic, at those times of the clock."""
    angles = 2 * np.pi * domain.clock.phases(numbers)[:, 1]
    return np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], 1)


def _bias(terms: np.ndarray, departures: np.ndarray) -> np.ndarray:
    """The coefficients of `_seasonal`. A station that has missed a season gets a constant."""
    quarters = np.unique(terms[:, 1:] > 0, axis=0)
    if len(quarters) < 4:
        return np.array([departures.mean(), 0, 0])
    penalty = np.diag([0, SEASONAL_PRIOR, SEASONAL_PRIOR])
    return np.linalg.solve(terms.T @ terms + penalty, terms.T @ departures)


def _correlation(table: pd.DataFrame) -> float:
    """The mean product of two stations' `standard` errors in one frame."""
    errors = table["standard"]
    frames = table.assign(square=errors**2).groupby(["sample", "frame"])
    counts = frames.size()
    products = frames["standard"].sum() ** 2 - frames["square"].sum()
    return float(np.clip(products.sum() / max((counts * (counts - 1)).sum(), 1), 0, MOST_SHARED))


def learn_stations(stages: Stages, source: Any) -> dict[str, np.ndarray]:
    """The `points`, `fields`, `bias` and `error` of each station that has reported often enough.

    Its error includes what the grid cannot represent, and the stations of a field have the part
    `shared` of its variance in common. The record stands in for the truth.
    """
    if not isinstance(record := stages.source, Record):
        raise InputError("past reports are compared with a record, and this model has none at hand")
    domain, climate = stages.system.domain, stages.climate()
    reports = open_reports(source, domain).screened(stages.system, *map(np.asarray, climate[:2]))
    table = _departures(stages, record, reports).reset_index(drop=True)
    table["field"] = table["variable"].map(domain.fields.index)
    points = table[list(domain.dims)].to_numpy(float)
    table["station"], everyone = _places(stages, points, table["field"]).factorize()

    departures = table.groupby("station")["departure"]
    distance = abs(table["departure"] - departures.transform("median"))
    table = table[distance <= OUTLYING * departures.transform("std")]
    table = table[table.groupby("station")["station"].transform("size") >= FEWEST]
    terms, values = (
        _seasonal(domain, domain.clock.numbers(table["time"])),
        table["departure"].values,
    )
    stations = table.groupby("station")
    bias = np.reshape([_bias(terms[i], values[i]) for i in stations.indices.values()], (-1, 3))
    table = table.assign(left=values - np.sum(terms * bias[stations.ngroup()], 1))
    errors = table.groupby("station")["left"].std()
    table["standard"] = (table["left"] / table["station"].map(errors)).fillna(0)
    shared = {field: _correlation(rows) for field, rows in table.groupby("field")}

    log.info("learned the bias and the error of %d of %d stations", len(bias), len(everyone))
    first = stations[[*domain.dims, "field"]].first()
    return {
        "points": first[list(domain.dims)].to_numpy(float),
        "fields": first["field"].to_numpy(int),
        "bias": bias,
        "error": errors.to_numpy(),
        "shared": first["field"].map(shared).to_numpy(float),
    }


def _known(stages: Stages) -> Mapping[str, np.ndarray] | None:
    found = stages.fitting("stations")
    return stages.use(*found[0]).arrays() if found else None


def corrected(stages: Stages, reports: Reports) -> Reports:
    """Known stations lose their bias, and get their learned error where they state none."""
    if not isinstance(reports.body, Rows) or not (known := _known(stages)):
        return reports
    table, domain = reports.body.table, stages.system.domain
    ours = _places(stages, table[position_columns(domain)].to_numpy(float), table["field"])
    index = _places(stages, known["points"], known["fields"]).get_indexer(ours)
    terms, error = _seasonal(domain, table["time"].values), np.append(known["error"], np.nan)[index]
    bias = np.sum(terms * np.vstack([known["bias"], np.zeros(3)])[index], 1)
    table = table.assign(
        value=table["value"] - bias, std=table["std"].where(table["std"].notna(), error)
    )
    return replace(reports, body=replace(reports.body, table=table))


def shared_errors(stages: Stages) -> np.ndarray | None:
    """`[*grid, field]`: at the known stations, the part of their error variance that is common."""
    if not (known := _known(stages)):
        return None
    domain, shared = stages.system.domain, np.zeros(stages.system.domain.state_shape, "float32")
    cells = np.rint(positions_in_cells(domain, known["points"])).astype(int)
    spots = np.ravel_multi_index((*cells.T, known["fields"]), shared.shape, mode="clip")
    shared.flat[spots] = known["shared"]
    return shared
