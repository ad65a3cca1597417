"""An honest table for a model of a record, from the held-out end of that record."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from preview_da import maps
from preview_da.errors import DivergenceError, InputError
from preview_da.io.files import write_figure, write_json
from preview_da.model.choice import mean_forecasts, stretches
from preview_da.model.methods import make_method
from preview_da.model.results import report_header
from preview_da.model.stages import Stages
from preview_da.model.tuning import best_options
from preview_da.model.twin import Twin, twin
from preview_da.observations.stations import at_stations
from preview_da.settings.running import Run, Trial

LEADS, STARTS = (1, 3, 5), 128
TESTING, TUNING = Trial("snapshot_s1", 1, 120), Trial("snapshot_s1", 1, 32)
SPIN_UP = 8  # Frames that are not scored, or a quarter of a shorter run.
NOISE = 0.1  # Of the stations, in deviations of the anomalies.
CELLS_A_STATION, STATIONS = 30, (4, 100)  # By default, and its range.
MEAN_FRAMES = 256  # Behind the climatology of a model that has none of its own.


@dataclass(frozen=True)
class Assessment:
    """The rows of each of `tables` under its title, their `report` as JSON, and a `figure`."""

    tables: dict[str, list[dict[str, Any]]]
    report: dict[str, Any]
    figure: Any

    def write(self, folder: str | Path) -> None:
        """`assessment.json` and `assessment.png`."""
        write_json(Path(folder, "assessment.json"), self.report)
        write_figure(Path(folder, "assessment.png"), self.figure)


def _rmse(stages: Stages, error: np.ndarray) -> dict[str, float]:
    """Of each variable of `error[..., *grid, field]`, over its levels and weighted by area."""
    system, domain = stages.system, stages.system.domain
    weights = system.masked(np.broadcast_to(domain.geometry.areas[..., None], domain.state_shape))
    squares = np.square(error, dtype="float64").reshape(-1, *domain.state_shape).mean(0)
    scores = {}
    for name, fields in domain.variables.items():
        own, unit = [domain.fields.index(x) for x in fields], domain.attrs(fields[0]).get("units")
        label = f"{name} ({unit})" if unit else name
        scores[label] = float(np.average(squares[..., own], weights=weights[..., own]) ** 0.5)
    return scores


def _climatology(stages: Stages, numbers: np.ndarray) -> np.ndarray:
    """At the frames with those numbers."""
    if not stages.is_empirical:
        return stretches(stages, "train", 1, MEAN_FRAMES)[0].mean((0, 1))
    model: Any = stages.forecaster()
    return np.asarray(model.normals.mean(model.timeline.phases(numbers)))


def _forecasts(stages: Stages) -> list[dict[str, Any]]:
    longest = max(map(len, stages.trajectories("test"))) - 2
    leads = [lead for lead in LEADS if lead <= longest]
    windows, numbers = stretches(stages, "test", 2 + leads[-1], STARTS)
    ours = np.asarray(mean_forecasts(stages.forecaster(), windows[:, :2], numbers, leads[-1]))
    rows = []
    for lead in leads:
        forecasts = {"model": ours[:, lead - 1], "persistence": windows[:, 1]}
        forecasts["climatology"] = _climatology(stages, numbers + 1 + lead)
        for name, x in forecasts.items():
            rows.append({"lead": lead, "forecast": name} | _rmse(stages, x - windows[:, 1 + lead]))
    return rows


def _network(stages: Stages, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """The cells `[station, axis]` of random stations, where some field exists."""
    system = stages.system
    cells = np.argwhere(system.masked(np.ones(system.domain.state_shape)).any(-1))
    if count is None:
        count = min(int(np.clip(len(cells) // CELLS_A_STATION, *STATIONS)), len(cells))
    if not 1 <= count <= len(cells):
        raise InputError(f"stations must lie between 1 and {len(cells)}, not {count}")
    areas = system.domain.geometry.areas[tuple(cells.T)]
    return rng.choice(cells, count, replace=False, p=areas / areas.sum())


def _reports(stages: Stages, cells: np.ndarray) -> pd.DataFrame:
    """A row for each field at each station, with its `index` into a flat state."""
    domain = stages.system.domain
    fields = np.tile(np.arange(len(domain.fields)), len(cells))
    cells = cells.repeat(len(domain.fields), 0)
    table = pd.DataFrame(
        {dim: x[i] for (dim, x), i in zip(domain.coords.items(), cells.T, strict=True)}
    )
    index = np.ravel_multi_index((*cells.T, fields), domain.state_shape)
    return table.assign(
        field=fields, variable=np.array(domain.fields)[fields], index=index, status="used"
    )


def _observed(stages: Stages, cases: Twin, reports: pd.DataFrame, rng: np.random.Generator) -> Twin:
    truth, fields = cases.truth[0], reports["field"].to_numpy()
    noise = NOISE * np.asarray(stages.forecaster().scales.state)[fields]
    values = truth.reshape(len(truth), -1)[:, reports["index"]]
    values = values + noise * rng.standard_normal(values.shape)
    points = reports[list(stages.system.domain.dims)].to_numpy()
    return cases._replace(seen=[at_stations(stages.system, points, fields, values, noise)])


def assess(stages: Stages, stations: int | None, seed: int) -> Assessment:
    """See `Model.assess`."""
    if stages.source.starts("test") is None:
        raise InputError("only a model of a record has a held-out end: use `evaluate`")
    rng, domain = np.random.default_rng(seed), stages.system.domain
    cells = _network(stages, stations, rng)
    reports = _reports(stages, cells)
    cases = _observed(stages, twin(stages, TESTING, seed), reports, rng)
    tuning = _observed(stages, twin(stages, TUNING, seed, split="validation"), reports, rng)
    letkf, truth = Run("letkf", seed=seed), cases.truth[0]
    runs = {"control": Run(seed=seed), "kriging": Run("interpolation", seed=seed)}
    runs["tuned LETKF"] = replace(letkf, options=best_options(stages, letkf, tuning)["best"])
    if not (stages.is_empirical or stages.available("controller")):
        del runs["control"]
    scored = slice(min(SPIN_UP, len(truth) // 4), None)
    numbers = stages.numbers(cases.times[0]) + 1 + np.arange(len(truth))
    rows: list[dict[str, Any]] = []
    results = {}
    for name, run in runs.items():
        try:
            results[name] = make_method(stages, run, cases.seen, cases.first)(
                cases.first, cases.seen
            )
        except DivergenceError:
            rows.append({"analysis": f"{name}: diverged"})
        else:
            scores = _rmse(stages, (results[name].states[0, 0] - truth)[scored])
            rows.append({"analysis": name} | scores | {"seconds": results[name].sampling_seconds})
    rows.append(
        {"analysis": "climatology"} | _rmse(stages, (_climatology(stages, numbers) - truth)[scored])
    )

    shown, forecasts = next(iter(results.values())), _forecasts(stages)
    std = shown.diagnostics.get("std")
    extras = {"truth": truth[-1], "spread": None if std is None else std[0, 0, -1]}
    extras["stations"] = reports.assign(value=cases.seen[0].values[-1])[cases.seen[0].mask[-1]]
    time = cases.times[0] + domain.interval * len(truth)
    figure = maps.analysis(stages.system, time, shown.states[0, 0, -1], **extras)
    network = f"{len(cells)} stations with an error of {NOISE} deviations, over {len(truth)} frames"
    tables = {
        "RMSE of forecasts on the held-out end": forecasts,
        f"RMSE of analyses from {network}": rows,
    }
    report = report_header(
        stages, Run(seed=seed), stations=len(cells), letkf=runs["tuned LETKF"].options
    )
    return Assessment(tables, report | {"forecasts": forecasts, "analyses": rows}, figure)
