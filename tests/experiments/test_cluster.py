"""The same job on one device, on four, and in two processes; and what faults leave behind."""

import json
import resource
import signal
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
import xarray as xr

from benchmarks.processes import MAIN, loopback_cluster, run, start
from preview_da.io.files import locked
from preview_da.io.writing import to_dataset
from preview_da.systems.base import trajectory
from preview_da.systems.kuramoto_sivashinsky import kuramoto_sivashinsky
from tests.training.test_fit import TARGET, Saver, regress

FLOW = "--config=allen_cahn:smoke", "--config.system.size=8", "--mode=train"


def weights(folder):
    with np.load(next(Path(folder, "weights").glob("*.npz"))) as file:
        return np.concatenate([file[name].ravel() for name in file if name != "record.json"])


def test_devices_and_processes_agree(tmp_path):
    system = kuramoto_sivashinsky(256, 64.0, 0.2, 500)
    truth = jax.vmap(lambda key: trajectory(key, system.simulator, 9))(
        jax.random.split(jax.random.key(5), 3)
    )
    truth = to_dataset(np.asarray(truth), system.domain, ("sample",))
    truth.isel(time=[0]).to_netcdf(tmp_path / "initial_state.nc")
    seen = truth.isel(time=[4, 8], x=slice(None, None, 8))
    seen.assign(u=seen.u.assign_attrs(noise_std=0.0)).to_netcdf(tmp_path / "observations.nc")

    results, job = {}, ("-m", "tests.experiments.cluster_job")
    for name, devices, ranks in [
        ("one", 1, [[]]),
        ("four", 4, [[]]),
        ("two", 1, loopback_cluster(2)),
    ]:
        folder = tmp_path / name
        with pytest.raises(KeyboardInterrupt):
            regress(Saver(folder / "regression", stop_at=60))
        processes = [
            start(*job, folder, *x, JAX_NUM_CPU_DEVICES=str(devices), JAX_PLATFORMS="cpu")
            for x in ranks
        ]
        first, *others = (process.communicate(timeout=400)[0] for process in processes)
        assert not any(process.returncode for process in processes), (first, others)
        assert "wrote" in first and not any("rote" in text or "flow" in text for text in others)
        regression, report = (
            np.load(folder / "regression.npz"),
            (folder / "metrics.json").read_text(),
        )
        results[name] = {
            "weights": weights(folder),
            "draws": json.loads(report)["rows"][-1]["fourth_moment"],
            "analysis": xr.load_dataset(folder / "analysis.nc").u.values,
            "losses": regression["losses"][:10],  # Near the optimum, Muon amplifies rounding.
        }
        assert len(regression["losses"]) == 150
        np.testing.assert_allclose(regression["matrix"], TARGET, atol=0.02)
    np.testing.assert_allclose(results["one"]["analysis"], truth.u, atol=0.1)
    for other in ("four", "two"):
        for name, values in results["one"].items():
            np.testing.assert_allclose(
                results[other][name], values, rtol=1e-3, atol=2e-4, err_msg=name
            )


def test_one_state_on_four_devices_gives_the_analysis_of_one():
    process = start(
        "-m", "tests.experiments.slabs_job", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu"
    )
    found = json.loads(process.communicate(timeout=400)[0].splitlines()[-1])
    assert found["difference"] < 1e-3 and found["share"] < 0.8


def test_sigterm_saves_and_kill_9_loses_only_time(tmp_path):
    job = *MAIN, *FLOW, "--config.flow.schedule.steps=300", "--config.checkpoint_every=100"
    run(*job, f"--workdir={tmp_path / 'whole'}")
    for sent, status in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        process, printed = start(*job, f"--workdir={tmp_path / 'cut'}", TQDM_MININTERVAL="0"), ""
        while "loss=" not in printed:
            printed += (line := process.stdout.readline())
            assert line, printed
        process.send_signal(sent)
        process.communicate()
        assert process.returncode == status
        saved = [path.name for path in tmp_path.glob("cut/training/*/flow/checkpoints/[0-9]*")]
        assert saved and not list(tmp_path.glob("cut/weights/*"))
    run(*job, f"--workdir={tmp_path / 'cut'}")
    np.testing.assert_array_equal(weights(tmp_path / "cut"), weights(tmp_path / "whole"))


def test_two_jobs_cannot_share_a_workdir(cli):
    with locked(Path("run/.lock")):
        status, printed = cli(*FLOW, "--workdir=run")
    assert status == 1 and "another job holds run/.lock" in printed and not Path("run").exists()


def test_a_full_disk_is_named_and_spares_the_last_result(tmp_path):
    output, limit = (
        tmp_path / "draws.nc",
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, (99999,) * 2)",
    )
    output.write_text("the last result")
    program = f"import resource, sys, experiments.main as m; {limit}; sys.exit(m.main())"
    job = "--config=matern", "--mode=sample", "--config.members=8", f"--output={output}"
    finished = run("-c", program, *job, check=False)
    assert finished.status == 1 and "could not write" in finished.printed, finished.printed
    assert "Traceback" not in finished.printed
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "the last result"


@pytest.mark.parametrize(
    ("shape", "word"),
    [
        ((1, 10**11, 8, 8), "frames"),
        ((10**9, 2, 8, 8), "samples"),
        ((1, 20, 10**6, 10**6), "cells"),
    ],
)
def test_a_file_that_declares_an_absurd_size_is_refused(cli, shape, word):
    dims = "sample", "time", "x", "y"
    with h5py.File("big.nc", "w") as file, h5py.File("big.h5", "w") as sda:
        u = file.create_dataset("u", shape, "f4", chunks=(1, 1, 8, 8))
        for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
            file.create_dataset(dim, (size,), "f8", chunks=(1,)).make_scale(dim)
            u.dims[axis].attach_scale(file[dim])
        sda.create_dataset("x", (*shape[:2], 2, *shape[2:]), "f4", chunks=(1, 1, 1, 8, 8))
    for arguments in (
        ["--config=general", "--mode=assimilate", "--observations=big.nc", "--output=out.nc"],
        ["--config=general", "--mode=sample", "--initial_state=big.nc", "--output=out.nc"],
        ["--config=custom", "--mode=train", "--config.data.path=big.nc"],
        ["--config=custom", "--mode=train", "--config.data.path=big.h5"],
    ):
        status, printed = cli(*arguments)
        assert status == 1 and f"{word}, and the limit is" in printed
