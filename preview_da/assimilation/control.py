"""Assimilation in one forward pass: a control steers a frozen sampler toward its preview."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.generative.sampler import Control, Sampler, controlled, draw
from preview_da.observations.streams import Observations


class Policy(NamedTuple):
    """`survey(context, window, position) -> preview` once a frame, then `control` each substep.

    `position` counts the frames made since the last arrival. `visible` hides the arrivals past
    that lead, for a look-ahead that is traced.
    """

    survey: Callable[[Any, Observations, Array], Any]
    control: Control
    gamma: float
    lookahead: int
    visible: Array | None = None


class ControlState(NamedTuple):
    x: Array
    position: Array


def preview_control(sampler: Sampler, policy: Policy) -> Assimilator:
    """Algorithm 2 of the paper. With no arrival in view, a step is exactly `sampler`'s own.

    Its diagnostics are the control `energy`, and the `prior` draw under the same noise, which
    `jit` drops when nothing uses it.
    """

    def step(key: Array, state: ControlState, window: Observations) -> tuple[ControlState, Info]:
        if policy.visible is not None:
            window = window.only(jnp.arange(window.frames) <= policy.visible)

        def control(*inputs: Any) -> Array:
            return jnp.where(window.arrived.any(), policy.control(*inputs), 0)

        context = sampler.prepare(state.x)
        preview = policy.survey(context, window, state.position)
        x, energy = draw(key, controlled(sampler, control, policy.gamma), (context, preview))
        info = Info(x, {"energy": energy.sum(), "prior": draw(key, sampler, context)[0]})
        return ControlState(x, jnp.where(window.arrived[0], 0, state.position + 1)), info

    return Assimilator(lambda key, x0: ControlState(x0, jnp.array(0)), step, policy.lookahead)
