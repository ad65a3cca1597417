"""A global case from an outside model: Held–Suarez in `dinosaur`, at T21 on five levels.

pip install dinosaur
python -m benchmarks.held_suarez WORKDIR [RANK]

Kriging is written out here in NumPy, with the sample covariance under the best of three tapers.
"""

import logging
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

import preview_da
from experiments.printing import formatted, hardware

LEVELS, STEP_MINUTES, FRAME_HOURS = 5, 30, 6
SPIN_UP, TRAINING, TESTING, UNSCORED = 600, 2400, 40, 8  # Frames.
SOUNDINGS, BAROMETERS = 150, 300
NOISE = {"u": 1.0, "v": 1.0, "t": 0.5, "ps": 50.0}
UNITS = {"u": "m s-1", "v": "m s-1", "t": "K", "ps": "Pa"}
TAPERS_KM, EARTH_KM = (1500, 3000, 6000), 6371
POLAR = 75  # Degrees of latitude.


def simulate() -> xr.Dataset:
    import dinosaur as dino

    units, equations, steps = dino.scales.units, dino.primitive_equations, dino.time_integration
    grid, specs = dino.spherical_harmonic.Grid.T21(), equations.PrimitiveEquationsSpecs.from_si()
    sigma = dino.sigma_coordinates.SigmaCoordinates.equidistant(LEVELS)
    space = dino.coordinate_systems.CoordinateSystem(grid, sigma)
    rest, fixed = dino.primitive_equations_states.isothermal_rest_atmosphere(
        space, specs, p0=1e5 * units.pascal, p1=5e3 * units.pascal
    )
    reference, flat = fixed[dino.xarray_utils.REF_TEMP_KEY], np.zeros(grid.modal_shape)
    physics = steps.compose_equations(
        [
            equations.PrimitiveEquationsSigma(reference, flat, space, specs),
            dino.held_suarez.HeldSuarezForcingSigma(space, specs, reference),
        ]
    )
    dt = specs.nondimensionalize(STEP_MINUTES * units.minute)
    damping = steps.exponential_step_filter(grid, dt, tau=0.0087504, order=1.5, cutoff=0.8)
    step = steps.step_with_filters(steps.imex_rk_sil3(physics, dt), [damping])

    def fields(state: Any) -> dict[str, Any]:
        winds = dino.spherical_harmonic.vor_div_to_uv_nodal(grid, state.vorticity, state.divergence)
        heat = reference[:, None, None] + grid.to_nodal(state.temperature_variation)
        pressure = jax.numpy.exp(grid.to_nodal(state.log_surface_pressure))[0]
        return dict(zip(UNITS, (*winds, heat, pressure), strict=True))

    frames, inner = SPIN_UP + TRAINING + TESTING, 60 * FRAME_HOURS // STEP_MINUTES
    run = jax.jit(steps.trajectory_from_step(step, frames, inner, post_process_fn=fields))
    lon, sin_lat = grid.nodal_axes
    coords = {
        "time": pd.date_range("2001-01-01", periods=TRAINING + TESTING, freq=f"{FRAME_HOURS}h"),
        "level": ("level", 1000 * sigma.centers, {"units": "hPa"}),
        "lon": ("lon", np.degrees(lon), {"units": "degrees_east"}),
        "lat": ("lat", np.degrees(np.arcsin(sin_lat)), {"units": "degrees_north"}),
    }
    record, scale = xr.Dataset(coords=coords), {"m s-1": "m/s"}
    for name, x in jax.device_get(run(rest(rng_key=jax.random.key(0)))[1]).items():
        values = specs.dimensionalize(x[SPIN_UP:], units(scale.get(UNITS[name], UNITS[name])))
        dims = ("time", *["level"] * (x.ndim == 4), "lon", "lat")
        record[name] = dims, np.float32(values.magnitude), {"units": UNITS[name]}
    return record


def _flat(data: xr.Dataset) -> np.ndarray:
    """`[time, channel, cell]`, with the channels in the order of `UNITS` and then of the levels."""
    cells = data.sizes["lon"] * data.sizes["lat"]
    parts = (data[name].transpose("time", ..., "lon", "lat").values for name in UNITS)
    return np.concatenate([x.reshape(len(x), -1, cells) for x in parts], 1)


def network(truth: xr.Dataset, areas: np.ndarray) -> pd.DataFrame:
    """A row for each report of one frame, with its `channel` and `cell` in `_flat`."""
    rng, (lon, lat) = np.random.default_rng(0), np.meshgrid(truth.lon, truth.lat, indexing="ij")
    upper, surface = (rng.choice(len(areas), n, False, areas) for n in (SOUNDINGS, BAROMETERS))
    channels = [(name, x, upper) for name in "uvt" for x in truth.level.values]
    rows = pd.concat(
        pd.DataFrame({"channel": i, "cell": cells, "variable": name, "level (hPa)": level})
        for i, (name, level, cells) in enumerate([*channels, ("ps", np.nan, surface)])
    )
    place = {"lon": lon.ravel()[rows.cell], "lat": lat.ravel()[rows.cell]}
    return rows.assign(**place, std=rows.variable.map(NOISE))


def kriging(record: xr.Dataset, rows: pd.DataFrame, values: np.ndarray) -> list[np.ndarray]:
    """The analyses of `values[time, report]` under each taper."""
    x, grid = _flat(record), np.radians(np.meshgrid(record.lon, record.lat, indexing="ij"))
    (lon, lat), mean, at = grid.reshape(2, -1), x.mean(0), (rows.channel, rows.cell)
    points = EARTH_KM * np.stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1
    )
    km, x = np.linalg.norm(points[rows.cell, None] - points, axis=-1)[:, None], x - mean
    sample, analyses = np.tensordot(x[:, *at], x, (0, 0)) / len(x), []
    for length in TAPERS_KM:
        hb = sample * np.float32(np.exp(-((km / length) ** 2) / 2))
        weights = np.linalg.solve(hb[:, *at] + np.diag(rows["std"] ** 2), (values - mean[at]).T)
        analyses.append(mean + np.tensordot(np.float32(weights.T), hb, 1))
    return analyses


def main(workdir: str, rank: str = "0") -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("preview_da").setLevel("INFO")
    path = Path(workdir, "held_suarez.nc")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        simulate().to_netcdf(path)
    data, clock = xr.load_dataset(path), time.perf_counter()
    record, truth = data.isel(time=slice(TRAINING)), data.isel(time=slice(TRAINING, None))
    model = preview_da.train(record, workdir, settings={"forecaster.empirical.rank": int(rank)})
    print(f"{hardware()}: training took {time.perf_counter() - clock:.0f} s", flush=True)

    lon, lat = (x.ravel() for x in np.meshgrid(data.lon, data.lat, indexing="ij"))
    areas, true = np.cos(np.radians(lat)) / np.cos(np.radians(lat)).sum(), _flat(truth)
    rows, rng = network(truth, areas), np.random.default_rng(1)
    values = true[:, rows.channel, rows.cell] + rng.normal(0, rows["std"], (TESTING, len(rows)))
    reports = pd.concat(
        rows.assign(time=t, value=x) for t, x in zip(truth.time.values, values, strict=True)
    )
    analysis = model.assimilate(reports.drop(columns=["channel", "cell"]))
    print(f"{analysis.sampling_seconds / TESTING:.2f} s a frame\n")

    def rmse(x: np.ndarray, region: Any = True) -> np.ndarray:
        squares = np.square(x - true)[UNSCORED:].mean(0)
        return np.sqrt(np.average(squares, 1, areas * region))

    ours, theirs = (
        _flat(analysis),
        min(kriging(record, rows, values), key=lambda x: np.log(rmse(x)).sum()),
    )
    regions = {
        "everywhere": True,
        "at the poles": abs(lat) > POLAR,
        "at the seam": (lon < 6) | (lon > 354),
    }
    table = rows.drop_duplicates("channel")[["variable", "level (hPa)"]].astype(object).fillna("")
    table = table.assign(ours=rmse(ours), kriging=rmse(theirs))
    for name, region in regions.items():
        table[f"ratio {name}"] = rmse(ours, region) / rmse(theirs, region)
    spread = _flat(xr.Dataset({name: analysis[f"{name}_std"] for name in UNITS}))
    table["spread/skill"] = rmse(true + spread) / rmse(ours)
    print(formatted(table.to_dict("records")))


if __name__ == "__main__":
    main(*sys.argv[1:])
