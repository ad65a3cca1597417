"""Sampling under a likelihood by guiding a diffusion (Rozet and Louppe 2023).

With μ = cos θ, σ = sin θ and x̂ = (z − σε)/μ, the guided noise estimate is

    ε̃ = ε + σ·∇_z ½Σ (y − H(x̂))² / (σ_y² + Γσ²/μ²)

A step down that gradient is cut short where it would pass the minimum of a quadratic misfit.
Otherwise a small Γ, or few steps, makes the sampler blow up.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

MIN_SIGNAL = 1e-3


class Guidance(NamedTuple):
    """`gamma` is Γ, `floor` adds to σ_y in quadrature, and `tau` sizes each Langevin correction."""

    steps: int
    gamma: float
    floor: float = 0.01
    corrections: int = 0
    tau: float = 0.5


def guided_sample(
    key: Array,
    predict_v: Callable[[Array, Array], Array],
    misfit: Callable[[Array, Array], Array],
    shape: tuple[int, ...],
    guidance: Guidance,
    power: int = 1,
) -> Array:
    """`misfit(x̂, variance)` is ½Σ (y − H(x̂))² / (σ_y² + variance).

    The signal follows μ(t) = cos(ωt)^power, from μ(1) = 10⁻³ to μ(0) = 1.
    """

    def angle(i: Array) -> Array:
        omega = jnp.arccos(MIN_SIGNAL ** (1 / power))
        mu = jnp.cos(omega * (1 - i / guidance.steps)) ** power
        return jnp.arctan2(jnp.sqrt(1 - mu**2 + 1e-6), mu)

    def epsilon(z: Array, theta: Array, stride: Array) -> Array:
        mu, sigma = jnp.cos(theta), jnp.sin(theta)

        def cost(z: Array) -> tuple[Array, Array]:
            v = predict_v(z, theta)
            variance = guidance.floor**2 + guidance.gamma * (sigma / mu) ** 2
            return misfit(mu * z - sigma * v, variance), sigma * z + mu * v

        (value, unguided), gradient = jax.value_and_grad(cost, has_aux=True)(z)
        longest = 2 * value / (stride * jnp.sum(gradient**2) + 1e-30)
        return unguided + jnp.minimum(sigma, longest) * gradient

    def call(n: Array, z: Array) -> Array:
        """One call of the network: a predictor step, or one of the corrections that follow it."""
        i, correction = jnp.divmod(n, guidance.corrections + 1)
        before, after = angle(i), angle(i + 1)
        ratio = jnp.cos(after) / jnp.cos(before)
        stride = ratio * jnp.sin(before) - jnp.sin(after)
        e = epsilon(z, jnp.where(correction > 0, after, before), stride / ratio)
        predicted = ratio * z - stride * e
        delta = guidance.tau / jnp.mean(e**2)
        noise = jax.random.normal(jax.random.fold_in(key, n + 1), shape)
        corrected = z - jnp.sin(after) * (delta * e + jnp.sqrt(2 * delta) * noise)
        return jnp.where(correction > 0, corrected, predicted)

    z = jax.random.normal(jax.random.fold_in(key, 0), shape)
    return jax.lax.fori_loop(0, guidance.steps * (guidance.corrections + 1), call, z)
