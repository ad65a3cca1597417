"""A box of 32³ cells from an outside solver: the Kuramoto–Sivashinsky equation in `exponax`.

python -m benchmarks.three_dimensions WORKDIR [STEPS]

The solver is the forecaster of every method. The controller trains for STEPS steps, 400 by default.
OI is shown with the best of a few floors on the scored frames, which favours it.
"""

import sys
import time
from pathlib import Path
from typing import Any

import exponax
import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

import preview_da
from experiments.printing import formatted, hardware

SIZE, LENGTH, STEP, STEPS_A_FRAME = 32, 20.0, 0.05, 5
SPIN_UP, TRAINING, TESTING, UNSCORED = 200, 600, 80, 30  # Frames.
STATIONS, NOISE = 1000, 0.1  # The noise is in deviations, and so are the floors.
FLOORS = 0.01, 0.1, 0.3
STEPPER = exponax.RepeatedStepper(
    exponax.stepper.KuramotoSivashinsky(3, LENGTH, SIZE, STEP), STEPS_A_FRAME
)
DESIGN = {"lookahead": 2, "reach": 1, "reader_widths": (16, 24), "planner_widths": (16,)}


def step(key: Array, x: Array) -> Array:
    return STEPPER(x[None, ..., 0])[0, ..., None]


def simulate() -> xr.Dataset:
    key, frames = jax.random.key(0), TRAINING + TESTING
    x = jax.random.normal(key, (SIZE, SIZE, SIZE, 1))
    states = preview_da.rollout(key, step, x - x.mean(), SPIN_UP + frames)[SPIN_UP:, ..., 0]
    coords = {"time": np.arange(frames) * STEP * STEPS_A_FRAME}
    coords |= dict.fromkeys("xyz", np.arange(SIZE) * LENGTH / SIZE)
    return xr.Dataset({"h": (tuple(coords), np.asarray(states))}, coords)


def stations(truth: xr.Dataset, noise: float) -> pd.DataFrame:
    """At random cells, reporting at every frame after the first."""
    rng = np.random.default_rng(0)
    cells = np.unravel_index(rng.choice(SIZE**3, STATIONS, replace=False), (SIZE,) * 3)
    where = {dim: xr.Variable("station", i) for dim, i in zip("xyz", cells, strict=True)}
    seen = truth.h[1:].isel(where)
    return (seen + rng.normal(0, noise, seen.shape)).to_dataframe().reset_index().assign(std=noise)


def main(workdir: str, steps: str = "400") -> None:
    data, clock = simulate(), time.perf_counter()
    record, truth = data.isel(time=slice(TRAINING)), data.isel(time=slice(TRAINING, None))
    settings = {"controller.design": DESIGN, "controller.schedule": {"steps": int(steps)}}
    model = preview_da.train(
        record, Path(workdir), forecaster=step, settings=settings, progress=True
    )
    print(f"{hardware()}: training took {time.perf_counter() - clock:.0f} s")
    deviation = float(record.h.std())
    reports = stations(truth, NOISE * deviation)

    def row(method: str, **options: Any) -> dict[str, Any]:
        try:
            analysis = model.assimilate(reports, truth.isel(time=0), method=method, options=options)
        except preview_da.LostTrackError as error:
            analysis = error.analysis
        rmse = preview_da.verify(analysis, truth, skip=UNSCORED).h.sel(score="rmse").item()
        seconds = analysis.sampling_seconds / (TESTING - 1)
        return {"method": method, "RMSE, deviations": rmse / deviation, "s a frame": seconds}

    tuned = (row("oi", floor=floor * deviation) for floor in FLOORS)
    best = min(tuned, key=lambda found: found["RMSE, deviations"])
    print(formatted([row("control"), best, row("interpolation")]))


if __name__ == "__main__":
    main(*sys.argv[1:])
