"""The linear forecast: a ridge regression for each cell on its neighbours in the past frames.

    w = argmin ‖y − Xw‖²/T + Σ λ·OLDER^age·exp((distance/reach)²)·w²

λ and the reach are chosen by the leave-one-out error (y − Xw)/(1 − leverage). Patterns that
the record never shows can grow under weights that fit it well, so λ is raised until none does.
"""

from itertools import product

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its parts load on first use, so only training pays for them.
from jax import Array

PAST = 2  # Frames that a forecast reads: one field is not the whole state.
INPUTS = 300  # Of each cell's regression, unless that leaves it fewer than `NEIGHBOURS`.
NEIGHBOURS = 21
OLDER = 2.0  # The penalty's factor for each frame of age.
PENALTIES = (3e-4, 1e-3, 3e-3, 1e-2, 0.05, 0.3, 3.0)
REACHES = (0.3, 0.6)  # As shares of the stencil's radius.
TRIAL_CELLS = 24  # On which the settings are chosen.
TIE = 0.005  # The strongest penalty wins among those whose errors are this near the lowest.
NEUTRAL = 0.002  # Growth in a frame that still counts as stable.
ATTEMPTS = 5
FARTHEST = 25.0  # The penalty's largest exponent.


@flax.struct.dataclass
class Stencil:
    """`neighbours[cell, near]` are flat indices for `weights[cell, near·PAST·channel, channel]`.

    `responses[cell, PAST·forcing, channel]` are to the cell's own forcings.
    """

    neighbours: Array
    weights: Array
    responses: Array

    def forced(self, forcings: Array) -> Array:
        """What `forcings[PAST, *grid, forcing]` add, of which the first is the new frame's."""
        inputs = jnp.concatenate(list(forcings), -1).reshape(self.responses.shape[:2])
        change = jnp.einsum("ci,cio->co", inputs, self.responses, precision="highest")
        return change.reshape(*forcings.shape[1:-1], -1)

    def __call__(self, past: Array) -> Array:
        """The anomaly that follows `past[PAST, *grid, channel]`, whose newest frame is first."""
        cells = len(self.neighbours)
        columns = past.reshape(PAST, cells, -1).swapaxes(0, 1)
        inputs = columns[self.neighbours].reshape(cells, -1)
        guess = jnp.einsum("ci,cio->co", inputs, self.weights, precision="highest")
        return guess.reshape(past.shape[1:])


@jax.jit
def growth(stencil: Stencil) -> Array:
    """The factor by which the fastest mode grows in a frame, by power iteration."""

    def advance(past: Array, _: None) -> tuple[Array, Array]:
        past = jnp.concatenate([stencil(past)[None], past[:-1]])
        size = jnp.linalg.norm(past) + jnp.finfo(past.dtype).tiny
        return past / size, jnp.log(size)

    start = jax.random.normal(jax.random.key(0), (PAST, *stencil.weights.shape[::2]))
    return jnp.exp(jax.lax.scan(advance, start, length=200)[1][100:].mean())


def ridge(
    x: np.ndarray, y: np.ndarray, gram: np.ndarray, penalty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and leave-one-out errors, for `x[input, time]` and `y[channel, time]`."""
    root = scipy.linalg.cholesky(gram + np.diag(len(x.T) * penalty), lower=True, check_finite=False)
    whiten = scipy.linalg.solve_triangular(root, np.eye(len(x)), lower=True, check_finite=False)
    whiten = whiten.astype(x.dtype)
    white = whiten @ x
    fitted = white @ y.T
    leverage = np.einsum("it,it->t", white, white)
    return whiten.T @ fitted, (y - fitted.T @ white) / (1 - leverage)


def fit_stencil(
    anomalies: np.ndarray,
    forcings: np.ndarray,
    targets: np.ndarray,
    points: np.ndarray,
    valid: np.ndarray,
) -> tuple[Stencil, np.ndarray]:
    """The regression for the frames `anomalies[targets]`, and its leave-one-out errors there."""
    channels = anomalies.shape[-1]
    series = np.ascontiguousarray(np.moveaxis(anomalies, 0, -1)).reshape(
        -1, channels, len(anomalies)
    )
    points, live = points.reshape(len(series), -1), np.flatnonzero(valid.any(-1))
    count = min(max(INPUTS // (PAST * channels), NEIGHBOURS), len(live))
    distances, nearest = scipy.spatial.KDTree(points[live]).query(points, range(1, count + 1))
    neighbours, radius = live[nearest], np.median(distances[live, -1]) or 1.0
    ages = np.arange(PAST)
    lagged = series.take(targets - 1 - ages[:, None], -1).swapaxes(1, 2)

    def solutions(cell: np.integer, settings: list[tuple[float, float]]) -> list[tuple]:
        x, y = lagged[neighbours[cell]].reshape(-1, len(targets)), series[cell][:, targets]
        own = forcings.reshape(len(forcings), len(series), forcings.shape[-1])[:, cell]
        x = np.vstack([x, *(own[targets - age].T for age in ages)])
        gram = (x @ x.T).astype(float)

        def penalty(strength: float, reach: float) -> np.ndarray:
            growth = np.exp(np.minimum((distances[cell] / (reach * radius)) ** 2, FARTHEST))
            near = np.outer(growth, OLDER**ages).repeat(channels)
            return strength * np.pad(near, (0, len(x) - len(near)), constant_values=1)

        return [ridge(x, y, gram, penalty(*setting)) for setting in settings]

    settings = list(product(PENALTIES, REACHES))
    trials = np.random.default_rng(0).permutation(live)[:TRIAL_CELLS]
    scores = [[np.mean(errors**2) for _, errors in solutions(cell, settings)] for cell in trials]
    score = np.mean(scores, 0)
    strength, reach = settings[np.flatnonzero(score <= (1 + TIE) * score.min())[-1]]
    inputs = count * PAST * channels
    weights = np.zeros((len(series), inputs + PAST * forcings.shape[-1], channels), "float32")
    errors = np.zeros((len(series), channels, len(targets)), "float32")
    for attempt in range(ATTEMPTS):
        for cell in live:
            [(weights[cell], errors[cell])] = solutions(cell, [(strength * 4**attempt, reach)])
        stencil = Stencil(jnp.asarray(neighbours), *jnp.split(jnp.array(weights), [inputs], 1))
        if growth(stencil) <= 1 + NEUTRAL:
            break
    errors = np.moveaxis(errors, -1, 0).reshape(len(targets), *anomalies.shape[1:])
    return stencil, np.ascontiguousarray(errors)
