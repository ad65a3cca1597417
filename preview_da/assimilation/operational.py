"""Preview control as it is run on real observations: with ensembles, recovery and diagnostics."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.assimilation.control import ControlState, Policy, preview_control
from preview_da.assimilation.oi import analyse
from preview_da.assimilation.stationary import Climate
from preview_da.assimilation.tracking import judge, pull
from preview_da.generative.backbone import Forecasting
from preview_da.generative.sampler import draw
from preview_da.memory.members import with_members
from preview_da.observations.quality import screened, value_scale
from preview_da.observations.streams import Observations
from preview_da.parallel import branch
from preview_da.settings.training import Sampling
from preview_da.transitions import frame_keys

FLOOR = 0.03  # Deviations added to the error of values that restart a run.


class State(NamedTuple):
    """`frame` is the absolute index of `x`, and `seed` is this member's for its perturbations."""

    x: Any
    memory: Any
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
    return analyse(x, screened(arrival, x, scale), climate.covariance, FLOOR * scale)


def cold_start(climate: Climate, shape: tuple[int, ...], arrival: Observations) -> Array:
    """A first state, by optimal interpolation from the mean state."""
    return _restarted(climate, jnp.broadcast_to(climate.centre, shape), arrival)


def operational(
    forecaster: Forecasting,
    policy: Policy,
    climate: Climate | None = None,
    member: bool = False,
    steps: int = Sampling.steps,
    eta: float = Sampling.eta,
    **sampling: Any,
) -> Assimilator:
    """`preview_control` of the forecaster's sampler, which it equals while it is on track.

    A `member` of an ensemble steers a random forecast in place of the mean, toward observations
    with fresh noise, so that members differ as much as the analysis differs from the truth.

    Given the `climate`, an arrival that finds the forecast off track corrects it by optimal
    interpolation with the covariance of the states, from where the controller takes over again.

    The diagnostics of each frame are those of `tracking.Verdict.summary`, and the `pull`. A policy
    that remembers recovers and judges by itself, and a member is a draw of its error modes.
    """
    backbone = forecaster.backbone(steps=steps, eta=eta, **sampling)
    sampler, around = backbone.sampler, backbone.around
    if policy.lag is not None:
        method = preview_control(sampler, policy)
        return with_members(method, None) if member else method

    def step(key: Array, state: State, window: Observations) -> tuple[State, Info]:
        context = sampler.prepare(state.x)
        drawn, _ = draw(jax.random.fold_in(key, 2**31), sampler, context)
        forecast = context.mean if around else drawn
        verdict = judge(backbone, window[0], forecast)
        if member:
            window = _perturbed(window, state)
        if member and around:
            context = around(context, jnp.where(window.arrived.any(), drawn, forecast))

        steered = preview_control(sampler._replace(prepare=lambda x: context), policy)
        (x, memory), _ = steered.step(key, ControlState(state.x, state.memory), window)
        if climate is not None:
            guess = jnp.where(verdict.misfit < 1, forecast, climate.centre)  # Whichever is closer.
            x = branch(verdict.off_track, lambda: _restarted(climate, guess, window[0]), lambda: x)
        diagnostics = verdict.summary | {"pull": pull(backbone, forecast, x)}
        return State(x, memory, state.frame + 1, state.seed), Info(x, diagnostics)

    def init(key: Array, x0: Array) -> State:
        seed = jax.random.randint(key, (), 0, 2**31 - 1)
        return State(x0, policy.memory.init(x0), jnp.zeros((), "int32"), seed)

    return Assimilator(init, step, policy.lookahead)
