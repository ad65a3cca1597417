"""Assimilation in one forward pass: a control steers a frozen sampler toward its preview."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.generative.sampler import Control, Sampler, controlled, draw
from preview_da.observations.streams import Observations


class Memory(NamedTuple):
    """How a policy carries a pytree from frame to frame.

    init(x0) -> memory
    update(memory, preview, window, made) -> (memory, info), once the step has `made` its `Info`
    """

    init: Callable[[Array], Any]
    update: Callable[[Any, Any, Observations, Info], tuple[Any, Info]]


SINCE_ARRIVAL = Memory(
    lambda x0: jnp.zeros((), "int32"),
    lambda frames, preview, window, made: (jnp.where(window.arrived[0], 0, frames + 1), made),
)
"""The simplest memory: how many frames have been made since the last arrival."""


class Policy(NamedTuple):
    """`survey(context, window, memory) -> preview` once a frame, then `control` each substep.

    `visible` hides the arrivals past that lead, for a look-ahead that is traced. A policy with a
    `lag` keeps its preview in its memory: it is shown each arrival once, makes the frame that many
    frames before it, and always acts. `steered` makes the sampler that it acts on, from the
    forecaster's.
    """

    survey: Callable[[Any, Observations, Any], Any]
    control: Control
    gamma: float
    lookahead: int
    visible: Array | None = None
    memory: Memory = SINCE_ARRIVAL
    lag: int | None = None
    steered: Callable[[Sampler], Sampler] = lambda sampler: sampler


class ControlState(NamedTuple):
    """The last frame made, and the policy's memory."""

    x: Array
    memory: Any


def preview_control(sampler: Sampler, policy: Policy) -> Assimilator:
    """Algorithm 2 of the paper. With no arrival in view, a step is exactly `sampler`'s own.

    Its diagnostics are the control `energy`, and the `prior` draw under the same noise, which
    `jit` drops when nothing uses it.
    """

    steered = policy.steered(sampler)

    def init(key: Array, x0: Array) -> ControlState:
        return ControlState(x0, policy.memory.init(x0))

    def step(key: Array, state: ControlState, window: Observations) -> tuple[ControlState, Info]:
        if policy.visible is not None:
            window = window.only(jnp.arange(window.frames) <= policy.visible)

        def control(*inputs: Any) -> Array:
            return jnp.where(
                window.arrived.any() | (policy.lag is not None), policy.control(*inputs), 0
            )

        context = steered.prepare(state.x)
        preview = policy.survey(context, window, state.memory)
        x, energy = draw(key, controlled(steered, control, policy.gamma), (context, preview))
        made = Info(x, {"energy": energy.sum(), "prior": draw(key, sampler, context)[0]})
        memory, info = policy.memory.update(state.memory, preview, window, made)
        return ControlState(info.x, memory), info

    return Assimilator(init, step, policy.lookahead, policy.lag or 0)
