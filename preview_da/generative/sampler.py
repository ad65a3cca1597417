"""Samplers, and how a control steers one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.transitions import Transition

MAX_LOG_SNR = 10.0


class Level(NamedTuple):
    """One substep: its index, the times at its two ends, and the log SNR at its start.

    An SDE also gives the step's `length`, by which a control is scaled.
    """

    substep: Array
    start: Array
    end: Array
    log_snr: Array
    length: Array | None = None


def single_level() -> Level:
    """The one substep of a sampler that has no noise left to take out."""
    return Level(jnp.arange(1), jnp.zeros(1), jnp.zeros(1), jnp.full(1, MAX_LOG_SNR))


class Sampler(NamedTuple):
    """Draws the next state by a scan over `levels`, whose leaves have one entry a substep.

    prepare(x) -> context, once a frame
    init(key, context) -> carry
    step(key, carry, level, context) -> (carry, aux)
    finish(carry, context) -> x_next
    """

    prepare: Callable[[Any], Any]
    init: Callable[[Array, Any], Any]
    levels: Level
    step: Callable[[Array, Any, Level, Any], tuple[Any, Any]]
    finish: Callable[[Any, Any], Array]


Control = Callable[[Array, Level, Any, Any, Array], Array]
"""`(z, level, context, preview, u_prev) -> u`"""


def draw(key: Array, sampler: Sampler, context: Any) -> tuple[Array, Any]:
    """The next state for a prepared context, and each substep's `aux`."""
    keys = jax.random.split(key, len(sampler.levels.substep) + 1)
    step = jax.checkpoint(sampler.step, prevent_cse=False)
    carry, aux = jax.lax.scan(
        lambda carry, inputs: step(inputs[0], carry, inputs[1], context),
        sampler.init(keys[0], context),
        (keys[1:], sampler.levels),
    )
    return sampler.finish(carry, context), aux


def as_transition(sampler: Sampler) -> Transition:
    """One draw of `sampler` for each frame."""
    return lambda key, x: draw(key, sampler, sampler.prepare(x))[0]


def controlled(sampler: Sampler, control: Control, gamma: float = 1.0) -> Sampler:
    """`sampler`, with each substep's latent z replaced by z + γu.

    It prepares `(x, preview)`, its context is `(context, preview)`, and its `aux` is the control
    energy ½‖γu‖². In an SDE both scale with the step's length. Zero control gives `sampler`'s own
    draw under the same key.
    """

    def prepare(inputs: tuple[Array, Any]) -> tuple[Any, Any]:
        return sampler.prepare(inputs[0]), inputs[1]

    def init(key: Array, context: tuple[Any, Any]) -> tuple[Array, Array]:
        z = sampler.init(key, context[0])
        return z, jnp.zeros_like(z)

    def step(
        key: Array, carry: tuple[Array, Array], level: Level, context: tuple[Any, Any]
    ) -> tuple[tuple[Array, Array], Array]:
        z, u_prev = carry
        u = control(z, level, context[0], context[1], u_prev)
        length = 1.0 if level.length is None else level.length
        z, _ = sampler.step(key, z + gamma * length * u, level, context[0])
        return (z, u), length * jnp.sum((gamma * u) ** 2) / 2

    def finish(carry: tuple[Array, Array], context: tuple[Any, Any]) -> Array:
        return sampler.finish(carry[0], context[0])

    return Sampler(prepare, init, sampler.levels, step, finish)
