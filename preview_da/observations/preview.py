"""The preview: the arrivals in a window, and the means to bring them to the present frame."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.observations.streams import Observations, Stream
from preview_da.parallel import branch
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


def drifted(system: System, x: Array, following: Array, positions: Array) -> Array:
    """Where the flow carries `positions` in the frame from `x` to `following`."""
    if system.velocity is None:
        return positions
    ends = jnp.concatenate([system.velocity(x), system.velocity(following)], -1)

    def velocity(time: Array, positions: Array) -> Array:
        start, end = jnp.split(system.domain.geometry.read(ends, positions), 2, -1)
        return (1 - time) * start + time * end

    def midpoint_rule(i: Array, positions: Array) -> Array:
        halfway = positions + velocity(i / 2, positions) / 4
        return positions + velocity(i / 2 + 0.25, halfway) / 2

    return jax.lax.fori_loop(0, 2, midpoint_rule, positions)


def look_ahead(
    system: System,
    mean: Callable[[Array], Array],
    x: Array,
    leads: Array,
    furthest: int,
    hold: Callable[[Any], Any],
) -> tuple[Array, Array]:
    """For each of `leads`: the free forecast from `x`, and where each cell has drifted.

    No lead exceeds `furthest`. A lead of zero gives `x` itself, and `hold` decides whether a
    gradient flows through the others.
    """
    geometry = system.domain.geometry

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, positions = carry
        following = mean(x)
        return following, drifted(system, x, following, positions)

    def frame(carry: tuple[Array, Array], lead: Array) -> tuple:
        carry = branch(lead <= leads.max(), partial(advance, carry), lambda: carry)
        return carry, carry

    ahead: Any = jax.lax.scan(
        frame, (hold(x), geometry.cells.astype(x.dtype)), 1 + jnp.arange(furthest)
    )[1]
    states, positions = (
        jnp.concatenate([now[None], later])[leads]
        for now, later in zip((x, geometry.cells), hold(ahead), strict=True)
    )
    return states, positions
