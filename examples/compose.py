"""The library under your own `jit`, `vmap` and `grad`, with the shipped weights.

python -m examples.compose
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import assimilate
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.controller import Controller
from preview_da.generative.forecaster import Forecaster
from preview_da.io.models import shipped
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.systems.base import trajectory


def analyse(
    weights: tuple[Forecaster, Controller], key: Array, x0: Array, seen: Observations
) -> Array:
    forecaster, controller = weights
    method = preview_control(forecaster.sampler(), controller.policy(forecaster))
    return assimilate(key, method, x0, seen).x


def main() -> dict[str, float]:
    weights = shipped("kolmogorov")
    simulator, key = weights[0].system.simulator, jax.random.key(2027)
    assert simulator is not None
    truth = trajectory(key, simulator, 13)
    seen = Task.named("masked_s4").observe(np.asarray(truth[1:]))

    # Two draws at once. The weights are arguments, so they are not baked into the program.
    draws = jax.jit(jax.vmap(analyse, (None, 0, None, None)))
    error = draws(weights, jax.random.split(key), truth[0], seen) - truth[1:]

    # How the energy of the fourth frame's analysis depends on the first state.
    def energy(x0: Array, weights: tuple[Forecaster, Controller]) -> Array:
        return jnp.mean(analyse(weights, key, x0, seen[:4])[-1] ** 2) / 2

    value_and_gradient = jax.jit(jax.value_and_grad(energy))
    gradient = value_and_gradient(truth[0], weights)[1]
    step = 0.02 * gradient / jnp.linalg.norm(gradient)
    above, below = (value_and_gradient(truth[0] + x, weights)[0] for x in (step, -step))
    return {
        "rmsd": float(jnp.sqrt(jnp.mean(error**2))),
        "slope": float(jnp.linalg.norm(gradient)),
        "finite_difference": float((above - below) / 0.04),
    }


if __name__ == "__main__":
    print(main())
