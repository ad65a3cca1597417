"""Forecasts of a model with the empirical forecaster, on a record that it has not seen.

python -m benchmarks.weather_forecasts MODEL RECORD FIRST_TEST_DATE

RECORD begins with the model's training data. The linear model is the forecaster without its
networks, with the Gaussian errors that it makes at each cell and lead before the test period.
"""

import sys
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import xarray as xr

import preview_da
from experiments.printing import formatted
from preview_da import metrics
from preview_da.io.states import read_states
from preview_da.model.choice import mean_forecasts

LEADS, MEMBERS, STARTS, CALIBRATING = 5, 16, 32, 128
FREE_FRAMES, FREE_RUNS = 200, 12
OCTAVES = (2, 4, 8, 16)  # The wavenumbers at which each band begins, after the first.


@jax.jit
def draws(keys: Any, forecaster: Any, history: Any, number: Any) -> Any:
    """`[member, frame]` for `keys[member, frame]`, after two frames whose first has that number."""
    backbone = forecaster.backbone()
    first = backbone.coding.extend(backbone.coding.encode(history[0], number), history[1])

    def advance(state: Any, key: Any) -> tuple[Any, Any]:
        state = backbone.stochastic(key, state)
        return state, backbone.decode(state)

    return jax.lax.map(lambda keys: jax.lax.scan(advance, first, keys)[1], keys)


def octaves(x: np.ndarray, axis: int) -> np.ndarray:
    """The power along `axis`, under a Hann window."""
    rows = np.moveaxis(x, axis, -1)
    power = abs(np.fft.rfft(rows * np.hanning(rows.shape[-1] + 2)[1:-1])) ** 2
    bands = np.split(power.reshape(-1, power.shape[-1]).mean(0), OCTAVES)
    return np.array([band.sum() for band in bands if len(band)])


def main(name: str, path: str, date: str) -> None:
    model, record = preview_da.load(name), xr.load_dataset(path)
    forecaster: Any = model.stages.forecaster()
    states, domain = read_states(record, model.system, frames="all"), model.system.domain
    x, numbers = states.x[0, 0], model.stages.numbers(states.times)
    split = int(np.searchsorted(record.time, np.datetime64(date)))
    linear = replace(forecaster, shrink=0 * forecaster.shrink)
    unit = np.asarray(forecaster.normals.deviation) if len(domain.fields) > 1 else 1

    def errors(forecaster: Any, starts: np.ndarray, leads: int) -> np.ndarray:
        windows = x[starts[:, None] + np.arange(-2, leads)]
        means = mean_forecasts(forecaster, windows[:, :2], numbers[starts - 2], leads)
        return np.asarray(means - windows[:, 2:]) / unit

    def drawn(start: int, members: int, frames: int) -> np.ndarray:
        keys = jax.random.split(jax.random.key(start), (members, frames))
        return np.asarray(draws(keys, forecaster, x[start - 2 : start], numbers[start - 2]))

    def by_lead(values: Any) -> np.ndarray:
        cells = np.mean(values, (0, -1))
        return np.average(cells.reshape(len(cells), -1), 1, domain.geometry.areas.ravel())

    if split < len(x):
        one_frame = by_lead(errors(forecaster, np.arange(split, len(x)), 1) ** 2)[0] ** 0.5
        print(f"one-frame RMSE: {one_frame:.4g}\n")
        starts = np.linspace(split, len(x) - LEADS, STARTS).astype(int)
        earlier = np.linspace(2, split - LEADS, CALIBRATING).astype(int)
        std = np.sqrt(np.mean(errors(linear, earlier, LEADS) ** 2, 0))
        members = np.stack([drawn(t, MEMBERS, LEADS) - x[t : t + LEADS] for t in starts], 1) / unit
        variance = by_lead(members.var(0, ddof=1)) * (1 + 1 / MEMBERS)
        columns = {
            "lead": 1 + np.arange(LEADS),
            "CRPS": by_lead(metrics.crps(members, np.zeros(()))),
            "linear CRPS": by_lead(metrics.gaussian_crps(errors(linear, starts, LEADS), std)),
            "spread/skill": np.sqrt(variance / by_lead(members.mean(0) ** 2)),
        }
        print(formatted([{k: v[i].item() for k, v in columns.items()} for i in range(LEADS)]))

    starts = np.linspace(2, split - FREE_FRAMES, FREE_RUNS).astype(int)
    frames = starts[:, None] + np.arange(FREE_FRAMES)
    free = np.concatenate([drawn(start, 1, FREE_FRAMES) for start in starts])
    phases = forecaster.timeline.phases(numbers[frames])
    ours, real = (np.asarray(forecaster.normals.anomaly(y, phases)) for y in (free, x[frames]))
    print(f"\nfree runs have {ours.var() / real.var():.2f} of the record's variance")
    for axis, dim in enumerate(domain.dims, 2):
        power = octaves(real, axis)
        ratios, shares = octaves(ours, axis) / power, [f"{p:.0e}" for p in power / power.sum()]
        print(f"along {dim}: {ratios.round(2)} of its power, in bands that hold {shares}")


if __name__ == "__main__":
    main(*sys.argv[1:])
