"""Time integration of dx/dt = rate·x + f(x), and of dx/dt = f(t, x)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def rk4(
    f: Callable[[Array], Array],
    x: Array,
    duration: float,
    steps: int | Array,
    rate: ArrayLike = 0.0,
) -> Array:
    """Fourth-order Runge–Kutta, with the diagonal linear term integrated exactly (Lawson 1967).

    If `steps` is traced, the result has no reverse-mode gradient.
    """
    h = duration / steps
    half = jnp.exp(jnp.asarray(rate) * h / 2)

    def step(_: Array, x: Array) -> Array:
        middle, k1 = half * x, half * f(x)
        k2 = f(middle + h / 2 * k1)
        k3 = f(middle + h / 2 * k2)
        k4 = f(half * (middle + h * k3))
        return half * (middle + h / 6 * (k1 + 2 * (k2 + k3))) + h / 6 * k4

    return jax.lax.fori_loop(0, steps, step, x)


def rk4_step(f: Callable[[Array, Array], Array], x: Array, start: Array, end: Array) -> Array:
    """One classical step, as a loop so that a large `f(t, x)` compiles once."""

    def stage(carry: tuple[Array, Array], table: Array) -> tuple[tuple[Array, Array], None]:
        (total, previous), (node, weight) = carry, table
        change = (end - start) * f((1 - node) * start + node * end, x + node * previous)
        return (total + weight * change, change), None

    table = jnp.array([(0, 1 / 6), (1 / 2, 1 / 3), (1 / 2, 1 / 3), (1, 1 / 6)])
    return jax.lax.scan(stage, (x, jnp.zeros_like(x)), table)[0][0]


def etdrk4(
    f: Callable[[Array], Array], x: Array, duration: float, steps: int, rate: np.ndarray
) -> Array:
    """Exponential time differencing (Cox and Matthews 2002), for a real rate too stiff for `rk4`.

    Its weights cancel badly near zero, so they are averaged over a circle around each rate.
    """
    h = duration / steps
    z = h * rate[..., None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)
    phi1 = np.expm1(z) / z
    phi2 = (phi1 - 1) / z
    phi3 = (phi2 - 0.5) / z
    weights = np.expm1(z / 2) / z, phi1 - 3 * phi2 + 4 * phi3, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2
    q, first, middle, last = (h * weight.mean(-1).real for weight in weights)
    half = np.exp(h * rate / 2)

    def step(x: Array, _: None) -> tuple[Array, None]:
        k1 = f(x)
        a = half * x + q * k1
        k2 = f(a)
        k3 = f(half * x + q * k2)
        k4 = f(half * a + q * (2 * k3 - k1))
        return half**2 * x + first * k1 + middle * (k2 + k3) + last * k4, None

    return jax.lax.scan(step, x, length=steps)[0]
