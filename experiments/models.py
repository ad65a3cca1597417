"""Finding the weights that fit a config: in the workdir first, then in the package."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import jax

from preview_da.assimilation.controller import Controller, Design, init_controller
from preview_da.assimilation.covariance import Climate, Covariance
from preview_da.errors import InputError
from preview_da.generative.forecaster import Architecture, Forecaster, init_forecaster
from preview_da.generative.window import WindowDesign, WindowModel, init_window_model
from preview_da.io.weights import SHIPPED, WeightFile, digest, fingerprint, weights_in
from preview_da.spectra import to_modes
from preview_da.training.covariance import Covariances

from .config import task_label
from .job import Job

log = logging.getLogger("preview_da")


def settings(job: Job, *sections: str, **more: Any) -> dict[str, Any]:
    """All that decides a set of weights: the system, the data, and these sections."""
    chosen = {name: job.config[name].to_dict() for name in ("system", "data", *sections)}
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


def load_forecaster(job: Job) -> Forecaster:
    architecture = Architecture(**job.config.forecaster.architecture)
    empty = partial(init_forecaster, system=job.system, architecture=architecture)
    template = jax.eval_shape(empty, jax.random.key(0))
    return find(job, "forecaster", forecaster_settings(job), "--mode=train").load(template)


def load_controller(job: Job, forecaster: Forecaster) -> Controller:
    shipped = job.used["forecaster"]["source"] == "the package"
    remedy = "--mode=train" + (" --config.train=controller" if shipped else "")
    file = find(job, "controller", controller_settings(job, forecaster), remedy)
    empty = partial(init_controller, design=Design(**job.config.controller.design))
    return file.load(jax.eval_shape(empty, jax.random.key(0), forecaster=forecaster))


def load_covariances(job: Job) -> Covariances:
    file = find(
        job, "covariance", covariance_settings(job), "--mode=train --config.train=covariance"
    )
    return file.load(Covariances(_covariance_shape(job), _covariance_shape(job)))


def climate(job: Job) -> Climate:
    fields: Any = jax.ShapeDtypeStruct((len(job.system.domain.fields),), "float32")
    file = find(job, "climate", settings(job), "--mode=train")
    return file.load(Climate(fields, fields, _covariance_shape(job)))


def _covariance_shape(job: Job) -> Covariance:
    modes = jax.eval_shape(to_modes, jax.ShapeDtypeStruct(job.system.domain.state_shape, "float32"))
    root: Any = jax.ShapeDtypeStruct((len(modes), *modes.shape), modes.dtype)
    return Covariance(root)


def load_window_model(job: Job) -> WindowModel:
    file = find(job, "window", settings(job, "window"), "--mode=train --config.train=window")
    sample = jax.ShapeDtypeStruct((1, *job.system.domain.state_shape), "float32")
    design = WindowDesign(**job.config.window.design)
    empty = partial(init_window_model, system=job.system, design=design)
    return file.load(jax.eval_shape(empty, jax.random.key(0), sample=sample))
