"""Models that describe themselves, and stages that are never stale."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import preview_da
from preview_da import InputError, Model, Simulation
from preview_da.io import weights
from preview_da.io.observations import open_reports
from preview_da.model import stations
from preview_da.settings.training import Data, Split

UNTRAINED = {
    "forecaster": {stage: {"steps": 0} for stage in ("core", "mean", "rollout", "denoiser")},
    "forecaster.architecture": {"core": "persistence", "widths": (4,), "denoiser_widths": (4,)},
}
SIMULATOR = """
import jax
from preview_da import Domain, Simulator, System

def ring():
    step = lambda key, x: {decay} * x + jax.random.normal(key, x.shape)
    simulator = Simulator(lambda key: jax.random.normal(key, (8, 1)), step, 20)
    return System(Domain(("h",), (8,), (0.0,), (1.0,), (True,), 1.0), simulator)
"""


def trained(source, reports=None):
    return Model.of(source, UNTRAINED, "run").train(["forecaster"], reports)


def deviation(model):
    return float(model.stages.climate().deviation[0])


def test_an_edited_record_is_trained_afresh_and_no_output_overwrites_it(stored, cli):
    record = xr.load_dataset("basin/record.nc")
    before = deviation(trained("basin/record.nc"))
    job = "--model=run", "--mode=sample", "--initial_state=basin/first.nc"
    status, printed = cli(*job, "--output=basin/record.nc")
    assert status == 1 and "would overwrite" in printed
    xr.testing.assert_identical(xr.load_dataset("basin/record.nc"), record)

    unsampled = [i for i in range(128) if i not in np.random.default_rng(0).integers(128, size=256)]
    record.h[unsampled] *= 1.5
    record.to_netcdf("basin/record.nc")
    assert deviation(trained("basin/record.nc")) > 1.1 * before
    with pytest.raises(InputError, match="holds 2 models"):
        preview_da.load("run")


def test_an_edited_simulator_is_simulated_afresh(stored, monkeypatch):
    monkeypatch.syspath_prepend(stored)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for decay in (0.5, 0.9, 0.5):
        Path("my_model.py").write_text(SIMULATOR.format(decay=decay))
        sys.modules.pop("my_model", None)
        model = trained(Simulation({"name": "my_model:ring"}, Data(0, Split(2, 200), Split(1, 20))))
        assert deviation(model) == pytest.approx((1 - decay**2) ** -0.5, rel=0.15)
    assert len(list(Path("run/weights").glob("forecaster-*"))) == 2

    model.save("ring.npz")
    Path("my_model.py").unlink()
    del sys.modules["my_model"]
    assert deviation(preview_da.load("ring.npz")) == deviation(model)


def test_loading_calls_no_function_that_a_file_names(stored, cli):
    forecaster = weights.weights_in(Path("basin/run/weights"), "forecaster")[0]
    forecaster.record["settings"]["system"] = {"name": "os:mkdir", "path": "made"}
    weights.write_model(Path("model.npz"), [forecaster])
    with pytest.raises(InputError):
        preview_da.load("model.npz")
    assert cli("--model=model.npz", "--config.system.path=made")[0] == 1
    assert not Path("made").exists()


def test_past_reports_give_each_station_its_bias_and_error(stored):
    record, rng = xr.load_dataset("basin/record.nc"), np.random.default_rng(0)
    bias, error = np.array([0.8, 0.0, -0.5]), np.array([0.05, 0.4, 0.1])
    seen = record.h[:, [2, 8, 13]] + bias + error * rng.normal(size=(160, 3))
    table = seen.to_dataframe().reset_index()
    model = trained(record.isel(time=slice(140)), table[: 3 * 140])
    model.save("basin.npz")
    later = preview_da.load("basin.npz")
    later.assimilate(table[3 * 140 :], method="interpolation", table="table.csv")
    used = pd.read_csv("table.csv").sort_values(["time", "x"])
    np.testing.assert_allclose(used.error[:3], error, rtol=0.15)
    np.testing.assert_allclose(table.h.values[3 * 140 :][:3] - used.value[:3], bias, atol=0.08)


def test_past_reports_give_a_seasonal_bias_and_the_error_that_stations_share(stored):
    record, rng = xr.load_dataset("basin/record.nc"), np.random.default_rng(0)
    record["time"] = pd.date_range("2001-01-01", periods=160, freq="5D")
    bias = np.cos(2 * np.pi * record.time.dt.dayofyear.values / 365)[:, None]
    errors = 0.6**0.5 * rng.normal(size=(160, 1)) + 0.4**0.5 * rng.normal(size=(160, 4))
    table = (record.h[:, [2, 5, 8, 13]] + bias + errors).to_dataframe().reset_index()
    stages = trained(record, table).stages
    shared = stations.shared_errors(stages)[:, 0]
    np.testing.assert_allclose(shared, 0.6 * np.isin(range(len(shared)), [2, 5, 8, 13]), atol=0.1)
    reports = open_reports(table, stages.system.domain)
    removed = reports.body.table.value - stations.corrected(stages, reports).body.table.value
    assert np.corrcoef(removed, bias.repeat(4))[0, 1] > 0.9
    assert removed.std() == pytest.approx(0.73 * bias.std(), rel=0.25)
