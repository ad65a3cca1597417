"""--mode=train: data, then each network that `config.train` names, then `evaluate`."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from preview_da import __version__
from preview_da.assimilation.controller import Design
from preview_da.errors import InputError
from preview_da.generative.flow import FlowDesign
from preview_da.generative.forecaster import Architecture
from preview_da.generative.window import WindowDesign
from preview_da.io.weights import save_weights
from preview_da.parallel import wait_for_all
from preview_da.training.calibration import spectral_gains
from preview_da.training.controller import Objective, train_controller
from preview_da.training.episodes import Curriculum
from preview_da.training.fit import Monitor, Schedule
from preview_da.training.flow import train_flow
from preview_da.training.forecaster import Recipe, train_forecaster
from preview_da.training.statistics import estimate_climate, estimate_covariances
from preview_da.training.window import train_window_model

from . import models, modes
from .config import load_config
from .job import Job
from .methods import check_name
from .monitor import StageMonitor

log = logging.getLogger("preview_da")
Monitors = Callable[[str, Schedule], Monitor]


def _schedule(job: Job, section: ConfigDict) -> Schedule:
    return Schedule(**section, save_every=job.config.checkpoint_every)


def _produce(job: Job, kind: str, settings: dict[str, Any], train: Callable[..., Any]) -> None:
    """Saves `train(data, validation, monitors)`, unless the workdir has these weights."""
    path = models.local_path(job, kind, settings)
    if path.exists():
        log.info("%s: already trained", kind)
        return

    def monitors(stage: str, schedule: Schedule) -> Monitor:
        return StageMonitor(job.workdir / "training" / path.stem / stage, schedule.steps)

    data, validation = job.trajectories("train"), job.trajectories("validation")
    start = time.perf_counter()
    trained = train(data, validation, monitors)
    seconds = round(time.perf_counter() - start)
    save_weights(path, trained, kind, settings, version=__version__, training_seconds=seconds)
    wait_for_all()


def _forecaster(job: Job) -> None:
    section = job.config.forecaster
    stages: dict[str, Any] = {
        name: _schedule(job, section[name]) for name in ("core", "mean", "rollout", "denoiser")
    }
    recipe = Recipe(**stages, frames=section.frames, noise=section.noise, seed=section.seed)

    def train(data: Any, validation: Any, monitors: Monitors) -> Any:
        architecture = Architecture(**section.architecture)
        return train_forecaster(job.system, architecture, recipe, data, validation, monitors)

    _produce(job, "forecaster", models.forecaster_settings(job), train)
    _produce(
        job,
        "climate",
        models.settings(job),
        lambda data, *_: estimate_climate(data, job.system.domain.basis),
    )


def _controller(job: Job) -> None:
    section, forecaster = job.config.controller, models.forecaster(job)
    schedule = _schedule(job, section.schedule)
    tasks = tuple(section.curriculum.tasks.split(","))

    def train(data: Any, validation: Any, monitors: Monitors) -> Any:
        start = None
        if section.start:
            other = Job(load_config(section.start, [])[0], job.workdir, section.start, [])
            start = models.controller(other, models.forecaster(other))
            if start.design != Design(**section.design):
                raise InputError(f"the controller of {section.start} has another design")
        return train_controller(
            forecaster,
            Design(**section.design),
            Objective(**section.objective),
            Curriculum(**section.curriculum.to_dict() | {"tasks": tasks}),
            schedule,
            data,
            validation,
            **job.config.sampler,
            monitor=monitors("controller", schedule),
            start=start,
        )

    _produce(job, "controller", models.controller_settings(job, forecaster), train)


def _window(job: Job) -> None:
    section = job.config.window
    design, schedule = WindowDesign(**section.design), _schedule(job, section.schedule)

    def train(data: Any, validation: Any, monitors: Monitors) -> Any:
        monitor = monitors("window", schedule)
        return train_window_model(
            job.system, design, schedule, data, validation, section.seed, monitor
        )

    _produce(job, "window", models.settings(job, "window"), train)


def _flow(job: Job) -> None:
    section = job.config.flow
    design, schedule = FlowDesign(**section.design), _schedule(job, section.schedule)

    def train(data: Any, validation: Any, monitors: Monitors) -> Any:
        monitor = monitors("flow", schedule)
        return train_flow(job.system, design, schedule, data, validation, section.seed, monitor)

    _produce(job, "flow", models.settings(job, "flow"), train)
    if job.config.calibrated:
        flow = models.flow(job)
        settings = models.calibration_settings(job, flow)
        _produce(job, "calibration", settings, lambda *_: spectral_gains(flow))


def _covariance(job: Job) -> None:
    forecaster = models.forecaster(job)
    observe = partial(job.observe, rng=np.random.default_rng(0))

    def train(data: Any, *_: Any) -> Any:
        return estimate_covariances(forecaster, observe, data)

    _produce(job, "covariance", models.covariance_settings(job), train)


STAGES = {
    "flow": _flow,
    "forecaster": _forecaster,
    "controller": _controller,
    "covariance": _covariance,
    "window": _window,
}


def run(job: Job) -> None:
    check_name(job.config.method)
    wanted = job.config.train.split(",") if job.config.train else []
    if unknown := set(wanted) - set(STAGES):
        raise InputError(f"cannot train {min(unknown)!r}: choose from {', '.join(STAGES)}")
    for name, stage in STAGES.items():
        if name in wanted:
            stage(job)
    modes.runner(job.config.experiment, "evaluate")(job)
