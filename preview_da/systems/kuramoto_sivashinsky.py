"""Kuramoto–Sivashinsky: ∂u/∂t = −u·∂u/∂x − ∂²u/∂x² − ∂⁴u/∂x⁴, periodic on [0, length)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.integrators import etdrk4
from preview_da.systems.base import Domain, Simulator, System

MAX_STEP = 0.5


def kuramoto_sivashinsky(
    size: int = 128, length: float = 32 * np.pi, interval: float = 1.0, spin_up: int = 200
) -> System:
    """Pseudo-spectral, in equal ETDRK4 steps of at most 0.5."""
    k = 2 * np.pi / length * np.arange(size // 2 + 1)
    advection = -0.5j * k * (np.arange(len(k)) < size / 2)

    def tendency(modes: Array) -> Array:
        return jnp.multiply(advection, jnp.fft.rfft(jnp.fft.irfft(modes, size) ** 2))

    def transition(key: Array, x: Array) -> Array:
        steps = int(np.ceil(interval / MAX_STEP))
        modes = etdrk4(tendency, jnp.fft.rfft(x[:, 0]), interval, steps, k**2 - k**4)
        return jnp.fft.irfft(modes, size)[:, None]

    def initial(key: Array) -> Array:
        x = 0.1 * jax.random.normal(key, (size, 1))
        return x - x.mean()

    domain = Domain(("u",), (size,), (0.0,), (length / size,), (True,), interval)
    return System(domain, Simulator(initial, transition, spin_up), fixed_mean=True, shifts=(1,))
