"""Training a controller through the frozen forecaster: Algorithm 1 of the paper."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, advance, assimilate
from preview_da.assimilation.control import ControlState, preview_control
from preview_da.assimilation.controller import Controller, Design, init_controller
from preview_da.errors import InputError
from preview_da.generative.forecaster import Forecaster
from preview_da.observations.streams import Observations
from preview_da.training.episodes import (
    SLOTS,
    Curriculum,
    Example,
    episodes,
    is_regular,
    observers,
)
from preview_da.training.fit import Monitor, Schedule, fit
from preview_da.training.forecaster import log_error
from preview_da.training.windows import Trajectories

# An episode restarts from the truth if its error passes this share of the deviation, and five times
# the error of one forecast.
LOST = 0.3
# For its gradient, a window of up to STORED frames keeps the COSTLY results, and a longer one only
# its states. Repeating the cheap operations is faster than reading their results from memory.
STORED, COSTLY = 4, ("conv_general_dilated", "dot_general", "fft")


@dataclass(frozen=True)
class Objective:
    """Eq. 12: the mean arrival cost + divergence / β. β = ∞ is Eq. 13.

    The divergence is the control `energy` Σ½‖γu‖², or the `proximity` Σ½‖x − x_prior‖²/scale² to
    the draw that the same noise gives without control. `full_state` weighs the log RMS error of
    the whole state at every frame.
    """

    beta: float = float("inf")
    divergence: str = "energy"
    full_state: float = 1.0


def gibbs_surrogate(
    info: Info, observations: Observations, objective: Objective, scale: Array | float = 1.0
) -> Array:
    """Eq. 12 for one rollout of `preview_control`."""
    cost = observations.costs(info.x).sum() / jnp.maximum(observations.arrived.sum(), 1)
    if objective.divergence not in ("energy", "proximity") or not objective.beta > 0:
        raise InputError(f"{objective} needs beta > 0, and divergence 'energy' or 'proximity'")
    if np.isinf(objective.beta):
        return cost
    if objective.divergence == "energy":
        return cost + info.diagnostics["energy"].sum() / objective.beta
    return cost + jnp.sum(((info.x - info.diagnostics["prior"]) / scale) ** 2) / 2 / objective.beta


def window_loss(
    params: Any,
    forecaster: Forecaster,
    key: Array,
    example: Example,
    analysis: Array,
    method: Callable[[Any, Forecaster, Array], Assimilator],
    objective: Objective,
) -> tuple[Array, Array]:
    """The loss of one window, and the analysis that the next one starts from."""
    lost = jnp.maximum(LOST, 5 * forecaster.relative_error * forecaster.has_mean)
    on_track = log_error(forecaster, analysis, example.truth[0]) < jnp.log(lost)
    x0 = jnp.where(on_track & ~example.fresh, analysis, example.start)
    frames, steered = len(example.truth) - 1, method(params, forecaster, example.lookahead)
    state = ControlState(x0, example.position)
    kept = COSTLY if frames <= STORED else ()
    _, info = advance(key, steered, state, example.observations, frames, kept=kept)
    scale = forecaster.scales.residual
    loss = gibbs_surrogate(info, example.observations[:frames], objective, scale)
    errors = jax.vmap(partial(log_error, forecaster))(info.x, example.truth[1:])
    return loss / jnp.mean(
        forecaster.scales.state**2
    ) + objective.full_state * errors.mean(), info.x[-1]


def train_controller(
    forecaster: Forecaster,
    design: Design,
    objective: Objective,
    curriculum: Curriculum,
    schedule: Schedule,
    data: Trajectories,
    validation: Trajectories,
    steps: int = 3,
    eta: float = 0.0,
    monitor: Monitor | None = None,
    start: Controller | None = None,
    **options: Any,
) -> Controller:
    """A controller for `forecaster.sampler(steps, eta, **options)`, whose weights stay fixed.

    Training continues from `start`, which may have been made for another forecaster.
    """
    key, system = jax.random.key(curriculum.seed), forecaster.system
    networks = observers(curriculum, system, np.asarray(forecaster.scales.state))

    def method(params: Any, forecaster: Forecaster, lookahead: Array | None = None) -> Assimilator:
        policy = Controller(params, design).policy(
            forecaster, lookahead if design.adaptive else None
        )
        return preview_control(forecaster.sampler(steps, eta, **options), policy)

    @jax.jit
    def error(params: Any, forecaster: Forecaster, truth: Array, seen: Observations) -> Array:
        x = assimilate(key, method(params, forecaster), truth[0], seen).x
        return jnp.sqrt(jnp.mean(((x - truth[1:]) / forecaster.scales.state) ** 2))

    def validate(params: Any) -> dict[str, float]:
        """For each network, the geometric mean of the relative error over a few episodes."""
        truth, scores = np.asarray(validation[0][: curriculum.window * curriculum.episode + 1]), {}
        for task, observe in dict(zip(curriculum.tasks, networks, strict=True)).items():
            seeds = range(1 if is_regular(task) else 6)
            errors = [error(params, forecaster, truth, observe([i], truth[1:], 0)) for i in seeds]
            name = task if isinstance(task, str) else task.__name__
            scores[f"validation_{name}"] = float(np.exp(np.log(errors).mean()))
        return scores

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
