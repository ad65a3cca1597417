"""Test-time optimisation: the controlled sampler with free controls in place of a network.

Whenever an arrival enters the window, Adam minimises, over each frame's and substep's control,

    Σ Φ(xₖ; yₖ) / scale² + penalty · Σ mean(u²) / 2
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, shift_in
from preview_da.generative.sampler import Sampler, controlled, draw
from preview_da.observations.streams import Observations
from preview_da.parallel import branch


class Steering(NamedTuple):
    """The window's noise is drawn ahead, so that its controls are optimised for it."""

    x: Array
    keys: Array
    controls: Array
    started: Array


def optimised_control(
    sampler: Sampler,
    lookahead: int,
    scale: float | Array = 1.0,
    penalty: float = 0.01,
    learning_rate: float = 0.01,
    iterations: int = 50,
) -> Assimilator:
    """`scale` is the size of a typical innovation."""
    free = controlled(sampler, lambda z, level, context, controls, u_prev: controls[level.substep])
    optimiser = optax.adam(learning_rate)

    def advance(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        x, energy = draw(jax.random.wrap_key_data(inputs[0]), free, free.prepare((x, inputs[1])))
        return x, (x, energy)

    def optimise(plan: Steering, window: Observations) -> Array:
        def cost(controls: Array) -> Array:
            x, energy = jax.lax.scan(advance, plan.x, (plan.keys, controls))[1]
            return window.costs(x).sum() / scale**2 + penalty * energy.sum() / controls[0, 0].size

        def descend(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            updates, moments = optimiser.update(jax.grad(cost)(carry[0]), carry[1])
            return carry[0] + updates, moments

        start = plan.controls, optimiser.init(plan.controls)
        return jax.lax.fori_loop(0, iterations, descend, start)[0]

    def step(key: Array, plan: Steering, window: Observations) -> tuple[Steering, Info]:
        fresh = jnp.where(plan.started, window.arrived[-1], window.arrived.any())
        controls = branch(fresh, partial(optimise, plan, window), lambda: plan.controls)
        x, _ = advance(plan.x, (plan.keys[0], controls[0]))
        controls = shift_in(controls, jnp.zeros_like(controls[0]))
        return Steering(
            x, shift_in(plan.keys, jax.random.key_data(key)), controls, jnp.array(True)
        ), Info(x, {})

    def init(key: Array, x0: Array) -> Steering:
        keys = jax.random.key_data(jax.random.split(key, lookahead + 1))
        latent = jax.eval_shape(lambda: sampler.init(key, sampler.prepare(x0)))
        controls = jnp.zeros((lookahead + 1, len(sampler.levels.substep), *latent.shape))
        return Steering(x0, keys, controls, jnp.array(False))

    return Assimilator(init, step, lookahead)
