"""What the first release stored still opens, and continues."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import preview_da
from preview_da.io.weights import open_weights

BASIN = "--config=custom:smoke", "--config.data.path=basin/record.nc", "--workdir=basin/run"
SEEN = "--observations=basin/seen.csv", "--initial_state=basin/first.nc", "--output=out.nc"


def test_its_weights_give_its_analysis_and_become_a_model_file(stored, cli):
    shutil.move(next(Path("basin").glob("controller-*")), "basin/run/weights")
    status, printed = cli(*BASIN, "--mode=assimilate", *SEEN)
    assert status == 0, printed
    expected = xr.load_dataset("basin/analysis.nc").h

    def check(analysis):
        """This controller has hardly trained, and lets one rounding grow to 0.007 in 12 frames."""
        xr.testing.assert_allclose(analysis.h[:6], expected[:6], atol=2e-3)
        xr.testing.assert_allclose(analysis.h, expected, atol=2e-2)

    check(xr.load_dataset("out.nc"))

    with pytest.raises(preview_da.InputError, match="give the record"):
        preview_da.load("basin/run")
    preview_da.load("basin/run", record="basin/record.nc").save("basin.npz")
    Path("basin/record.nc").unlink()
    model = preview_da.load("basin.npz")
    check(model.assimilate("basin/seen.csv", "basin/first.nc"))

    # Its climate wrapped around the walls, so a wall cell moved both of these alike.
    covariance = model.stages.climate().covariance
    response = np.asarray(covariance.apply(np.eye(16, dtype="float32")[0][:, None]))[:, 0]
    assert covariance.basis.periodic == (False,) and abs(response[-1]) < 0.7 * response[1]


def test_its_training_resumes_from_the_checkpoint(stored, cli):
    status, printed = cli(*BASIN, "--mode=train", "--config.method=interpolation")
    assert status == 0 and "forecaster: already trained" in printed, printed
    assert " 90/100" in printed and " 0/100" not in printed
    ours, theirs = (
        open_weights(next(Path(folder).glob("controller-*"))).arrays()
        for folder in ("basin/run/weights", "basin")
    )
    flat = [np.concatenate([x[name].ravel() for name in sorted(theirs)]) for x in (ours, theirs)]
    assert np.linalg.norm(flat[0] - flat[1]) < 0.01 * np.linalg.norm(flat[1])
    assert cli("--model=basin/run", "--mode=assimilate", *SEEN)[0] == 0


def test_its_restart_file_continues(stored, ring):
    before = Path("ring/early.nc").read_bytes()
    ring.assimilate("ring/early.csv", restart="ring/restart.nc", output="ring/early.nc").close()
    assert Path("ring/early.nc").read_bytes() == before
    analysis = ring.assimilate("ring/late.csv", restart="ring/restart.nc")
    expected = xr.load_dataset("ring/late.nc")
    xr.testing.assert_equal(analysis.provisional, expected.provisional)
    # It goes on from the stored estimate, under a controller that has replaced the one it knew.
    xr.testing.assert_allclose(analysis.u[0], expected.u[0], atol=1e-6)
    assert float(np.sqrt(np.square(analysis.u - expected.u).mean())) < 0.015
