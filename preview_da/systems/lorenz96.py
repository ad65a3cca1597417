"""Lorenz-96: dxᵢ/dt = (xᵢ₊₁ − xᵢ₋₂)·xᵢ₋₁ − xᵢ + F, on a ring."""

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.integrators import rk4
from preview_da.systems.base import Domain, Simulator, System

STEP = 0.05


def lorenz96(size: int = 40, forcing: float = 8.0, substeps: int = 1, spin_up: int = 400) -> System:
    """A frame is `substeps` RK4 steps of 0.05."""

    def tendency(x: Array) -> Array:
        return (jnp.roll(x, -1, 0) - jnp.roll(x, 2, 0)) * jnp.roll(x, 1, 0) - x + forcing

    simulator = Simulator(
        initial=lambda key: jax.random.normal(key, (size, 1)),
        transition=lambda key, x: rk4(tendency, x, STEP * substeps, substeps),
        spin_up=spin_up,
    )
    domain = Domain(("u",), (size,), (0.0,), (1.0,), (True,), STEP * substeps)
    return System(domain, simulator, shifts=(1,))
