"""The shipped Lorenz-96 controller beside the LETKF, on the task of Bach et al. (arXiv 2504.17836).

python -m benchmarks.lorenz96

The score is the mean over time of each frame's RMS error, after 100 frames. Runs start from a state
with an error of 1. The LETKF is tuned on another trajectory.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax import Array

from experiments.printing import formatted, hardware
from preview_da.assimilation.base import Info, assimilate
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.ensemble import Ensemble
from preview_da.assimilation.letkf import letkf
from preview_da.io.models import shipped
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.systems.base import trajectory

FRAMES, TUNING_FRAMES, BURN_IN = 10_000, 2000, 100
MEMBERS, HALF_WIDTHS, INFLATIONS = 40, (4.0, 6.0, 9.0), (1.02, 1.05, 1.09, 1.14)
KEY = jax.random.key(0)
FORECASTER, CONTROLLER = shipped("lorenz96")


def case(seed: int, frames: int) -> tuple[np.ndarray, np.ndarray, Observations]:
    simulator, rng = FORECASTER.system.simulator, np.random.default_rng(seed)
    assert simulator is not None
    truth = np.asarray(trajectory(jax.random.key(seed), simulator, frames + 1))
    first = truth[0] + rng.standard_normal(truth[0].shape, "float32")
    return first, truth[1:], Task.named("snapshot_s4").observe(truth[1:], 1.0, rng)


@jax.jit
def controlled(first: Array, seen: Observations) -> Info:
    policy = CONTROLLER.policy(FORECASTER, first_error=1 / FORECASTER.scales.state[0])
    x, found = assimilate(KEY, preview_control(FORECASTER.backbone().sampler, policy), first, seen)
    return Info(x, {"std": found["std"]})


@jax.jit
def filtered(half_width: float, inflation: float, first: Array, seen: Observations) -> Info:
    ensemble = Ensemble(MEMBERS, (True,), half_width, 2, inflation, initial_spread=1.0)
    x = assimilate(KEY, letkf(FORECASTER.backbone().deterministic, ensemble), first, seen).x
    return Info(x.mean(1), {"std": x.std(1, ddof=1)})


def scores(method: Callable[..., Info], first: Any, truth: Any, seen: Observations) -> dict:
    x, found = jax.device_get(method(first, seen))
    errors, stds = (np.sqrt(np.mean(a[BURN_IN:] ** 2, (1, 2))) for a in (x - truth, found["std"]))
    ratio = np.linalg.norm(stds) / np.linalg.norm(errors)
    return {
        "RMSE": errors.mean(),
        "its last tenth": errors[-len(x) // 10 :].mean(),
        "spread/skill": ratio,
    }


def main() -> None:
    tuning, test = case(1, TUNING_FRAMES), case(2, FRAMES)
    candidates = [partial(filtered, *pair) for pair in product(HALF_WIDTHS, INFLATIONS)]
    best = min(candidates, key=lambda method: np.nan_to_num(scores(method, *tuning)["RMSE"], nan=9))
    rows = []
    methods: dict[str, Any] = {"control": controlled, f"LETKF, {MEMBERS}, {best.args}": best}
    for name, method in methods.items():
        clock = time.perf_counter()
        rows.append({"method": name} | scores(method, *test))
        rows[-1]["seconds, with compilation"] = time.perf_counter() - clock
    print(hardware(), formatted(rows), sep="\n")


if __name__ == "__main__":
    main()
