"""Training the controller that remembers, on windows that carry its memory through long episodes.

    loss = log RMS error + Gaussian log score of the stated error

of both the present frame and the newest belief. The score's gradient does not move the estimate.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import advance
from preview_da.assimilation.control import ControlState, preview_control
from preview_da.generative.backbone import Forecasting
from preview_da.memory.policy import init_params, remembering
from preview_da.observations.networks import Observer
from preview_da.observations.streams import Observations
from preview_da.parallel import branch
from preview_da.settings.training import Curriculum, Design, Schedule
from preview_da.systems.base import System
from preview_da.training.episodes import SLOTS, blurred, is_regular
from preview_da.training.fit import Monitor, fit
from preview_da.training.sketch import train_sketch
from preview_da.training.statistics import estimate_climate, log_error
from preview_da.training.windows import Trajectories, random_windows

STARTS = {"known": 0.55, "blurred": 0.15, "wrong": 0.15, "cold": 0.15}
WRONG = 0.02, 1.0  # The range of the share of another state in a wrong start.
LAGS = {"longest": 0.55, "none": 0.3, "any": 0.15}
MISSTATED = 0.15  # The deviation of the log of the factor by which stated errors are off.
OUTLYING = 25.0  # The squared error, in stated ones, beyond which the score grows only slowly.
SCORE = 0.3  # The weight of the score.
SMALL = 512  # Values in a state, up to which a CPU too takes its batch under `vmap`.
PATIENCE = 3  # One episode in many thousands blows up within its window.
BLOWN_UP = 2.0  # The RMS state, in deviations, at which an episode begins again.


class Recipe(NamedTuple):
    """`sampling` holds fields of `Sampling`."""

    design: Design
    curriculum: Curriculum
    schedule: Schedule
    sampling: dict[str, Any]


class Example(NamedTuple):
    """`truth` begins `design.lookahead` frames before the frame that precedes the window.

    A `fresh` episode begins from `start`, which is said to be off by `error` deviations.
    """

    truth: Any
    observations: Observations
    start: Any
    error: Any
    fresh: Any
    lag: Any


def _choice(rng: np.random.Generator, shares: dict[str, float]) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def episodes(
    data: Trajectories,
    curriculum: Curriculum,
    networks: list[Observer],
    design: Design,
    batch: int,
    system: System,
    centre: np.ndarray,
) -> Callable[..., Example]:
    """`step -> examples`, each continuing the one `SLOTS` steps before it unless it is `fresh`."""
    frames, longest = curriculum.window, design.lookahead
    length = max(min(curriculum.episode, (min(map(len, data)) - 1 - longest) // frames), 1)
    pick = random_windows(data, length * frames + longest + 1, system.shifts)
    misstated = MISSTATED * (not all(map(is_regular, curriculum.each_task)))

    def start(rng: np.random.Generator, x: np.ndarray) -> tuple[np.ndarray, float]:
        kind = _choice(rng, STARTS)
        if kind == "wrong":
            angle = np.pi / 2 * np.exp(rng.uniform(*np.log(WRONG)))
            other = pick(rng).read(slice(1))[0]
            x = centre + np.cos(angle) * (x - centre) + np.sin(angle) * (other - centre)
        x = blurred(rng, x, system.domain.basis) if kind == "blurred" else x
        return (0 * x + centre, 1.0) if kind == "cold" else (x, 0.0)

    def example(step: int, index: int) -> Example:
        visit, slot = divmod(step, SLOTS)
        stream = slot * batch + index
        episode, part = divmod(visit + stream * length // (SLOTS * batch), length)
        seed, first = [curriculum.seed, stream, episode], part * frames
        rng = np.random.default_rng(seed)
        truth = pick(rng).read(slice(first, first + longest + frames + 1))
        seen = networks[(stream + episode) % len(networks)]([*seed, 1], truth[-frames:], first)
        seen = replace(seen, noise_std=seen.noise_std * np.float32(rng.lognormal(0, misstated)))
        lags = {"longest": longest, "none": 0, "any": int(rng.integers(longest + 1))}
        lag, fresh = lags[_choice(rng, LAGS)] if design.adaptive else longest, 0 in (part, visit)
        x0, error = start(rng, truth[longest]) if fresh else (truth[longest], 0.0)
        return Example(truth, seen, np.float32(x0), np.float32(error), fresh, np.int32(lag))

    def batches(step: int, rows: Any = range(batch)) -> Example:
        examples = (example(step, int(i)) for i in rows)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)

    return batches


def _frame_loss(forecaster: Forecasting, x: Array, std: Array, truth: Array) -> Array:
    squares = (jax.lax.stop_gradient(x - truth) / std) ** 2
    score = jnp.log(std / forecaster.scales.state) + OUTLYING * jnp.log1p(squares / OUTLYING) / 2
    return log_error(forecaster, x, truth) + SCORE * forecaster.system.masked(score).mean()


def window_loss(
    trained: Any,
    frozen: tuple[Forecasting, Any],
    key: Array,
    example: Example,
    carried: ControlState,
    design: Design,
    sampling: dict[str, Any],
) -> tuple[Array, ControlState]:
    """The loss of one window, and the state that the next one starts from."""
    forecaster, given = frozen
    backbone, longest = forecaster.backbone(**sampling), design.lookahead
    lag = example.lag if design.adaptive and longest else longest
    policy = remembering(trained | {"given": given}, design, backbone, lag, True, example.error)
    method, frames = preview_control(backbone.sampler, policy), example.observations.frames
    sizes = forecaster.scales.normalise(jnp.stack([carried.x, carried.memory.newest.x]))
    continues = ~example.fresh & (jnp.mean(sizes**2) < BLOWN_UP**2)
    state = branch(~continues, lambda: method.init(key, example.start), lambda: carried)
    due = state.memory.newest.frame + 1 + jnp.arange(frames) > lag
    state, (x, found) = advance(key, method, state, example.observations, frames)

    losses = jax.vmap(partial(_frame_loss, forecaster))
    present = jax.lax.dynamic_slice_in_dim(example.truth, longest + 1 - lag, frames)
    newest = losses(found["newest"], found["newest_std"], example.truth[-frames:])
    made = losses(
        jnp.where(due.reshape(-1, *[1] * (x.ndim - 1)), x, present), found["std"], present
    )
    return jnp.mean(newest + jnp.where(due, made, newest)) / 2, state


def _first_params(key: Array, forecaster: Forecasting, recipe: Recipe, data: Trajectories) -> Any:
    """With the climate's covariance, and with the core that moves the modes if there is one."""
    design, most = recipe.design, recipe.schedule.steps
    given = {"climate": estimate_climate(data, forecaster.system.domain.basis).covariance.root}
    if design.sketch_steps and "core" in (theirs := getattr(forecaster, "params", {})):
        given["core"] = train_sketch(
            key, forecaster, theirs["core"], design.sketch_steps, data, most
        )
    return jax.jit(lambda model: init_params(key, design, model.backbone(), given))(forecaster)


def train_memory(
    key: Array,
    forecaster: Forecasting,
    recipe: Recipe,
    data: Trajectories,
    networks: list[Observer],
    start: Any,
    validate: Callable[[Any], dict[str, float]],
    monitor: Monitor | None,
) -> Any:
    """The controller's params, continued from `start` if that is not None."""
    design, curriculum, schedule, sampling = recipe
    system, params = forecaster.system, dict(start or _first_params(key, forecaster, recipe, data))
    given, x = params.pop("given"), jnp.zeros(system.domain.state_shape)

    def begin() -> ControlState:
        whole, backbone = params | {"given": given}, forecaster.backbone()
        policy = remembering(whole, design, backbone, design.lookahead, training=True)
        return ControlState(x, policy.memory.init(x))

    def pool(leaf: Any) -> Array:
        return jnp.zeros((SLOTS, schedule.batch, *leaf.shape), leaf.dtype)

    centre = np.asarray(forecaster.scales.centre)
    trained = fit(
        key,
        partial(window_loss, design=design, sampling=sampling),
        params,
        episodes(data, curriculum, networks, design, schedule.batch, system, centre),
        replace(schedule, patience=PATIENCE),
        frozen=(forecaster, given),
        carry=jax.tree.map(pool, jax.eval_shape(begin)),
        validate=lambda trained: validate(trained | {"given": given}),
        monitor=monitor,
        together=x.size <= SMALL,
    )
    return trained | {"given": given}
