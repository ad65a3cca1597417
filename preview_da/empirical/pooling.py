"""Fitting covariances to samples, pooled in space by a taper and in time by season.

The taper is Σⱼ wⱼwⱼᵀ for a few smooth windows wⱼ, so the tapered covariance is that of the
samples wⱼ∘x, and no cells × cells matrix is formed.
"""

from functools import reduce
from itertools import product

import jax.numpy as jnp
import numpy as np
from scipy.linalg import qr

from preview_da.empirical.modes import Local, ModeCovariance, Modes, symmetric_root

WINDOWS = 48  # The most that a taper may have.
TAPER_TOLERANCE = 0.02  # The variance that the windows may miss at any cell.
POWER_ITERATIONS = 2
UNEXPLAINED = 1e-4  # The share of the variance that the last modes may hold, and be dropped.
SEASONS = 6
LENGTHS = (0.35, 0.5, 0.7, 1.0, 1.5, 3.0, 10.0)  # Of the taper, in RMS radii of the domain.
SHARPNESSES = (0.0, 0.7, 1.5, 2.5)  # κ of a season's weights exp(κ·cos(angle from its middle)).
FOLDS = 10
TRIAL_STATIONS = 48
TRIAL_VALUES = 512
TRIAL_NOISE = 0.1  # In deviations.
SMOOTHEST = 0.7  # The neighbours' correlation that three taps can give is at most 1/√2.


def _season(years: np.ndarray, middle: float, sharpness: float) -> np.ndarray:
    weights = np.exp(sharpness * np.cos(2 * np.pi * (years - middle)))
    return (weights / weights.sum()).astype("float32")


def choose_pooling(
    samples: np.ndarray, years: np.ndarray, points: np.ndarray, seasonal: bool
) -> tuple[float, float]:
    """The taper's length and the seasons' sharpness that best krige held-out stretches of time.

    `years[sample]` is the fraction of the year. Each stretch has its own random stations.
    """
    rng, channels = np.random.default_rng(0), samples.shape[-1]
    flat, places = samples.reshape(len(samples), -1), points.reshape(-1, points.shape[-1])
    radius, live = np.sqrt(places.var(0).sum()), np.flatnonzero(flat.any(0))
    sharpnesses = SHARPNESSES if seasonal else SHARPNESSES[:1]
    costs = np.zeros((len(LENGTHS), len(sharpnesses)))
    count = min(TRIAL_STATIONS, len(live) // 2)
    seasons = np.rint(years * SEASONS) % SEASONS / SEASONS
    for fold, season in product(np.array_split(np.arange(len(flat)), FOLDS), np.unique(seasons)):
        held = fold[seasons[fold] == season]
        if not len(held):
            continue
        chosen = rng.permutation(live)[:TRIAL_VALUES]
        values, where = flat[:, chosen], places[chosen // channels]
        squares = np.sum((where[:count, None] - where) ** 2, -1) / radius**2
        rest, truth = np.delete(values, fold, 0), values[held]
        reports = truth[:, :count] + TRIAL_NOISE * rng.standard_normal((len(held), count))
        for j, sharpness in enumerate(sharpnesses):
            sample = rest[:, :count].T * _season(np.delete(years, fold), season, sharpness) @ rest
            for i, length in enumerate(LENGTHS):
                hb = sample * np.exp(-0.5 * squares / length**2)
                gain = np.linalg.solve(hb[:, :count] + TRIAL_NOISE**2 * np.eye(count), hb)
                costs[i, j] += np.sum((reports @ gain - truth) ** 2)
    i, j = divmod(int(costs.argmin()), len(sharpnesses))
    return LENGTHS[i] * radius, sharpnesses[j]


def taper_windows(points: np.ndarray, length: float) -> np.ndarray:
    """`w[window, *grid, 1]` with Σ wwᵀ ≈ exp(−½(distance/length)²), by pivoted Cholesky."""
    flat = points.reshape(-1, points.shape[-1])
    windows, missed = np.zeros((0, len(flat))), np.ones(len(flat))
    while len(windows) < WINDOWS and missed.max() > TAPER_TOLERANCE:
        pivot = missed.argmax()
        column = np.exp(-0.5 * np.sum((flat - flat[pivot]) ** 2, 1) / length**2)
        window = (column - windows[:, pivot] @ windows) / np.sqrt(missed[pivot])
        windows, missed = np.vstack([windows, window]), missed - window**2
    windows /= np.linalg.norm(windows, axis=0)
    return windows.reshape(-1, *points.shape[:-1], 1).astype("float32")


def _scores(samples: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return samples.reshape(len(samples), -1) @ vectors.reshape(len(vectors), -1).T


def _projected(
    samples: np.ndarray, shares: np.ndarray, windows: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """VᵀCV for each row of `shares[row, sample]`, which weigh the tapered covariance C."""
    scores = (_scores(samples, window * vectors) for window in windows)
    return reduce(np.add, (np.array([z.T * row @ z for row in shares], float) for z in scores))


def fit_modes(samples: np.ndarray, windows: np.ndarray, weights: np.ndarray, rank: int) -> Modes:
    """At most `rank` leading eigenvectors of the tapered covariance, by subspace iteration."""
    weights = (weights / weights.mean())[..., None].astype("float32")
    root = np.sqrt(np.maximum(weights, np.finfo("float32").eps))
    windows, shape = root * windows, (rank, *samples.shape[1:])
    vectors = np.random.default_rng(0).standard_normal(shape, "float32")
    for _ in range(POWER_ITERATIONS):
        parts = (w * np.tensordot(_scores(samples, w * vectors).T, samples, 1) for w in windows)
        image = reduce(np.add, parts)
        vectors = qr(image.reshape(rank, -1).T, mode="economic")[0].T.reshape(shape)
    even = np.ones((1, len(samples)), "float32")
    variances, rotation = np.linalg.eigh(_projected(samples, even, windows, vectors)[0])
    kept = np.cumsum(variances) >= UNEXPLAINED * variances.sum()
    modes = np.tensordot(rotation.T[kept][::-1].astype("float32"), vectors, 1) / root
    return Modes(jnp.asarray(modes * samples.any(0)), jnp.asarray(root**2))


def fit_local(remainders: np.ndarray, periodic: tuple[bool, ...]) -> Local:
    """To `remainders[sample, *grid, channel]`, which a basis has left."""
    columns = np.moveaxis(remainders, 0, -1)
    root = symmetric_root(columns @ columns.swapaxes(-1, -2) / len(remainders))
    power, taps = max(np.mean(remainders**2), np.finfo("float32").tiny), []
    for axis in range(1, len(periodic) + 1):
        rho = np.clip(np.mean(remainders * np.roll(remainders, 1, axis)) / power, 0, SMOOTHEST)
        taps.append(rho / (1 + np.sqrt(1 - 2 * rho**2)))  # Solves ρ = 2b / (1 + 2b²).
    return Local(jnp.asarray(root), jnp.array(taps, "float32"), periodic)


def fit_covariance(
    samples: np.ndarray,
    years: np.ndarray,
    sharpness: float,
    windows: np.ndarray,
    basis: Modes,
    periodic: tuple[bool, ...],
) -> ModeCovariance:
    """Of `samples[sample, *grid, channel]` about zero."""
    middles = np.arange(SEASONS if sharpness else 1) / SEASONS
    shares = np.array([_season(years, middle, sharpness) for middle in middles])
    matrix = _projected(samples, shares, windows, np.asarray(basis.weights * basis.modes))
    remainders = samples - np.asarray(basis.inside(samples))
    return ModeCovariance(jnp.asarray(symmetric_root(matrix)), fit_local(remainders, periodic))
