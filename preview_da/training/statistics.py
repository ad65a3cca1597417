"""The error covariances that OI and 4D-Var assume, estimated from trajectories."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import assimilate
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.stationary import Climate, Covariance, Covariances, estimate
from preview_da.basis import Basis
from preview_da.generative.forecaster import Forecaster
from preview_da.observations.streams import Observations
from preview_da.training.windows import Trajectories, windows

RUNS, FRAMES, ROUNDS = 12, 40, 3


def estimate_climate(data: Trajectories, basis: Basis) -> Climate:
    """From a sample of the states."""
    states = windows(0, data, 1, 512)(0)[:, 0]
    values = states.reshape(-1, states.shape[-1])
    centre, deviation = jnp.array([values.mean(0, "float64"), values.std(0, "float64")], "float32")
    return Climate(centre, deviation, estimate(states - centre, basis))


def estimate_covariances(
    forecaster: Forecaster, observe: Callable[[np.ndarray], Observations], data: Trajectories
) -> Covariances:
    """B is a fixed point: the covariance of OI's own forecast errors when it cycles with B."""
    basis = forecaster.system.domain.basis
    truth = windows(0, data, min(FRAMES + 1, *map(len, data)), RUNS)(0)

    @jax.jit
    def one_step_errors(forecaster: Forecaster, states: Array) -> Array:
        return jax.lax.map(forecaster.mean(), states[:-1]) - states[1:]

    @jax.jit
    def forecasts(forecaster: Forecaster, b: Covariance, x0: Array, seen: Observations) -> Array:
        floor = jnp.min(forecaster.scales.residual) / 10
        method = optimal_interpolation(forecaster.deterministic(), b, floor)
        return assimilate(jax.random.key(0), method, x0, seen).diagnostics["background"]

    background = model_error = estimate(
        np.concatenate([one_step_errors(forecaster, x) for x in truth]), basis
    )
    for _ in range(ROUNDS):
        errors = []
        for states in truth:
            seen = observe(states[1:])
            error = np.asarray(forecasts(forecaster, background, states[0], seen)) - states[1:]
            errors.append(error[seen.arrived])
        background = estimate(np.concatenate(errors), basis)
    return Covariances(background, model_error)
