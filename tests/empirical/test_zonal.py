"""A globe whose weather drifts east under the same laws at every longitude."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import preview_da
from preview_da.empirical.normals import fit_normals
from preview_da.geometry import directions
from preview_da.zonal.training import Globe, pooling_length

LON, LAT = np.arange(0.0, 360, 15), np.arange(-75.0, 76, 30)
FRAMES, TESTED, NOISE, LAG = 160, 40, 0.3, 2
POINTS = directions(*np.meshgrid(LON, LAT)).reshape(-1, 3)
A = 0.9 * np.kron(np.eye(len(LAT)), np.roll(np.eye(len(LON)), 1, 0))
Q = np.exp(-np.sum((POINTS[:, None] - POINTS) ** 2, -1) / 0.4)
STATIONS = np.random.default_rng(0).choice(len(POINTS), 20, replace=False)
TINY = {"widths": (4,), "amplitude_widths": (4,), "steps": 8, "amplitude_steps": 8}


@pytest.fixture(scope="module")
def record():
    """With three more fields, which only chance relates to the one that is reported."""
    x = np.random.default_rng(1).multivariate_normal(np.zeros(len(Q)), Q, (FRAMES + 30, 4))
    for t in range(1, len(x)):
        x[t] += x[t - 1] @ A.T
    coords = {
        "time": pd.date_range("2001-01-01", periods=FRAMES, freq="6h"),
        "lat": ("lat", LAT, {"units": "degrees_north"}),
        "lon": ("lon", LON, {"units": "degrees_east"}),
    }
    values = np.float32(x[30:].reshape(FRAMES, 4, len(LAT), len(LON))).swapaxes(0, 1)
    fields = zip("tabc", values, strict=True)
    return xr.Dataset({name: (("time", "lat", "lon"), x) for name, x in fields}, coords)


@pytest.fixture(scope="module")
def model(record, tmp_path_factory):
    path, settings = tmp_path_factory.mktemp("globe") / "model.npz", {"forecaster.empirical": TINY}
    preview_da.train(record.isel(time=slice(-TESTED)), settings=settings).save(path)
    return preview_da.load(path)


def best_analyses(values):
    """The Kalman smoother that knows A and Q, on a stack of frames. Also gives its variance."""
    size, h = len(Q), np.eye((LAG + 1) * len(Q))[STATIONS]
    step, noise = np.eye(len(h.T), k=-size), np.pad(Q, (0, LAG * size))
    step[:size, :size], x, p, rows = A, np.zeros(len(noise)), noise / (1 - 0.9**2), []
    for y in values:
        x, p = step @ x, step @ p @ step.T + noise
        gain = np.linalg.solve(h @ p @ h.T + NOISE**2 * np.eye(len(h)), h @ p).T
        x, p = x + gain @ (y - h @ x), p - gain @ h @ p
        rows.append(x[-size:])
    return np.array(rows[LAG:]), np.diag(p)[-size:]


def test_a_short_record_comes_near_the_smoother_that_knows_the_laws(record, model):
    truth = record.t[-TESTED:].values.reshape(TESTED, -1)
    values = truth[:, STATIONS] + np.random.default_rng(2).normal(0, NOISE, (TESTED, len(STATIONS)))
    places = {"lat": LAT[STATIONS // len(LON)], "lon": LON[STATIONS % len(LON)], "std": NOISE}
    reports = pd.concat(
        pd.DataFrame(places | {"time": time, "variable": "t", "value": row})
        for time, row in zip(record.time.values[-TESTED:], values, strict=True)
    )
    analysis = model.assimilate(reports, lookahead=LAG, members=64).isel(time=slice(8, -LAG))
    (best, variance), truth = best_analyses(values), truth[8:-LAG]
    error = np.std(analysis.t.mean("member").values.reshape(truth.shape) - truth)
    assert error < 1.1 * np.std(best[8:] - truth)
    assert float(analysis.t.var("member").mean()) == pytest.approx(variance.mean(), rel=0.3)


def test_stations_read_the_waves_as_they_read_their_fields(model):
    basis, rng = model.stages.forecaster().zonal.basis, np.random.default_rng(0)
    fields = jax.jit(basis.field)(np.eye(basis.rank))
    np.testing.assert_allclose(jax.jit(basis.coordinates)(fields), np.eye(basis.rank), atol=1e-4)
    factors = [rng.normal(size=(5, size)) for size in fields.shape[1:]]

    def h(x):
        return jax.numpy.einsum("sx,sy,sf,xyf->s", *factors, x)

    for given in factors, None:
        found = jax.jit(lambda given: basis.as_seen(h, given))(given)
        np.testing.assert_allclose(found, jax.vmap(h)(fields).T, atol=1e-3)


def test_longitudes_are_not_pooled_where_they_differ(record):
    source = preview_da.Record(record)
    globe, x = Globe.of(source.system), np.asarray(source.spans()[0].states)
    x = (x - x.mean(0)) / x.std()
    signs = np.random.default_rng(0).choice([-1, 1], x.shape[1:])
    assert pooling_length(globe, x) and pooling_length(globe, np.float32(signs * x)) is None


@pytest.mark.parametrize("seasons", [0, 3])
def test_slow_weather_is_not_taken_for_seasons(seasons):
    rng, years = np.random.default_rng(0), np.arange(600) / 365
    weather = np.apply_along_axis(
        np.convolve, 0, rng.normal(size=(629, 40, 1)), np.ones(30), "valid"
    )
    cycle = seasons * 30**0.5 * np.cos(2 * np.pi * years)[:, None, None]
    phases = np.stack([0 * years, years % 1], 1)
    normals = fit_normals([weather + cycle], [phases], np.ones((40, 1), bool))
    assert normals.coefficients[1].mean() == pytest.approx(cycle.max(), rel=0.05)
