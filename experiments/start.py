"""Where an assimilation begins: at a given state, cold, or where a restart file left off."""

import logging
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import xarray as xr

from preview_da.assimilation.operational import cold_start
from preview_da.errors import InputError
from preview_da.io.observations import Reports
from preview_da.io.restart import Restart
from preview_da.io.states import from_numbers, read_first_frame
from preview_da.observations.quality import ABSURD

from . import models
from .job import Job
from .outputs import for_each_member

log = logging.getLogger("preview_da")
SNAPSHOTS = ("pnp_dm", "dps")


@dataclass(frozen=True)
class Start:
    """`x[sample, member]` at `frame`, and the reports after it. Frame 0 is at time `origin`."""

    x: np.ndarray
    origin: float
    reports: Reports
    frame: int = 0
    sources: tuple[xr.Dataset, ...] = ()
    too_late: int = 0
    restart: Restart | None = None


def read_start(job: Job, path: Path) -> tuple[np.ndarray, float, xr.Dataset]:
    """`read_first_frame`, checked against the scale of the training data, with land filled."""
    first, origin, source = read_first_frame(
        path, job.system, job.config.forecaster.architecture.coarsen
    )
    centre, deviation = models.climate(job)[:2]
    first = np.asarray(job.system.masked(first, centre))
    spread = np.sqrt(np.mean(((first - centre) / deviation) ** 2, tuple(range(first.ndim - 1))))
    if spread.max() > ABSURD / 4:
        raise InputError(
            f"{path}: {job.system.domain.fields[spread.argmax()]} lies {spread.max():.3g} "
            "deviations from the training data's mean: check its unit"
        )
    return first, origin, source


def _after(job: Job, reports: Reports, origin: float, frame: int) -> Reports:
    later = reports.frames(origin, job.system.domain) > frame
    if not later.any():
        time = from_numbers(
            origin + job.system.domain.interval * np.array([frame]), job.system.domain.dates
        )
        raise InputError(f"{reports.path} has no arrival after the first state's time, {time[0]}")
    return reports.where(later)


def warm(job: Job, reports: Reports, path: Path) -> Start:
    first, origin, source = read_start(job, path)
    if reports.frames(origin, job.system.domain).min() < 0:
        raise InputError(f"{reports.path} has arrivals before the time of {path}")
    if len(first) not in (1, reports.samples):
        raise InputError(
            f"{path} has {len(first)} samples, but {reports.path} has {reports.samples}"
        )
    if len(first) > 1 and "sample" in source.coords and "sample" in reports.data.coords:
        order = source.indexes["sample"].get_indexer_for(reports.data.indexes["sample"])
        if len(order) != len(first) or (order < 0).any():
            raise InputError(f"{path} and {reports.path} label their samples differently")
        first = first[order]
    first = np.broadcast_to(first, (reports.samples, *first.shape[1:]))
    later = _after(job, reports, origin, 0)
    return Start(for_each_member(job, first), origin, later, sources=(source,))


def cold(job: Job, reports: Reports) -> Start:
    """Frame 0 is the first arrival, interpolated with the climate's covariance.

    A method that needs no history draws that frame itself, after a frame −1 that is never shown.
    """
    origin, climate = float(reports.times.min()), models.climate(job)
    shape = job.system.domain.state_shape
    if job.config.method in SNAPSHOTS:
        mean = np.broadcast_to(climate.centre, (reports.samples, *shape))
        return Start(for_each_member(job, mean), origin, reports, -1)
    analyse = jax.jit(cold_start, static_argnums=1)
    streams = reports.streams(job.system, origin, -1, 1)
    first = np.stack([analyse(climate, shape, stream[:1][0]) for stream in streams])
    return Start(for_each_member(job, first), origin, _after(job, reports, origin, 0))


def resumed(job: Job, reports: Reports, restart: Restart) -> Start:
    """Reports for frames that are already final can no longer be used."""
    frames = reports.frames(restart.origin, job.system.domain)
    if too_late := len(set(frames[frames <= restart.frame])):
        log.warning(
            "%d arrivals in %s are for final frames, and are left out", too_late, reports.path
        )
    reports = reports.where(frames > restart.frame).after(restart.pending, job.system.domain)
    reports = _after(job, reports, restart.origin, restart.frame)
    if reports.samples != len(restart.x):
        raise InputError(f"the restart file has {len(restart.x)} samples, not {reports.samples}")
    return Start(restart.x, restart.origin, reports, restart.frame, (), too_late, restart)
