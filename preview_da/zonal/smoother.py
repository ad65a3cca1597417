"""A Kalman filter on zonal waves at the far end of the preview, smoothed back to the present:

    δₖ = Pₖ·Aᵀ·(A·Pₖ·Aᵀ + Q)⁻¹·(incrementₖ₊₁ + δₖ₊₁)                    Rauch, Tung and Striebel

With thousands of modes, that costs far less than one covariance of all frames in the preview.
Draws of the error go through the same steps, and give the expected error and the members.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag, cho_solve

from preview_da.assimilation.base import Assimilator, Info
from preview_da.empirical.forecaster import Empirical
from preview_da.empirical.modes import dot
from preview_da.empirical.update import Errors, Network, Space, centred, update
from preview_da.observations.credibility import Credibility
from preview_da.observations.streams import Observations
from preview_da.zonal.waves import Blocks, Zonal, times

DRAWS = 128  # At least. They give a value's expected error to 6%.
JITTER = 1e-5  # Of a forecast's variances, which keeps their root finite in float32.


class Past(NamedTuple):
    """A frame's analysis, and how the next frame went.

    That one's forecast covariance had the Cholesky `root`, and its update changed the mean and
    then each draw by `increments[row, rank]`.
    """

    mean: Array
    departures: Array
    covariance: Array
    root: Array
    increments: Array


class State(NamedTuple):
    """The `newest` frame's errors, and the frames before it, newest first."""

    newest: Errors
    past: tuple[Past, ...]


def _squared(roots: Blocks) -> Array:
    return block_diag(*(dot(root, root.T) for root in roots))


def _draws(key: Array, roots: Blocks, count: int) -> Array:
    return centred(times(roots, jax.random.normal(key, (sum(map(len, roots)), count))).T)


def _begin(key: Array, model: Empirical, state: Array, lag: int, cold: bool, draws: int) -> State:
    (frames, number), zonal = model.unpack(state), model.zonal
    p, departures = cold * _squared(zonal.climate), cold * _draws(key, zonal.climate, draws)
    credibility = Credibility.as_stated(frames.shape[1:])
    newest = Errors(frames[:1], p, departures, number, jnp.zeros(0), credibility)
    nothing = jnp.zeros((1 + draws, len(p)))
    return State(newest, (Past(frames[0], departures, p, jnp.eye(len(p)), nothing),) * lag)


def _forecast(key: Array, zonal: Zonal, errors: Errors) -> Errors:
    basis, move = zonal.basis, partial(times, zonal.propagator)
    p = move(move(errors.covariance).T) + _squared(zonal.noise)
    return errors._replace(
        means=basis.field(move(basis.coordinates(errors.means).T).T),
        covariance=(p + p.T) / 2,
        departures=move(errors.departures.T).T + _draws(key, zonal.noise, len(errors.departures)),
        number=errors.number + 1,
    )


def _past(zonal: Zonal, before: Errors, forecast: Errors, after: Errors) -> Past:
    p = forecast.covariance
    root = jnp.linalg.cholesky(p + JITTER * jnp.diag(p.diagonal()), symmetrize_input=False)
    mean = zonal.basis.coordinates(after.means - forecast.means)
    increments = jnp.concatenate([mean, after.departures - forecast.departures])
    return Past(before.means[0], before.departures, before.covariance, root, increments)


def _smoothed(zonal: Zonal, state: State) -> tuple[Array, Array]:
    """The oldest frame's mean, and the draws of its error."""
    if not state.past:
        return state.newest.means[0], state.newest.departures
    change, transposed = jnp.zeros(()), [a.T for a in zonal.propagator]
    for frame in state.past:
        pull = cho_solve((frame.root, True), (frame.increments + change).T)
        change = dot(times(transposed, pull).T, frame.covariance)
    return frame.mean + zonal.basis.field(change[:1])[0], frame.departures + change[1:]


def _estimate(key: Array, model: Empirical, state: State, members: int) -> Info:
    (mean, departures), zonal, normals = _smoothed(model.zonal, state), model.zonal, model.normals
    x = normals.state(mean, model.timeline.phases(state.newest.number - len(state.past)))
    draws = zonal.basis.field(departures)
    variance = jnp.sum(draws**2, 0) / (len(draws) - 1) + zonal.local.variance
    if members:
        remainders = jax.vmap(zonal.local.draw)(jax.random.split(key, members))
        x += normals.deviation * centred(draws[:members] + remainders)
    return Info(x, {"std": normals.deviation * jnp.sqrt(variance)})


def carried_waves(
    model: Empirical, lag: int, cold: bool, members: int, most: int | None, shared: Array | None
) -> Assimilator:
    """As `empirical.smoother.carried_modes`, for a model that has its `zonal` part."""
    zonal = model.zonal

    def step(key: Array, state: State, window: Observations) -> tuple[State, Info]:
        keys = jax.random.split(key, 3)
        forecast = _forecast(keys[0], zonal, state.newest)
        normal = model.normals.mean(model.timeline.phases(forecast.number))
        space = Space(zonal.basis, zonal.local, normal, model.normals.deviation)
        newest, findings = update(keys[1], space, forecast, window[0], Network(most, shared))
        state = State(newest, (_past(zonal, state.newest, forecast, newest), *state.past)[:lag])
        x, diagnostics = _estimate(keys[2], model, state, members)
        return state, Info(x, diagnostics | findings)

    draws = max(members, DRAWS)
    return Assimilator(lambda key, x0: _begin(key, model, x0, lag, cold, draws), step, lag=lag)
