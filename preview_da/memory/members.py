"""Ensemble members from a controller's error modes, at no cost in forecasts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.observations.streams import Observations


class Drawn(NamedTuple):
    """A method's own `state`, and the `seed` of the mixtures of modes that its members keep."""

    state: Any
    seed: Array


def _departures(key: Array, seed: Array, modes: Array, count: int) -> Array:
    if len(modes) == 1:  # It holds only the size of each value's error.
        return modes * jax.random.normal(key, (count, *modes.shape[1:]))
    mixtures = jax.random.normal(jax.random.key(seed), (count, len(modes)))
    mixtures /= jnp.sqrt(jnp.mean(mixtures**2, 1, keepdims=True))
    return jnp.tensordot(mixtures, modes, 1)


def with_members(method: Assimilator, count: int | None) -> Assimilator:
    """`count` draws whose mean is the estimate of `method`, or with None a single one."""

    def init(key: Array, x0: Array) -> Drawn:
        return Drawn(method.init(key, x0), jax.random.randint(key, (), 0, 2**31 - 1))

    def step(key: Array, drawn: Drawn, window: Observations) -> tuple[Drawn, Info]:
        state, info = method.step(key, drawn.state, window)
        departures = _departures(key, drawn.seed, info.diagnostics["modes"], count or 1)
        departures = departures - departures.mean(0) if count else departures[0]
        return Drawn(state, drawn.seed), info._replace(x=info.x + departures)

    return method._replace(init=init, step=step)
