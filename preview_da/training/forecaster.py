"""Training a forecaster: its core, its mean forecast, its denoiser, and its spread."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.backbone import Context
from preview_da.generative.forecaster import Forecaster, init_forecaster
from preview_da.generative.mean import Step
from preview_da.generative.prior import floored
from preview_da.generative.residual import CALIBRATED_STEPS
from preview_da.generative.sampler import draw
from preview_da.settings.training import Architecture, Recipe
from preview_da.systems.base import System
from preview_da.training.fit import Loss, Monitor, Schedule, fit
from preview_da.training.patches import on_patch, patch_shape, patches_of
from preview_da.training.statistics import field_rms, log_error, state_scales
from preview_da.training.windows import Trajectories, affordable, windows

SAMPLE = 64  # Pairs of frames behind each scale and each validation score.


def _with(model: Forecaster, params: dict[str, Any]) -> Forecaster:
    return replace(model, params=model.params | params)


def core_loss(params: Any, model: Forecaster, key: Array, pair: Array, _: None) -> tuple:
    """Of the first guess, for `fit`."""
    return log_error(model, _first_guess(_with(model, params))(pair[0]), pair[1]), None


def rollout_loss(
    params: Any, model: Forecaster, key: Array, window: Array, _: None, noise: float = 0.0
) -> tuple:
    """Of the mean forecast over `window`, from a start with up to `noise` deviations added."""
    mean = _with(model, params).mean()
    key_size, key_noise = jax.random.split(key)
    size = noise * jax.random.uniform(key_size) ** 2 * model.scales.state

    def advance(x: Array, truth: Array) -> tuple[Array, Array]:
        x = mean(x)
        return x, log_error(model, x, truth)

    start = window[0] + size * jax.random.normal(key_noise, window[0].shape)
    return jax.lax.scan(advance, start, window[1:])[1].mean(), None


def denoiser_loss(params: Any, model: Forecaster, key: Array, pair: Array, _: None) -> tuple:
    """Of the residual's sampler, for `fit`."""
    context = model.context(pair[0], model.mean()(pair[0]))
    residual = (pair[1] - context.mean) / model.scales.residual
    return _with(model, params).residual.loss(key, residual, context), None


def _of_patch(loss: Loss, params: Any, model: Forecaster, key: Array, patch: Any, _: None) -> tuple:
    window, maps = patch
    return loss(params, on_patch(model, window.shape[1:-1], maps), key, window, None)


@jax.jit
def _residual_power(model: Forecaster, pairs: np.ndarray) -> Array:
    residuals = pairs[:, 1] - jax.lax.map(model.mean(), pairs[:, 0])
    return model.system.domain.basis.power(residuals / model.scales.residual)


def with_spectrum(model: Forecaster, data: Trajectories, seed: int = 0) -> Forecaster:
    """With the variance of each mode of its residual."""
    batches = windows(seed, data, 2, count := affordable(SAMPLE, data), model.system.shifts)
    rounds = range(min(sum(map(len, data)) // count + 1, 64))
    power = np.mean([_residual_power(model, batches(i)) for i in rounds], 0)
    return _with(model, {"power": floored(power)})


def _first_guess(model: Forecaster) -> Step:
    return model.mean_model.first_guess()


@partial(jax.jit, static_argnums=0)
def _one_step_error(part: Callable, model: Forecaster, pairs: np.ndarray) -> Array:
    return field_rms(jax.lax.map(part(model), pairs[:, 0]) - pairs[:, 1])


@jax.jit
def _contexts(model: Forecaster, states: np.ndarray) -> Context:
    return jax.lax.map(model.sampler().prepare, states)


@partial(jax.jit, static_argnums=3)
def _spread(key: Array, model: Forecaster, contexts: Context, options: tuple) -> Array:
    """The deviation among draws from the same state, as a share of the residual's."""
    sampler = model.sampler(*options)
    draws = jax.vmap(lambda key, context: draw(key, sampler, context)[0], (0, None))
    keys = jax.random.split(key, (len(contexts.mean), 2))
    pairs = jax.lax.map(lambda inputs: draws(*inputs), (keys, contexts))
    return jnp.sqrt(jnp.mean(((pairs[:, 0] - pairs[:, 1]) / model.scales.residual) ** 2) / 2)


def calibrate(
    key: Array, model: Forecaster, states: np.ndarray, stiffness: float = 0.0
) -> Forecaster:
    """Scales draws so that their spread matches the mean forecast's error.

    One step yields the denoiser's mean, which has no spread to scale.
    """
    spread, contexts = np.ones((2, len(CALIBRATED_STEPS)), "float32"), _contexts(model, states)
    for eta, column in np.ndindex(spread.shape):
        if column:
            options = CALIBRATED_STEPS[column], eta, stiffness
            spread[eta, column] /= _spread(key, model, contexts, options)
    return replace(model, scales=model.scales._replace(spread=jnp.array(spread)))


def train_forecaster(
    system: System,
    architecture: Architecture,
    recipe: Recipe,
    data: Trajectories,
    validation: Trajectories,
    monitors: Callable[[str, Schedule], Monitor | None] = lambda stage, schedule: None,
) -> Forecaster:
    """From trajectories to a calibrated forecaster. `monitors` gives each stage its own."""
    key = jax.random.key(recipe.seed)
    model = jax.jit(init_forecaster, static_argnums=(1, 2))(key, system, architecture)
    pairs = windows(recipe.seed, data, 2, affordable(4 * SAMPLE, data, 4))(0)
    held_out = windows(recipe.seed, validation, 2, affordable(SAMPLE, data))(0)
    stages, shape = iter(range(1, 5)), patch_shape(model)
    examples, shifts = (patches_of(data, system, shape), None) if shape else (data, system.shifts)

    def rescale(**scales: Array) -> Forecaster:
        return replace(model, scales=model.scales._replace(**scales))

    def train(stage: str, loss: Loss, parts: set[str], frames: int = 1) -> Forecaster:
        schedule, index = getattr(recipe, stage), next(stages)
        schedule = replace(schedule, slow=() if stage == "core" else ("core",))
        if not schedule.steps:
            return model
        scored = _first_guess if stage == "core" else Forecaster.mean

        def validate(params: Any) -> dict[str, float]:
            error = _one_step_error(scored, _with(model, params), held_out)
            return {"validation_error": float(field_rms((error / model.scales.state)[:, None])[0])}

        params = fit(
            jax.random.fold_in(key, index),
            partial(_of_patch, loss) if shape else loss,
            {part: model.params[part] for part in sorted(parts & set(model.params))},
            windows(recipe.seed + index, examples, frames + 1, schedule.batch, shifts),
            schedule,
            frozen=model,
            validate=None if stage == "denoiser" else validate,
            monitor=monitors(stage, schedule),
        )
        return _with(model, params)

    measured = state_scales(system, pairs)
    model = rescale(centre=measured.centre, state=measured.state, detail=measured.detail)
    wander = model.scales.normalise(jnp.array(pairs[:, 0])).mean(tuple(range(1, pairs.ndim - 2)))
    if not system.fixed_mean and (fixed := abs(wander).max(0) < 1e-4).any():
        model = _with(model, {"fixed_mean": fixed.astype(float)})
    if "core" in model.params:
        model = train("core", core_loss, {"core"})
    if model.mean_model.forecasts:
        model = rescale(guess=_one_step_error(_first_guess, model, pairs))
        model = train("mean", rollout_loss, {"core", "mean"})
        noisy = partial(rollout_loss, noise=recipe.noise)
        model = train("rollout", noisy, {"core", "mean"}, recipe.frames)
    model = rescale(residual=_one_step_error(Forecaster.mean, model, pairs))
    model = with_spectrum(model, data, recipe.seed) if "power" in model.params else model
    model = train("denoiser", denoiser_loss, {"denoiser"})
    # Scaling a draw of the whole state would scale its mean too.
    scaled = model.mean_model.forecasts and model.residual.loses_spread
    return calibrate(key, model, pairs[: affordable(SAMPLE, data, 1), 0]) if scaled else model
