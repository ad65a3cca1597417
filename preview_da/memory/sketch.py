"""A cheap stand-in for the mean forecast, which moves the modes of its error.

The spectral core on a coarser grid and in fewer steps follows the differences between nearby states
to about a tenth, at a tenth of the cost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.generative.backbone import Backbone
from preview_da.generative.mean import Step, spectral_step
from preview_da.networks.spectral import BOUND, QuadraticDynamics

GRID = 0.75  # Of the cells along each axis. With half, vortices are not resolved.
# Quadratic dynamics are as fast as the state is large. The design's steps are stable up to this
# length of a cell's vector of fields, in deviations, and a larger peak takes more in proportion.
USUAL_PEAK = 4.5


class Sketch(NamedTuple):
    """`one` state's forecast, with a gradient, and those of `many[state]`, without."""

    one: Step
    many: Callable[[Array], Array]


def whole(backbone: Backbone) -> Sketch:
    """The mean forecast as its own sketch."""
    return Sketch(backbone.mean, jax.vmap(backbone.mean))


def sketch_of(core: Any, backbone: Backbone, steps: int) -> Sketch:
    """From the spectral `core`'s weights. An ordinary state takes so many `steps`."""
    system, scales, grid = backbone.system, backbone.scales, backbone.system.domain.shape
    latent = tuple(round(size * GRID) for size in grid)
    dynamics = QuadraticDynamics(len(system.domain.fields), grid, latent)
    step = spectral_step(dynamics, core, system, scales)

    def many(states: Array) -> Array:
        peak = jnp.sqrt(jnp.sum(scales.normalise(states) ** 2, -1).max())
        needed = jnp.ceil(steps * peak.clip(USUAL_PEAK, BOUND) / USUAL_PEAK).astype(int)
        return jax.vmap(step, (0, None))(states, needed)

    return Sketch(lambda x: step(x, round(steps * BOUND / USUAL_PEAK)), many)
