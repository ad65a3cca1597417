"""Training a controller through the frozen forecaster: Algorithm 1 of the paper."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, advance, assimilate
from preview_da.assimilation.control import ControlState, preview_control
from preview_da.assimilation.controller import Controller, Design, init_controller
from preview_da.generative.backbone import Backbone, Forecasting
from preview_da.observations.streams import Observations
from preview_da.settings.training import Objective, Sampling
from preview_da.training import memory
from preview_da.training.episodes import (
    SLOTS,
    Curriculum,
    Example,
    episodes,
    is_regular,
    observers,
)
from preview_da.training.fit import Monitor, Schedule, fit
from preview_da.training.patches import Patch, on_patch, patch_shape, patches_of
from preview_da.training.statistics import log_error
from preview_da.training.windows import Trajectories

# An episode restarts from the truth if its error passes this share of the deviation, and five times
# the error of one forecast.
LOST = 0.3
FIRST_ERROR = 20  # Of an episode under a nearly exact forecaster, in its allowances.
# For its gradient, a window of up to STORED frames keeps the COSTLY results, and a longer one only
# its states. Repeating the cheap operations is faster than reading their results from memory.
STORED, COSTLY = 4, ("conv_general_dilated", "dot_general", "fft")


def gibbs_surrogate(
    info: Info, observations: Observations, objective: Objective, scale: Array | float = 1.0
) -> Array:
    """Eq. 12 for one rollout of `preview_control`."""
    cost = observations.costs(info.x).sum() / jnp.maximum(observations.arrived.sum(), 1)
    if np.isinf(objective.beta):
        return cost
    if objective.divergence == "energy":
        return cost + info.diagnostics["energy"].sum() / objective.beta
    return cost + jnp.sum(((info.x - info.diagnostics["prior"]) / scale) ** 2) / 2 / objective.beta


def _disturbed(key: Array, backbone: Backbone, example: Example, x0: Array) -> Array:
    """With the errors that a nearly exact forecaster never makes, shaped like another state."""
    key_shift, key_size = jax.random.split(key)
    grid = x0.shape[:-1]
    shifts = jax.random.randint(key_shift, (len(grid),), 0, jnp.array(grid))
    pattern = jnp.roll(example.truth[-1] - backbone.scales.centre, shifts, range(len(grid)))
    frames = len(example.truth) - 1
    size = jnp.where(example.fresh, FIRST_ERROR, frames**0.5) * jax.random.normal(key_size)
    return x0 + backbone.system.masked(size * jnp.asarray(backbone.exactness) * pattern)


def window_loss(
    params: Any,
    forecaster: Forecasting,
    key: Array,
    example: Example,
    analysis: Array,
    method: Callable[[Any, Forecasting, Array], Assimilator],
    objective: Objective,
) -> tuple[Array, Array]:
    """The loss of one window, and the analysis that the next one starts from."""
    forecaster = on_patch(forecaster, analysis.shape[:-1], example.maps)
    backbone = forecaster.backbone()
    lost = jnp.maximum(LOST, 5 * backbone.usual_miss)
    on_track = log_error(forecaster, analysis, example.truth[0]) < jnp.log(lost)
    x0 = jnp.where(on_track & ~example.fresh, analysis, example.start)
    if backbone.exactness is not None:
        x0 = _disturbed(jax.random.fold_in(key, 2**31), backbone, example, x0)
    frames, steered = len(example.truth) - 1, method(params, forecaster, example.lookahead)
    state = ControlState(x0, example.position)
    kept = COSTLY if frames <= STORED else ()
    _, info = advance(key, steered, state, example.observations, frames, kept=kept)
    scale = forecaster.scales.residual
    loss = gibbs_surrogate(info, example.observations[:frames], objective, scale)
    errors = jax.vmap(partial(log_error, forecaster))(info.x, example.truth[1:])
    variance = jnp.mean(forecaster.scales.state**2)
    return loss / variance + objective.full_state * errors.mean(), info.x[-1]


def train_controller(
    forecaster: Forecasting,
    design: Design,
    objective: Objective,
    curriculum: Curriculum,
    schedule: Schedule,
    data: Trajectories,
    validation: Trajectories,
    steps: int = Sampling.steps,
    eta: float = Sampling.eta,
    monitor: Monitor | None = None,
    start: Controller | None = None,
    whole: bool = False,
    **sampling: Any,
) -> Controller:
    """A controller for `forecaster.backbone(steps=steps, eta=eta, **sampling)`, which stays fixed.

    Training continues from `start`, which may have been made for another forecaster. On a large
    grid it takes patches, unless it is to take the `whole`.
    """
    is_named = all(isinstance(task, str) for task in curriculum.each_task)
    if is_named and not (whole or design.remembers) and (shape := patch_shape(forecaster)):
        data, validation = (patches_of(x, forecaster.system, shape) for x in (data, validation))
        forecaster = on_patch(forecaster, shape, validation[0].maps)
    key, system = jax.random.key(curriculum.seed), forecaster.system
    observed = replace(system, valid=None) if isinstance(data[0], Patch) else system
    networks = observers(curriculum, observed, np.asarray(forecaster.scales.state))
    sampling |= {"steps": steps, "eta": eta}

    def method(params: Any, forecaster: Forecasting, lookahead: Array | None = None) -> Assimilator:
        backbone = forecaster.backbone(**sampling)
        horizon = lookahead if design.adaptive else None
        policy = Controller(params, design).policy(backbone, horizon, training=True)
        return preview_control(backbone.sampler, policy)

    @jax.jit
    def error(params: Any, forecaster: Forecasting, truth: Array, seen: Observations) -> Array:
        x = assimilate(key, method(params, forecaster), truth[0], seen).x
        return jnp.sqrt(jnp.mean(((x - truth[1:]) / forecaster.scales.state) ** 2))

    def validate(params: Any) -> dict[str, float]:
        """For each network, the geometric mean of the relative error over a few episodes."""
        truth, scores = np.asarray(validation[0][: curriculum.window * curriculum.episode + 1]), {}
        for task, observe in dict(zip(curriculum.each_task, networks, strict=True)).items():
            seeds = range(1 if is_regular(task) else 6)
            errors = [error(params, forecaster, truth, observe([i], truth[1:], 0)) for i in seeds]
            name = task if isinstance(task, str) else task.__name__
            scores[f"validation_{name}"] = float(np.exp(np.log(errors).mean()))
        return scores

    if design.remembers:
        recipe = memory.Recipe(design, curriculum, schedule, sampling)
        earlier = start and start.params
        params = memory.train_memory(
            key, forecaster, recipe, data, networks, earlier, validate, monitor
        )
        return Controller(params, design)
    params = fit(
        key,
        partial(window_loss, method=method, objective=objective),
        (start or jax.jit(init_controller, static_argnums=1)(key, design, forecaster)).params,
        episodes(data, curriculum, networks, design.lookahead, schedule.batch, system),
        schedule,
        frozen=forecaster,
        carry=jnp.zeros((SLOTS, schedule.batch, *system.domain.state_shape)),
        validate=validate,
        monitor=monitor,
    )
    return Controller(params, design)
