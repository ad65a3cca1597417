"""Van Leer advection of a staggered, periodic velocity by itself."""

import jax
import jax.numpy as jnp
from jax import Array

HALO = 2


def convection(velocity: tuple[Array, Array], spacing: float, dt: float) -> list[Array]:
    """−∇·(u ⊗ u), with Lax–Wendroff fluxes under van Leer's limiter.

    It is jax-cfd's default scheme, without the branches and rolls that stop XLA vectorising it.
    """
    size = len(velocity[0])
    padded = jax.lax.optimization_barrier([jnp.pad(u, HALO, "wrap") for u in velocity])

    def flux(carried: int, axis: int) -> Array:
        """Through the `size + 1` faces along `axis` of the cells of component `carried`."""

        def at(component: int, along: int, shifted_axis: int = axis) -> Array:
            start, shape = [HALO, HALO], [size, size]
            start[axis], shape[axis] = HALO - 1, size + 1
            start[shifted_axis] += along
            return padded[component][start[0] :, start[1] :][: shape[0], : shape[1]]

        def slope(a: Array, b: Array) -> Array:
            return (a * abs(b) + abs(a) * b) / (abs(a) + abs(b) + 1e-30)

        speed = (at(axis, 0) + at(axis, 1, carried)) / 2
        before, left, right, after = (at(carried, along) for along in (-1, 0, 1, 2))
        lag = (1 - abs(speed) * (dt / spacing)) / 2
        forward = jnp.maximum(speed, 0) * (left + lag * slope(left - before, right - left))
        return forward + jnp.minimum(speed, 0) * (right - lag * slope(right - left, after - right))

    fluxes = jax.lax.optimization_barrier([[flux(i, axis) for axis in (0, 1)] for i in (0, 1)])
    return [-(jnp.diff(x, axis=0) + jnp.diff(y, axis=1)) / spacing for x, y in fluxes]
