"""Training a controller for an operator of your own: wind speed at every second cell.

python -m examples.own_operator [STEPS]
"""

import sys
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.assimilation.base import assimilate, free_forecast
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Design
from preview_da.generative.sampler import as_transition
from preview_da.io.models import shipped
from preview_da.metrics import rmsd
from preview_da.observations.streams import Observations
from preview_da.systems.base import trajectory
from preview_da.training.controller import Objective, train_controller
from preview_da.training.episodes import Curriculum
from preview_da.training.fit import Schedule


def speed(x: Array) -> Array:
    return jnp.sqrt(jnp.sum(x[::2, ::2] ** 2, -1) + 1e-6)


def speeds(seed: Sequence[int], truth: np.ndarray, start: int) -> Observations:
    """An `Observer`: exact speeds at every frame."""
    values = np.asarray(jax.vmap(speed)(jnp.asarray(truth)))
    return Observations(values, np.ones(values.shape, bool), 0 * values, Partial(speed))


def main(steps: int = 300) -> dict[str, float]:
    forecaster, key = shipped("kolmogorov")[0], jax.random.key(2027)
    simulator = forecaster.system.simulator
    assert simulator is not None
    states = np.asarray(trajectory(key, simulator, 160))
    data, truth = [states[:100]], states[-41:]

    design = Design(lookahead=0, reach=0, reader_widths=(24,), planner_widths=(16,))
    curriculum, schedule = Curriculum((speeds,), window=1, episode=8), Schedule(steps, 1, 0.01)
    controller = train_controller(forecaster, design, Objective(), curriculum, schedule, data, data)

    sampler, seen = forecaster.sampler(), speeds([], truth[1:], 0)
    methods = {
        "controlled": preview_control(sampler, controller.policy(forecaster)),
        "uncontrolled": free_forecast(as_transition(sampler)),
    }
    runs = {name: assimilate(key, method, truth[0], seen).x for name, method in methods.items()}
    return {name: float(rmsd(np.asarray(x) - truth[1:])) for name, x in runs.items()}


if __name__ == "__main__":
    print(main(*map(int, sys.argv[1:])))
