"""Each `config.method`, built from the library, the weights and `config.baselines`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from preview_da.assimilation.base import free_forecast
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.enkf import enkf
from preview_da.assimilation.ensemble import Ensemble
from preview_da.assimilation.joint_ar import joint_ar
from preview_da.assimilation.letkf import letkf
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.runner import Result, Runner
from preview_da.assimilation.sda import sda
from preview_da.assimilation.tto import optimised_control
from preview_da.assimilation.var4d import var4d
from preview_da.errors import InputError
from preview_da.generative.guidance import Guidance
from preview_da.generative.sampler import as_transition
from preview_da.observations.preview import furthest_lead
from preview_da.observations.streams import Observations

from . import models
from .job import Job


@dataclass
class Method:
    """`build(weights, settings)` makes it. `lead` is the furthest ahead that a frame has seen.

    `settings` are arguments of the compiled program, so changing them compiles nothing.
    `ensemble` is the number of members, for a method that keeps some.
    """

    build: Callable[[Any, dict[str, Any]], Any]
    weights: Any
    lead: int
    settings: dict[str, Any] = field(default_factory=dict)
    ensemble: int = 0

    def __post_init__(self) -> None:
        self.runner = Runner(lambda inputs: self.build(*inputs), self.ensemble > 0)

    def __call__(
        self, seed: int, first: np.ndarray, seen: Sequence[Observations], members: int = 1
    ) -> Result:
        return self.runner((self.weights, self.settings), seed, first, seen, members)


def _control(job: Job, seen: Sequence[Observations], lead: int) -> Method:
    forecaster = models.load_forecaster(job)
    controller = models.load_controller(job, forecaster)

    def build(weights: Any, _: Any) -> Any:
        forecaster, controller = weights
        sampler = forecaster.sampler(**job.config.sampler)
        return preview_control(sampler, controller.policy(forecaster))

    return Method(build, (forecaster, controller), _controller_lead(job, seen))


def _none(job: Job, seen: Sequence[Observations], lead: int) -> Method:
    def build(forecaster: Any, _: Any) -> Any:
        return free_forecast(as_transition(forecaster.sampler(**job.config.sampler)))

    return Method(build, models.load_forecaster(job), 0)


def _tto(job: Job, seen: Sequence[Observations], lead: int) -> Method:
    def build(forecaster: Any, settings: dict[str, Any]) -> Any:
        sampler = forecaster.sampler(**job.config.sampler)
        return optimised_control(sampler, lead, forecaster.scales.residual.mean(), **settings)

    return Method(build, models.load_forecaster(job), lead, job.config.baselines.tto.to_dict())


def _with_covariances(job: Job) -> tuple[Any, Any]:
    if job.config.members > 1:
        raise InputError("OI and 4D-Var give a single estimate: members must be 1")
    return models.load_forecaster(job), models.load_covariances(job)


def _oi(job: Job, seen: Sequence[Observations], lead: int) -> Method:
    def build(weights: Any, settings: dict[str, Any]) -> Any:
        forecaster, covariances = weights
        return optimal_interpolation(forecaster.deterministic(), covariances.background, **settings)

    return Method(build, _with_covariances(job), 0, job.config.baselines.oi.to_dict())


def _var4d(name: str, job: Job, seen: Sequence[Observations], lead: int) -> Method:
    def build(weights: Any, settings: dict[str, Any]) -> Any:
        (forecaster, covariances), settings = weights, dict(settings)
        background = covariances.background.scaled(settings.pop("background_scale"))
        if "model_scale" in settings:
            settings["model_error"] = covariances.model_error.scaled(settings.pop("model_scale"))
        return var4d(forecaster.deterministic(), background, lead, **settings)

    return Method(build, _with_covariances(job), lead, job.config.baselines[name].to_dict())


def _ensemble(update: Callable, job: Job, seen: Sequence[Observations], lead: int) -> Method:
    settings = job.config.baselines[update.__name__].to_dict()
    size, patch = max(settings.pop("size"), job.config.members), settings.pop("patch")

    def build(forecaster: Any, settings: dict[str, Any]) -> Any:
        ensemble = Ensemble(size, job.system.domain.periodic, patch=patch, lag=lead, **settings)
        return update(as_transition(forecaster.sampler(**job.config.sampler)), ensemble)

    return Method(build, models.load_forecaster(job), lead, settings, ensemble=size)


def _sda(job: Job, seen: Sequence[Observations], lead: int) -> Method:
    def build(model: Any, settings: dict[str, Any]) -> Any:
        return lambda key, x0, seen: sda(key, model.prior(), Guidance(**settings), x0, seen)

    settings = job.config.baselines.sda.to_dict()
    return Method(build, models.load_window_model(job), seen[0].frames - 1, settings)


def _joint_ar(job: Job, seen: Sequence[Observations], lead: int) -> Method:
    return Method(
        lambda model, settings: joint_ar(model.prior(), Guidance(**settings)),
        models.load_window_model(job),
        job.config.window.design.frames - 2,
        job.config.baselines.joint_ar.to_dict(),
    )


METHODS: dict[str, Callable[[Job, Sequence[Observations], int], Method]] = {
    "control": _control,
    "none": _none,
    "oi": _oi,
    "enkf": partial(_ensemble, enkf),
    "letkf": partial(_ensemble, letkf),
    "4dvar": partial(_var4d, "4dvar"),
    "4dvar_strong": partial(_var4d, "4dvar_strong"),
    "tto": _tto,
    "joint_ar": _joint_ar,
    "sda": _sda,
}


def _controller_lead(job: Job, seen: Sequence[Observations]) -> int:
    design = job.config.controller.design
    reach = min(design.reach, design.lookahead)
    return max(furthest_lead(stream, reach, design.arrivals) for stream in seen)


def check_name(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"unknown method {name!r}: choose from {', '.join(METHODS)}")


def make_method(job: Job, name: str, seen: Sequence[Observations]) -> Method:
    """Baselines look as far ahead as the controller really does, unless `baselines.lead` is set."""
    check_name(name)
    lead = job.config.baselines.lead
    return METHODS[name](job, seen, _controller_lead(job, seen) if lead is None else lead)
