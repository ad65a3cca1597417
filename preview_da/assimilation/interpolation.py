"""The observations alone, with no forecast: kriging in space, and straight lines in time."""

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.assimilation.operational import cold_start
from preview_da.assimilation.stationary import Climate
from preview_da.observations.preview import nearest
from preview_da.observations.streams import Observations
from preview_da.parallel import branch


def interpolation(climate: Climate, lookahead: int = 8) -> Assimilator:
    """Each frame moves its share of the way to the next arrival in view, or else stays."""

    def step(key: Array, x: Array, window: Observations) -> tuple[Array, Info]:
        arrivals, leads, active = nearest(window)
        target = branch(active[0], lambda: cold_start(climate, x.shape, arrivals[0]), lambda: x)
        x += (target - x) / (leads[0] + 1)
        return x, Info(x, {})

    return Assimilator(lambda key, x0: jnp.asarray(x0), step, lookahead)
