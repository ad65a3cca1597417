"""Scoring an analysis without the truth, on observations that it did not get."""

import logging
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.stationary import Climate
from preview_da.observations.quality import screened, value_scale
from preview_da.observations.streams import Observations, Stream, masked
from preview_da.settings.running import Run

log = logging.getLogger("preview_da")


@jax.jit
def _sums(seen: Observations, states: Array, centre: Array, deviation: Array) -> Array:
    """Of the values that are no gross outliers: their count, squared misfit and stated variance."""

    def frame(row: Array, x: Array) -> Array:
        scale = value_scale(seen[row].measure, centre, deviation, x.shape)
        arrival = screened(seen[row], x, scale)
        parts = 1, (arrival.innovation(x) / scale) ** 2, (arrival.noise_std / scale) ** 2
        return jnp.array([jnp.where(arrival.mask, part, 0).sum() for part in parts])

    return jax.vmap(frame)(jnp.arange(len(states)), states).sum(0)


class Withheld:
    """Hides the share `run.withhold` of the values in `streams`, which follow frame `start`."""

    def __init__(self, run: Run, streams: list[Stream], start: int, climate: Climate) -> None:
        self.run, self.streams, self.start, self.climate = run, streams, start, climate
        self.totals = np.zeros(3)

    def hidden(self, sample: int, rows: Observations, first_row: int) -> np.ndarray:
        """Which values of `rows` are kept back. A frame's do not depend on the other frames."""
        hidden = np.zeros(rows.mask.shape, bool)
        for row in np.flatnonzero(rows.arrived) if self.run.withhold else ():
            frame = self.start + first_row + int(row)  # A run without history starts at −1.
            rng = np.random.default_rng([self.run.seed, sample, frame % 2**32])
            hidden[row] = rng.random(hidden.shape[1:]) < self.run.withhold
        return hidden & rows.mask

    @property
    def rest(self) -> list[Stream]:
        """What the method gets."""

        def shown(sample: int, rows: Observations, first_row: int) -> np.ndarray:
            return ~self.hidden(sample, rows, first_row)

        if not self.run.withhold:
            return self.streams
        return [masked(stream, partial(shown, i)) for i, stream in enumerate(self.streams)]

    def score(self, states: np.ndarray, first_row: int) -> None:
        """Adds a chunk of `states[sample, member, frame]` to the totals."""
        for sample, members in enumerate(states) if self.run.withhold else ():
            rows = self.streams[sample][first_row : first_row + members.shape[1]]
            rows = replace(rows, mask=self.hidden(sample, rows, first_row))
            self.totals += np.asarray(_sums(rows, members.mean(0), *self.climate[:2]))

    def attributes(self) -> dict[str, float]:
        """The count, the RMS misfit and the stated noise, the last two in deviations."""
        count, misfit, noise = self.totals
        if not count:
            return {}
        rms, stated = (misfit / count) ** 0.5, (noise / count) ** 0.5
        log.info("%d withheld values: RMS misfit %.3g, of which noise %.3g", count, rms, stated)
        return {"withheld_count": count, "withheld_rms": rms, "withheld_noise": stated}
