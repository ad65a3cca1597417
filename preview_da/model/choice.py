"""Fitting the empirical forecaster to a record, and choosing between it and the learned one."""

import logging
from functools import partial

import jax
import numpy as np
from jax import Array

from preview_da.empirical.forecaster import Empirical
from preview_da.empirical.training import Stretch, train_empirical
from preview_da.errors import InputError
from preview_da.generative.backbone import Forecasting
from preview_da.model.stages import Stages

log = logging.getLogger("preview_da")
TRIALS = 256  # Forecasts of the validation data behind the choice.
# A system whose one-frame error is above this share of its anomalies is as good as random. What
# counts then is the covariance of the errors, and the learned forecaster is not tried.
UNPREDICTABLE = 0.25
CLEARLY = 0.7  # Of the empirical forecaster's error. That one also knows its own, so it wins a tie.


def fit(stages: Stages, *splits: str) -> Empirical:
    """To those splits of the record, or to all of it."""
    spans = stages.source.spans(*splits)
    if stages.system.domain.forcings and len(spans) > 1:
        raise InputError("a record with forcings must be one trajectory, with no gap")
    record = [Stretch(x.states, int(stages.numbers(x.start)), x.forcings) for x in spans]
    log.info("fitting the empirical forecaster to %d frames", sum(len(x.states) for x in record))
    section, has_maps = stages.settings.forecaster, "static" in stages.identity["system"]
    maps = stages.system.static if has_maps else None
    return train_empirical(
        jax.random.key(section.seed), stages.system, record, section.empirical, maps
    )


@partial(jax.jit, static_argnums=3)
def mean_forecasts(forecaster: Forecasting, histories: Array, numbers: Array, frames: int) -> Array:
    """`[start, frame]` after `histories[start, 2]`, whose older frames have those `numbers`."""
    backbone = forecaster.backbone()

    def advance(state: Array, _: None) -> tuple[Array, Array]:
        state = backbone.deterministic(jax.random.key(0), state)
        return state, backbone.decode(state)

    def run(start: tuple[Array, Array]) -> Array:
        (older, newer), number = start
        state = backbone.coding.extend(backbone.coding.encode(older, number), newer)
        return jax.lax.scan(advance, state, length=frames)[1]

    return jax.lax.map(run, (histories, numbers))


def stretches(stages: Stages, split: str, frames: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` evenly spread windows `[start, frames]`, and their first frames' numbers."""
    data, origins = stages.trajectories(split), stages.numbers(stages.source.starts(split))
    starts = [(i, start) for i, x in enumerate(data) for start in range(len(x) - frames + 1)]
    starts = starts[:: -(-len(starts) // most)]
    windows = np.stack([data[i][start : start + frames] for i, start in starts])
    return windows, np.array([origins[i] + start for i, start in starts], "int32")


def _error(stages: Stages, forecaster: Forecasting, unit: Array) -> float:
    windows, numbers = stretches(stages, "validation", 3, TRIALS)
    errors = mean_forecasts(forecaster, windows[:, :2], numbers, 1)[:, 0] - windows[:, 2]
    return float(np.sqrt(np.mean(np.square(stages.system.masked(np.asarray(errors / unit))))))


def is_predictable(stages: Stages, model: Empirical) -> bool:
    """Whether the learned forecaster, which suits nearly deterministic systems, is worth a try."""
    if stages.system.domain.forcings or model.zonal:
        return False
    error = _error(stages, model, model.normals.deviation)
    log.info("its one-frame error on the validation data is %.3g of the anomalies", error)
    return error < UNPREDICTABLE


def is_clearly_better(stages: Stages, learned: Forecasting, model: Empirical) -> bool:
    """Whether `learned` should be kept in place of `model`."""
    theirs, ours = (_error(stages, each, model.normals.deviation) for each in (learned, model))
    better = theirs < CLEARLY * ours
    kept = "learned" if better else "empirical"
    log.info("the learned forecaster's is %.3g, so the %s one is kept", theirs, kept)
    return better
