"""A controller for a forecaster from outside, exponax's Kuramoto–Sivashinsky, beside the baselines.

taskset -c 0 python -m benchmarks.own_forecaster [POINTS] [LENGTH] [INTERVAL]
"""

import sys
import time

import exponax
import jax
import numpy as np
import xarray as xr
from jax import Array

import preview_da
from experiments.printing import formatted, hardware

TRAINING, TESTING, SPIN_UP = 4000, 400, 40  # Frames.
# Cells between stations, frames between reports, and their error.
NETWORKS = (2, 4, 0.1), (4, 2, 0.1), (4, 4, 0.3), (6, 1, 0.1), (8, 2, 0.1)


def main(points: str = "128", length: str = "64", interval: str = "0.25") -> None:
    size, dt = int(points), float(interval)
    stepper = exponax.stepper.KuramotoSivashinskyConservative(1, float(length), size, dt)

    def step(key: Array, x: Array) -> Array:
        return stepper(x.T).T

    x = jax.random.normal(jax.random.key(0), (size, 1))
    states = preview_da.rollout(jax.random.key(0), step, x - x.mean(), 2 * TRAINING + TESTING)
    record = xr.Dataset({"u": (("time", "x"), np.asarray(states[TRAINING:, :, 0]))})
    record = record.assign_coords(time=dt * record.time, x=record.x)
    truth, clock = record.isel(time=slice(TRAINING, None)), time.perf_counter()
    model = preview_da.train(record.isel(time=slice(TRAINING)), forecaster=step)
    print(f"{hardware()}: training took {time.perf_counter() - clock:.0f} s\n")

    rng, rows = np.random.default_rng(0), []
    for spacing, gap, noise in NETWORKS:
        seen = truth.u[gap::gap, ::spacing]
        seen = (seen + rng.normal(0, noise, seen.shape)).assign_attrs(noise_std=noise)
        rows.append({"spacing": spacing, "gap": gap, "noise": noise})
        for method in ("control", "oi"):
            try:
                analysis = model.assimilate(seen, truth.isel(time=0), method=method)
            except preview_da.LostTrackError as error:
                analysis = error.analysis
            scores = preview_da.verify(analysis, truth, skip=SPIN_UP)
            rows[-1][method] = scores.u.sel(score="rmse").item()
    print(formatted(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
