"""Each cell's normals for the hour and the season:

x = Σ harmonics(day, year)·coefficients + deviation·anomaly
"""

from collections.abc import Sequence

import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array

YEAR_HARMONICS = 2
DAY_HARMONICS = 2
YEAR_GAP = 1 / 8  # A record that misses more of the year than this cannot tell its seasons.
DAY_GAP = 1 / 2
FRAMES_PER_TERM = 8
DOUBT = 1.5  # In years: a record this long keeps half of its higher yearly harmonics.
FOLDS, TRIAL_VALUES = 16, 1024  # Of the trial of the cycles.
SINGULAR = 1e-4  # Relative size of the combinations of harmonics that the record does not sample.


def waves(turns: Array, count: int) -> Array:
    """1, then the cosines and sines of 2πk·turns for k = 1 to `count`, along a new last axis."""
    angles = 2 * jnp.pi * turns[..., None] * jnp.arange(1, count + 1)
    pairs = jnp.stack([jnp.cos(angles), jnp.sin(angles)], -1).reshape(*turns.shape, 2 * count)
    return jnp.concatenate([jnp.ones((*turns.shape, 1)), pairs], -1)


def harmonics(phases: Array, daily: int, yearly: int) -> Array:
    """The terms at `phases[..., (day, year)]`. The daily ones follow the year's first harmonic."""
    day, year = waves(phases[..., 0], daily)[..., 1:], waves(phases[..., 1], yearly)
    mixed = day[..., None] * year[..., None, :3]
    return jnp.concatenate([year, mixed.reshape(*year.shape[:-1], -1)], -1)


@flax.struct.dataclass
class Normals:
    """`coefficients[term, *grid, channel]`, and the anomalies' `deviation[channel]`."""

    coefficients: Array
    deviation: Array
    valid: Array
    daily: int = flax.struct.field(pytree_node=False)
    yearly: int = flax.struct.field(pytree_node=False)

    def mean(self, phases: Array) -> Array:
        """The normal state at `phases[..., 2]`."""
        terms = harmonics(phases, self.daily, self.yearly)
        return jnp.tensordot(terms, self.coefficients, 1, precision="highest")

    def anomaly(self, x: Array, phases: Array) -> Array:
        """In deviations, and zero on cells that are not valid."""
        return jnp.where(self.valid, x - self.mean(phases), 0) / self.deviation

    def state(self, anomaly: Array, phases: Array) -> Array:
        """Undoes `anomaly`."""
        return self.mean(phases) + self.deviation * anomaly

    def clock(self, phases: Array) -> Array:
        """What a network may know of the time: only the cycles that the record has sampled."""
        known = np.repeat([self.daily > 0, self.yearly > 0], 2)
        return known * waves(phases, 1)[:, 1:].ravel()


def span(phases: np.ndarray) -> float:
    """The years that frames at `phases[time, 2]` cover, at their usual step."""
    return len(phases) * float(np.median(np.diff(phases[:, 1]) % 1))


def _largest_gap(turns: np.ndarray) -> float:
    ordered = np.sort(turns % 1)
    return float(np.diff(ordered, append=ordered[0] + 1).max())


def _useful(terms: np.ndarray, x: np.ndarray, yearly: int) -> np.ndarray:
    """Marks the terms of those cycles that help to predict held-out stretches of `x[time, ...]`.

    A cycle that the system lacks would take the slow part of its weather for climate.
    """
    flat, number = x.reshape(len(x), -1), np.arange(terms.shape[1])
    live = np.flatnonzero(flat[0] != flat[-1])
    values = flat[:, np.random.default_rng(0).permutation(live)[:TRIAL_VALUES]]
    values /= values.std(0)

    def error(chosen: np.ndarray) -> float:
        total = 0.0
        for fold in np.array_split(np.arange(len(x)), FOLDS):
            inverse = np.linalg.pinv(np.delete(terms * chosen, fold, 0), SINGULAR)
            total += np.sum(
                (terms[fold] @ inverse @ np.delete(values, fold, 0) - values[fold]) ** 2
            )
        return total

    is_daily = number > 2 * yearly
    without_seasons = (number == 0) | is_daily & (
        (number - 1 - 2 * yearly) % min(1 + 2 * yearly, 3) == 0
    )
    return min([number >= 0, ~is_daily, without_seasons, number == 0], key=error)


def fit_normals(
    record: Sequence[np.ndarray], phases: Sequence[np.ndarray], valid: np.ndarray
) -> Normals:
    """Least squares on trajectories `[time, *grid, channel]`, where `valid[*grid, channel]`."""
    times = np.concatenate(phases)
    pairs = (len(times) // FRAMES_PER_TERM - 1) // 2
    yearly = int(np.clip(pairs, 0, YEAR_HARMONICS)) * (_largest_gap(times[:, 1]) <= YEAR_GAP)
    daily = int(np.clip((pairs - yearly) // (3 if yearly else 1), 0, DAY_HARMONICS))
    daily *= _largest_gap(times[:, 0]) <= DAY_GAP
    terms = np.asarray(harmonics(jnp.asarray(times), daily, yearly))

    x = np.where(valid, np.concatenate(record), 0)
    centre = x.mean(0, dtype=float)
    x = (x - centre.astype(x.dtype)).astype("float32", copy=False)
    coefficients = np.tensordot(np.linalg.pinv(terms * _useful(terms, x, yearly), SINGULAR), x, 1)
    years = span(times)
    coefficients[3 : 1 + 2 * yearly] *= years / (years + DOUBT)
    x -= np.tensordot(terms, coefficients, 1)
    coefficients[0] += centre
    grid = tuple(range(valid.ndim - 1))
    variance = np.mean(x * x, 0).sum(grid) / np.maximum(valid.sum(grid), 1)
    deviation = np.sqrt(np.where(variance > 0, variance, 1))
    return Normals(jnp.array(coefficients), jnp.array(deviation), jnp.array(valid), daily, yearly)
