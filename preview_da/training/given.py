"""Measuring a forecaster of the user's own against the record. Nothing of it is trained."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.generative.given import Dynamics, Given
from preview_da.training.statistics import field_rms, state_scales
from preview_da.training.windows import Trajectories, affordable, windows

PAIRS = 256  # Of frames, behind each measurement.
LEAST_ERROR = 3e-3  # Deviations. The controller measures in forecast errors, so none may be zero.
MOST_ERROR = 1.4  # Deviations. Two unrelated states differ by this much.


def measure_forecaster(dynamics: Dynamics, data: Trajectories) -> Given:
    """`dynamics` with its error on `data`, and the noise that gives its draws that spread."""
    system, pairs = dynamics.system, windows(0, data, 2, affordable(PAIRS, data, 8))(0)
    starts, ends, scales = pairs[:, 0], pairs[:, 1], state_scales(system, pairs)

    @jax.jit
    def draws(key: Array, starts: Array) -> Array:
        return jax.lax.map(
            lambda row: dynamics.draw(*row), (jax.random.split(key, len(starts)), starts)
        )

    means = jax.jit(lambda given, starts: jax.lax.map(given.mean, starts))
    one, other = (draws(jax.random.key(seed), starts) for seed in (1, 2))
    given, spread = (
        Given(scales, jnp.zeros(()), jnp.zeros(()), None, dynamics),
        field_rms(one - other) / 2**0.5,
    )
    if spread.any():
        biased = means(replace(given, bias=jnp.zeros(())), starts)
        given = replace(given, bias=(biased - (one + other) / 2).mean(0))
    error = field_rms(means(given, starts) - ends)
    if not (error < MOST_ERROR * scales.state).all():
        worst = int(jnp.argmax(jnp.nan_to_num(error / scales.state, nan=jnp.inf)))
        raise InputError(
            f"one step of the forecaster misses {system.domain.fields[worst]} by "
            f"{error[worst] / scales.state[worst]:.3g} deviations, which is no better than chance: "
            "it must take the record's units and order of dimensions and variables, and its step"
        )
    residual = jnp.maximum(error, LEAST_ERROR * scales.state)
    noise = jnp.sqrt((error**2 - spread**2).clip(0))
    allowance = jnp.sqrt(residual**2 - error**2) / scales.state
    return replace(
        given, scales=scales._replace(residual=residual), noise=noise, allowance=allowance
    )
