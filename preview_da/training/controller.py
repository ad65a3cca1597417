"""Training a controller through the frozen forecaster: Algorithm 1 of the paper."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, assimilate
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Controller, Design, init_controller
from preview_da.errors import InputError
from preview_da.generative.forecaster import Forecaster
from preview_da.observations.streams import Observations, Task
from preview_da.training.fit import Monitor, Schedule, fit
from preview_da.training.forecaster import log_error
from preview_da.training.windows import Trajectories, random_window

SLOTS = 12  # Episodes that take turns, so that successive batches are unrelated.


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


@dataclass(frozen=True)
class Curriculum:
    """Episodes of `episode` windows of `window` frames, each observed as one of `tasks`.

    An episode starts from the truth, and each later window from the controller's own analysis.
    """

    tasks: tuple[str, ...]
    window: int = 4
    episode: int = 15
    seed: int = 0


class Example(NamedTuple):
    truth: Any
    observations: Observations
    fresh: Any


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


def episodes(
    data: Trajectories, curriculum: Curriculum, batch: int, shifts: tuple[int, ...] | None
) -> Callable[[int], Example]:
    """`step -> examples`, each continuing the one `SLOTS` steps before it unless it is `fresh`."""
    tasks = [Task.named(name) for name in curriculum.tasks]
    frames, length = curriculum.window, curriculum.episode
    if any(frames % task.every for task in tasks):
        raise InputError(f"a window of {frames} frames must end on an arrival of every task")
    sizes = [[len(matrix) for matrix in task.matrices(data[0].shape[1:-1])] for task in tasks]
    rows = tuple(np.max(sizes, 0))

    def example(step: int, index: int) -> Example:
        visit, slot = divmod(step, SLOTS)
        stream = slot * batch + index
        episode, part = divmod(visit + stream, length)
        rng = np.random.default_rng([curriculum.seed, stream, episode])
        span = slice(part * frames, (part + 1) * frames + 1)
        truth = random_window(rng, data, length * frames + 1, shifts, span)
        observations = tasks[(stream + episode) % len(tasks)].observe(truth[1:], rows=rows)
        return Example(truth, observations, np.array(part == 0 or visit == 0))

    return lambda step: jax.tree.map(
        lambda *leaves: np.stack(leaves), *(example(step, index) for index in range(batch))
    )


def window_loss(
    params: Any,
    forecaster: Forecaster,
    key: Array,
    example: Example,
    analysis: Array,
    method: Callable[[Any, Forecaster], Assimilator],
    objective: Objective,
) -> tuple[Array, Array]:
    """The loss of one window, and the analysis that the next one starts from."""
    x0 = jnp.where(example.fresh, example.truth[0], analysis)
    info = assimilate(key, method(params, forecaster), x0, example.observations)
    loss = gibbs_surrogate(info, example.observations, objective, forecaster.scales.residual)
    errors = jax.vmap(partial(log_error, forecaster))(info.x, example.truth[1:])
    return loss + objective.full_state * errors.mean(), info.x[-1]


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
) -> Controller:
    """A controller for `forecaster.sampler(steps, eta)`. Only its own weights get gradients."""
    key, system = jax.random.key(curriculum.seed), forecaster.system

    def method(params: Any, forecaster: Forecaster) -> Assimilator:
        policy = Controller(params, design).policy(forecaster)
        return preview_control(forecaster.sampler(steps, eta), policy)

    @jax.jit
    def error(params: Any, forecaster: Forecaster, truth: Array, seen: Observations) -> Array:
        x = assimilate(key, method(params, forecaster), truth[0], seen).x
        return jnp.sqrt(jnp.mean((x - truth[1:]) ** 2))

    def validate(params: Any) -> dict[str, float]:
        truth = np.asarray(validation[0][: curriculum.window * curriculum.episode + 1])
        rows, scores = system.domain.shape, {}
        for name in dict.fromkeys(curriculum.tasks):
            seen = Task.named(name).observe(truth[1:], rows=rows)
            scores[f"validation_{name}"] = float(error(params, forecaster, truth, seen))
        return scores

    params = fit(
        key,
        partial(window_loss, method=method, objective=objective),
        jax.jit(init_controller, static_argnums=1)(key, design, forecaster).params,
        episodes(data, curriculum, schedule.batch, system.shifts),
        schedule,
        frozen=forecaster,
        carry=jnp.zeros((SLOTS, schedule.batch, *system.domain.state_shape)),
        validate=validate,
        monitor=monitor,
    )
    return Controller(params, design)
