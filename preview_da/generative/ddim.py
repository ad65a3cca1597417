"""DDIM (Song et al. 2021) with v-prediction (Salimans and Ho 2022).

Time is an angle θ from π/2 down to 0, with ᾱ = cos²θ:

    z = cos θ·r + sin θ·ε,    v = cos θ·ε − sin θ·r

Nothing divides by cos θ, so sampling starts from pure noise, and it ends at exactly θ = 0.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.sampler import MAX_LOG_SNR, Level
from preview_da.generative.schedules import induced_grid, min_lipschitz


def log_snr(theta: Array) -> Array:
    """log(cos²θ / sin²θ), bounded."""
    ratio = jnp.abs(jnp.cos(theta) / jnp.sin(theta))
    return jnp.clip(2 * jnp.log(ratio), -MAX_LOG_SNR, MAX_LOG_SNR)


def levels(steps: int, stiffness: float = 0.0) -> Level:
    """Equal steps in θ, of which three start at ᾱ = 0, ¼ and ¾.

    Given a `stiffness`, they are instead equal steps of the min-Lipschitz schedule with that M.
    """
    share = induced_grid(min_lipschitz(stiffness or 1.0), steps)
    uniform = jnp.asarray(np.linspace(np.pi / 2, 0, steps + 1))
    theta = jnp.arctan2(share, 1 - share) if stiffness else uniform
    return Level(jnp.arange(steps), theta[:-1], theta[1:], log_snr(theta[:-1]))


def update(key: Array, z: Array, v: Array, level: Level, eta: float = 0.0) -> Array:
    """z at `level.end`. η = 0 is deterministic, and η = 1 is ancestral sampling."""
    cos, sin = jnp.cos(level.start), jnp.sin(level.start)
    cos_next, sin_next = jnp.cos(level.end), jnp.sin(level.end)
    r, epsilon = cos * z - sin * v, sin * z + cos * v
    if eta:
        fresh = eta**2 * (1 - (cos * sin_next / (sin * cos_next)) ** 2)
        noise = jax.random.normal(key, z.shape, z.dtype)
        epsilon = jnp.sqrt(1 - fresh) * epsilon + jnp.sqrt(fresh) * noise
    return cos_next * r + sin_next * epsilon


def v_loss(key: Array, predict: Callable[[Array, Array], Array], r: Array) -> Array:
    """Mean squared error of `predict(z, θ)` at one random θ."""
    key_theta, key_noise = jax.random.split(key)
    theta = jax.random.uniform(key_theta, maxval=jnp.pi / 2)
    epsilon = jax.random.normal(key_noise, r.shape)
    cos, sin = jnp.cos(theta), jnp.sin(theta)
    return jnp.mean((predict(cos * r + sin * epsilon, theta) - (cos * epsilon - sin * r)) ** 2)
