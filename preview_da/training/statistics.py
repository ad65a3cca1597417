"""What is measured on trajectories: scales, the climate, and the covariances of errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import assimilate
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.stationary import Climate, Covariance, Covariances, estimate
from preview_da.basis import Basis
from preview_da.generative.backbone import Forecasting, Scales, detail
from preview_da.observations.streams import Observations
from preview_da.systems.base import System
from preview_da.training.windows import Trajectories, Window, affordable, random_windows, windows

STATES, FEWEST_STATES = 512, 32  # Behind the climate.
RUNS, FRAMES, FEWEST_FRAMES = 12, 40, 12  # Behind the covariances of errors.
ROUNDS = 3  # Toward the fixed point of OI's covariance.

Observe = Callable[[np.ndarray], Observations]


def field_rms(x: Any) -> Array:
    """Of each field of `x[..., field]`."""
    return jnp.sqrt(jnp.mean(x**2, tuple(range(x.ndim - 1))))


def log_error(model: Forecasting, x: Array, truth: Array) -> Array:
    """Log RMS error of the fields and their features, which weighs calm and wild frames alike."""
    error = model.system.with_features((x - truth) / model.scales.state)
    fields = x.shape[-1]
    features = jnp.sum(error[..., fields:] ** 2) / max(error[..., fields:].size, 1)
    return jnp.log(jnp.mean(error[..., :fields] ** 2) + features + 1e-12) / 2


def state_scales(system: System, pairs: np.ndarray) -> Scales:
    """Of `pairs[n, 2, *grid, field]`, with a residual of one for the caller to replace."""
    centre = jnp.array(np.mean(pairs.reshape(-1, pairs.shape[-1]), 0, "float64"), "float32")
    fine = jax.jit(jax.vmap(partial(detail, system)))(pairs[:, 0])
    return Scales(centre, field_rms(pairs - centre), field_rms(fine), jnp.ones_like(centre))


def estimate_climate(data: Trajectories, basis: Basis) -> Climate:
    """From a sample of the states."""
    rng, pick = np.random.default_rng([0, 0]), random_windows(data, 1, None)
    picked = [pick(rng) for _ in range(affordable(STATES, data, FEWEST_STATES))]

    def moments(window: Window) -> list[np.ndarray]:
        x = window.read()
        values = x.reshape(-1, x.shape[-1]).astype("float64")
        return [values.mean(0), values.var(0)]

    means, variances = np.stack(list(map(moments, picked)), 1)
    centre, deviation = np.array([means.mean(0), (variances.mean(0) + means.var(0)) ** 0.5], "f")
    covariance = estimate((window.read()[0] - centre for window in picked), basis)
    return Climate(jnp.array(centre), jnp.array(deviation), covariance)


@jax.jit
def _one_step_errors(forecaster: Forecasting, states: Array) -> Array:
    return jax.lax.map(forecaster.backbone().mean, states[:-1]) - states[1:]


@jax.jit
def _oi_forecasts(forecaster: Forecasting, b: Covariance, x0: Array, seen: Observations) -> Array:
    floor = jnp.min(forecaster.scales.residual) / 10
    method = optimal_interpolation(forecaster.backbone().deterministic, b, floor)
    return assimilate(jax.random.key(0), method, x0, seen).diagnostics["background"]


def model_error(forecaster: Forecasting, truth: np.ndarray) -> Covariance:
    """Q, from the trajectories `truth[run, frame, *grid, field]`."""
    errors = np.concatenate([_one_step_errors(forecaster, states) for states in truth])
    return estimate(errors, forecaster.system.domain.basis)


def cycled_background(
    forecaster: Forecasting, observe: Observe, truth: np.ndarray, background: Covariance
) -> Covariance:
    """B as a fixed point: the covariance of OI's own forecast errors when it cycles with B."""
    for _ in range(ROUNDS):
        errors = []
        for states in truth:
            seen = observe(states[1:])
            error = np.asarray(_oi_forecasts(forecaster, background, states[0], seen)) - states[1:]
            errors.append(error[seen.arrived])
        background = estimate(np.concatenate(errors), background.basis)
    return background


def estimate_covariances(
    forecaster: Forecasting, observe: Observe, data: Trajectories
) -> Covariances:
    """B and Q for the observations that `observe` makes of a trajectory."""
    states = affordable(RUNS * FRAMES, data, FEWEST_FRAMES)
    truth = windows(0, data, min(FRAMES + 1, states + 1, *map(len, data)), -(-states // FRAMES))(0)
    q = model_error(forecaster, truth)
    return Covariances(cycled_background(forecaster, observe, truth, q), q)
