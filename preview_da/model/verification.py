"""Scoring an analysis or a forecast against the truth. It needs no model."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from preview_da import metrics
from preview_da.errors import InputError
from preview_da.io.alignment import TOLERANCE, each_along, stack_fields
from preview_da.io.datasets import domain_of
from preview_da.io.files import output_path, write_figure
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


def _field_scores(members: np.ndarray, truth: np.ndarray, areas: np.ndarray) -> list[float]:
    """`SCORES` of `members[member, ..., *grid]`, over the values that `truth` has."""
    weights, size = np.where(np.isfinite(truth), areas, 0), len(members)
    errors = np.where(weights > 0, members - truth, 0)

    def mean(values: np.ndarray) -> float:
        return float(np.sum(weights * values) / weights.sum())

    error = errors.mean(0, "float64")
    rmse = mean(error**2) ** 0.5
    spread = (mean(errors.var(0, ddof=1)) * (1 + 1 / size)) ** 0.5 if size > 1 else np.nan
    crps = mean(metrics.crps(errors, np.zeros(())))
    return [rmse, mean(error), mean(abs(error)), crps, spread, spread / rmse if rmse else np.nan]


def verify(
    analysis: Any, truth: Any, *, skip: int = 0, figure: str | Path | None = None
) -> xr.Dataset:
    """Each field's `SCORES`, along the dimension `score`, over the times that both have.

    Both are Datasets or paths, and the truth is converted to the units of the analysis. Cells are
    weighted by their area. The first `skip` frames, such as a spin-up, are left out. The errors
    are those of the members' mean, and `spread` allows for their number, so that `spread_skill` is
    1 if they are calibrated. `figure` is a PNG file that gets the error in time and in space.
    """
    if not isinstance(skip, int) or skip < 0:
        raise InputError(f"skip must be a number of frames, not {skip!r}")
    domain = domain_of(analysis)
    states = read_states(analysis, System(domain), frames="all")
    figure = figure and output_path(figure, [*states.paths, *paths_of(items_of(truth))], "figure")
    frames, true = _matching(states, truth, domain, skip)
    members = np.moveaxis(states.x[:, :, frames], 1, 0)
    true = np.where(np.isfinite(members).any((0, 1, 2)), true, np.nan)  # Land.
    scores = xr.Dataset(
        coords={"score": list(SCORES)}, attrs={"frames": len(frames), "members": len(members)}
    )
    for field in states.labels.fields or domain.fields:
        i = domain.fields.index(field)
        if not np.isfinite(true[..., i]).any():
            raise InputError(f"the truth has no value of {field}")
        values = _field_scores(members[..., i], true[..., i], domain.geometry.areas)
        units = {key: x for key, x in domain.attrs(field).items() if key == "units"}
        scores[field] = ("score", values, units)
    if figure:
        from preview_da import plots

        write_figure(
            Path(figure), plots.errors(domain, states.times[frames], members.mean(0) - true)
        )
    return scores
