"""The errors of reports that do not state them, and of reports between frames."""

import logging
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from preview_da.assimilation.operational import cold_start
from preview_da.generative.backbone import Forecasting
from preview_da.model.audit import examine
from preview_da.model.methods import Method, make_method
from preview_da.model.scope import NOISE_MARGIN
from preview_da.model.stages import Stages
from preview_da.model.starts import Start
from preview_da.observations.networks import MAX_NOISE
from preview_da.observations.streams import Observations
from preview_da.settings.running import Run

log = logging.getLogger("preview_da")
FIRST_GUESS, LEAST = 0.2, 2e-3  # Of an unstated error, in deviations.
ARRIVALS, LONGEST = 24, 128  # Behind the estimate, within so many frames.
ROUNDS, SETTLED = 6, 0.03  # The most, and the change after which no further one is needed.
ON_FRAME = 0.01  # Of a frame. Reports this near to one need no allowance.


_cold_start = jax.jit(cold_start, static_argnums=1)


@jax.jit
def _mean_forecast(forecaster: Forecasting, state: np.ndarray) -> jax.Array:
    backbone = forecaster.backbone()
    return backbone.decode(backbone.deterministic(jax.random.key(0), jnp.asarray(state)))


def with_drift(stages: Stages, start: Start) -> Start:
    """With how much each field changes in a frame, if any report falls between frames."""
    domain, reports = stages.system.domain, start.reports
    offsets = (reports.times - start.origin) / domain.interval - reports.frames(
        start.origin, domain
    )
    if np.abs(offsets).max() < ON_FRAME:
        return start
    climate, forecaster = stages.climate_at(start.origin), stages.forecaster()
    white = np.random.default_rng(0).standard_normal(domain.state_shape, "float32")
    x = np.asarray(
        stages.system.masked(climate.centre + climate.covariance.colour(white), climate.centre)
    )
    change = _mean_forecast(forecaster, stages.encode(x[None], start.origin)[0]) - x
    rms = np.sqrt(np.mean(np.square(change), tuple(range(x.ndim - 1))))
    return replace(start, drift=np.hypot(rms, forecaster.scales.residual))


class _Filter:
    """A cheap analysis of the first sample: the controller's without preview, or else kriging."""

    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self.method: Method | None = None
        adaptive = stages.settings.controller.design.adaptive
        self.steers = stages.is_empirical or (adaptive and bool(stages.available("controller")))

    def _kriged(self, rows: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        climate, shape = self.stages.climate(), self.stages.system.domain.state_shape
        mean = np.broadcast_to(climate.centre, (rows.frames, *shape))
        states = np.stack([_cold_start(climate, shape, rows[i]) for i in range(rows.frames)])
        return np.asarray(rows.innovations(mean)), np.asarray(rows.innovations(states)), rows.mask

    def departures(self, start: Start, rows: Observations) -> tuple[np.ndarray, ...]:
        """y − H(forecast), y − H(analysis), and which values count."""
        stages = self.stages
        if not self.steers:
            return self._kriged(rows)
        first = stages.encode(start.first(stages)[:1], start.time(stages))
        self.method = self.method or make_method(
            stages, Run(lookahead=0), [rows], first, cold=start.cold
        )
        found = examine(stages, rows, first[0], self.method(first, [rows]).states[0, 0])[1]
        return rows.values - found.forecast, rows.values - found.analysis, found.kept


def with_errors(stages: Stages, start: Start) -> tuple[Start, dict[str, float]]:
    """With an error for each report that states none, and the one found for each field.

    It is the fixed point of σ² = ⟨(y − H·analysis)(y − H·forecast)⟩ (Desroziers et al. 2005).
    """
    names, unstated = stages.system.domain.fields, start.reports.unstated
    if not unstated:
        return start, {}
    deviation, analysis = np.asarray(stages.climate().deviation), _Filter(stages)
    errors = {field: FIRST_GUESS * float(deviation[names.index(field)]) for field in unstated}

    def filled(errors: dict[str, float]) -> Start:
        return replace(start, reports=start.reports.with_errors(errors))

    after = 0 if start.last(stages) else -1  # A lone first arrival can only be kriged.
    analysis.steers &= not after
    arrivals = np.flatnonzero(filled(errors).streams(stages, LONGEST, after)[0].arrived)
    frames = int(arrivals[:ARRIVALS].max(initial=0)) + 1
    unknown = np.isnan(start.streams(stages, frames, after)[0][:].noise_std)
    for _ in range(ROUNDS):
        trial, earlier = filled(errors), dict(errors)
        rows = trial.streams(stages, frames, after)[0][:]
        before, left, kept = analysis.departures(trial, rows)
        if start.cold and len(arrivals) > 2:  # Those of a cold start's spin-up are not typical.
            kept = kept & (np.arange(frames) >= frames // 3).reshape(-1, *[1] * (kept.ndim - 1))
        for field, guess in errors.items():
            i = names.index(field)
            ours = kept & (rows.fields == i) & unknown
            if ours.any():
                allowance = np.mean(rows.noise_std[ours] ** 2) - guess**2
                variance = np.mean((before * left)[ours]) - allowance
                bounds = LEAST * deviation[i], NOISE_MARGIN * MAX_NOISE * deviation[i] * 0.99
                errors[field] = float(np.clip(max(variance, 0) ** 0.5, *bounds))
        if all(abs(errors[field] / guess - 1) < SETTLED for field, guess in earlier.items()):
            break
    for field, error in errors.items():
        log.info("%s states no error, and its reports suggest %.3g", field, error)
    return filled(errors), errors
