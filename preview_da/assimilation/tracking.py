"""Whether a run is on track, judged without the truth: at each arrival, and over a run."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.backbone import Backbone
from preview_da.observations.quality import screened, unexplained, value_scale
from preview_da.observations.streams import Observations

# An unexplained innovation of this many deviations is off track. Chance gives 1.4. A forecast that
# is truly random may miss by `RANDOM_MISSES` of its own errors, up to one deviation.
OFF_TRACK, RANDOM_MISSES = 0.3, 3.5
PATIENCE = 3  # Arrivals off track in a row, after which the track counts as lost.
SPIN_UP = 20  # Frames in which a run may still be finding the track.


class Verdict(NamedTuple):
    """One arrival against its forecast.

    `kept` marks the values that are no gross outliers, of the `offered`. `innovation` is their RMS
    distance from the forecast, and `misfit` what their errors leave of it, both in deviations.
    """

    kept: Array
    offered: Array
    innovation: Array
    misfit: Array
    off_track: Array

    @property
    def summary(self) -> dict[str, Array]:
        """The numbers of values `used` and `rejected`, the `innovation`, and `off_track`."""
        counts = {"used": self.kept.sum(), "rejected": self.offered - self.kept.sum()}
        return counts | {"innovation": self.innovation, "off_track": self.off_track}


def off_track_limit(backbone: Backbone) -> Array:
    """The misfit in deviations beyond which a forecast is off track."""
    if backbone.tolerance is not None:
        return backbone.tolerance
    return jnp.clip(RANDOM_MISSES * backbone.usual_miss, OFF_TRACK, 1)


def pull(backbone: Backbone, forecast: Array, analysis: Array) -> Array:
    """How far `analysis` lies from `forecast`, where 1 is as far as off track."""
    change = (analysis - forecast) / backbone.scales.state
    return jnp.sqrt(jnp.mean(change**2)) / off_track_limit(backbone) * (backbone.around is not None)


def judge(backbone: Backbone, arrival: Observations, forecast: Array) -> Verdict:
    """A forecast that rejects most of an arrival is off track."""
    scales, offered = backbone.scales, arrival.mask.sum()
    scale = value_scale(arrival.measure, scales.centre, scales.state, forecast.shape)
    arrival = screened(arrival, forecast, scale)
    used = arrival.mask.sum()
    innovation = jnp.sqrt(jnp.sum((arrival.innovation(forecast) / scale) ** 2) / used)
    misfit = jnp.where(2 * used < offered, jnp.inf, unexplained(arrival, forecast, scale))
    return Verdict(arrival.mask, offered, innovation, misfit, misfit > off_track_limit(backbone))


class Streaks(NamedTuple):
    """How many `arrivals` in a row were off track, and the `frames` since one was on track."""

    arrivals: np.ndarray
    frames: np.ndarray


def streaks(
    off_track: np.ndarray, arrived: np.ndarray, pulls: np.ndarray, before: Streaks
) -> Streaks:
    """`[sample, frame]`, where column 0 is `before[sample]` and the inputs begin at column 1.

    A method that looks ahead is pulled toward an arrival before that is judged. After a long gap,
    the arrival is off track too if those `pulls` add up to as much.
    """
    rows, pulled = [before], np.zeros(len(pulls))
    for off, seen, latest in zip(off_track.T, arrived.T, pulls.T, strict=True):
        (arrivals, frames), pulled = rows[-1], pulled + latest
        on_track = seen & ~off & ((frames + 1 < SPIN_UP) | (pulled < 1))
        counts = np.where(on_track, 0, arrivals + seen), np.where(on_track, 0, frames + 1)
        rows.append(Streaks(*counts))
        pulled = np.where(seen, 0, pulled)
    return Streaks(*(np.stack(column, 1) for column in zip(*rows, strict=True)))


def lost(counts: Streaks, start: int) -> np.ndarray:
    """True from where a run whose first column is frame `start` lost the track.

    That is the first of `PATIENCE` arrivals in a row off track, unless the run found the track
    again within its `SPIN_UP`. An arrival off track after `SPIN_UP` frames in which none was on
    track shows that all those frames were lost.
    """
    arrivals, frames = counts
    settled = start + np.arange(arrivals.shape[1]) > SPIN_UP
    settled[-1] = True  # A short run cannot end off track unnoticed.
    just_missed = np.diff(arrivals, prepend=arrivals[:, :1]) > 0
    repeated = (arrivals >= PATIENCE) & settled
    prolonged = just_missed & (frames >= SPIN_UP) & (arrivals < PATIENCE)
    for column in reversed(range(arrivals.shape[1] - 1)):
        repeated[:, column] |= repeated[:, column + 1] & (arrivals[:, column] > 0)
        prolonged[:, column] |= prolonged[:, column + 1] & (frames[:, column] > 0)
    return np.logical_or.accumulate(repeated | prolonged, 1)
