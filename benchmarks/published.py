"""The classical baselines on DAPPER's set-ups, beside the analysis RMSE that DAPPER publishes.

python -m benchmarks.published
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, assimilate
from preview_da.assimilation.enkf import enkf
from preview_da.assimilation.ensemble import Ensemble
from preview_da.assimilation.letkf import letkf
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.stationary import Covariance, estimate
from preview_da.assimilation.var4d import var4d
from preview_da.basis import Basis
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.systems.base import Simulator, trajectory
from preview_da.systems.kuramoto_sivashinsky import kuramoto_sivashinsky
from preview_da.systems.lorenz96 import lorenz96

BURN_IN = 400
LORENZ, KURAMOTO = lorenz96().simulator, kuramoto_sivashinsky().simulator


class Case(NamedTuple):
    """Every variable is seen at every frame with unit noise. `method` takes a climate sample."""

    simulator: Any
    method: Callable[[Simulator, Array], Assimilator]
    published: float


def _filter(update: Callable, size: int, inflation: float, half_width: float = 0) -> Callable:
    patch = 1 if half_width else None
    ensemble = Ensemble(size, (True,), half_width, patch, inflation, initial_spread=0.03)
    return lambda simulator, climate: update(simulator.transition, ensemble)


def _ring(climate: Array) -> Basis:
    return Basis(climate.shape[1:2], (True,))


def _climatological_oi(simulator: Simulator, climate: Array) -> Assimilator:
    mean = jnp.full_like(climate[0], climate.mean())
    return optimal_interpolation(
        lambda key, x: mean, estimate(climate - mean, _ring(climate)), tolerance=1e-4
    )


def _var4d(simulator: Simulator, climate: Array) -> Assimilator:
    background = Covariance(jnp.ones((1, 1, climate.shape[1] // 2 + 1)), _ring(climate)).scaled(
        0.02
    )
    return var4d(simulator.transition, background, lookahead=3, iterations=40, outer=6)


CASES = {
    "Lorenz-96, EnKF": Case(LORENZ, _filter(enkf, 40, 1.06), 0.22),
    "Lorenz-96, ETKF": Case(LORENZ, _filter(letkf, 24, 1.013), 0.18),
    "Lorenz-96, LETKF": Case(LORENZ, _filter(letkf, 7, 1.04, 1.82 * 4), 0.22),
    "Lorenz-96, OI": Case(LORENZ, _climatological_oi, 0.95),
    "Lorenz-96, 4D-Var": Case(lorenz96(substeps=4).simulator, _var4d, 0.37),
    "Kuramoto–Sivashinsky, ETKF": Case(KURAMOTO, _filter(letkf, 20, 1.03), 0.115),
    "Kuramoto–Sivashinsky, LETKF": Case(KURAMOTO, _filter(letkf, 16, 1.02, 51), 0.11),
}


def twin(case: Case, frames: int, seed: int = 0) -> tuple[Assimilator, Array, Observations]:
    """The method, the truth from frame 0, and its observations."""
    keys = jax.random.split(jax.random.key(seed))
    truth, climate = (trajectory(key, case.simulator, frames + 1) for key in keys)
    seen = Task(False, 1, 1).observe(np.asarray(truth[1:]), 1.0, np.random.default_rng(seed))
    return case.method(case.simulator, climate), truth, seen


def analysis_rmse(case: Case, frames: int, seed: int = 0) -> float:
    """The mean over time of the RMS error over space, at the newest observation."""
    method, truth, seen = twin(case, frames, seed)
    info = jax.jit(assimilate, static_argnums=1)(jax.random.key(1), method, truth[0], seen)
    x = info.diagnostics.get("latest", info.x)[: frames - method.lookahead]
    error = (x.mean(1) if x.ndim > truth.ndim else x) - truth[1 + method.lookahead :]
    return float(jnp.sqrt(jnp.mean(error**2, (1, 2)))[BURN_IN:].mean())


if __name__ == "__main__":
    for name, case in CASES.items():
        low, _, median, _, high = sorted(analysis_rmse(case, 2000, seed) for seed in range(5))
        print(f"| {name} | {case.published} | {median:.3f} | {low:.3f} to {high:.3f} |", flush=True)
