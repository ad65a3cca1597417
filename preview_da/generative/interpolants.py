"""Stochastic interpolants I = α·z + β·x₁ (Albergo, Boffi and Vanden-Eijnden 2023).

`noise` is the variance of each mode of z, and a `grid` is an `induced_grid`. The samplers draw
from the prior alone, so they ignore the state that they prepare.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from preview_da.generative.prior import Prior
from preview_da.generative.sampler import Level, Sampler
from preview_da.generative.schedules import Schedule
from preview_da.integrators import rk4_step

Drift = Callable[[Array, Array], Array]
"""`(t, x) -> b`"""


def _with_rates(schedule: Schedule, t: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    t = jnp.asarray(t, float)
    return jax.jvp(schedule, (t,), (jnp.ones_like(t),))


def drift(prior: Prior, noise: Array, schedule: Schedule) -> Drift:
    """b(t, x) = E[dI/dt | I = x], for fields in the prior's units."""

    def b(t: Array, x: Array) -> Array:
        (alpha, beta), (d_alpha, d_beta) = _with_rates(schedule, t)
        epsilon, data = prior.estimates(prior.basis.modes(x), alpha * jnp.sqrt(noise), beta)
        return prior.basis.field(d_alpha * jnp.sqrt(noise) * epsilon + d_beta * data)

    return b


def drift_loss(key: Array, b: Drift, z: Array, x1: Array, schedule: Schedule) -> Array:
    """The mean of (b − dI/dt)² at one random t, for a scalar schedule."""
    t = jax.random.uniform(key, minval=1e-4, maxval=1 - 1e-4)
    (alpha, beta), (d_alpha, d_beta) = _with_rates(schedule, t)
    return jnp.mean((b(t, alpha * z + beta * x1) - d_alpha * z - d_beta * x1) ** 2)


def _sampler(prior: Prior, grid: Array, step: Callable[..., Array]) -> Sampler:
    """Its carry is the whitened state w."""
    share = grid[:-1].reshape(len(grid) - 1, -1).mean(1)
    return Sampler(
        prepare=lambda x: None,
        init=lambda key, _: prior.white(key),
        levels=Level(jnp.arange(len(share)), grid[:-1], grid[1:], 2 * jnp.log(1 / share - 1)),
        step=lambda key, w, level, _: (step(key, w, level.start, level.end), None),
        finish=lambda w, _: prior.state(w * jnp.sqrt(prior.power)),
    )


def ode(prior: Prior, noise: Array, grid: Array, exponential: bool = True) -> Sampler:
    """RK4 on the probability flow. If `exponential`, its Gaussian part is integrated exactly."""
    deviation = jnp.sqrt(noise)

    def angles(share: Array) -> tuple[Array, Array, Array]:
        return prior.angles(share * deviation, 1 - share)

    def turning(share: Array) -> Array:
        """dθ by d(share)."""
        size = angles(share)[2]
        return (deviation / size) * (jnp.sqrt(prior.power) / size)

    def plain(share: Array, x: Array) -> Array:
        epsilon, data = prior.estimates(x, share * deviation, 1 - share)
        return deviation * epsilon - data

    def step(key: Array, w: Array, start: Array, end: Array) -> Array:
        (sin, cos, size), (sin_next, cos_next, size_next) = angles(start), angles(end)
        if not exponential:
            return rk4_step(plain, w * size, start, end) / size_next
        # A factor of 1 + O(step⁴) makes RK4's quadrature turn each mode by exactly its angle.
        turn = jnp.arctan2(sin_next * cos - cos_next * sin, cos_next * cos + sin_next * sin)
        simpson = (end - start) * (turning(start) + 4 * turning((start + end) / 2) + turning(end))
        factor = 6 * turn / jnp.minimum(simpson, -1e-30)

        def whitened(share: Array, w: Array) -> Array:
            return factor * turning(share) * prior.velocity(w, *angles(share)[:2])

        return rk4_step(whitened, w, start, end)

    return _sampler(prior, grid, step)


def diffuse(
    key: Array, prior: Prior, w: Array, before: tuple, after: tuple, diffusion: ArrayLike = 1.0
) -> Array:
    """One step, and one call of the prior, between two sets of `Prior.angles`.

    `diffusion` is the square of g as a multiple of the reverse diffusion's: 0 gives the probability
    flow. The step is of first order, and exact for a Gaussian field. It adds as much noise as keeps
    the variance of each shell of modes at 1 (Bao et al. 2022), so few steps lose no spread.
    """
    (sin, cos, _), (sin_next, cos_next, _) = before, after
    v, kept = prior.velocity(w, sin, cos), (cos / cos_next) ** diffusion
    ratio = (sin_next / sin) ** diffusion * kept
    push = sin_next * cos * ratio - cos_next * sin
    explained = push**2 * prior.basis.shell_means(jnp.abs(jax.lax.stop_gradient(v)) ** 2)
    variance = jnp.maximum(1 - kept**2 - explained, sin_next**2 * (1 - ratio**2)).clip(0)
    return kept * w + push * v + jnp.sqrt(variance) * prior.white(key)


def sde(prior: Prior, noise: Array, grid: Array, eta: float = 1.0) -> Sampler:
    """The SDE whose g is η times the reverse diffusion's. All η give the same marginals."""

    def step(key: Array, w: Array, *shares: Any) -> Array:
        before, after = (prior.angles(share * jnp.sqrt(noise), 1 - share) for share in shares)
        return diffuse(key, prior, w, before, after, eta**2)

    return _sampler(prior, grid, step)
