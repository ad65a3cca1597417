"""The shipped Kuramoto–Sivashinsky model, from Python and from the command line."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import preview_da
from preview_da import DivergenceError, InputError, LostTrackError
from preview_da.io.writing import to_dataset
from preview_da.model.network import tuned_options

SMALL = {
    "letkf": {"size": 12},
    "enkf": {"size": 12},
    "4dvar": {"iterations": 4},
    "tto": {"iterations": 3},
}


def rmse(analysis, truth, skip=0):
    return float(preview_da.verify(analysis, truth, skip=skip).u.sel(score="rmse"))


def test_python_and_the_command_line_give_one_dataset_and_one_message(cli, ring, truth, reports):
    reports.to_csv("seen.csv", index=False)
    truth.isel(time=[0]).to_netcdf("first.nc")
    job = "--model=kuramoto_sivashinsky", "--mode=assimilate", "--observations=seen.csv"
    flags = "--config.members=2", "--config.lookahead=2", "--initial_state=first.nc"
    assert cli(*job, *flags, "--output=out.nc")[0] == 0
    ours = ring.assimilate(reports, truth.isel(time=0), members=2, lookahead=2)
    theirs = xr.load_dataset("out.nc").assign_attrs(sampling_seconds=ours.sampling_seconds)
    xr.testing.assert_identical(ours, theirs)
    assert rmse(ours, truth) < 0.06

    reports.assign(value=100 * reports.value).to_csv("wrong.csv", index=False)
    for arguments, options in [
        (["--config.lookahead=9"], {"lookahead": 9}),
        (["--config.method=best"], {"method": "best"}),
        (["--config.withhold=1.5"], {"withhold": 1.5}),
        (["--initial_state=out.nc"], {"initial": "out.nc"}),
        (["--table=seen.csv"], {"table": "seen.csv"}),
        (["--observations=wrong.csv"], {"reports": ["seen.csv", "wrong.csv"]}),
    ]:
        with pytest.raises(InputError) as error:
            ring.assimilate(**{"reports": "seen.csv", "output": "other.nc"} | options)
        status, printed = cli(*job, *arguments, "--output=other.nc")
        assert status == 1 and printed.splitlines()[-1] == f"error: {error.value}"
    assert not Path("other.nc").exists()


def test_a_forecast_continues_each_member_of_an_analysis(ring, truth):
    members = xr.concat([truth.isel(time=[9, 10]), truth.isel(time=[9, 10]).roll(x=50)], "member")
    forecast = ring.forecast(members, frames=4, members=4)
    assert forecast.u.dims == ("member", "time", "x")
    assert rmse(forecast.isel(member=[0, 2]), truth) < 0.01
    assert rmse(forecast.isel(member=[1, 3]), truth.roll(x=50)) < 0.01


@pytest.mark.parametrize("method", ["oi", "letkf", "4dvar", "tto", "interpolation"])
def test_every_sequential_method_cycles(tmp_path, ring, truth, reports, method):
    reports, restart = reports[reports.time < 6.1], tmp_path / "restart.nc"
    run = {"method": method, "options": SMALL.get(method), "lead": 2}
    cycles = [
        ring.assimilate(part, truth.isel(time=0), restart=restart, **run)
        for part in (reports[reports.time < 3.3], reports[reports.time > 3.3])
    ]
    joined = xr.concat([cycles[0].u[~cycles[0].provisional][:-1], cycles[1].u], "time")
    whole = ring.assimilate(reports, truth.isel(time=0), **run)
    # Covariances are fitted to the first cycle's reports, which are of the same network.
    xr.testing.assert_allclose(joined, whole.u, atol=2e-3)
    assert rmse(whole, truth) < (0.3 if method == "interpolation" else 0.1)


def test_a_failed_cycle_can_be_redone_and_a_finished_one_corrected(tmp_path, ring, truth, reports):
    files = {"restart": tmp_path / "restart.nc", "output": tmp_path / "out.nc"}
    early, late = reports[reports.time < 6.1], reports[reports.time > 6.1]
    ring.assimilate(early, truth.isel(time=0), **files).close()
    before = files["restart"].read_bytes()
    scrambled = late.assign(value=np.random.default_rng(0).permutation(late.value))
    for _ in range(2):
        with pytest.raises(LostTrackError, match="lost track at time 6.4"):
            ring.assimilate(scrambled, **files)
        assert files["restart"].read_bytes() == before
    doubtful = ring.assimilate(late.assign(std=0.3), **files).load()
    corrected = ring.assimilate(late, **files).load()
    whole = ring.assimilate(reports, truth.isel(time=0)).isel(time=slice(24, None))
    assert doubtful.sizes == corrected.sizes
    xr.testing.assert_allclose(corrected.u, whole.u, atol=1e-3)
    assert ring.assimilate(late, forecast_frames=6, **files).time[-1] == pytest.approx(13.2)


def test_a_wrong_start_with_long_gaps_is_flagged(ring, truth, reports):
    sparse = reports[np.rint(reports.time / 0.2) % 30 == 0]
    with pytest.raises(LostTrackError) as error:
        ring.assimilate(sparse, truth.isel(time=0).roll(x=100))
    assert error.value.analysis.lost[1:].all()


def test_a_state_far_outside_the_climate_is_never_written(tmp_path):
    model = preview_da.load("general")
    x = 3 * np.asarray(preview_da.trajectory(jax.random.key(0), model.system.simulator, 1))
    with pytest.raises(DivergenceError, match="sample 0"):
        model.forecast(to_dataset(x, model.system.domain), 40, output=tmp_path / "out.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["control", "oi", "letkf"])
def test_the_table_says_what_became_of_each_report(tmp_path, ring, truth, reports, method):
    reports = reports.assign(station="=S" + reports.station.astype(str))
    reports.loc[[100, 200], "value"] = -9999, reports.value[200] + 6
    reports.loc[300, "x"], reports.loc[400, "variable"] = np.nan, "humidity"
    run = {"method": method, "options": SMALL.get(method), "withhold": 0.1}
    analysis = ring.assimilate(reports, truth.isel(time=0), table=tmp_path / "table.csv", **run)
    table = pd.read_csv(tmp_path / "table.csv")
    counts = table.status.value_counts().to_dict()
    assert len(table) == len(reports) and table.station.str.startswith("'=S").all()
    assert (
        counts.pop("used") == analysis.values_used
        and counts.pop("withheld") == analysis.withheld_count
    )
    assert counts == dict.fromkeys(
        ["missing code", "outlier", "no position", "unknown variable"], 1
    )
    used = table[table.status == "used"]
    at = {name: xr.DataArray(used[name].values) for name in ("time", "x")}
    np.testing.assert_allclose(used.analysis, analysis.u.sel(at, method="nearest"), atol=1e-5)
    assert (used.error == 0.1).all() and (used.value - used.forecast).std() == pytest.approx(
        0.11, abs=0.03
    )
    assert rmse(analysis, truth) < 0.08 and analysis.withheld_rms < 1.4 * analysis.withheld_noise


@pytest.mark.parametrize("noise", [0.03, 0.3])
def test_an_error_that_is_not_stated_is_estimated(ring, truth, reports, noise):
    exact = truth.u[2::2, ::8].values.ravel()
    reports = reports.assign(value=exact + (reports.value - exact) * noise / 0.1, std=noise)
    analysis = ring.assimilate(reports.drop(columns="std"), truth.isel(time=0))
    assert json.loads(analysis.estimated_errors)["u"] == pytest.approx(noise, rel=0.15)
    assert rmse(analysis, truth) < 1.1 * rmse(ring.assimilate(reports, truth.isel(time=0)), truth)


def test_a_report_between_frames_has_a_wider_error(tmp_path, ring, truth, reports):
    ring.assimilate(
        reports.assign(time=reports.time + 0.08), truth.isel(time=0), table=tmp_path / "t.csv"
    )
    change = float(truth.u.diff("time").std())
    widening = np.sqrt(pd.read_csv(tmp_path / "t.csv").error ** 2 - 0.1**2)
    assert (0.5 * 0.4 * change < widening).all() and (widening < 4 * 0.4 * change).all()


def test_a_baseline_s_options_follow_the_reports_and_not_the_task():
    stages = preview_da.load("masked_s4").stages
    blank, rng = np.zeros((24, 64, 64, 2)), np.random.default_rng(0)

    def half_width(task, noise=0.0):
        seen = [preview_da.Task.named(task).observe(blank, noise, rng)]
        return tuned_options(stages, "letkf", seen)["half_width"]

    assert [half_width(task) for task in ("masked_s2", "masked_s4", "masked_s8")] == [1.78, 6, 12]
    assert half_width("scattered", 0.1) == 30.4 and half_width("masked_s4", 0.1) > 20
