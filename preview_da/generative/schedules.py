"""Schedules `t -> (α, β)` of the interpolant α·z + β·x₁ (Chen, Vanden-Eijnden and Xu 2025)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from preview_da.errors import InputError

Schedule = Callable[[Array], tuple[Array, Array]]


def linear(t: Array) -> tuple[Array, Array]:
    """α = 1 − t and β = t."""
    return 1 - t, t


def min_lipschitz(stiffness: ArrayLike) -> Schedule:
    """β² = (rᵗ − 1)/(r − 1) and α² = 1 − β², with r = 1/M.

    A Gaussian mode whose variance is r times the noise's then has the constant drift ½ log r.
    An array of M, one for each mode, gives the schedule per wavenumber.
    """
    log = -jnp.log(stiffness)
    log = jnp.where(jnp.abs(log) < 1e-6, -1e-6, log)

    def schedule(t: Array) -> tuple[Array, Array]:
        alpha = jnp.exp(t * log) * jnp.expm1((1 - t) * log)
        return jnp.sqrt(alpha / jnp.expm1(log)), jnp.sqrt(jnp.expm1(t * log) / jnp.expm1(log))

    return schedule


def constant_speed(angles: ArrayLike, speeds: ArrayLike) -> Schedule:
    """α = sin θ and β = cos θ, timed so that |dθ/dt|·speed(θ) is constant.

    That minimises ∫ (dθ/dt)²·speed² dt. `angles` fall from π/2 to 0.
    """
    angles, speeds = jnp.asarray(angles), jnp.asarray(speeds)
    speeds += 1e-6 * speeds.mean() + 1e-12
    lengths = jnp.cumulative_sum(
        -jnp.diff(angles) * (speeds[1:] + speeds[:-1]), include_initial=True
    )

    def schedule(t: Array) -> tuple[Array, Array]:
        theta = jnp.where(t < 1, jnp.interp(t * lengths[-1], lengths, angles), 0)
        return jnp.sin(theta), jnp.sin(jnp.pi / 2 - theta)

    return schedule


def mixture_optimum(distance: float) -> Schedule:
    """The least Lipschitz energy for ½N(m, I) + ½N(−m, I), where |m| is `distance`."""
    theta = np.pi / 2 * (1 - np.linspace(0, 1, 1024) ** 2)
    centre, x = distance * np.cos(theta)[:, None], np.linspace(-8, 8, 801)
    sech4 = (1 - np.tanh(centre * (centre + x)) ** 2) ** 2
    return constant_speed(theta, np.sin(2 * theta) * np.sqrt(sech4 @ np.exp(-(x**2) / 2)))


def induced_grid(schedule: Schedule, steps: int) -> Array:
    """The noise's share α/(α + β) at equal steps of t, from 1 to 0.

    Every scalar schedule traces the linear one's path, up to a scaling of the state. Taking the
    linear schedule's steps on this grid avoids the infinite speeds that others have at their ends.
    """
    if steps < 1:
        raise InputError(f"a sampler needs at least one step, not {steps}")
    alpha, beta = jax.vmap(schedule)(jnp.arange(steps + 1) / steps)
    return (alpha / (alpha + beta)).at[0].set(1).at[-1].set(0)
