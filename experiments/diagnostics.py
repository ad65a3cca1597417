"""Judging an analysis without the truth: innovations, outliers, and withheld observations."""

import logging
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from preview_da.assimilation import operational
from preview_da.observations.quality import value_scale
from preview_da.observations.streams import Observations, Stream

from . import models
from .job import Job

log = logging.getLogger("preview_da")
SPIN_UP = 20  # Frames in which a run may still be finding the track.


class Withheld:
    """Hides the share `config.withhold` of the values, and scores the analysis on those."""

    def __init__(self, job: Job, streams: list[Stream], start: int) -> None:
        self.job, self.streams, self.start = job, streams, start
        self.rest, self.totals = streams, np.zeros(3)
        if job.config.withhold:
            reads = (partial(self._part, False, sample) for sample in range(len(streams)))
            self.rest = [Stream(streams[0].frames, read) for read in reads]

    def _part(self, hidden: bool, sample: int, start: int, stop: int) -> Observations:
        seen, config = self.streams[sample][start:stop], self.job.config
        mask = seen.mask.copy()
        for row in np.flatnonzero(seen.arrived):
            rng = np.random.default_rng([config.seed, sample, self.start + start + int(row)])
            mask[row] &= (rng.random(mask[row].shape) < config.withhold) == hidden
        return replace(seen, mask=mask)

    def score(self, states: np.ndarray, start: int) -> None:
        if not self.job.config.withhold:
            return
        centre, deviation, _ = models.climate(self.job)
        for sample, members in enumerate(states):
            seen = self._part(True, sample, start, start + members.shape[1])
            self.totals += np.asarray(_sums(seen, members.mean(0), centre, deviation))

    def attributes(self) -> dict[str, float]:
        count, misfit, noise = self.totals
        if not count:
            return {}
        rms, stated = (misfit / count) ** 0.5, (noise / count) ** 0.5
        log.info("%d withheld values: RMS misfit %.3g, of which noise %.3g", count, rms, stated)
        return {"withheld_count": count, "withheld_rms": rms, "withheld_noise": stated}


@jax.jit
def _sums(seen: Observations, x: Array, centre: Array, deviation: Array) -> Array:
    scale = jax.vmap(lambda i: value_scale(seen[i].measure, centre, deviation, x.shape[1:]))
    weight = seen.mask / scale(jnp.arange(len(x))) ** 2
    sums = seen.mask, weight * seen.innovations(x) ** 2, weight * seen.noise_std**2
    return jnp.array([values.sum() for values in sums])


def record(
    data: xr.Dataset, diagnostics: dict[str, np.ndarray], before: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray]:
    """Adds a run's diagnostics to `data`. Returns its streaks off track, and where it is lost.

    Both are `[sample, frame]` from the first state on, whose streaks are `before`.
    """
    if "off_track" not in diagnostics:
        return np.zeros((0, 0)), np.zeros((0, 0), bool)

    def padded(values: np.ndarray, first: float = 0) -> np.ndarray:
        return np.pad(values, [(0, 0), (1, 0)], constant_values=first)

    used, rejected = (padded(diagnostics[name][:, 0]) for name in ("used", "rejected"))
    innovation = padded(diagnostics["innovation"].mean(1), np.nan)
    arrived = used + rejected > 0
    streaks = operational.streaks(padded(diagnostics["off_track"].mean(1) > 0.5), arrived, before)
    lost = operational.lost(streaks, start + np.arange(arrived.shape[1]) > SPIN_UP)
    named = {"innovation": innovation, "used": used, "rejected": rejected, "lost": lost}
    for name, values in named.items():
        data[name] = (
            (("sample", "time"), values) if data.encoding["samples"] else ("time", values[0])
        )
    data.attrs |= {"values_used": int(used.sum()), "values_rejected": int(rejected.sum())}
    typical = np.nanmedian(innovation) if used.any() else np.nan
    log.info(
        "%d values used, %d rejected as outliers, median innovation %.3g deviations",
        *(used.sum(), rejected.sum(), typical),
    )
    return streaks, lost
