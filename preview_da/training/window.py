"""Training the window model of SDA and Joint AR."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from preview_da.generative import ddim
from preview_da.generative.window import WindowDesign, WindowModel, init_window_model
from preview_da.parallel import batched
from preview_da.systems.base import System
from preview_da.training.fit import Monitor, Schedule, fit
from preview_da.training.windows import Trajectories, windows


def denoising_loss(params: Any, model: WindowModel, key: Array, window: Array, _: None) -> tuple:
    prior = replace(model, params=params).prior()
    return ddim.v_loss(key, prior.predict_v, (window - prior.centre) / prior.scale), None


def train_window_model(
    system: System,
    design: WindowDesign,
    schedule: Schedule,
    data: Trajectories,
    validation: Trajectories,
    seed: int = 0,
    monitor: Monitor | None = None,
) -> WindowModel:
    key, sample = jax.random.key(seed), windows(seed, data, 1, 512)(0)[:, 0]
    model = jax.jit(init_window_model, static_argnums=(1, 2))(key, system, design, sample)
    held_out = windows(seed, validation, design.frames, 64)(0)

    @jax.jit
    def score(params: Any, model: WindowModel, held_out: np.ndarray) -> Array:
        keys = jax.random.split(key, len(held_out))
        return batched(partial(denoising_loss, params, model), keys, held_out, None)[0].mean()

    params = fit(
        key,
        denoising_loss,
        model.params,
        windows(seed, data, design.frames, schedule.batch, system.shifts),
        schedule,
        frozen=model,
        validate=lambda params: {"validation_loss": float(score(params, model, held_out))},
        monitor=monitor,
    )
    return replace(model, params=params)
