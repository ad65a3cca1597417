"""Carried error modes: an extended Kalman smoother in the forecaster's basis.

The filter stands at the far end of the preview, and uses each arrival once. Its state is the
newest few frames, whose means are whole fields and whose error covariance P is held in the basis E:

    forecast   x ← f(x),   P ← A·P·Aᵀ + G·D·Gᵀ     A = E⁺·∂f·E,  G = E⁺·diag(amplitude)·E

f is the mean forecast, damped toward what the forcings alone would give, and D is the forecaster's
`drift`. The reports come in by `empirical.update`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.empirical.forecaster import Empirical, Now
from preview_da.empirical.modes import dot
from preview_da.empirical.stencil import PAST
from preview_da.empirical.update import Errors, Network, Space, centred, update
from preview_da.observations.credibility import (
    Credibility,
)
from preview_da.observations.streams import Observations

TANGENT_MODES = 32  # The leading modes whose errors follow the network too, at one gradient each.
TRUST = 0.7  # The share of the correction that holds for an estimate, which is no true state.


def _begin(
    key: Array, model: Empirical, state: Array, slots: int, cold: bool, members: int
) -> Errors:
    """With one error in every slot, since anomalies persist. A known first frame has none."""
    past, number = model.unpack(state)
    phases, rank = model.timeline.phases(number), len(model.basis.modes)
    root = jnp.tile((model.anomalies if cold else model.drift).root(phases), (slots, 1))
    root = root if cold else root.at[:rank].set(0)
    departures = dot(centred(jax.random.normal(key, (members, rank))), root.T)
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
    white = centred(jax.random.normal(key, (len(departures), rank)))
    moved = dot(departures[:, :read], a.T) + dot(white, noise.T)
    return errors._replace(
        means=jnp.concatenate([mean[None], errors.means[:-1]]),
        covariance=p,
        number=errors.number + 1,
        forced=forced,
        departures=jnp.concatenate([moved, departures[:, :-rank]], 1),
    )


def _estimate(key: Array, model: Empirical, errors: Errors, lag: int) -> Info:
    basis, local, normals = model.basis, model.anomalies.local, model.normals
    present = slice(lag * len(basis.modes), (lag + 1) * len(basis.modes))
    x = normals.state(errors.means[lag], model.timeline.phases(errors.number - lag))
    variance = basis.variance(errors.covariance[present, present]) + local.variance
    if len(errors.departures):
        remainders = jax.vmap(local.draw)(jax.random.split(key, len(errors.departures)))
        x += normals.deviation * (basis.field(errors.departures[:, present]) + centred(remainders))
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
        normal = model.normals.mean(model.timeline.phases(errors.number))
        space = Space(model.basis, model.anomalies.local, normal, model.normals.deviation)
        errors, findings = update(keys[1], space, errors, window[0], Network(most, shared))
        x, diagnostics = _estimate(keys[2], model, errors, lag)
        return errors, Info(x, diagnostics | findings)

    slots = max(lag + 1, PAST)
    return Assimilator(lambda key, x0: _begin(key, model, x0, slots, cold, members), step, lag=lag)
