"""A distribution of fields, in the one form from which its drift, score and denoiser follow.

Write ξ for the data's modes divided by their deviations, and ε for white noise. Any noisy copy of
the data, rescaled to unit variance, is w = cos θ·ξ + sin θ·ε with an angle θ for each mode. The
choice of noise and schedule only decides how those angles fall from π/2 to 0. A prior gives

    v(w, θ) = E[cos θ·ε − sin θ·ξ | w],

which is zero for a Gaussian field. The probability flow is dw = v dθ.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from preview_da.basis import Basis
from preview_da.systems.base import Mixture

Velocity = Callable[[Array, Array, Array], Array]
"""`(w, sin θ, cos θ) -> v`, all as modes."""

FLOOR = 1e-15  # The least power of a mode, as a share of the largest.


class Prior(NamedTuple):
    """Of the states `centre + scale * x`, where the modes of x have the variances `power`."""

    velocity: Velocity
    basis: Basis
    power: Array
    centre: Array | float = 0.0
    scale: Array | float = 1.0

    def modes(self, state: Array) -> Array:
        """Of a state, once it is normalised."""
        return self.basis.modes((state - self.centre) / self.scale)

    def state(self, modes: Array) -> Array:
        """Undoes `modes`."""
        return self.centre + self.scale * self.basis.field(modes)

    def white(self, key: Array) -> Array:
        """The modes of white noise."""
        return self.basis.white(key, len(self.power))

    def angles(self, noise: ArrayLike, signal: ArrayLike) -> tuple[Array, Array, Array]:
        """sin θ, cos θ and the deviation of each mode of `noise`·ε + `signal`·x."""
        data = signal * jnp.sqrt(self.power)
        size = jnp.hypot(noise, data)
        return jnp.divide(noise, size), data / size, size

    def estimates(self, modes: Array, noise: ArrayLike, signal: ArrayLike) -> tuple[Array, Array]:
        """The modes of E[ε] and E[x], given those of `noise`·ε + `signal`·x."""
        sin, cos, size = self.angles(noise, signal)
        w = modes / size
        v = self.velocity(w, sin, cos)
        return sin * w + cos * v, (cos * w - sin * v) * jnp.sqrt(self.power)

    def denoise(self, y: Array, sigma: ArrayLike) -> Array:
        """E[x | x + σε = y], for fields in the units of x."""
        return self.basis.field(self.estimates(self.basis.modes(y), sigma, 1.0)[1])

    def score(self, y: Array, sigma: ArrayLike) -> Array:
        """∇ log p(y) for y = x + σε."""
        return -self.basis.field(self.estimates(self.basis.modes(y), sigma, 1.0)[0]) / sigma


def floored(power: ArrayLike) -> Array:
    """With no mode weaker than `FLOOR` of the strongest."""
    return jnp.maximum(power, FLOOR * jnp.max(power))


def exact(basis: Basis, law: Mixture) -> Prior:
    """The prior of a Gaussian field, or of two that differ in their means."""
    power = floored(law.power)
    if law.offset is None:
        return Prior(lambda w, sin, cos: jnp.zeros_like(w), basis, power)
    m = basis.modes(jnp.asarray(law.offset, float)) / jnp.sqrt(power)
    odds = np.log(law.weight / (1 - law.weight)) / 2

    def velocity(w: Array, sin: Array, cos: Array) -> Array:
        return -sin * m * jnp.tanh(odds + basis.dot(cos * m, w))

    return Prior(velocity, basis, power)


def from_drift(drift: Callable[[Array, Array], Array], basis: Basis, fields: int = 1) -> Prior:
    """From `drift(t, x)` = E[x₁ − z | (1 − t)z + t·x₁ = x] with unit white z.

    The prior then runs under any scalar schedule, with white noise.
    """

    def velocity(w: Array, sin: Array, cos: Array) -> Array:
        sin, cos = sin.mean(), cos.mean()
        t, y = cos / (sin + cos), w / (sin + cos)
        b = basis.modes(drift(t, basis.field(y)))
        return cos * (y - t * b) - sin * (y + (1 - t) * b)

    return Prior(velocity, basis, jnp.ones((fields, *basis.wavenumbers.shape)))


def from_denoiser(denoise: Callable[[Array, Array], Array], basis: Basis, fields: int = 1) -> Prior:
    """From `denoise(y, σ)`, which is called with σ between 10⁻³ and 10³."""

    def drift(t: Array, x: Array) -> Array:
        t = t.clip(1e-3, 1 - 1e-3)
        return (denoise(x / t, (1 - t) / t) - x) / (1 - t)

    return from_drift(drift, basis, fields)


def from_score(score: Callable[[Array, Array], Array], basis: Basis, fields: int = 1) -> Prior:
    """From `score(y, σ)`, by Tweedie's formula."""
    return from_denoiser(lambda y, sigma: y + sigma**2 * score(y, sigma), basis, fields)
