"""The shipped Kolmogorov weights over 1,000 frames: free-running, and under control.

python -m benchmarks.long_runs [general]

With `general`, that controller follows masked_s4 with noise 0.1 for 5,000 frames instead.
"""

import sys
from typing import Any

import jax
import numpy as np

from preview_da import metrics
from preview_da.assimilation.base import free_forecast
from preview_da.assimilation.control import preview_control
from preview_da.assimilation.runner import Runner
from preview_da.generative.sampler import as_transition
from preview_da.io.models import shipped
from preview_da.observations.tasks import Task
from preview_da.systems.base import trajectory
from preview_da.systems.kolmogorov import kolmogorov

TASKS = ("masked_s2", "masked_s4", "downsample_x2", "downsample_x4")


def steered(weights: Any) -> Any:
    forecaster, controller = weights
    return preview_control(forecaster.sampler(), controller.policy(forecaster))


def simulated(frames: int) -> np.ndarray:
    simulator: Any = kolmogorov().simulator
    return np.asarray(trajectory(jax.random.key(1000), simulator, frames + 1))


def general() -> None:
    truth = simulated(5000)
    seen = Task.named("masked_s4").observe(truth[1:], 0.1, np.random.default_rng(0))
    run = Runner(steered)(shipped("kolmogorov", general=True), 0, truth[:1], [seen])
    pairs = (np.split(x[0, 0], 5) for x in (run.states - truth[1:], run.diagnostics["std"]))
    for error, std in zip(*pairs, strict=True):
        print(f"1,000 frames: RMSD {metrics.rmsd(error):.4f}, expected {metrics.rmsd(std):.4f}")


def main() -> None:
    truth = simulated(1000)
    streams = [Task.named(name).observe(truth[1:], rows=(32, 32)) for name in TASKS]
    free = Runner(lambda forecaster: free_forecast(as_transition(forecaster.sampler())))
    for hybrid in (False, True):
        weights = shipped("kolmogorov", hybrid)
        run = free(weights[0], 0, truth[:1], streams[:1]).states
        ours, theirs = metrics.spectrum(run, 2), metrics.spectrum(truth, 2)
        worst = np.abs(ours / theirs - 1)[1:17].max()
        print(f"{hybrid=}: energy {ours.sum() / theirs.sum():.2f}, spectrum within {worst:.0%}")
        draws = free(weights[0], 0, truth[:-1:10], [streams[0][:1]] * 100, members=4).states
        ratio = metrics.spread_skill(draws[:, :, 0].swapaxes(0, 1), truth[1::10])
        print(f"  spread/skill {ratio:.2f}")
        analyses = Runner(steered)(weights, 0, truth[[0] * len(TASKS)], streams).states[:, 0]
        for name, error in zip(TASKS, analyses - truth[1:], strict=True):
            first, last, whole = (metrics.rmsd(x) for x in (error[:60], error[-100:], error))
            print(
                f"  {name}: first 60 {first:.4f}, last 100 {last:.4f}, all {whole:.4f}", flush=True
            )


if __name__ == "__main__":
    general() if sys.argv[1:] == ["general"] else main()
