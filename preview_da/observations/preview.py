"""The preview: the arrivals in a window, and the means to bring them to the present frame."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.observations.operators import adjoint
from preview_da.observations.streams import Observations, Stream
from preview_da.systems.base import System


class Preview(NamedTuple):
    """Arrivals, nearest first, `leads` frames after the frame being made.

    Slots past the last arrival in view are not `active`, and their masks are all false.
    """

    arrivals: Observations
    leads: Array
    active: Array


def nearest(window: Observations, count: int = 1) -> Preview:
    """The first `count` arrivals in `window`, whose first row is the frame being made."""
    leads = jnp.argsort(~window.arrived, stable=True)[:count]
    return Preview(window[leads], leads, window.arrived[leads])


def furthest_lead(observations: Observations | Stream, reach: int, count: int = 1) -> int:
    """The largest lead that `nearest` ever selects from windows of `reach + 1` frames."""
    arrivals = np.flatnonzero(observations.arrived)
    previous = np.concatenate([np.full(count, -1), arrivals])[: len(arrivals)]
    return int(min(reach, np.max(arrivals - previous - 1, initial=0)))


def lifting(arrival: Observations, weights: Array, x: Array) -> Callable[[Array], Array]:
    """Spreads weighted values over the grid by the operator's adjoint, keeping their magnitude."""
    pull_back = adjoint(arrival.measure, x)
    peak = jnp.abs(pull_back(arrival.mask.astype(x.dtype))).max()
    peak = jax.lax.stop_gradient(jnp.maximum(peak, 1e-12))
    return lambda values: pull_back(weights * values) / peak


def look_ahead(
    system: System, mean: Callable[[Array], Array], x: Array, leads: Array
) -> tuple[Array, Array]:
    """For each of the rising `leads`: the free forecast from `x`, and where each cell has drifted.

    A lead of zero gives `x` itself. No gradient flows through the others, because the number of
    steps is known only at run time.
    """
    geometry = system.domain.geometry

    def advance(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, positions = carry
        following = mean(x)
        if system.velocity is None:
            return following, positions
        ends = jnp.concatenate([system.velocity(x), system.velocity(following)], -1)

        def velocity(time: Array, positions: Array) -> Array:
            start, end = jnp.split(geometry.read(ends, positions), 2, -1)
            return (1 - time) * start + time * end

        def midpoint_rule(i: Array, positions: Array) -> Array:
            halfway = positions + velocity(i / 2, positions) / 4
            return positions + velocity(i / 2 + 0.25, halfway) / 2

        return following, jax.lax.fori_loop(0, 2, midpoint_rule, positions)

    def leg(carry: tuple[Array, Array], span: Array) -> tuple:
        carry = jax.lax.fori_loop(span[0], span[1], advance, carry)
        return carry, carry

    start = jax.lax.stop_gradient(x), geometry.cells
    spans = jnp.stack([jnp.pad(leads[:-1], (1, 0)), leads], 1)
    ends: tuple[Array, Array] = jax.lax.scan(leg, start, spans)[1]
    states, positions = jax.lax.stop_gradient(ends)
    return jnp.where(jnp.expand_dims(leads, range(1, x.ndim + 1)) == 0, x, states), positions
