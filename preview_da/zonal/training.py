"""Fitting `Zonal` to a globe's anomalies, if pooling its longitudes pays.

Here anomalies are `[time, longitude, row]`, where a row is one field at one latitude. A covariance
`[shift, row, row]` is of a value with the one `shift` cells to its west.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from preview_da.empirical.modes import symmetric_root
from preview_da.empirical.pooling import LENGTHS, TRIAL_NOISE, fit_local
from preview_da.systems.base import System
from preview_da.zonal.waves import Waves, Zonal

MOST_ENTRIES = 2**28  # Of a covariance.
VALUES_A_MODE, RANKS = 8, (1024, 4096)  # The default rank of a large state, and its range.
WIDER = 1.4  # The taper, than kriging's best: a narrow one also cuts what travels.
FORGETTING = 0.035  # The share by which a forecast is damped.
TRIAL_STATIONS, TRIAL_SHARE = 1024, 0.2  # As many values again are kriged, in the last frames.
CLEARLY = 0.95  # Of the unpooled squared error. That model also has seasons and a network.
FRAMES_AT_ONCE = 256


class Globe(NamedTuple):
    """`points[longitude, latitude, 3]` on the unit sphere, and `weights[latitude]`.

    `axis` is the grid's axis of longitude.
    """

    points: np.ndarray
    weights: np.ndarray
    axis: int
    fields: int

    @classmethod
    def of(cls, system: System) -> Globe | None:
        """None unless the grid circles the globe, has no gaps, and is small enough."""
        domain = system.domain
        if not (domain.circles_globe and domain.geometry.sphere) or system.valid is not None:
            return None
        axis, geometry = domain.dims.index(domain.longitude), domain.geometry
        points, areas = (np.moveaxis(x, axis, 0) for x in (geometry.points, geometry.areas))
        rows = points.shape[1] * len(domain.fields)
        if len(points) * rows**2 > MOST_ENTRIES or not domain.periodic[axis] or domain.forcings:
            return None
        return cls(points / np.linalg.norm(points[0, 0]), areas[0], axis, len(domain.fields))

    def rows(self, states: np.ndarray) -> np.ndarray:
        """`states[time, *grid, field]` as `[time, longitude, row]`."""
        return np.moveaxis(states, 1 + self.axis, 1).reshape(len(states), len(self.points), -1)

    def taper(self, length: float) -> np.ndarray:
        """As a covariance. `length` is in radii."""
        squares = np.sum((self.points[:, :, None] - self.points[0]) ** 2, -1)
        taper = np.exp(-squares / length**2 / 2, dtype="float32")
        return taper.repeat(self.fields, 1).repeat(self.fields, 2)


def _pooled(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The covariance of `x` with `y`, averaged over time and longitude."""
    frames, size, rows = x.shape
    spectrum = np.zeros((size // 2 + 1, rows, rows), "complex64")
    for start in range(0, frames, FRAMES_AT_ONCE):
        a, b = (np.fft.rfft(z[start : start + FRAMES_AT_ONCE], axis=1) for z in (x, y))
        spectrum += a.transpose(1, 2, 0).copy() @ b.conj().swapaxes(0, 1).copy()
    return np.fft.irfft(spectrum, size, 0) / (frames * size)


def _kriging_errors(globe: Globe, anomalies: np.ndarray) -> tuple[list[float], list[float]]:
    """For each of `LENGTHS`: with the pooled covariance, and with the sample's own."""
    rng, (frames, size, rows) = np.random.default_rng(0), anomalies.shape
    past, held = np.split(anomalies, [frames - max(int(TRIAL_SHARE * frames), 1)])
    count = min(TRIAL_STATIONS, size * rows // 3)
    lon, row = np.divmod(rng.permutation(size * rows)[: 2 * count], rows)
    places, values, truth = (
        globe.points[lon, row // globe.fields],
        past[:, lon, row],
        held[:, lon, row],
    )
    squares = np.sum((places[:count, None] - places) ** 2, -1)
    reports = truth[:, :count] + TRIAL_NOISE * rng.standard_normal((len(held), count))

    def error(covariance: np.ndarray, length: float) -> float:
        hb = covariance * np.exp(-squares / length**2 / 2)
        gain = np.linalg.solve(hb[:, :count] + TRIAL_NOISE**2 * np.eye(count), hb[:, count:])
        return float(np.mean((reports @ gain - truth[:, count:]) ** 2))

    pooled = _pooled(past, past)[lon[:count, None] - lon, row[:count, None], row]
    sample = values[:, :count].T @ values / len(values)
    return [error(pooled, x) for x in LENGTHS], [error(sample, x) for x in LENGTHS]


def pooling_length(globe: Globe, anomalies: np.ndarray) -> float | None:
    """The taper's for `anomalies[time, *grid, field]`, or None if pooling does not pay."""
    pooled, unpooled = _kriging_errors(globe, globe.rows(anomalies))
    return WIDER * LENGTHS[np.argmin(pooled)] if min(pooled) < CLEARLY * min(unpooled) else None


def _harmonics(size: int) -> np.ndarray:
    """`[m, 2, longitude]`: orthonormal cosines and sines, of which one or two sines are zero."""
    angles = 2 * np.pi / size * np.outer(np.arange(size // 2 + 1), np.arange(size))
    waves = np.stack([np.cos(angles), np.sin(angles)], 1).round(12)
    return (waves / np.linalg.norm(waves, axis=-1, keepdims=True).clip(1e-6)).astype("float32")


def _block(covariance: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """`covariance` of the amplitudes of one wavenumber's `pair` of harmonics."""
    overlaps = np.stack([np.roll(pair, -shift, 1) @ pair.T for shift in range(len(covariance))])
    block = np.tensordot(overlaps, covariance, (0, 0)).swapaxes(1, 2)
    return block.reshape(2 * covariance.shape[1], -1)


def _dynamics(variances: np.ndarray, lagged: np.ndarray) -> tuple[np.ndarray, ...]:
    """A and the two roots, for modes with those `variances`."""
    climate, a = np.diag(variances), (1 - FORGETTING) * lagged / variances
    return a, np.sqrt(climate), symmetric_root(climate - a @ climate @ a.T)


def fit_zonal(
    globe: Globe, anomalies: np.ndarray, targets: np.ndarray, length: float, rank: int = 0
) -> Zonal:
    """To `anomalies[time, *grid, field]`, of which `targets` follow the frame before them."""
    root = np.sqrt(globe.weights, dtype="float32").repeat(globe.fields)
    x, taper = globe.rows(anomalies) * root, globe.taper(length)
    same, lagged = taper * _pooled(x, x), taper * _pooled(x[targets], x[targets - 1])
    harmonics = _harmonics(x.shape[1])
    eigen = [np.linalg.eigh(_block(same, pair)) for pair in harmonics]
    ordered = np.sort(np.concatenate([values for values, _ in eigen]))[::-1]
    rank = rank or int(np.clip(x[0].size // VALUES_A_MODE, *RANKS))
    least = max(ordered[:rank][-1], np.finfo("float32").eps ** 0.75 * ordered[0])

    kept, patterns, blocks = [], [], []
    for pair, (values, vectors) in zip(harmonics, eigen, strict=True):
        if (large := values >= least).any():
            e = vectors[:, large]
            kept.append(pair)
            patterns.append((e.T / np.tile(root, 2)).reshape(large.sum(), 2, -1, globe.fields))
            blocks.append(_dynamics(values[large], e.T @ _block(lagged, pair) @ e))
    basis = Waves(jnp.array(kept), jax.device_put(patterns), jnp.array(globe.weights), globe.axis)

    sample = anomalies[:: -(-len(anomalies) // (2 * FRAMES_AT_ONCE))]
    inside = jax.jit(lambda basis, x: basis.field(basis.coordinates(x)))(basis, sample)
    local = fit_local(sample - np.asarray(inside), (globe.axis == 0, globe.axis == 1))
    propagator, climate, noise = jax.device_put(list(zip(*blocks, strict=True)))
    return Zonal(basis, propagator, climate, noise, local)
