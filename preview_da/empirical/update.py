"""The Kalman update of errors that are held in a basis E, with a local remainder LLᵀ:

    x ← x + E·K·d,   P ← P − K·H·E·P,   K = P·(HE)ᵀ·(HE·P·(HE)ᵀ + R + diag HLLᵀHᵀ)⁻¹

Older frames in the state are thereby smoothed. What the modes leave of an innovation d goes to the
newest frame by optimal interpolation with the remainder.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse.linalg import cg

from preview_da.empirical.modes import Local, dot
from preview_da.observations.credibility import (
    Credibility,
    Departures,
    findings_of_nothing,
    keys_of,
)
from preview_da.observations.streams import Observations
from preview_da.parallel import branch

PROBES = 16  # Draws of the remainder, which give its variance as each report sees it.
FLOOR = 1e-4  # Of a report's forecast variance, added to its own: exact reports suit no float32.
LOCAL_ITERATIONS = 8


class Space(NamedTuple):
    """The `basis` of the errors, their `local` remainder, and the newest frame's `normal`.

    The basis has a `rank`, and a `field` and an `as_seen` like those of `Modes`.
    """

    basis: Any
    local: Local
    normal: Array
    deviation: Array

    def state(self, anomaly: Array) -> Array:
        """In the record's units."""
        return self.normal + self.deviation * anomaly


class Errors(NamedTuple):
    """`means[slot, *grid, channel]` are anomalies, newest first, and P is `covariance`.

    `departures[member, slot·rank]` are draws of the error, which sum to zero. `number` is
    that of the newest frame, and `forced[PAST, *grid, channel]` the response to the forcings.
    """

    means: Array
    covariance: Array
    departures: Array
    number: Array
    forced: Array
    credibility: Credibility


def centred(draws: Array) -> Array:
    """Less their mean, if there are any."""
    return draws - draws.sum(0) / max(len(draws), 1)


def _compressed(reports: Array) -> tuple[Array, Array]:
    """At most one report for each mode, which say the same.

    A row of `reports` holds the modes and then the innovation, in units of its error.
    """
    if len(reports) > reports.shape[1]:
        reports = jnp.linalg.qr(reports, mode="r")[:-1]
    return reports[:, :-1], reports[:, -1]


class Network(NamedTuple):
    """A frame has at `most` so many reports.

    Those of a field have the part `shared[*grid, field]` of their error variance in common.
    """

    most: int | None = None
    shared: Array | None = None

    def loadings(self, arrival: Observations, shape: tuple[int, ...]) -> Array:
        """`[report, field]`: how much of each report's error is that field's common one."""
        if self.shared is None or arrival.where is None:
            return jnp.zeros((arrival.mask.size, 0))
        keys = keys_of(arrival, shape)
        loadings = jnp.where(arrival.mask.ravel(), jnp.sqrt(self.shared.ravel()[keys.spot]), 0)
        return loadings[:, None] * jax.nn.one_hot(keys.field, shape[-1])


def _whitened(x: Array, own: Array, common: Array) -> Array:
    """`x[report, column]` under errors with the covariance diag(own) + common·commonᵀ.

    No two columns of `common` have a report in common.
    """
    x, v = (each / jnp.sqrt(own)[:, None] for each in (x, common))
    length = jnp.sqrt(1 + jnp.sum(v**2, 0))
    return x - dot(v / (length * (1 + length)), dot(v.T, x))


def _factors(arrival: Observations, index: Array, space: Space) -> list[Array] | None:
    """For stations: the weights of an anomaly along each axis, and over the fields."""
    if arrival.places is None or "taps" not in arrival.places:
        return None
    *axes, fields = (
        jnp.sum(jax.nn.one_hot(cells[index], size) * weights[index, :, None], 1)
        for (cells, weights), size in zip(arrival.places["taps"], space.normal.shape, strict=True)
    )
    return [*axes, fields * arrival.mask[index, None] * space.deviation]


def _update(
    key: Array, space: Space, errors: Errors, arrival: Observations, network: Network
) -> tuple[Errors, Array]:
    """Uses the newest frame's reports. Also gives their `credibility.Departures.share`."""
    basis, local, rank, newest = space.basis, space.local, space.basis.rank, errors.means[0]
    index = jnp.argsort(~arrival.mask.ravel(), stable=True)[: network.most]

    def seen(values: Array) -> Array:
        return jnp.where(arrival.mask, values, 0).ravel()[index]

    expected, h = jax.linearize(lambda x: seen(arrival.measure(space.state(x))), newest)
    innovation = seen(arrival.values) - expected
    modes = basis.as_seen(h, _factors(arrival, index, space))
    probes = jax.vmap(local.draw)(jax.random.split(jax.random.key(0), PROBES))
    remainder = jnp.mean(jax.vmap(h)(probes) ** 2, 0)
    variance = jnp.sum(dot(modes, errors.covariance[:rank, :rank]) * modes, 1) + remainder
    r = seen(arrival.noise_std) ** 2 + FLOOR * variance
    r = jnp.where(r > 0, r, 1)

    size = jnp.sqrt(r + remainder)
    common = jnp.sqrt(r)[:, None] * network.loadings(arrival, newest.shape)[index]
    own = r - jnp.sum(common**2, 1)
    both = _whitened(jnp.column_stack([modes, innovation]), own + remainder, common)
    rows, values = _compressed(both)
    hp = dot(rows, errors.covariance[:rank])
    root = jnp.linalg.cholesky(dot(hp[:, :rank], rows.T) + jnp.eye(len(rows)))
    whiten = partial(solve_triangular, root, lower=True)
    w = whiten(hp)
    increments = dot(whiten(values), w).reshape(-1, rank)

    def spread(z: Array) -> Array:
        return local(*jax.linear_transpose(h, newest)(z))

    def covariance(z: Array) -> Array:
        return h(spread(z)) + own * z + dot(common, dot(z, common))

    left = innovation - dot(modes, increments[0])
    z, _ = cg(covariance, left, maxiter=LOCAL_ITERATIONS, M=lambda z: z / size**2)

    white = centred(jax.random.normal(key, (len(errors.departures), len(rows))))
    misfits = dot(errors.departures[:, :rank], rows.T) + white
    errors = errors._replace(
        means=(errors.means + basis.field(increments)).at[0].add(spread(z)),
        covariance=errors.covariance - dot(w.T, w),
        departures=errors.departures - dot(whiten(misfits.T).T, w),
    )
    followed = jnp.sum(dot(modes, errors.covariance[:rank, :rank]) * modes, 1) / size**2
    share = (1 - followed).clip(0) * r / size**2
    return errors, jnp.zeros(arrival.mask.size).at[index].set(share).reshape(arrival.mask.shape)


def _learning_update(
    key: Array, space: Space, errors: Errors, stated: Observations, network: Network
) -> tuple[Errors, dict[str, Array]]:
    """`_update` with the errors and biases that the reports have shown, which it also gives."""
    if stated.where is None:
        return _update(key, space, errors, stated, network)[0], findings_of_nothing(stated)
    before = space.state(errors.means[0])
    judged = errors.credibility.judged(stated, before)
    errors, share = _update(key, space, errors, judged.arrival, network)
    after = space.state(errors.means[0])
    credibility = judged.learned(Departures.of(judged.arrival, before, after, share))
    return errors._replace(credibility=credibility), judged.findings


def update(
    key: Array, space: Space, errors: Errors, stated: Observations, network: Network
) -> tuple[Errors, dict[str, Array]]:
    """With the newest frame's reports, if it has any. Also gives `credibility.Judged.findings`."""
    return branch(
        stated.mask.any(),
        lambda: _learning_update(key, space, errors, stated, network),
        lambda: (errors, findings_of_nothing(stated)),
    )
