"""Each `config.method`, built from the library, the weights and `config.baselines`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from preview_da.assimilation.base import free_forecast
from preview_da.assimilation.enkf import enkf
from preview_da.assimilation.ensemble import Ensemble
from preview_da.assimilation.interpolation import interpolation
from preview_da.assimilation.joint_ar import joint_ar
from preview_da.assimilation.letkf import letkf
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.operational import operational
from preview_da.assimilation.pnp_dm import Annealing
from preview_da.assimilation.runner import Result, Runner, join
from preview_da.assimilation.sda import sda
from preview_da.assimilation.snapshots import dps, snapshots, split_gibbs
from preview_da.assimilation.tto import optimised_control
from preview_da.assimilation.var4d import var4d
from preview_da.errors import InputError
from preview_da.generative.guidance import Guidance
from preview_da.generative.sampler import as_transition
from preview_da.observations.networks import MAX_GAP
from preview_da.observations.preview import furthest_lead
from preview_da.observations.streams import compact

from . import models, scope
from .job import Job
from .scope import Seen


@dataclass
class Method:
    """`build(weights, settings)` makes it. `lead` is the furthest ahead that a frame has seen.

    `settings` are arguments of the compiled program, so changing them compiles nothing.
    `ensemble` is the number of members, for a method that keeps some. `lookahead` is the
    controller's. A method that is not `random` gives a single estimate.
    """

    build: Callable[[Any, dict[str, Any]], Any]
    weights: Any
    lead: int
    settings: dict[str, Any] = field(default_factory=dict)
    ensemble: int = 0
    lookahead: int = 0
    random: bool = True

    def __post_init__(self) -> None:
        self.runner = Runner(lambda inputs: self.build(*inputs), self.ensemble > 0)

    def chunks(
        self, seed: int, first: Any, seen: Seen, members: int = 1, resumed_at: int | None = None
    ) -> Iterator[Result]:
        """As `Runner.chunks`."""
        if members > 1 and not self.random:
            raise InputError("this method gives a single estimate: members must be 1")
        seen = compact(seen) if self.ensemble else seen
        return self.runner.chunks(
            (self.weights, self.settings), seed, first, seen, members, resumed_at
        )

    def __call__(self, seed: int, first: np.ndarray, seen: Seen, members: int = 1) -> Result:
        return join(list(self.chunks(seed, first, seen, members)))


def _control(job: Job, seen: Seen, lead: int) -> Method:
    config, forecaster = job.config, models.forecaster(job)
    # The paper's tasks go without recovery, so that only the control brings observations in.
    recovers = config.controller.design.adaptive
    weights = (
        forecaster,
        models.controller(job, forecaster),
        models.climate(job) if recovers else None,
    )
    scope.check(job, seen, forecaster.scales.state)

    def build(weights: Any, _: Any) -> Any:
        forecaster, controller, climate = weights
        policy = controller.policy(forecaster, scope.lookahead(job))
        return operational(forecaster, policy, climate, config.members > 1, **config.sampler)

    return Method(build, weights, scope.lead(job, seen), lookahead=scope.lookahead(job))


def _none(job: Job, seen: Seen, lead: int) -> Method:
    def build(forecaster: Any, _: Any) -> Any:
        return free_forecast(as_transition(forecaster.sampler(**job.config.sampler)))

    return Method(build, models.forecaster(job), 0)


def _interpolation(job: Job, seen: Seen, lead: int) -> Method:
    def build(climate: Any, _: Any) -> Any:
        return interpolation(climate, MAX_GAP)

    lead = max(furthest_lead(stream, MAX_GAP) for stream in seen)
    return Method(build, models.climate(job), lead, random=False)


def _tto(job: Job, seen: Seen, lead: int) -> Method:
    def build(forecaster: Any, settings: dict[str, Any]) -> Any:
        sampler = forecaster.sampler(**job.config.sampler)
        return optimised_control(sampler, lead, forecaster.scales.residual.mean(), **settings)

    return Method(build, models.forecaster(job), lead, job.config.baselines.tto.to_dict())


def _with_covariances(job: Job) -> tuple[Any, Any]:
    return models.forecaster(job), models.covariances(job)


def _oi(job: Job, seen: Seen, lead: int) -> Method:
    def build(weights: Any, settings: dict[str, Any]) -> Any:
        forecaster, covariances = weights
        return optimal_interpolation(forecaster.deterministic(), covariances.background, **settings)

    return Method(build, _with_covariances(job), 0, job.config.baselines.oi.to_dict(), random=False)


def _var4d(name: str, job: Job, seen: Seen, lead: int) -> Method:
    def build(weights: Any, settings: dict[str, Any]) -> Any:
        (forecaster, covariances), settings = weights, dict(settings)
        background = covariances.background.scaled(settings.pop("background_scale"))
        if "model_scale" in settings:
            settings["model_error"] = covariances.model_error.scaled(settings.pop("model_scale"))
        return var4d(forecaster.deterministic(), background, lead, **settings)

    return Method(
        build, _with_covariances(job), lead, job.config.baselines[name].to_dict(), random=False
    )


def _ensemble(update: Callable, job: Job, seen: Seen, lead: int) -> Method:
    settings = job.config.baselines[update.__name__].to_dict()
    size, patch = max(settings.pop("size"), job.config.members), settings.pop("patch")

    def build(forecaster: Any, settings: dict[str, Any]) -> Any:
        ensemble = Ensemble(size, job.system.domain.periodic, patch=patch, lag=lead, **settings)
        return update(as_transition(forecaster.sampler(**job.config.sampler)), ensemble)

    return Method(build, models.forecaster(job), lead, settings, ensemble=size)


def _sda(job: Job, seen: Seen, lead: int) -> Method:
    def build(model: Any, settings: dict[str, Any]) -> Any:
        return lambda key, x0, seen: sda(key, model.prior(), Guidance(**settings), x0, seen)

    settings = job.config.baselines.sda.to_dict()
    return Method(build, models.window_model(job), seen[0].frames - 1, settings)


def _joint_ar(job: Job, seen: Seen, lead: int) -> Method:
    return Method(
        lambda model, settings: joint_ar(model.prior(), Guidance(**settings)),
        models.window_model(job),
        job.config.window.design.frames - 2,
        job.config.baselines.joint_ar.to_dict(),
    )


def _snapshots(job: Job, posterior: Callable, settings: dict[str, Any]) -> Method:
    def build(weights: Any, settings: dict[str, Any]) -> Any:
        flow, forecaster = weights
        transition = as_transition(forecaster.sampler(**job.config.sampler))
        return snapshots(posterior(flow.prior(), settings), transition)

    return Method(build, (models.flow(job), models.forecaster(job)), 0, settings)


def _pnp_dm(job: Job, seen: Seen, lead: int) -> Method:
    settings = job.config.baselines.pnp_dm.to_dict()
    counts, noise = (settings.pop("iterations"), settings.pop("calls")), settings.pop("noise")
    if min(counts) < 1:
        raise InputError("pnp_dm needs at least one iteration and one call")

    def posterior(prior: Any, settings: dict[str, Any]) -> Any:
        return split_gibbs(prior, Annealing(*counts, **settings, noise=noise))

    return _snapshots(job, posterior, settings)


def _dps(job: Job, seen: Seen, lead: int) -> Method:
    settings = job.config.baselines.dps.to_dict()
    return _snapshots(job, lambda prior, s: dps(prior, Guidance(**s)), settings)


METHODS: dict[str, Callable[[Job, Seen, int], Method]] = {
    "control": _control,
    "none": _none,
    "interpolation": _interpolation,
    "oi": _oi,
    "enkf": partial(_ensemble, enkf),
    "letkf": partial(_ensemble, letkf),
    "4dvar": partial(_var4d, "4dvar"),
    "4dvar_strong": partial(_var4d, "4dvar_strong"),
    "tto": _tto,
    "joint_ar": _joint_ar,
    "sda": _sda,
    "pnp_dm": _pnp_dm,
    "dps": _dps,
}


def check_name(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"unknown method {name!r}: choose from {', '.join(METHODS)}")


def make_method(job: Job, name: str, seen: Seen) -> Method:
    """Baselines look as far ahead as the controller really does, unless `baselines.lead` is set."""
    check_name(name)
    lead = job.config.baselines.lead
    return METHODS[name](job, seen, scope.lead(job, seen) if lead is None else lead)
