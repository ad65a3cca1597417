"""The invariant measure of the stochastic Allen–Cahn equation on [0, 1], with free ends.

On N + 1 nodes h = 1/N apart, its energy is Σ(Δu)²/2h + factor·h·Σ(1 − ū²)², with ū at midpoints.
"""

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.systems.base import Domain, System, independent


def allen_cahn(size: int = 128, factor: float = 0.5) -> System:
    """Exact draws: Brownian paths at a uniform height, kept with probability exp(−potential)."""
    if not 0 < factor <= 10:
        raise InputError(f"the potential's factor must lie between 0 and 10, not {factor}")
    reach = (1 + (20 / factor) ** 0.5) ** 0.5  # A higher path is kept with probability e⁻²⁰.

    def propose(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, *keys = jax.random.split(carry[0], 4)
        path = jnp.cumsum(jax.random.normal(keys[0], (size + 1,))) / size**0.5
        path += jax.random.uniform(keys[1], minval=-reach, maxval=reach) - path.mean()
        potential = factor * jnp.mean((1 - ((path[1:] + path[:-1]) / 2) ** 2) ** 2)
        return key, path, jax.random.exponential(keys[2]) < potential

    def draw(key: Array) -> Array:
        start = key, jnp.zeros(size + 1), jnp.array(True)
        return jax.lax.while_loop(lambda carry: carry[2], propose, start)[1][:, None]

    return System(
        Domain(("u",), (size + 1,), (0.0,), (1 / size,), (False,), 1.0), independent(draw)
    )
