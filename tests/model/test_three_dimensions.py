"""A box of 10 × 9 × 8 cells, whose waves drift along z."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import preview_da
from preview_da.io.datasets import open_dataset
from preview_da.observations.stations import at_stations

SHAPE = {"x": 10, "y": 9, "z": 8}


def waves(amplitudes, frame, x, y, z):
    turns = [x / 10, y / 9, (z - frame) / 8, x / 10 + (z - frame) / 8]
    return sum(
        np.real(a * np.exp(2j * np.pi * turn)) for a, turn in zip(amplitudes, turns, strict=True)
    )


@pytest.fixture(scope="module")
def box():
    """Each sample's amplitudes, and the record with z first."""
    rng = np.random.default_rng(0)
    amplitudes = rng.normal(size=(4, 20, 1, 1, 1, 1)) + 1j * rng.normal(size=(4, 20, 1, 1, 1, 1))
    values = waves(amplitudes, *np.indices((16, *SHAPE.values())))
    coords = {dim: np.arange(size, dtype=float) for dim, size in {"time": 16, **SHAPE}.items()}
    record = xr.Dataset({"c": (("sample", *coords), np.float32(values))}, coords)
    return amplitudes.reshape(4, 20), record.transpose(..., "z", "y", "x")


def test_z_is_an_axis_unless_it_is_marked_as_levels_or_has_a_surface(box):
    record = box[1]
    domain = open_dataset(record).system.domain
    assert (domain.dims, domain.shape, domain.periodic) == (tuple("xyz"), (10, 9, 8), (True,) * 3)
    upward = record.assign_coords(z=record.z.assign_attrs(positive="up"))
    for layered in upward, record.assign(ground=record.c.isel(z=0, drop=True)):
        assert open_dataset(layered).system.domain.shape == (10, 9)


def test_a_station_reads_between_the_cells_of_all_three_axes(box):
    amplitudes, record = box
    system, points = open_dataset(record).system, np.random.default_rng(1).uniform(0, 8, (30, 3))
    seen = at_stations(system, points, np.zeros(30, int), np.zeros((1, 30)))[0]
    found = seen.measure(record.c[0, 0].transpose(*SHAPE).values[..., None])
    np.testing.assert_allclose(found, waves(amplitudes[:, 0], 0, *points.T), atol=0.01)


@pytest.mark.parametrize("method", ["oi", "letkf"])
def test_stations_in_a_box_give_back_its_state(box, method, tmp_path, model):
    (amplitudes, record), rng = box, np.random.default_rng(2)
    reports = pd.DataFrame(rng.uniform(0, 7, (16 * 60, 3)), columns=list(SHAPE))
    reports["time"] = np.arange(16.0).repeat(60)
    reports["c"] = waves(amplitudes[:, -1], reports.time, reports.x, reports.y, reports.z)
    reports = reports.assign(c=reports.c + rng.normal(0, 0.1, len(reports)), std=0.1)
    analysis = model.assimilate(reports, method=method, figure=tmp_path / "plane.png")
    assert analysis.c.dims == ("time", "z", "y", "x") and (tmp_path / "plane.png").exists()
    scores = preview_da.verify(analysis, record.isel(sample=-1), skip=4, figure=tmp_path / "e.png")
    assert float(scores.c.sel(score="rmse")) < 0.15  # The field's deviation is 2.


@pytest.fixture(scope="module")
def model(box):
    def step(key, x):
        return jnp.roll(x, 1, 0)

    model = preview_da.Model.of(box[1], forecaster=step)
    model.train(["forecaster", "covariance"])
    return model
