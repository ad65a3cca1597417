"""Carried error modes: an extended Kalman smoother in the forecaster's basis.

The filter stands at the far end of the preview, and uses each arrival once. Its state is the
newest few frames, whose means are whole fields and whose error covariance P is held in the basis E:

    forecast   x ← f(x),   P ← A·P·Aᵀ + G·D·Gᵀ     A = E⁺·∂f·E,  G = E⁺·diag(amplitude)·E
    update     x ← x + E·K·d,   P ← P − K·H·E·P     K = P·(HE)ᵀ·(HE·P·(HE)ᵀ + R + diag HLLᵀHᵀ)⁻¹

f is the mean forecast, damped toward what the forcings alone would give, and D is the forecaster's
`drift`.

The older frames in the state are thereby smoothed. What the modes leave of an innovation d goes
to the newest frame by optimal interpolation with the local remainder LLᵀ.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse.linalg import cg

from preview_da.assimilation.base import Assimilator, Info
from preview_da.empirical.forecaster import Empirical, Now
from preview_da.empirical.modes import dot
from preview_da.empirical.stencil import PAST
from preview_da.observations.credibility import (
    Credibility,
    Departures,
    findings_of_nothing,
    keys_of,
)
from preview_da.observations.streams import Observations
from preview_da.parallel import branch

TANGENT_MODES = 32  # The leading modes whose errors follow the network too, at one gradient each.
PROBES = 16  # Draws of the remainder, which give its variance as each report sees it.
FLOOR = 1e-4  # Of a report's forecast variance, added to its own: exact reports suit no float32.
LOCAL_ITERATIONS = 8
MODES_AT_ONCE = 64  # That the operator reads, which bounds its errors.
TRUST = 0.7  # The share of the correction that holds for an estimate, which is no true state.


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


def _centred(draws: Array) -> Array:
    return draws - draws.sum(0) / max(len(draws), 1)


def _begin(
    key: Array, model: Empirical, state: Array, slots: int, cold: bool, members: int
) -> Errors:
    """With one error in every slot, since anomalies persist. A known first frame has none."""
    past, number = model.unpack(state)
    phases, rank = model.timeline.phases(number), len(model.basis.modes)
    root = jnp.tile((model.anomalies if cold else model.drift).root(phases), (slots, 1))
    root = root if cold else root.at[:rank].set(0)
    departures = dot(_centred(jax.random.normal(key, (members, rank))), root.T)
    means = jnp.zeros((slots, *past.shape[1:])).at[:PAST].set(past)
    credibility = Credibility.as_stated(past.shape[1:])
    return Errors(means, dot(root, root.T), departures, number, jnp.zeros_like(past), credibility)


def _linearised(model: Empirical, frames: Array, now: Now) -> tuple[Array, Array]:
    """The undamped forecast, and its derivative as `[rank, PAST·rank]`.

    The correction of a zero anomaly is taken off, so that a run with no reports keeps the climate.
    """
    basis, linear = model.basis, model.propagator(now.phases)
    correction, pull_back = jax.vjp(lambda frames: model.correction(frames, now), frames)
    correction -= model.correction(jnp.zeros_like(frames), now)
    leading = basis.weights * basis.modes[:TANGENT_MODES]
    rows = basis.pair(jax.lax.map(pull_back, leading, batch_size=8)[0])
    tangent = dot(rows[:, 0], linear) + rows[:, 1:].reshape(len(rows), -1)
    a = linear.at[: len(rows)].add(TRUST * tangent)
    return frames[0] + TRUST * correction, a


def forecast(key: Array, model: Empirical, errors: Errors) -> Errors:
    """One frame on. The oldest slot is dropped."""
    now = model.now(errors.number + 1)
    basis, frames = model.basis, model.frames(errors.means[:PAST], now)
    mean, a = _linearised(model, frames, now)
    forced = errors.forced if model.forcings is None else model.frames(errors.forced, now)[:PAST]
    mean, a = forced[0] + model.damping * (mean - forced[0]), model.damping * a
    rank, read = a.shape
    scaled = basis.coordinates(model.amplitude(frames, now) * basis.modes)
    noise = dot(scaled.T, model.drift.root(now.phases))

    p, departures = errors.covariance, errors.departures
    cross = dot(a, p[:read])
    newest = dot(cross[:, :read], a.T) + dot(noise, noise.T)
    cross = cross[:, :-rank]
    p = jnp.block([[(newest + newest.T) / 2, cross], [cross.T, p[:-rank, :-rank]]])
    white = _centred(jax.random.normal(key, (len(departures), rank)))
    moved = dot(departures[:, :read], a.T) + dot(white, noise.T)
    return errors._replace(
        means=jnp.concatenate([mean[None], errors.means[:-1]]),
        covariance=p,
        number=errors.number + 1,
        forced=forced,
        departures=jnp.concatenate([moved, departures[:, :-rank]], 1),
    )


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


def update(
    key: Array, model: Empirical, errors: Errors, arrival: Observations, network: Network
) -> tuple[Errors, Array]:
    """Uses the newest frame's reports. Also gives their `credibility.Departures.share`."""
    basis, local, phases = model.basis, model.anomalies.local, model.timeline.phases(errors.number)
    rank, newest = len(basis.modes), errors.means[0]
    index = jnp.argsort(~arrival.mask.ravel(), stable=True)[: network.most]

    def seen(values: Array) -> Array:
        return jnp.where(arrival.mask, values, 0).ravel()[index]

    expected, h = jax.linearize(
        lambda x: seen(arrival.measure(model.normals.state(x, phases))), newest
    )
    innovation = seen(arrival.values) - expected
    modes = jax.lax.map(h, basis.modes, batch_size=MODES_AT_ONCE).T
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

    white = _centred(jax.random.normal(key, (len(errors.departures), len(rows))))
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
    key: Array, model: Empirical, errors: Errors, stated: Observations, network: Network
) -> tuple[Errors, dict[str, Array]]:
    """`update` with the errors and biases that the reports have shown, which it also gives."""
    if stated.where is None:
        return update(key, model, errors, stated, network)[0], findings_of_nothing(stated)
    phases = model.timeline.phases(errors.number)
    before = model.normals.state(errors.means[0], phases)
    judged = errors.credibility.judged(stated, before)
    errors, share = update(key, model, errors, judged.arrival, network)
    after = model.normals.state(errors.means[0], phases)
    credibility = judged.learned(Departures.of(judged.arrival, before, after, share))
    return errors._replace(credibility=credibility), judged.findings


def _estimate(key: Array, model: Empirical, errors: Errors, lag: int) -> Info:
    basis, local, normals = model.basis, model.anomalies.local, model.normals
    present = slice(lag * len(basis.modes), (lag + 1) * len(basis.modes))
    x = normals.state(errors.means[lag], model.timeline.phases(errors.number - lag))
    variance = basis.variance(errors.covariance[present, present]) + local.variance
    if len(errors.departures):
        remainders = jax.vmap(local.draw)(jax.random.split(key, len(errors.departures)))
        x += normals.deviation * (basis.field(errors.departures[:, present]) + _centred(remainders))
    return Info(
        model.system.masked(x, model.centre), {"std": normals.deviation * jnp.sqrt(variance)}
    )


def carried_modes(
    model: Empirical,
    lag: int,
    cold: bool = False,
    members: int = 0,
    most: int | None = None,
    shared: Array | None = None,
) -> Assimilator:
    """The smoother, which begins from a state of `model`: a known one, or a `cold` guess.

    With `members` it gives so many draws, whose mean is its estimate. `most` and `shared` are a
    `Network`'s. The diagnostic `std` is the expected error of each value. It learns the reports'
    errors and biases as it goes: see `observations.credibility`.
    """

    def step(key: Array, errors: Errors, window: Observations) -> tuple[Errors, Info]:
        keys = jax.random.split(key, 3)
        errors = forecast(keys[0], model, errors)
        errors, findings = branch(
            window.arrived[0],
            lambda: _learning_update(keys[1], model, errors, window[0], Network(most, shared)),
            lambda: (errors, findings_of_nothing(window[0])),
        )
        x, diagnostics = _estimate(keys[2], model, errors, lag)
        return errors, Info(x, diagnostics | findings)

    slots = max(lag + 1, PAST)
    return Assimilator(lambda key, x0: _begin(key, model, x0, slots, cold, members), step, lag=lag)
