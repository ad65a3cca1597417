"""Kriging, and the covariances of OI and 4D-Var, from an empirical forecaster's statistics."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, advance, on_frames
from preview_da.assimilation.operational import cold_start
from preview_da.assimilation.stationary import Covariances
from preview_da.empirical.forecaster import Empirical
from preview_da.empirical.modes import FieldCovariance
from preview_da.empirical.smoother import carried_modes
from preview_da.empirical.stencil import PAST
from preview_da.observations.preview import nearest
from preview_da.observations.streams import Observations
from preview_da.parallel import branch

SETTLING = 24  # Frames after which the filter's covariance is that of the network.


def kriging(model: Empirical, lookahead: int) -> Assimilator:
    """As `assimilation.interpolation`, but on anomalies and with the season's covariance."""

    def step(key: Array, state: Array, window: Observations) -> tuple[Array, Info]:
        (anomaly, *_), number = model.unpack(state)
        arrivals, leads, active = nearest(window)

        def kriged() -> Array:
            climate = model.climate_at(number + 1 + leads[0])
            x = cold_start(climate, anomaly.shape, arrivals[0])
            return (x - climate.centre) / climate.deviation

        anomaly += (branch(active[0], kriged, lambda: anomaly) - anomaly) / (leads[0] + 1)
        x = model.normals.state(anomaly, model.timeline.phases(number + 1))
        return model.extend(state, x), Info(x, {})

    return Assimilator(lambda key, state: state, step, lookahead)


@jax.jit
def forecast_root(model: Empirical, state: Array, rows: Observations) -> Array:
    """B^½ in the modes of both frames: that of the filter's forecast after cycling on `rows`."""
    method, key = carried_modes(model, 0, cold=True), jax.random.key(0)
    before_last = jnp.arange(rows.frames) < rows.frames - 1 - rows.arrived[::-1].argmax()
    method = on_frames(method, len(model.system.domain.fields))
    memory, _ = advance(key, method, method.init(key, state), rows.only(before_last), rows.frames)
    values, vectors = jnp.linalg.eigh(memory.covariance)
    return vectors * jnp.sqrt(values.clip(0))


def covariances(model: Empirical, root: Array) -> Covariances:
    """B from `forecast_root`, and Q averaged over the seasons."""
    background = FieldCovariance(root, model.basis, model.anomalies.local, model.normals.deviation)
    q = jnp.pad(model.errors.roots.mean(0), [(0, (PAST - 1) * len(model.basis.modes))] * 2)
    return Covariances(background, replace(background, root=q, local=model.errors.local))  # type: ignore[arg-type]
