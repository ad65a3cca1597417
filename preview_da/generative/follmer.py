"""Forecasting with a Föllmer process (Chen et al. 2024): an SDE from the present state to the next.

    I = α·x₀ + β·x₁ + σ·√s·z,    α = 1 − s,    β = s^power,    σ = ε(1 − s)

Since (I − αx₀)/β is x₁ plus noise of deviation τ = σ√s/β, the drift is a denoiser of x₁ given x₀.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.generative.ddim import log_snr
from preview_da.generative.interpolants import diffuse
from preview_da.generative.prior import Prior
from preview_da.generative.sampler import Level, Sampler

Diffusion = Callable[[Array], Array]
"""`s -> g`"""


class Interpolant(NamedTuple):
    """The path from the present state to the next, with β = s^power and σ = ε(1 − s)."""

    power: int = 2
    epsilon: float = 1.0

    def sigma(self, s: Array) -> Array:
        """σ(s)."""
        return self.epsilon * (1 - s)

    def optimal(self, s: Array) -> Array:
        """g^F = |2sσ²·d/ds log(β/(σ√s))|^½, which minimises the KL divergence of the paths."""
        return self.epsilon * jnp.sqrt((1 - s) * ((2 * self.power - 1) * (1 - s) + 2 * s))

    def diffusion(self, name: str) -> Diffusion:
        """`optimal` is g^F, `sigma` is σ, and `none` gives the ODE from a Gaussian base."""
        known = {"optimal": self.optimal, "sigma": self.sigma, "none": jnp.zeros_like}
        if name not in known:
            raise InputError(f"unknown diffusion {name!r}: choose from {', '.join(known)}")
        return known[name]  # type: ignore[return-value]

    def angle(self, s: Array) -> Array:
        """arctan τ."""
        return jnp.arctan2(self.sigma(s), s ** (self.power - 0.5))

    def drift(self, prior: Prior, x0: Array, s: Array, x: Array) -> Array:
        """b = E[α̇x₀ + β̇x₁ + σ̇√s·z | I = x], where `prior` is that of x₁ given x₀."""
        modes = prior.basis.modes(x - (1 - s) * x0)
        z, x1 = prior.estimates(modes, self.sigma(s) * jnp.sqrt(s) + 1e-12, s**self.power)
        rate = self.power * s ** (self.power - 1)
        return prior.basis.field(rate * x1 - self.epsilon * jnp.sqrt(s) * z) - x0

    def score(self, b: Array, x0: Array, s: Array, x: Array) -> Array:
        """∇ log p(I = x | x₀) from the drift `b` there, for 0 < s < 1."""
        beta, rate, sigma = s**self.power, self.power * s ** (self.power - 1), self.sigma(s)
        top = beta * b - rate * x + (beta + rate * (1 - s)) * x0
        return top / (s * sigma * (rate * sigma + beta * self.epsilon))


def _levels(interpolant: Interpolant, steps: int) -> Level:
    if steps < 1:
        raise InputError(f"a sampler needs at least one step, not {steps}")
    s = jnp.linspace(0, 1, steps + 1)
    return Level(jnp.arange(steps), s[:-1], s[1:], log_snr(interpolant.angle(s[:-1])), jnp.diff(s))


def euler_maruyama(
    prior: Callable[[Array], Prior], interpolant: Interpolant, g: Diffusion, steps: int
) -> Sampler:
    """dX = [b + ½(g² − σ²)·score] ds + g dW from X = x₀, in the prior's units.

    The first step, where the score is 0/0, takes b and σ. It needs hundreds of steps.
    """

    def step(key: Array, x: Array, level: Level, x0: Array) -> tuple[Array, None]:
        s, sigma = level.start, interpolant.sigma(level.start)
        b, size = interpolant.drift(prior(x0), x0, s, x), jnp.where(s > 0, g(s), sigma)
        b += (size**2 - sigma**2) / 2 * interpolant.score(b, x0, jnp.where(s > 0, s, 0.5), x)
        return x + b / steps + size * jax.random.normal(key, x.shape) / steps**0.5, None

    return Sampler(lambda x: x, lambda _, x0: x0, _levels(interpolant, steps), step, lambda x, _: x)


def exponential(
    prepare: Callable[[Array], Any],
    prior: Callable[[Any], Prior],
    interpolant: Interpolant,
    g: Diffusion,
    steps: int,
) -> Sampler:
    """The same SDE with its Gaussian part integrated exactly, so that about ten steps suffice.

    `prior(prepare(x₀))` is that of x₁. The latent is (X − αx₀)/(β√(1 + τ²)) in the prior's units,
    which has about unit variance throughout.
    """

    def init(key: Array, context: Any) -> Array:
        law = prior(context)
        return jax.random.normal(key, (*law.basis.shape, len(law.power)))

    def step(key: Array, z: Array, level: Level, context: Any) -> tuple[Array, None]:
        law, middle = prior(context), (level.start + level.end) / 2
        before, after = (
            law.angles(jnp.sin(theta), jnp.cos(theta).clip(0))
            for theta in map(interpolant.angle, (level.start, level.end))
        )
        diffusion = (g(middle) / interpolant.optimal(middle)) ** 2
        w = diffuse(key, law, law.basis.modes(z) / before[2], before, after, diffusion)
        return law.basis.field(w * after[2]), None

    def finish(z: Array, context: Any) -> Array:
        return prior(context).centre + prior(context).scale * z

    return Sampler(prepare, init, _levels(interpolant, steps), step, finish)
