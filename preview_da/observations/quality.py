"""Judging one frame's observations against a forecast, without the truth."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.observations.operators import Operator
from preview_da.observations.streams import Observations

ABSURD = 20.0  # Deviations of a field. No forecast is this far off.
FAR_OUT = 5.0  # Deviations. No state of a system has an RMS this far from its mean.


def value_scale(
    operator: Operator, centre: Array, deviation: Array, shape: tuple[int, ...]
) -> Array:
    """How far each observed value moves when every field moves by its deviation."""
    x = jnp.broadcast_to(centre, shape)
    return jnp.maximum(jnp.abs(operator(x + deviation) - operator(x)), 1e-3 * deviation.min())


def screened(arrival: Observations, x: Array, scale: Array) -> Observations:
    """Without gross outliers.

    A value goes if its innovation exceeds 5 times its error, plus 6 times the frame's mean
    innovation, plus a quarter of `scale`. The mean lets a poor forecast keep its observations.
    """
    size = jnp.abs(arrival.innovation(jax.lax.stop_gradient(x))) / scale
    plausible = arrival.mask & (size < ABSURD)
    typical = jnp.where(plausible, size, 0).sum() / jnp.maximum(plausible.sum(), 1)
    limit = 5 * arrival.noise_std / scale + 6 * typical + 0.25
    return replace(arrival, mask=plausible & (size < limit))


def unexplained(arrival: Observations, x: Array, scale: Array) -> Array:
    """The RMS innovation that even twice the stated error leaves over, in units of `scale`."""
    excess = (arrival.innovation(x) ** 2 - 4 * arrival.noise_std**2) / scale**2
    return jnp.sqrt(jnp.where(arrival.mask, excess, 0).sum().clip(0) / arrival.mask.sum().clip(1))
