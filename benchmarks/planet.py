"""Time and peak memory of training and assimilation on a made-up globe, each in its own process.

python -m benchmarks.planet WORKDIR [ROWS COLUMNS FIELDS REPORTS [STEPS]]

By default the grid is 721 × 1440, with 4 fields and 100,000 reports a frame. Each field is a smooth
pattern that drifts and is slowly renewed. Every stage trains for STEPS steps, 100 by default.
"""

import logging
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

import preview_da
from experiments.printing import formatted, hardware

TRAINING, TESTED = 48, 8  # Frames.
LENGTH, KEPT, NOISE = 4.0, 0.995, 0.1  # Cells; of a pattern in a frame; deviations.


def make_files(folder: Path, rows: int, columns: int, fields: int, reports: int) -> dict:
    rng, frames = np.random.default_rng(0), TRAINING + TESTED
    coords = {
        "time": pd.date_range("2001-01-01", periods=frames, freq="h"),
        "lat": ("lat", np.linspace(-90, 90, rows), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(columns) * 360 / columns, {"units": "degrees_east"}),
    }

    def pattern() -> np.ndarray:
        x = gaussian_filter(rng.standard_normal((rows, columns), "float32"), LENGTH, mode="wrap")
        return x / x.std()

    record, tables = xr.Dataset(coords=coords), []
    for name in (f"f{i}" for i in range(fields)):
        x = [pattern()]
        for _ in range(frames - 1):
            x.append(KEPT * np.roll(x[-1], 1, 1) + (1 - KEPT**2) ** 0.5 * pattern())
        record[name] = tuple(coords), np.stack(x)
        count = TESTED * (reports // fields)
        where = {"time": TRAINING + np.arange(count) % TESTED}
        where |= {"lat": rng.integers(rows, size=count), "lon": rng.integers(columns, size=count)}
        seen = record[name].isel({dim: xr.Variable("report", i) for dim, i in where.items()})
        table = (seen + rng.normal(0, NOISE, count)).to_dataframe("value")
        tables.append(table.assign(variable=name, std=NOISE))
    for name, span in {"record": slice(TRAINING), "truth": slice(TRAINING, None)}.items():
        record.isel(time=span).to_netcdf(folder / f"{name}.nc")
    pd.concat(tables).to_csv(folder / "reports.csv", index=False)
    return {}


def train(folder: Path, steps: int) -> dict:
    stages = "forecaster.mean", "forecaster.rollout", "forecaster.denoiser", "controller.schedule"
    settings = {f"{stage}.steps": steps for stage in stages}
    settings |= {"forecaster.architecture.core": "persistence"}  # type: ignore[dict-item]
    model = preview_da.Model.of(folder / "record.nc", settings, folder, progress=True)
    model.train(["forecaster", "controller"])
    model.save(folder / "model.npz")
    return {}


def assimilate(folder: Path) -> dict:
    model = preview_da.load(folder / "model.npz")
    analysis = model.assimilate(folder / "reports.csv", output=folder / "analysis.nc")
    last = xr.open_dataset(folder / "truth.nc").f0[-1] - analysis.f0[-1]
    seconds = analysis.sampling_seconds / (TESTED - 1)
    return {"sampling, s a frame": seconds, "last frame's RMSE": float(last.std())}


def measured(job: Callable[..., dict], *arguments: Any) -> dict:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("preview_da").setLevel("INFO")
    clock, row = time.perf_counter(), {"job": job.__name__}
    found = {"sampling, s a frame": "", "last frame's RMSE": ""} | job(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return row | {"seconds": time.perf_counter() - clock, "peak GB": peak} | found


def main(workdir: str, *numbers: str) -> None:
    *size, steps = *map(int, numbers), *(721, 1440, 4, 100_000, 100)[len(numbers) :]
    folder = Path(workdir)
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [(make_files, folder, *size)] * (not (folder / "reports.csv").exists())
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.starmap(measured, [*jobs, (train, folder, steps), (assimilate, folder)], 1)
    print(hardware(), formatted(rows[-2:]), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
