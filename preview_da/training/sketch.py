"""Fitting a sketch of the forecaster to the differences between nearby forecasts.

The differences are bred: each is the forecast of an earlier one, as a controller's modes are.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.backbone import Forecasting
from preview_da.memory.sketch import sketch_of
from preview_da.settings.training import Schedule
from preview_da.training.fit import fit
from preview_da.training.windows import Trajectories, windows

SCHEDULE = Schedule(1500, 1, 0.006)
LINES, GENERATIONS = 16, 7  # Differences that take turns, and the frames that each lives.
CANDIDATES = 4  # Of which the most extreme begins a line: long steps are least stable there.
SIZE = 0.03  # Of a difference, in deviations.


def _loss(
    core: Any, forecaster: Forecasting, key: Array, example: Any, bred: Array, steps: int
) -> tuple[Array, Array]:
    """The sketch's relative error. `bred` is a state and its difference."""
    backbone, (states, is_new) = forecaster.backbone(), example
    x, difference = jnp.where(is_new, states.at[1].add(-backbone.scales.centre), bred)
    difference *= SIZE / jnp.sqrt(jnp.mean((difference / backbone.scales.state) ** 2))
    pair = jnp.stack([x, x + difference])
    forecasts, sketches = map(jax.vmap, (backbone.mean, sketch_of(core, backbone, steps).one))
    following, sketched = forecasts(pair), sketches(pair)
    grown = following[1] - following[0]
    error = jnp.mean((sketched[1] - sketched[0] - grown) ** 2) / jnp.mean(grown**2)
    return jnp.sqrt(error), jnp.stack([following[0], grown])


def train_sketch(
    key: Array, forecaster: Forecasting, core: Any, steps: int, data: Trajectories, most: int
) -> Any:
    """The weights for `sketch_of`, from the spectral `core`'s, after at `most` so many updates."""
    candidates = windows(0, data, 1, CANDIDATES, forecaster.system.shifts)
    scales = jax.device_get(forecaster.scales)

    def batches(step: int, rows: Any = (0,)) -> tuple[np.ndarray, np.ndarray]:
        is_new = step < LINES or step % GENERATIONS == 0
        states = candidates(step)[:, 0]
        peaks = np.square(scales.normalise(states)).sum(-1).reshape(CANDIDATES, -1).max(1)
        pair = states[[peaks.argmax(), peaks.argmin()]]
        return np.stack([pair] * len(rows)), np.full(len(rows), is_new)

    schedule = SCHEDULE.changed({"steps": min(SCHEDULE.steps, most)})
    carry = jnp.zeros((LINES, 1, 2, *forecaster.system.domain.state_shape))
    return fit(key, partial(_loss, steps=steps), core, batches, schedule, forecaster, carry)
