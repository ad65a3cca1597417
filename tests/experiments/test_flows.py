"""The flow configs with their shipped weights, from the command line."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

from preview_da import metrics
from preview_da.io.writing import to_dataset
from preview_da.systems.base import trajectory
from preview_da.systems.stochastic_navier_stokes import stochastic_navier_stokes

NAVIER_STOKES = "--config=stochastic_navier_stokes"


def succeeded(cli, *arguments):
    status, printed = cli(*arguments)
    assert status == 0, printed


@pytest.mark.parametrize("size", [32, 128])
def test_allen_cahn_in_five_steps(cli, size):
    succeeded(cli, "--config=allen_cahn", f"--config.system.size={size}", "--workdir=.")
    truth, _, noise, ours = json.loads(Path("metrics.json").read_text())["rows"]
    assert ours["count"] == 20_000 and ours["all"] < 0.03
    assert ours["positive_share"] == pytest.approx(0.5, abs=0.015)
    for moment in ("second_moment", "fourth_moment"):
        assert ours[moment] == pytest.approx(truth[moment], rel=0.05)
    assert noise["fourth_moment"] > 1.3 * truth["fourth_moment"]


def test_the_benchmark_sets_noise_against_schedule_and_resolution(cli):
    small = (
        "--config.benchmark.sizes=(16,32)",
        "--config.benchmark.steps=5",
        "--config.test.frames=400",
    )
    succeeded(cli, "--config=matern", "--mode=benchmark", *small, "--workdir=.")
    rows = {
        (r["size"], r["fields"]): r["high"]
        for r in json.loads(Path("benchmark.json").read_text())["rows"]
    }
    linear = "white noise, linear, 5 rk4 steps"
    assert rows[32, linear] > 10 * rows[16, linear] > 10
    for exact in (
        "spectrum noise, linear, 5 rk4 steps",
        "white noise, per_wavenumber, 5 exponential steps",
    ):
        assert rows[32, exact] < 0.03
    assert Path("benchmark.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def vorticity():
    system = stochastic_navier_stokes()
    states = np.asarray(trajectory(jax.random.key(3), system.simulator, 80))
    return to_dataset(states, system.domain)


def test_navier_stokes_draws_have_the_simulator_s_fine_scales(cli, vorticity):
    succeeded(cli, NAVIER_STOKES, "--mode=sample", "--output=draws.nc", "--config.members=48")
    ours, theirs = xr.load_dataset("draws.nc").u[:, 0].values, vorticity.u.values
    spectra = (metrics.spectrum(x[..., None], 2)[:33] for x in (ours, theirs))
    assert metrics.band_errors(*spectra)["high"] < 0.15  # The floor of so few is 0.07.
    flatness = (metrics.flatness(x, (True, True)) for x in (ours, theirs))
    assert next(flatness) == pytest.approx(next(flatness), rel=0.12)


@pytest.mark.parametrize(("variant", "blocks"), [("", 1), (":super_resolution", 4)])
def test_forecasts_are_calibrated_and_beat_climatology(cli, vorticity, variant, blocks):
    starts = vorticity.isel(time=slice(0, 24, 2)).rename(time="sample").drop_vars("sample")
    starts.coarsen(x=blocks, y=blocks).mean().expand_dims(time=[0.0]).to_netcdf("first.nc")
    files = "--initial_state=first.nc", "--output=out.nc", "--config.members=6"
    succeeded(cli, NAVIER_STOKES + variant, "--mode=sample", *files)
    members, truth = xr.load_dataset("out.nc").u.sel(time=2.0).values, vorticity.u.values[1:24:2]
    assert metrics.spread_skill(members, truth) == pytest.approx(1, abs=0.15)
    climate = metrics.crps(vorticity.u.values[30:, None], truth).mean()
    assert metrics.crps(members, truth).mean() < 0.96 * climate


def test_the_controller_steers_the_follmer_forecaster(cli):
    errors = {}
    for method in ("control", "interpolation"):
        short = "--config.test.count=2", "--config.test.frames=40", f"--config.method={method}"
        succeeded(cli, NAVIER_STOKES + ":control", *short, "--workdir=.")
        scores = json.loads(Path("metrics.json").read_text())["scores"]
        errors |= {name: each["u_rmsd"]["value"] for name, each in scores.items()}
    assert errors["control"] < min(errors["none"] / 2, errors["interpolation"])


def test_a_flow_learns_a_user_s_fields_that_have_no_time(cli):
    rng = np.random.default_rng(0)
    fields = 300 + 5 * rng.choice([-1, 1], (4000, 1)) + rng.normal(size=(4000, 7))
    xr.Dataset({"heat": (("Sample", "x"), fields, {"units": "K"})}).to_netcdf("own.nc")
    own = "--config=own_fields:smoke", "--config.data.path=own.nc", "--config.flow.design.blocks=1"
    own += (
        "--config.flow.schedule.steps=600",
        "--config.flow.schedule.batch=32",
        "--config.flow.design.cells=0.8",
    )
    own += ("--config.flow.design.noises=white",)
    succeeded(cli, *own, "--mode=train")
    succeeded(cli, *own, "--mode=sample", "--output=draws.nc", "--config.members=1000")
    heat = xr.load_dataset("draws.nc").heat
    means = heat.mean("x").values - 300
    assert heat.units == "K" and np.mean(means > 0) == pytest.approx(0.5, abs=0.1)
    assert np.mean(abs(abs(means) - 5) < 1.5) > 0.85  # A Gaussian field would have 0.29.


@pytest.mark.parametrize("method", ["pnp_dm", "dps"])
def test_a_snapshot_needs_no_initial_state(cli, flow, method):
    truth = flow.isel(time=[5])
    seen = truth.isel(x=slice(None, None, 4), y=slice(None, None, 4))
    xr.Dataset({name: x.assign_attrs(noise_std=0.0) for name, x in seen.items()}).to_netcdf(
        "seen.nc"
    )
    files = (
        "--observations=seen.nc",
        "--output=out.nc",
        "--config.members=4",
        f"--config.method={method}",
    )
    succeeded(cli, "--config=kolmogorov_snapshot", "--mode=assimilate", *files)
    members, truth = xr.load_dataset("out.nc").u.values, truth.u.values
    assert members.shape == (4, 1, 64, 64) and metrics.rmsd(members.mean(0) - truth) < 0.1
    assert 0.6 < metrics.spread_skill(members, truth) < 1.3


@pytest.mark.parametrize("page", ["flows", "posterior"])
def test_the_manual_s_examples(page):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    exec(text.split("```python")[1].split("```")[0], names := {})
    if page == "flows":  # Its increments are those of a Brownian path.
        assert np.sum(np.diff(names["field"][:, 0]) ** 2) == pytest.approx(1, abs=0.35)
    else:
        x = np.asarray(names["chains"].x)  # Against importance sampling of exact draws.
        assert x.mean() == pytest.approx(0.51, abs=0.05)
        assert x.std(0).mean() == pytest.approx(0.21, rel=0.15)
