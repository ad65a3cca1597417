"""Scoring an analysis or a forecast against the truth. It needs no model."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from preview_da import metrics
from preview_da.errors import InputError
from preview_da.io.alignment import TOLERANCE, each_along, stack_fields
from preview_da.io.datasets import domain_of
from preview_da.io.files import output_path, write_figure
from preview_da.io.formats import closing_files, holds_arrays, open_item
from preview_da.io.joining import open_joined
from preview_da.io.observations import open_reports
from preview_da.io.series import holds_series
from preview_da.io.sources import items_of, name_of, paths_of
from preview_da.io.states import States, open_states, read_states
from preview_da.systems.base import Domain, System

SCORES = ("rmse", "bias", "mae", "crps", "spread", "spread_skill")


def _matching(
    analysis: States, truth: Any, domain: Domain, skip: int
) -> tuple[np.ndarray, np.ndarray]:
    """The frames of `analysis` that `truth` has too, and its `x[sample, frame, *grid, field]`."""
    data, name = open_states(truth, domain), name_of(items_of(truth), "the truth")
    if "time" not in data.coords or data.sizes.get("member", 1) > 1:
        raise InputError(f"{name} needs a time coordinate, and no members")
    nearest = data.indexes["time"].get_indexer(
        analysis.times, "nearest", tolerance=TOLERANCE * domain.interval
    )
    frames = np.flatnonzero((nearest >= 0) & (np.arange(len(nearest)) >= skip))
    if not len(frames):
        raise InputError(f"{name} has none of the times of {analysis.name} after its first {skip}")
    data = data.isel(time=nearest[frames], member=0, missing_dims="ignore")
    if analysis.labels.samples is not None and "sample" in data.indexes:
        order = data.indexes["sample"].get_indexer_for(analysis.labels.samples)
        data = data.isel(sample=order) if (order >= 0).all() else data.isel(sample=[])
    if data.sizes.get("sample", 1) != len(analysis.x):
        raise InputError(f"{name} and {analysis.name} do not have the same samples")
    return frames, np.stack([stack_fields(each, domain) for each in each_along(data, "sample")])


def _scores(errors: np.ndarray, weights: np.ndarray, std: np.ndarray | None) -> list[float]:
    """`SCORES` of `errors[member, ...]`. One member may state a Gaussian `std` in place of more."""
    size, errors = len(errors), np.where(weights > 0, errors, 0)

    def mean(values: np.ndarray) -> float:
        return float(np.sum(np.where(weights > 0, weights * values, 0)) / weights.sum())

    error = errors.mean(0, "float64")
    variance = errors.var(0, ddof=1) * (1 + 1 / size) if size > 1 else np.nan * error
    crps = metrics.crps(errors, np.zeros(()))
    if std is not None:
        variance, crps = std**2, metrics.gaussian_crps(error, std)
    rmse, spread = mean(error**2) ** 0.5, mean(variance) ** 0.5
    return [rmse, mean(error), mean(abs(error)), mean(crps), spread, spread / (rmse or np.nan)]


class _Errors(NamedTuple):
    """`values[member, sample, frame, ...]` at `times`, with each one's `weights` and field.

    `std` is what the analysis expected of them.
    """

    values: np.ndarray
    weights: np.ndarray
    fields: np.ndarray
    std: np.ndarray | None
    times: np.ndarray


def _on_the_grid(
    states: States, std: np.ndarray | None, truth: Any, domain: Domain, skip: int
) -> _Errors:
    frames, true = _matching(states, truth, domain, skip)
    members = np.moveaxis(states.x[:, :, frames], 1, 0)
    known = np.isfinite(true) & np.isfinite(members).any((0, 1, 2))  # Not land.
    weights, fields = known * domain.geometry.areas[..., None], np.arange(len(domain.fields))
    expected = None if std is None else std[:, 0, frames]
    return _Errors(members - true, weights, fields, expected, states.times[frames])


def _at_stations(
    states: States, std: np.ndarray | None, truth: Any, domain: Domain, skip: int
) -> _Errors:
    """A report's own error, where it states one, adds to what the analysis expects."""
    valid, x = np.isfinite(states.x).all((0, 1, 2)), states.x
    system, axes = System(domain, valid=None if valid.all() else valid), tuple(range(x.ndim - 1))
    origin, frames = float(states.times[0]), len(states.times)
    if frames > 1 and not np.allclose(np.diff(states.times), domain.interval, TOLERANCE):
        raise InputError(f"{states.name} must have every frame, to be scored at stations")
    reports = open_reports(truth, domain).screened(system, np.nanmean(x, axes), np.nanstd(x, axes))
    rows = reports.frames(origin, domain)
    reports = reports.where((skip <= rows) & (rows < frames))
    if not len(reports.times) or reports.samples != len(x):
        raise InputError(
            f"{reports.name} has no report for the frames and samples of {states.name}"
        )
    streams = reports.thinned(origin, domain).streams(system, origin, -1, frames)
    parts = []
    for sample, seen in enumerate(stream[:] for stream in streams):
        errors = -np.stack([seen.innovations(member) for member in system.masked(x[sample])])
        blank = replace(seen, values=0 * seen.values)
        own = 0 if std is None else np.asarray(blank.innovations(system.masked(std[sample, 0])))
        parts.append((errors, seen.mask, seen.fields, np.hypot(own, np.nan_to_num(seen.noise_std))))
    errors, weights, fields, expected = map(np.stack, zip(*parts, strict=True))
    scored = states.times[weights.reshape(len(x), frames, -1).any((0, 2))]
    return _Errors(
        errors.swapaxes(0, 1), weights, fields, None if std is None else expected, scored
    )


def _holds_reports(source: Any, domain: Domain) -> bool:
    item, *_ = items = items_of(source)
    if isinstance(item, pd.DataFrame) or (isinstance(item, Path) and not holds_arrays(item)):
        return True
    name = name_of(items, "the truth")
    return holds_series(open_item(item, name), domain, name)


def _expected_errors(analysis: Any, domain: Domain) -> np.ndarray | None:
    """Its `FIELD_std`, in the layout of `States.x`."""
    data = open_joined(items_of(analysis), "the analysis")
    names = {f"{name}_std": name for name in domain.variables}
    if not set(names) <= set(data):
        return None
    return read_states(data[list(names)].rename(names), System(domain), frames="all").x


@closing_files()
def verify(
    analysis: Any, truth: Any, *, skip: int = 0, figure: str | Path | None = None
) -> xr.Dataset:
    """Each field's `SCORES`, along the dimension `score`, over the times that both have.

    `truth` holds states, or reports that the analysis did not get, and is converted to the units
    of the analysis. Cells are weighted by their area. The first `skip` frames, such as a spin-up,
    are left out. The errors are those of the members' mean. `spread` is that of the members,
    allowing for their number, or else the RMS of `FIELD_std`, so that `spread_skill` is 1 if they
    are calibrated. `figure` is a PNG file that gets the error against states, in time and in space.
    """
    if not isinstance(skip, int) or skip < 0:
        raise InputError(f"skip must be a number of frames, not {skip!r}")
    domain = domain_of(analysis)
    states, at_stations = (
        read_states(analysis, System(domain), frames="all"),
        _holds_reports(truth, domain),
    )
    figure = figure and output_path(figure, [*states.paths, *paths_of(items_of(truth))], "figure")
    measure = _at_stations if at_stations else _on_the_grid
    errors = measure(states, _expected_errors(analysis, domain), truth, domain, skip)
    sizes = {"frames": len(errors.times), "members": len(errors.values)}
    scores = xr.Dataset(coords={"score": list(SCORES)}, attrs=sizes)
    for field in states.labels.fields or domain.fields:
        own = np.broadcast_to(errors.fields == domain.fields.index(field), errors.weights.shape)
        if errors.weights[own].any():
            std = None if errors.std is None else errors.std[own]
            units = {key: x for key, x in domain.attrs(field).items() if key == "units"}
            scores[field] = (
                "score",
                _scores(errors.values[:, own], errors.weights[own], std),
                units,
            )
    if not scores:
        raise InputError("the truth has no value of the analysis's fields")
    if figure and not at_stations:
        from preview_da import plots

        shown = np.where(errors.weights > 0, errors.values.mean(0), np.nan)
        write_figure(Path(figure), plots.errors(domain, errors.times, shown))
        scores.encoding["figure"] = figure
    return scores
