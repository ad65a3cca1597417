"""Training the window model of SDA and Joint AR."""

from dataclasses import replace
from typing import Any

import jax
from jax import Array

from preview_da.generative import ddim
from preview_da.generative.window import WindowDesign, WindowModel, init_window_model
from preview_da.systems.base import System
from preview_da.training.fit import Monitor, Schedule, fit, held_out_loss
from preview_da.training.windows import Trajectories, windows


def denoising_loss(params: Any, model: WindowModel, key: Array, window: Array, _: None) -> tuple:
    """The v-prediction loss of one window of frames."""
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
    """The diffusion model of short windows that SDA and Joint AR use."""
    key, sample = jax.random.key(seed), windows(seed, data, 1, 512)(0)[:, 0]
    model = jax.jit(init_window_model, static_argnums=(1, 2))(key, system, design, sample)
    held_out = windows(seed, validation, design.frames, 64)(0)
    params = fit(
        key,
        denoising_loss,
        model.params,
        windows(seed, data, design.frames, schedule.batch, system.shifts),
        schedule,
        frozen=model,
        validate=held_out_loss(key, denoising_loss, model, held_out),
        monitor=monitor,
    )
    return replace(model, params=params)
