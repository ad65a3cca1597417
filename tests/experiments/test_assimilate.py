"""--mode=assimilate with the shipped weights, from files to files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr


def marked(data, noise=0.0, methods="x: y: point"):
    attrs = {"noise_std": noise, "cell_methods": methods, "units": "m s-1"}
    rng = np.random.default_rng(0)
    noisy = {name: x + rng.normal(0, noise, x.shape) for name, x in data.items()}
    return xr.Dataset({name: x.assign_attrs(attrs) for name, x in noisy.items()})


def masked(flow, noise=0.0, every=4):
    line = np.arange(64) % 4 == 0
    mask = xr.DataArray(np.outer(line, line), dims=("x", "y"))
    return marked(flow.isel(time=slice(every, None, every)).where(mask), noise)


def rmsd(analysis, flow, start=1):
    error = (analysis[["u", "v"]] - flow).sel(time=slice(0.2 * start - 0.1, None))
    return float(np.sqrt((error.to_dataarray() ** 2).mean(skipna=False)))


@pytest.fixture
def run(cli, flow):
    def run(config, seen, *more, first=flow.isel(time=[0]), status=0):  # noqa: B008
        table = isinstance(seen, pd.DataFrame)
        seen.to_csv("seen.csv", index=False) if table else seen.to_netcdf("seen.nc")
        arguments = [f"--observations=seen.{'csv' if table else 'nc'}", "--output=out.nc", *more]
        if first is not None:
            first.to_netcdf("first.nc")
            arguments.append("--initial_state=first.nc")
        code, run.printed = cli(f"--config={config}", "--mode=assimilate", *arguments)
        assert code == status, run.printed
        return xr.load_dataset("out.nc") if Path("out.nc").exists() else None

    return run


@pytest.mark.parametrize(("variant", "share"), [("", 1 / 2), (":hybrid", 1 / 3)])
def test_the_error_is_a_fraction_of_the_paper_s(run, flow, variant, share):
    assert rmsd(run("masked_s4" + variant, masked(flow)), flow) < share * 0.0223
    means = marked(flow.isel(time=slice(1, None)).coarsen(x=2, y=2).mean(), methods="x: y: mean")
    assert rmsd(run("downsample_x2" + variant, means), flow) < share * 0.0152


def test_the_output_is_labelled_as_the_input_was(run, flow):
    def disguised(data):
        data = data.assign_coords(time=data.time + 100).isel(y=slice(None, None, -1))
        return data.rename(u="U", time="Time").transpose("y", "Time", "x")

    seen, first = disguised(masked(flow)[{"time": slice(2)}]), disguised(flow.isel(time=[0]))
    output = run("masked_s4", seen, "--config.forecast_frames=2", first=first)
    assert output.U.dims == ("y", "Time", "x") and output.U.units == "m s-1"
    expected = disguised(flow.isel(time=slice(11)))
    xr.testing.assert_allclose(output[["U", "v"]], expected, atol=0.15)
    assert json.loads(output.weights)["controller"]["source"] == "the package"
    assert json.loads(output.config)["forecast_frames"] == 2 and output.sampling_seconds > 0


@pytest.mark.parametrize("method", ["oi", "letkf", "enkf", "4dvar", "tto"])
def test_each_baseline_beats_the_free_forecast(run, flow, method):
    seen = masked(flow)[{"time": slice(4)}]
    quick = ["tto.iterations=10", "4dvar.iterations=5", "letkf.size=12", "enkf.size=12"]
    options = [f"--config.method={method}", *(f"--config.baselines.{x}" for x in quick)]
    assert rmsd(run("masked_s4", seen, *options), flow, 12) < 0.02


def test_bad_files_leave_the_last_result_alone(run, flow):
    seen = masked(flow)
    flow.to_netcdf("out.nc")
    for bad, first, message in [
        (seen.isel(x=slice(0, 60)).drop_vars("x"), flow, "wrong grid"),
        (seen, flow * 100, "unit"),
        (masked(flow, noise=0.1), flow, "such as 'general'"),
        (masked(flow, noise=0.0).shift(x=1), flow, "such as 'general'"),
    ]:
        output = run("masked_s4", bad, first=first.isel(time=[0]), status=1)
        assert message in run.printed
        xr.testing.assert_equal(output, flow)


def test_a_cold_or_wrong_start_finds_the_track(run, flow):
    cold = run("general", masked(flow), first=None)
    assert cold.time[0] == pytest.approx(0.8) and rmsd(cold, flow, 21) < 0.02
    wrong = flow.isel(time=[50]).assign_coords(time=[0.0])
    assert rmsd(run("general", masked(flow), first=wrong), flow, 30) < 0.02


def test_the_general_controller_does_not_overcorrect_on_dense_exact_arrivals(run, flow):
    means = marked(flow.isel(time=slice(1, None)).coarsen(x=2, y=2).mean(), methods="x: y: mean")
    assert rmsd(run("general", means), flow) < 0.004


def test_outliers_are_counted_and_a_lost_track_is_flagged(run, flow):
    seen = masked(flow, noise=0.1)
    seen.u[3, 8, 8], seen.v[5, 0, 4] = -9999, seen.v[5, 0, 4] + 4
    output = run("general", seen)
    assert (output.reports_left_out, output.values_rejected) == (1, 1)
    assert rmsd(output, flow) < 0.05 and not output.lost.any()

    for frame in range(8, 15):
        seen.u[frame], seen.v[frame] = (np.roll(x[frame], 12 * frame, 1) for x in (seen.u, seen.v))
    output = run("general", seen, status=1)
    assert "lost track at time 7.2" in run.printed
    np.testing.assert_array_equal(output.lost, np.arange(61) >= 36)


def test_members_spread_as_far_as_they_err(run, flow):
    flow = flow.isel(time=slice(33))
    output = run("general", masked(flow, noise=0.1), "--config.members=6", "--config.withhold=0.1")
    spread = np.sqrt(output[["u", "v"]].var("member", ddof=1).to_dataarray().mean() * 7 / 6)
    assert float(spread) == pytest.approx(rmsd(output.mean("member"), flow, 0), rel=0.3)
    assert output.withheld_count == pytest.approx(0.1 * 8 * 512, rel=0.15)
    assert output.withheld_rms == pytest.approx(output.withheld_noise, rel=0.1)


@pytest.mark.parametrize("table", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_cycles_with_a_late_report_equal_one_run(run, flow, table):
    # Frame 12's eastern half comes late. Of the final frames, only frame 6 had it in view.
    seen, members = masked(flow, 0.1, every=2)[{"time": slice(10)}], f"--config.members={2 - table}"
    late = (seen.time == seen.time[5]) & (seen.x > 3)
    early, later = seen.where(~late), seen.where(late | (seen.time > 2.5))
    parts = [seen, early[{"time": slice(6)}], later[{"time": slice(5, None)}]]
    if table:
        frames = (part.to_dataarray().to_dataframe("value").dropna() for part in parts)
        parts = [frame.reset_index().assign(std=0.1) for frame in frames]
    whole = run("general", parts[0], members)
    first = run("general", parts[1], members, "--restart=restart.nc")
    second = run("general", parts[2], members, "--restart=restart.nc", first=None)
    np.testing.assert_array_equal(first.provisional, np.arange(13) > 6)
    joined = xr.concat([first.u[..., :6, :, :], second.u], "time")
    xr.testing.assert_allclose(joined.drop_isel(time=6), whole.u.drop_isel(time=6), atol=1e-4)
    assert rmsd(whole.mean("member") if not table else whole, flow) < 0.06
    again = run("general", parts[2], members, "--restart=restart.nc", first=None)
    assert "already holds this cycle" in run.printed and again.identical(second)
    run("general", parts[0], "--config.seed=1", members, "--restart=restart.nc", status=1)
    assert "restart file was written with" in run.printed
