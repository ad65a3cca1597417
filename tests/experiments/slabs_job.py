"""Prints how a run with `split_grid` compares with one without: python -m …, on several devices."""

import json
from dataclasses import replace

import jax
import numpy as np

from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import init_controller
from preview_da.assimilation.runner import Runner
from preview_da.assimilation.splitting import in_slabs
from preview_da.generative.forecaster import init_forecaster
from preview_da.observations.stations import at_stations
from preview_da.settings.training import FOR_RECORDS
from preview_da.systems.base import Domain, System
from tests.conftest import shaken

GRID, KEY, rng = (256, 128), jax.random.key(0), np.random.default_rng(0)
system = System(Domain(("u", "v"), GRID, (0, 0), (1, 1), (True, False), 1.0))


@jax.jit
def weights():
    forecaster = init_forecaster(KEY, system, FOR_RECORDS.forecaster.architecture)
    forecaster = replace(forecaster, params=shaken(forecaster.params, 0.01))
    return forecaster, shaken(init_controller(KEY, FOR_RECORDS.controller.design, forecaster), 0.01)


def whole(weights):
    return preview_control(weights[0].sampler(), weights[1].policy(weights[0], 1))


def split(weights):
    return in_slabs(whole(weights), GRID, jax.devices())


points, values = rng.uniform(0, 127, (500, 2)) * (2, 1), rng.normal(size=(3, 500))
seen = [at_stations(system, points, rng.integers(2, size=500), values, 0.1)]
inputs = weights(), 0, 0.1 * rng.standard_normal((1, *GRID, 2), "float32"), seen
one, all_ = Runner(whole)(*inputs), Runner(split, split=True)(*inputs)
difference = float(abs(one.states - all_.states).max() / one.states.std())
print(json.dumps({"difference": difference, "share": all_.memory_bytes / one.memory_bytes}))
