import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import preview_da
from benchmarks.processes import run
from experiments.config import load_config, names
from experiments.job import Job
from preview_da.model.catalogue import SHIPPED_MODELS
from preview_da.model.tuning import search

TINY = [
    "--config=masked_s2:smoke",
    "--workdir=run",
    "--config.system.size=16",
    "--config.system.viscosity=0.02",
    "--config.test.frames=12",
]


def rmsd(scores, method):
    return scores[method]["velocity_rmsd"]["value"]


def test_training_from_nothing_then_every_other_mode(cli):
    status, printed = cli(*TINY)
    assert status == 1 and "no forecaster weights fit" in printed
    remedy = shlex.split(printed.splitlines()[-1])[3:]
    assert cli(*remedy, "--config.animation=true")[0] == 0
    report = json.loads(Path("run/metrics.json").read_text())
    assert rmsd(report["scores"], "control") < rmsd(report["scores"], "none")
    assert report["weights"]["controller"]["source"] == "the workdir"
    assert Path("run/figure.png").read_bytes().startswith(b"\x89PNG")
    assert Path("run/animation.gif").read_bytes().startswith(b"GIF")
    assert list(Path("run/training").rglob("events.out.tfevents.*"))
    analysis = xr.load_dataset("run/analysis.nc")
    assert analysis.sizes == {"sample": 2, "time": 13, "x": 16, "y": 16}

    status, printed = cli(
        *TINY, "--mode=train", "--config.train=forecaster,covariance", "--config.method=oi"
    )
    assert status == 0 and "forecaster: already trained" in printed
    status, printed = cli(*TINY, "--mode=tune", "--config.method=oi")
    assert status == 0 and "--config.baselines.oi.floor=" in printed
    side_by_side = ["--config.benchmark.methods=oi,none", "--config.benchmark.tasks=masked_s2"]
    assert cli(*TINY, "--mode=benchmark", *side_by_side, "--config.benchmark.count=2")[0] == 0
    rows = {
        row["method"]: row for row in json.loads(Path("run/benchmark.json").read_text())["rows"]
    }
    assert rows["none"]["scores"]["velocity_rmsd"] == report["scores"]["none"]["velocity_rmsd"]
    assert (
        f"{rows['oi']['scores']['velocity_rmsd']['value']:.4f}"
        in Path("run/benchmark.md").read_text()
    )

    analysis.isel(time=[3]).to_netcdf("first.nc")
    forecast = ["--config.members=3", "--config.forecast_frames=2", "--initial_state=first.nc"]
    assert cli(*TINY, "--mode=sample", "--output=free.nc", *forecast)[0] == 0
    free = xr.load_dataset("free.nc")
    np.testing.assert_allclose(free.time, [0.6, 0.8, 1.0])
    np.testing.assert_array_equal(free.u[1, :, 0], analysis.u[:, 3])
    assert free.u.std("member")[:, 1:].mean() > 1e-3

    # No training flag needs repeating, and a diverged training leaves that model the only one.
    status, printed = cli(*TINY, "--mode=train", "--config.forecaster.core.learning_rate=1e38")
    assert status == 1 and "not finite at step" in printed
    for origin in (["--config=masked_s2", "--workdir=run"], ["--model=run"]):
        status, printed = cli(*origin, "--mode=sample", "--output=again.nc", *forecast)
        assert status == 0, printed
        xr.testing.assert_equal(xr.load_dataset("again.nc"), free)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--config is missing"),
        (["--config=masked"], "no config 'masked'"),
        (["--config=masked_s4:hybird"], "no variant 'hybird'"),
        (["--config=masked_s4", "--mode=fit"], "--mode=fit"),
        (["--config=masked_s4", "--config.membres=2"], "try 'members'"),
        (["--config=masked_s4", "--config.members=two"], "type int"),
        (["--config=masked_s4", "--config.members=0"], "at least 1"),
        (["--config=masked_s4", "--config.method=best"], "unknown method"),
        (["--config=masked_s4", "--output=a.nc"], "does not take --output"),
        (["--config=masked_s4", "--config.sampler.steps=5"], "sampler.steps is 5, not 3"),
        (["--config=masked_s4", "--config.task=masked_s3"], "such as 'general'"),
        (["--config=masked_s4:paper"], "--mode=train"),
        (["--config=custom", "--mode=train"], "data.path"),
        (
            ["--config=masked_s4", "--mode=assimilate", "--output=a", "--observations=b"],
            "b: no such",
        ),
        (["--config=masked_s4", "--config.withhold=1.5"], "withhold must be below 1"),
        (
            ["--config=masked_s4", "--config.forecaster.mean.batch=0"],
            "mean.batch must be at least 1",
        ),
        (["--config=masked_s4", "--config.controller.curriculum.window=0"], "window must be at"),
        (["--config=masked_s4", "--config.forecaster.architecture.substeps=0"], "substeps must be"),
        (
            ["--config=masked_s4", "--config.method=oi", "--config.baselines.oi.tolerance=-1"],
            "above 0",
        ),
        (
            ["--config=general", "--config.method=enkf", "--config.baselines.enkf.patch=0"],
            "enkf.patch",
        ),
        (["--config=masked_s4", "--workdir=gs://bucket/run"], "not a local path"),
        (["--model=nothing"], "no model 'nothing'"),
        (["--mode=verify", "--analysis=a.nc"], "--truth=FILE is missing"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(cli, arguments, message):
    status, printed = cli(*arguments)
    assert status == 1 and message in printed and printed.count("error:") == 1
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", names())
@pytest.mark.parametrize("variant", ["paper", "hybrid,smoke"])
def test_overrides_win_over_every_config(name, variant):
    overrides = ["--config.forecaster.architecture.widths=(3,5)", "--config.baselines.oi.floor=7"]
    config, label = load_config(f"{name}:{variant}", overrides)
    assert (config.forecaster.architecture.widths, config.baselines.oi.floor) == ((3, 5), 7)
    assert label == f"{name}-{variant.replace(',', '-')}"


def test_derived_settings_follow_the_overrides():
    config = load_config("masked_s4:paper", ["--config.task=downsample_x4"])[0]
    assert config.controller.curriculum.tasks == "downsample_x4"
    config = load_config("masked_s4:paper", ["--config.controller.curriculum.tasks=masked_s2"])[0]
    assert (config.task, config.controller.curriculum.tasks) == ("masked_s4", "masked_s2")
    config = load_config("masked_s4:smoke", ["--config.forecaster.architecture.core=solver"])[0]
    assert (config.forecaster.core.steps, config.forecaster.mean.steps) == (0, 300)


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_a_shipped_name_loads_the_weights_of_its_config(name):
    stored, configured = preview_da.load(name).stages, Job(name, [], Path("none")).model.stages
    kinds = [kind for kind in ("forecaster", "controller", "flow") if configured.available(kind)]
    assert kinds
    for kind in kinds:
        assert stored.fitting(kind)[0][1].path == configured.fitting(kind)[0][1].path


def test_help_and_typos_do_not_wait_for_jax():
    program = "import sys, preview_da, experiments.main as m; m.main(); print('jax' in sys.modules)"
    for arguments in (["--help"], ["--config=black_hole", "--config.membres=2"]):
        assert run("-c", program, *arguments).printed.endswith("False\n")


def test_the_search_ends_inside_its_grid():
    def bowl(settings):
        return (
            1 + np.log(settings["a"] / 8) ** 2 + np.log(settings["a"] * settings["b"] / 2) ** 2 / 4
        )

    best, trials = search(bowl, {"a": 1.0, "b": 1.0}, {"a": 2.0, "b": 2.0})
    assert best == {"a": 8, "b": 0.25}
    for name in best:
        assert min(t[name] for t in trials) < best[name] < max(t[name] for t in trials)
