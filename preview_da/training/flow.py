"""Training a flow on single states."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.flow import Flow, FlowDesign, init_flow, whitened_loss
from preview_da.generative.noise import noise_power, stiffness
from preview_da.generative.prior import floored
from preview_da.generative.schedules import min_lipschitz
from preview_da.systems.base import System
from preview_da.training.fit import Monitor, Schedule, fit, held_out_loss
from preview_da.training.windows import Trajectories, windows

VALUES = 2**24  # Behind the estimate of the spectrum, which a network cannot mend mode by mode.


def flow_loss(params: Any, flow: Flow, key: Array, frame: Array, _: None) -> tuple:
    """At a random time of a random one of the design's paths. The first noise gets half of them."""
    prior, keys = replace(flow, params=params).prior(), jax.random.split(key, 4)
    kinds = flow.design.noises.split(",")
    noises = jnp.stack([noise_power(prior, kind) for kind in kinds + kinds[:1] * (len(kinds) - 2)])
    noise = jax.random.choice(keys[0], noises)
    ratio = stiffness(prior, noise)
    if flow.design.per_wavenumber:
        ratio = jnp.where(jax.random.uniform(keys[1]) < 0.25, noise / prior.power, ratio)
    # More times near both ends, where the schedule moves fastest.
    t = jax.random.uniform(keys[2])
    alpha, beta = min_lipschitz(ratio)((t + jnp.sin(np.pi / 2 * t) ** 2) / 2)
    mixture = prior.modes(frame[0]), alpha * jnp.sqrt(noise), beta
    cells = 1.0 if flow.design.compact else flow.design.cells
    return whitened_loss(keys[3], prior, *mixture, cells), None


def _with_statistics(flow: Flow, data: Trajectories, seed: int) -> Flow:
    domain, batches = flow.system.domain, windows(seed, data, 1, 256, flow.system.shifts)
    rounds = range(int(np.clip(VALUES / 256 / np.prod(domain.state_shape), 1, 256)))
    rounds = rounds[: 4 * sum(map(len, data)) // 256 + 1]
    values = np.concatenate([batches(i) for i in rounds[:16]]).reshape(-1, len(domain.fields))
    centre, scale = np.array([values.mean(0, "float64"), values.std(0, "float64")], "float32")
    measure = jax.jit(domain.basis.power)
    power = np.mean([measure((batches(i)[:, 0] - centre) / scale) for i in rounds], 0)
    return replace(flow, centre=jnp.array(centre), scale=jnp.array(scale), power=floored(power))


def train_flow(
    system: System,
    design: FlowDesign,
    schedule: Schedule,
    data: Trajectories,
    validation: Trajectories,
    seed: int = 0,
    monitor: Monitor | None = None,
) -> Flow:
    """Every frame of `data` is one example. A Gaussian field of the same spectrum has loss 1."""
    key = jax.random.key(seed)
    flow = _with_statistics(
        jax.jit(init_flow, static_argnums=(1, 2))(key, system, design), data, seed
    )
    params = fit(
        key,
        flow_loss,
        flow.params,
        windows(seed + 1, data, 1, schedule.batch, system.shifts),
        schedule,
        frozen=flow,
        validate=held_out_loss(key, flow_loss, flow, windows(seed, validation, 1, 256)(0)),
        monitor=monitor,
    )
    return replace(flow, params=params)
