"""How hard a flow is to integrate, and the schedule that makes it easiest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.interpolants import drift
from preview_da.generative.prior import Prior
from preview_da.generative.schedules import Schedule, constant_speed


class Energies(NamedTuple):
    """E‖∇b‖₂² and E‖b‖² at each time. Their integrals are the Lipschitz and kinetic energies."""

    lipschitz: Array
    kinetic: Array


def energies(
    key: Array,
    prior: Prior,
    noise: Array,
    schedule: Schedule,
    states: Array,
    times: Array,
    iterations: int = 20,
) -> Energies:
    """Means over the interpolants of `states[n, *grid, field]`.

    Power iteration finds the Jacobian's largest eigenvalue, its norm in the noise's metric.
    """
    b = drift(prior, noise, schedule)

    def at(t: Array, key: Array, state: Array) -> Energies:
        (alpha, beta), (key_noise, key_probe) = schedule(t), jax.random.split(key)
        modes = alpha * jnp.sqrt(noise) * prior.white(key_noise) + beta * prior.modes(state)
        value, pull_back = jax.vjp(lambda x: b(t, x), prior.basis.field(modes))

        def amplify(_: Array, probe: Array) -> Array:
            return pull_back(probe / (jnp.linalg.norm(probe) + 1e-15))[0]

        probe = jax.lax.fori_loop(0, iterations, amplify, jax.random.normal(key_probe, state.shape))
        return Energies(jnp.sum(probe**2), jnp.sum(value**2))

    keys = jax.random.split(key, len(states))
    each = jax.lax.map(lambda t: jax.vmap(at, (None, 0, 0))(t, keys, states), times)
    return jax.tree.map(lambda values: values.mean(1), each)


def minimise_lipschitz(
    key: Array, prior: Prior, noise: Array, states: Array, stiffness: float = 1.0, points: int = 64
) -> Schedule:
    """The schedule with α² + β² = 1 whose measured Lipschitz energy is least.

    The Jacobian is measured at `points` noise levels, down to below the finest mode's, 1/√M.
    """
    ratios = np.geomspace(300, 0.03 / np.sqrt(stiffness), points)
    angles = jnp.asarray(np.concatenate([[np.pi / 2], np.arctan(ratios), [0]]))
    measured = energies(key, prior, noise, lambda t: (jnp.sin(t), jnp.cos(t)), states, angles[1:-1])
    return constant_speed(angles, jnp.pad(jnp.sqrt(measured.lipschitz), 1, "edge"))
