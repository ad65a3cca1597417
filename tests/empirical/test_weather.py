"""A record with a daily cycle, a forcing and linear dynamics, whose best analysis is known."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import preview_da
from preview_da.empirical.pooling import taper_windows
from preview_da.empirical.timeline import timeline_of
from preview_da.empirical.update import _compressed, _whitened

SIZE, FRAMES, TESTED, NOISE, STATIONS = 16, 3000, 240, 0.3, [1, 6, 10, 14]
CELLS = np.arange(SIZE)
MATRIX = 0.9 * np.eye(SIZE, k=-1)  # Anomalies drift out through the far wall.
SIZES = 0.3 + CELLS / 20  # Errors differ from place to place.
Q = np.outer(SIZES, SIZES) * np.exp(-((CELLS[:, None] - CELLS) ** 2) / 8)
HEATING = 1.5 * (CELLS < 4)
SMALL = {
    "forecaster.empirical": {
        "widths": (8,),
        "amplitude_widths": (8,),
        "steps": 64,
        "amplitude_steps": 64,
    }
}


@pytest.fixture(scope="module")
def world():
    """The record, its normal plus its forced part, and what is left, which is random."""
    rng, times = np.random.default_rng(0), pd.date_range("2001-01-01", periods=FRAMES, freq="6h")
    sun, noise = rng.normal(size=FRAMES), rng.multivariate_normal(0 * CELLS, Q, FRAMES)
    forced, random = np.zeros((2, FRAMES, SIZE))
    for t in range(1, FRAMES):
        forced[t], random[t] = (
            MATRIX @ forced[t - 1] + HEATING * sun[t],
            MATRIX @ random[t - 1] + noise[t],
        )
    known = 280 + CELLS + 4 * np.cos(2 * np.pi * times.hour.values / 24)[:, None] + forced
    fields = {
        "heat": (("time", "x"), np.float32(known + random), {"units": "K"}),
        "sun": ("time", sun),
    }
    return xr.Dataset(fields, {"time": times, "x": 1.0 * CELLS}), known, random


@pytest.fixture(scope="module")
def trained(world):
    return preview_da.train(
        preview_da.Record(world[0].isel(time=slice(-TESTED)), forcings=["sun"]), settings=SMALL
    )


@pytest.fixture(scope="module")
def case(world, trained, tmp_path_factory):
    """The model as its file gives it, the truth, and reports."""
    trained.save(path := tmp_path_factory.mktemp("weather") / "model.npz")
    truth = world[0].isel(time=slice(-TESTED, None))
    seen = truth.heat[:, STATIONS] + np.random.default_rng(1).normal(
        0, NOISE, (TESTED, len(STATIONS))
    )
    return preview_da.load(path), truth, seen.to_dataframe().reset_index().assign(std=NOISE)


def best_error(lag):
    """Of the Kalman smoother that knows the true model, in its steady state."""
    size = SIZE * (lag + 1)
    step, h = np.eye(size, k=-SIZE), np.eye(size)[STATIONS]
    step[:SIZE, :SIZE], p = MATRIX, np.zeros((size, size))
    for _ in range(60):
        p = step @ p @ step.T + np.pad(Q, (0, size - SIZE))
        p -= p @ h.T @ np.linalg.solve(h @ p @ h.T + NOISE**2 * np.eye(len(h)), h @ p)
    return np.diag(p)[-SIZE:].mean() ** 0.5


def scores(analysis, truth):
    return preview_da.verify(analysis, truth, skip=8).heat.to_series()


@pytest.mark.parametrize("lag", [0, 3])
def test_the_analysis_is_near_the_best_and_knows_its_error(case, lag):
    model, truth, reports = case
    found = scores(model.assimilate(reports, lookahead=lag, forcings=truth), truth)
    assert found.rmse == pytest.approx(best_error(lag), rel=0.08)
    assert found.spread_skill == pytest.approx(1, abs=0.15)


def test_members_have_the_single_run_s_mean_and_cycles_equal_one_run(case, tmp_path):
    model, truth, reports = case
    single = model.assimilate(reports, forcings=truth)
    members = model.assimilate(reports, members=12, forcings=truth)
    xr.testing.assert_allclose(members.heat.mean("member"), single.heat, atol=1e-3)
    assert scores(members, truth).spread == pytest.approx(scores(single, truth).spread, rel=0.1)
    files = {"restart": tmp_path / "restart.nc", "figure": tmp_path / "map.png"}
    first, second = (
        model.assimilate(x, forcings=truth, **files) for x in (reports[:480], reports[480:])
    )
    joined = xr.concat([first.isel(time=slice(116)), second], "time")
    xr.testing.assert_allclose(
        joined[["heat", "heat_std"]], single[["heat", "heat_std"]], atol=1e-3
    )
    assert files["figure"].read_bytes().startswith(b"\x89PNG")

    withheld = reports.assign(x=3.0, heat=truth.heat[:, 3].values.repeat(4), std=0.0)
    expected = float(np.sqrt(((single.heat - truth.heat)[8:, 3] ** 2).mean()))
    assert scores(single, withheld).rmse == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("method", "share"), [("oi", 1.15), ("4dvar", 1.25), ("letkf", 1.25)])
def test_the_baselines_come_near_the_filter(case, method, share):
    model, truth, reports = case
    analysis = model.assimilate(reports[:400], method=method, lookahead=0, forcings=truth)
    assert scores(analysis, truth).rmse < share * best_error(0)


def test_a_forecast_follows_the_clock_and_the_forcing_with_the_right_spread(case, world):
    (model, truth, _), (_, known, random) = case, world
    forecast = model.forecast(truth.isel(time=[9, 10]), 2, members=400, forcings=truth).heat
    expected = known[12 - TESTED] + MATRIX @ MATRIX @ random[10 - TESTED]
    deviation = np.sqrt(np.diag(MATRIX @ Q @ MATRIX.T + Q))
    np.testing.assert_allclose((forecast[:, 2].mean("member") - expected) / deviation, 0, atol=0.5)
    np.testing.assert_allclose(forecast[:, 2].std("member"), deviation, rtol=0.25)
    with pytest.raises(preview_da.InputError, match="needs the forcings sun"):
        model.forecast(truth)


def test_the_table_after_training_is_of_data_that_its_model_never_saw(trained, case):
    report = trained.assess(stations=4).report
    first = {row["forecast"]: row["heat (K)"] for row in report["forecasts"] if row["lead"] == 1}
    assert first["model"] == pytest.approx(np.diag(Q).mean() ** 0.5, rel=0.15)
    assert first["model"] < first["climatology"] < first["persistence"]
    errors = {row["analysis"]: row["heat (K)"] for row in report["analyses"]}
    assert errors["control"] < errors["tuned LETKF"] < errors["kriging"] < errors["climatology"]
    with pytest.raises(preview_da.InputError, match="whole record"):
        case[0].assess()


@pytest.mark.parametrize(
    ("calendar", "days"), [("standard", 365.2425), ("noleap", 365), ("360_day", 360)]
)
def test_a_frame_s_phases_are_the_clock_s(calendar, days):
    domain = preview_da.Domain(
        ("a",),
        (1,),
        (0.0,),
        (1.0,),
        (False,),
        3 * 3600.0,
        dates=True,
        calendar=calendar,
        time_origin=3600.0,
    )
    numbers = np.random.default_rng(0).integers(100_000, size=50)
    turns = timeline_of(domain).phases(numbers) - domain.clock.phases(
        3600 + domain.interval * numbers
    )
    np.testing.assert_allclose(np.sin(np.pi * turns), 0, atol=np.pi * 1.5 / days)


def test_the_windows_make_a_gaussian_taper():
    points = np.random.default_rng(0).uniform(0, 10, (60, 2))
    windows = taper_windows(points, 4.0)[..., 0]
    expected = np.exp(-np.sum((points[:, None] - points) ** 2, -1) / 32)
    np.testing.assert_allclose(windows.T @ windows, expected, atol=0.03)


def test_many_reports_compress_to_the_same_information():
    reports = np.random.default_rng(0).normal(size=(40, 6))
    (modes, values), (rows, said) = np.split(reports, [5], 1), jax.device_get(_compressed(reports))
    assert rows.shape == (5, 5)
    np.testing.assert_allclose(rows.T @ rows, modes.T @ modes, atol=1e-4)
    np.testing.assert_allclose(rows.T @ said, modes.T @ values[:, 0], atol=1e-4)


def test_whitening_inverts_a_covariance_with_a_common_part():
    rng = np.random.default_rng(0)
    own, common = rng.uniform(0.1, 2, 12), np.eye(3)[rng.integers(3, size=12)] * rng.random((12, 1))
    root = np.asarray(_whitened(np.eye(12), own, common))
    inverse = np.linalg.inv(np.diag(own) + common @ common.T)
    np.testing.assert_allclose(root.T @ root, inverse, atol=1e-4)
