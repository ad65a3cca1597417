"""What a baseline takes from the observations that it is given: its options and its covariances."""

import json
import logging
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from preview_da.assimilation.stationary import Covariance, Covariances
from preview_da.errors import DivergenceError
from preview_da.generative.backbone import Forecasting
from preview_da.io.models import load_covariances
from preview_da.io.weights import SHIPPED
from preview_da.model.stages import Stages
from preview_da.observations.streams import Observations, Seen, frames_at_once
from preview_da.observations.tasks import Task
from preview_da.settings.running import OPTIONS
from preview_da.training.statistics import cycled_background, model_error
from preview_da.transitions import rollout

log = logging.getLogger("preview_da")
EXACT = 3e-3  # Deviations. Less noise than this makes no difference beside a forecast's error.
ALIKE = 0.25  # The distance up to which two networks count as one.
RUNS, FRAMES = 4, 40  # Of the forecaster's own trajectories, behind covariances for a new network.
EMPIRICAL_REACH = 2.0  # The localisation on real weather, in spacings of the stations.
# The system on which each section of `tuned.json` was tuned.
TUNED_ON = {"spectral": "kolmogorov", "solver": "kolmogorov", "follmer": "stochastic_navier_stokes"}


class Network(NamedTuple):
    """Cells between values of a field, frames between arrivals, and the noise in deviations."""

    spacing: float
    gap: float
    noise: float

    @classmethod
    def of(cls, seen: Seen, stages: Stages) -> Network:
        """From the first frames in which anything is seen."""
        stream = next(each for each in seen if each.arrived.any())
        arrivals, domain = np.flatnonzero(stream.arrived), stages.system.domain
        rows = stream[arrivals[0] : arrivals[0] + frames_at_once(stream)]
        fields = rows.fields[rows.mask]
        each = len(fields) / rows.arrived.sum() / len(np.unique(fields))
        noise = rows.noise_std[rows.mask] / np.asarray(stages.climate().deviation)[fields]
        spacing = (np.prod(domain.shape) / each) ** (1 / len(domain.shape))
        return cls(float(spacing), float(arrivals[-1] + 1) / len(arrivals), float(np.median(noise)))

    @classmethod
    def named(cls, label: str, stages: Stages) -> Network:
        """From a `Trial.label`."""
        name, _, noise = label.partition("_noise")
        task, ndim = Task.named(name), len(stages.system.domain.shape)
        gap = task.every if task.share == 1 else (task.every + 1) / 2
        deviation = float(np.median(np.asarray(stages.climate().deviation)))
        return cls(task.spacing * task.share ** (-1 / ndim), gap, float(noise or 0) / deviation)

    def distance(self, other: Network) -> float:
        """Between the logarithms. The gap counts half, since errors grow slowly over it."""
        ours, theirs = (np.log([x.spacing, x.gap**0.5, x.noise + EXACT]) for x in (self, other))
        return float(np.linalg.norm(ours - theirs))


def forecaster_label(stages: Stages) -> str:
    """Names the kind of forecaster that a baseline is tuned on."""
    if stages.step is not None:
        return "given"
    if stages.is_empirical:
        return "empirical"
    architecture = stages.settings.forecaster.architecture
    return "follmer" if architecture.process == "follmer" else architecture.core


def tuned_options(stages: Stages, method: str, seen: Seen) -> dict[str, Any]:
    """Those of the nearest network that was tuned, with lengths scaled to this one's spacing.

    A system that nothing was tuned on takes Kolmogorov flow's, with floors in its own deviations.
    """
    options, label = OPTIONS[method].to_dict(), forecaster_label(stages)
    if stages.is_empirical and "half_width" in options:
        spacing = Network.of(seen, stages).spacing
        return options | {
            "half_width": EMPIRICAL_REACH * spacing,
            "floor": EXACT * float(stages.forecaster().scales.residual.min()),
        }
    own = TUNED_ON.get(label) == stages.identity["system"].get("name", "")
    table = json.loads((SHIPPED / "tuned.json").read_text(encoding="utf-8"))
    tasks = {
        task: row[method]
        for task, row in table[label if own else "spectral"].items()
        if method in row
    }
    if not tasks:
        return options
    network, tuned = Network.of(seen, stages), {task: Network.named(task, stages) for task in tasks}
    if not own:  # Their noise is in the units of a system whose deviation is about one.
        unit = float(np.median(np.asarray(stages.climate().deviation)))
        tuned = {task: x._replace(noise=x.noise * unit) for task, x in tuned.items()}
    nearest = min(tuned, key=lambda task: network.distance(tuned[task]))
    options |= tasks[nearest]
    if "half_width" in options and network.distance(tuned[nearest]) > ALIKE:
        options["half_width"] *= network.spacing / tuned[nearest].spacing
    if "floor" in options and not own and method not in ("sda", "joint_ar"):
        options["floor"] *= float(stages.climate().deviation.min())
    return options


@jax.jit
def _own_trajectory(key: Array, forecaster: Forecasting, q: Covariance | None, x0: Array) -> Array:
    """A stand-in for the truth: the mean forecast with errors from `q`, or else the sampler's."""
    backbone = forecaster.backbone()

    def transition(key: Array, x: Array) -> Array:
        if q is None:
            return backbone.stochastic(key, x)
        error = backbone.system.masked(q.colour(jax.random.normal(key, x.shape)))
        return backbone.deterministic(key, x) + error

    return rollout(key, transition, x0, FRAMES + 1)


def _fitted(stages: Stages, seen: Seen, first: np.ndarray, q: Covariance | None) -> Covariances:
    forecaster, rng = stages.forecaster(), np.random.default_rng(0)
    keys = jax.random.split(jax.random.key(0), RUNS)
    truth = np.stack([_own_trajectory(key, forecaster, q, first[0]) for key in keys])
    if not np.isfinite(truth).all():
        raise DivergenceError(
            "the forecaster's free runs blow up, so its errors cannot be measured"
        )
    stream = next(each for each in seen if each.arrived.any())
    start = max(int(stream.arrived.argmax()) + 1 - FRAMES, 0)
    last = int(np.flatnonzero(stream.arrived[: start + FRAMES])[-1])
    pattern = stream[start : last + 1][np.arange(FRAMES) % (last + 1 - start)]
    blank = replace(pattern, values=0 * pattern.values)
    measure = jax.jit(lambda blank, states: -blank.innovations(states))

    def observe(states: np.ndarray) -> Observations:
        noise = pattern.noise_std * rng.standard_normal(pattern.mask.shape, "float32")
        return replace(pattern, values=np.asarray(measure(blank, states)) + noise)

    q = q or model_error(forecaster, truth)
    # From above, since a B that is too small loses the track and is slow to grow.
    noisy = stages.climate().covariance.scaled(Network.of(seen, stages).noise ** 2)
    return Covariances(
        cycled_background(forecaster, observe, truth, replace(q, root=q.root + noisy.root)), q
    )


def covariances_for(stages: Stages, seen: Seen, first: np.ndarray) -> Covariances:
    """Those that were trained for such a network, or else ones fitted to it now.

    The fit is a twin experiment on the forecaster's own trajectories from `first[0]`.
    """
    network, stored = Network.of(seen, stages), stages.fitting("covariance")

    def distance(found: Any) -> float:
        return network.distance(Network.named(found[1].record["settings"]["task"], stages))

    nearest = min(stored, key=distance, default=None)
    trained = nearest and load_covariances(stages.use(*nearest), stages.system)
    if trained and distance(nearest) <= ALIKE:
        return trained
    log.info("fitting the forecast's error covariance to these observations")
    return _fitted(stages, seen, first, trained.model_error if trained else None)
