"""Finding the weights that fit a config: in the workdir first, then in the package."""

import logging
from pathlib import Path
from typing import Any

from preview_da.assimilation.controller import Controller
from preview_da.assimilation.stationary import Climate
from preview_da.errors import InputError
from preview_da.generative.flow import Flow
from preview_da.generative.forecaster import Forecaster
from preview_da.generative.window import WindowModel
from preview_da.io import models as stored
from preview_da.io.weights import (
    SHIPPED,
    WeightFile,
    digest,
    fingerprint,
    weights_in,
    without_implied,
)
from preview_da.training.statistics import Covariances

from .config import task_label
from .job import Job

log = logging.getLogger("preview_da")


def settings(job: Job, *sections: str, **more: Any) -> dict[str, Any]:
    """All that decides a set of weights: the system, the data, and these sections."""
    names = "system", "data", *sections
    chosen = without_implied({name: job.config[name].to_dict() for name in names})
    return chosen | ({"data": {"content": job.dataset.digest}} if job.dataset else {}) | more


def forecaster_settings(job: Job) -> dict[str, Any]:
    return settings(job, "forecaster")


def controller_settings(job: Job, forecaster: Forecaster) -> dict[str, Any]:
    return settings(job, "controller", "sampler", forecaster_hash=digest(forecaster))


def covariance_settings(job: Job) -> dict[str, Any]:
    return settings(job, "forecaster", task=task_label(job.config))


def local_path(job: Job, kind: str, settings: dict[str, Any]) -> Path:
    return job.workdir / "weights" / f"{kind}-{fingerprint(settings)}.npz"


def find(job: Job, kind: str, settings: dict[str, Any], remedy: str) -> WeightFile:
    """The file made with `settings`. `remedy` holds the arguments that would make it."""
    local = weights_in(job.workdir / "weights", kind)
    candidates = local + weights_in(SHIPPED, kind)
    closest = min(candidates, key=lambda file: len(file.differences(settings)), default=None)
    if closest is None or closest.differences(settings):
        found = closest.differences(settings) if closest else []
        shown = "; ".join(found[:3]) + (f"; and {len(found) - 3} more" if len(found) > 3 else "")
        reason = f" ({shown})" if found else ""
        raise InputError(
            f"no {kind} weights fit this config{reason}. To make them, run:\n"
            f"  {job.command} {remedy}"
        )
    source = "the workdir" if closest in local else "the package"
    used = {"file": closest.path.name, "source": source, "hash": closest.record["hash"]}
    if job.used.get(kind) != used:
        aside = " (the workdir's are for other settings)" if local and closest not in local else ""
        log.info("%s weights: %s from %s%s", kind, closest.path.name, source, aside)
    job.used[kind] = used
    return closest


def forecaster(job: Job) -> Forecaster:
    stage = "" if "forecaster" in job.config.train else " --config.train=forecaster"
    file = find(job, "forecaster", forecaster_settings(job), "--mode=train" + stage)
    return stored.load_forecaster(file, job.system)


def controller(job: Job, forecaster: Forecaster) -> Controller:
    shipped = job.used["forecaster"]["source"] == "the package"
    remedy = "--mode=train" + (" --config.train=controller" if shipped else "")
    file = find(job, "controller", controller_settings(job, forecaster), remedy)
    return stored.load_controller(file, forecaster)


def covariances(job: Job) -> Covariances:
    file = find(
        job, "covariance", covariance_settings(job), "--mode=train --config.train=covariance"
    )
    return stored.load_covariances(file, job.system)


def climate(job: Job) -> Climate:
    if job.climate is None:
        file = find(job, "climate", settings(job), "--mode=train")
        job.climate = stored.load_climate(file, job.system)
    return job.climate


def flow(job: Job) -> Flow:
    file = find(job, "flow", settings(job, "flow"), "--mode=train --config.train=flow")
    return stored.load_flow(file, job.system)


def calibration_settings(job: Job, flow: Flow) -> dict[str, Any]:
    return settings(job, "flow", flow_hash=digest(flow))


def calibration(job: Job, flow: Flow) -> dict[str, Any]:
    wanted, remedy = calibration_settings(job, flow), "--mode=train --config.train=flow"
    template = dict.fromkeys(flow.design.noises.split(","), flow.power)
    return find(job, "calibration", wanted, remedy).load(template)


def window_model(job: Job) -> WindowModel:
    file = find(job, "window", settings(job, "window"), "--mode=train --config.train=window")
    return stored.load_window_model(file, job.system)
