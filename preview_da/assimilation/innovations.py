"""The controller's first stage: one arrival against a forecast, in a network's units."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.generative.backbone import Backbone
from preview_da.observations.quality import screened, value_scale
from preview_da.observations.streams import Observations

TINY = 1e-12  # Keeps an arrival with no values from dividing by zero.
NO_COVERAGE = 1e-6  # The same, for a sum of squares.
LEAST_SIZE = 0.1  # Forecast errors. Smaller innovations are not magnified further.


class Innovations(NamedTuple):
    """A screened `arrival`, whose operator is linearised at the forecast `x`.

    spread      how far each value moves when the fields move by their deviations
    project     H, and `pull_back` its transpose
    place       values -> the grid, keeping their magnitude
    lift        the same, weighted by their precision
    coverage    ones, lifted
    precision   of a typical value, from 1 if it is exact down to 0
    """

    arrival: Observations
    x: Array
    spread: Array
    project: Callable[[Array], Array]
    pull_back: Callable[[Array], Array]
    place: Callable[[Array], Array]
    lift: Callable[[Array], Array]
    coverage: Array
    precision: Array

    @property
    def density(self) -> Array:
        """Values seen, for each value of the state."""
        return jnp.maximum(self.arrival.mask.sum(), 1) / self.x.size

    def misfit(self, x: Array) -> Array:
        """y − H(x), lifted."""
        return self.lift(self.arrival.innovation(x))

    def size(self, lifted: Array) -> Array:
        """The RMS of a lifted misfit where there are observations."""
        cells = jnp.sum(self.coverage**2) + NO_COVERAGE
        return jnp.sqrt(jnp.sum(lifted**2) / cells + LEAST_SIZE**2)


def innovations(
    backbone: Backbone, arrival: Observations, x: Array, hold: Callable[[Array], Array]
) -> Innovations:
    """`hold` decides whether a gradient follows the point of the linearisation."""
    scales = backbone.scales
    spread = value_scale(arrival.measure, scales.centre, scales.state, x.shape)
    arrival = screened(arrival, x, spread)
    project = jax.linearize(arrival.measure, hold(x))[1]
    transposed = jax.linear_transpose(project, x)

    def pull_back(values: Array) -> Array:
        return transposed(values)[0]

    # A value more precise than the forecast is as good as an exact one.
    forecast_error = backbone.relative_error * spread
    weights = arrival.precision(floor=forecast_error) * forecast_error**2
    precision = jnp.maximum(weights.sum(), TINY) / jnp.maximum(arrival.mask.sum(), 1)
    peak = jnp.maximum(jnp.abs(pull_back(arrival.mask.astype(x.dtype))).max(), TINY)

    def place(values: Array) -> Array:
        return pull_back(values) / peak

    def lift(values: Array) -> Array:
        return place(weights / precision * values)

    coverage = lift(jnp.ones(arrival.mask.shape))
    return Innovations(arrival, x, spread, project, pull_back, place, lift, coverage, precision)
