"""Preview control as it is run on real observations: with ensembles, recovery and diagnostics."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.assimilation.control import ControlState, Policy, preview_control
from preview_da.assimilation.oi import interpolate
from preview_da.assimilation.stationary import Climate
from preview_da.generative.forecaster import Forecaster
from preview_da.generative.sampler import draw
from preview_da.observations.quality import screened, unexplained, value_scale
from preview_da.observations.streams import Observations
from preview_da.transitions import frame_keys

OFF_TRACK = 0.3  # Unexplained innovation, in deviations of the fields. Chance gives 1.4.
FLOOR = 0.03  # Deviations added to the error of values that restart a run.
PATIENCE = 3  # Arrivals off track in a row, after which the track counts as lost.


class State(NamedTuple):
    """`frame` is the absolute index of `x`, and `seed` is this member's for its perturbations."""

    x: Any
    position: Any
    frame: Any
    seed: Any


def _perturbed(window: Observations, state: State) -> Observations:
    """With noise of the stated size added, which doubles their variance.

    A frame gets the same in every window that holds it.
    """
    keys = frame_keys(jax.random.key(state.seed), window.frames, state.frame)
    noise = jax.vmap(lambda key: jax.random.normal(key, window.values.shape[1:]))(keys)
    values = window.values + window.noise_std * noise
    return replace(window, values=values, noise_std=2**0.5 * window.noise_std)


def _restarted(climate: Climate, x: Array, arrival: Observations) -> Array:
    scale = value_scale(arrival.measure, climate.centre, climate.deviation, x.shape)
    return interpolate(x, screened(arrival, x, scale), climate.covariance, FLOOR * scale)


def cold_start(climate: Climate, shape: tuple[int, ...], arrival: Observations) -> Array:
    """A first state, by optimal interpolation from the mean state."""
    return _restarted(climate, jnp.broadcast_to(climate.centre, shape), arrival)


def operational(
    forecaster: Forecaster,
    policy: Policy,
    climate: Climate | None = None,
    member: bool = False,
    steps: int = 3,
    eta: float = 0.0,
    **options: Any,
) -> Assimilator:
    """`preview_control` of the forecaster's sampler, which it equals while it is on track.

    A `member` of an ensemble steers a random forecast in place of the mean, toward observations
    with fresh noise, so that members differ as much as the analysis differs from the truth.

    Given the `climate`, an arrival that finds the forecast off track corrects it by optimal
    interpolation with the covariance of the states, from where the controller takes over again.

    The diagnostics of each frame are the number of values `used` and `rejected`, the RMS
    `innovation` in deviations of the fields, whether the forecast was `off_track`, and the
    `position` and `seed` that resume from it.
    """
    sampler, scales = forecaster.sampler(steps, eta, **options), forecaster.scales
    # A forecast that is truly random misses by more, however well it started.
    limit = jnp.clip(3.5 * forecaster.relative_error * forecaster.has_mean, OFF_TRACK, 1)

    def step(key: Array, state: State, window: Observations) -> tuple[State, Info]:
        context = sampler.prepare(state.x)
        scale = value_scale(window[0].measure, scales.centre, scales.state, state.x.shape)
        drawn, _ = draw(jax.random.fold_in(key, 2**31), sampler, context)
        forecast = context.mean if forecaster.has_mean else drawn
        arrival = screened(window[0], forecast, scale)
        used, offered = arrival.mask.sum(), window.mask[0].sum()
        misfit = jnp.where(2 * used < offered, jnp.inf, unexplained(arrival, forecast, scale))
        off_track = misfit > limit
        innovation = jnp.sqrt(jnp.sum((arrival.innovation(forecast) / scale) ** 2) / used)
        if member:
            window = _perturbed(window, state)
        if member and forecaster.has_mean:
            context = forecaster.context(state.x, jnp.where(window.arrived.any(), drawn, forecast))

        steered = preview_control(sampler._replace(prepare=lambda x: context), policy)
        (x, position), _ = steered.step(key, ControlState(state.x, state.position), window)
        if climate is not None:
            guess = jnp.where(misfit < 1, forecast, climate.centre)  # Whichever is closer.
            x = jax.lax.cond(off_track, lambda: _restarted(climate, guess, window[0]), lambda: x)
        diagnostics = {"used": used, "rejected": offered - used, "innovation": innovation}
        diagnostics |= {"off_track": off_track, "position": position, "seed": state.seed}
        return State(x, position, state.frame + 1, state.seed), Info(x, diagnostics)

    def init(key: Array, x0: Array) -> State:
        return State(x0, jnp.array(0), jnp.array(0), jax.random.randint(key, (), 0, 2**31 - 1))

    return Assimilator(init, step, policy.lookahead)


def streaks(off_track: np.ndarray, arrived: np.ndarray, before: np.ndarray | int = 0) -> np.ndarray:
    """How many arrivals in a row have been off track, at each frame along the last axis."""
    counts, count = np.zeros(off_track.shape, int), np.asarray(before)
    for frame in range(off_track.shape[-1]):
        count = np.where(arrived[..., frame], (count + 1) * off_track[..., frame], count)
        counts[..., frame] = count
    return counts


def lost(counts: np.ndarray, settled: np.ndarray) -> np.ndarray:
    """True from the start of the first streak that is `PATIENCE` long at a `settled` frame.

    The last frame counts as settled, so that a short run cannot end off track unnoticed.
    """
    flags = (counts >= PATIENCE) & np.append(settled[:-1], True)
    for frame in reversed(range(counts.shape[-1] - 1)):
        flags[..., frame] |= flags[..., frame + 1] & (counts[..., frame] > 0)
    return np.logical_or.accumulate(flags, -1)
