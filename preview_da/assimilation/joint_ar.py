"""Joint AR (Shysheya et al. 2024): the window model, sampled one new frame at a time.

Each window starts from noise, and is guided by the new frame's observations and by the frames
that it shares with the last window, as if those were fully observed. It then overwrites them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.assimilation.sda import misfit
from preview_da.generative.guidance import Guidance, guided_sample
from preview_da.generative.window import WindowPrior
from preview_da.observations.streams import Observations


class Overlap(NamedTuple):
    """The frames that the next window shares. Before the first, only the oldest is known."""

    states: Array
    started: Array


def joint_ar(prior: WindowPrior, guidance: Guidance) -> Assimilator:
    """Guided diffusion of one window at a time, each conditioned on the one before."""
    shared = jnp.arange(prior.frames - 1)

    def step(key: Array, overlap: Overlap, window: Observations) -> tuple[Overlap, Info]:
        known = overlap.started | (shared == 0)
        fresh = window.only(~overlap.started | (shared == shared[-1]))

        def cost(z: Array, variance: Array) -> Array:
            squares = ((z[:-1] - overlap.states) ** 2).reshape(len(shared), -1).sum(1)
            return jnp.sum(known * squares) / (2 * variance) + misfit(prior, z[1:], fresh, variance)

        shape = (prior.frames, *overlap.states.shape[1:])
        z = guided_sample(key, prior.predict_v, cost, shape, guidance)
        return Overlap(z[1:], jnp.array(True)), Info(prior.centre + prior.scale * z[1], {})

    def init(key: Array, x0: Array) -> Overlap:
        return Overlap(
            jnp.stack([(x0 - prior.centre) / prior.scale] * len(shared)), jnp.array(False)
        )

    return Assimilator(init, step, lookahead=prior.frames - 2)
