"""Transitions, `(key, x) -> x_next`, and the one rollout that serves them all."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

Transition = Callable[[Array, Array], Array]


def frame_keys(key: Array, frames: int, start: int | Array = 0) -> Array:
    """The keys that generate frames `start + 1` to `start + frames`.

    A key depends on the absolute frame index alone, so a run can be cut anywhere.
    """
    return jax.vmap(jax.random.fold_in, (None, 0))(key, start + 1 + jnp.arange(frames))


def rollout(
    key: Array,
    transition: Transition,
    x: Array,
    frames: int,
    start: int | Array = 0,
    keep: Callable[[Array], Array] = lambda x: x,
) -> Array:
    """`keep` of the `frames` states that follow `x`, which is frame `start`, stacked on axis 0."""

    def advance(x: Array, key: Array) -> tuple[Array, Array]:
        x = transition(key, x)
        return x, keep(x)

    return jax.lax.scan(advance, x, frame_keys(key, frames, start))[1]


def block_repeat(x: Array, factor: int) -> Array:
    """Fills a block of `factor` cells along every axis with each value of `x[*grid, field]`."""
    for axis in range(x.ndim - 1):
        x = x.repeat(factor, axis)
    return x


def block_mean(x: Array, factor: int) -> Array:
    """Means over blocks of `factor` cells along every axis of `x[*grid, field]`."""
    *grid, fields = x.shape
    if any(size % factor for size in grid):
        raise ValueError(f"a grid of {tuple(grid)} does not divide into blocks of {factor}")
    blocks = x.reshape(*(n for size in grid for n in (size // factor, factor)), fields)
    return blocks.mean(tuple(range(1, 2 * len(grid), 2)))
