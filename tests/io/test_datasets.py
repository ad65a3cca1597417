import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from preview_da.errors import InputError
from preview_da.io import datasets
from preview_da.io.datasets import open_dataset

T, X, Y = np.meshgrid(np.arange(100), np.arange(12), np.arange(7), indexing="ij")
WAVE = np.float32(np.sin(2 * np.pi * X / 12 + 0.7 * T) + Y * np.cos(0.3 * T))  # Periodic in x only.
FIELDS = np.stack([WAVE, 1e5 + 300 * WAVE[::-1]], -1)


def record():
    coords = {"time": pd.date_range("2020-01-01", periods=100, freq="6h")}
    coords |= {"lon": 30.0 * np.arange(12), "lat": np.arange(7.0)}
    dims = ("time", "lon", "lat")
    fields = {"a": (dims, FIELDS[..., 0]), "p": (dims, FIELDS[..., 1], {"units": "Pa"})}
    data = xr.Dataset(fields | {"height": (dims[1:], WAVE[0])}, coords)
    return data.transpose("time", "lat", "lon").isel(lat=slice(None, None, -1))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", ["data.nc", "data.zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_one_record_with_dates_and_land_is_split_by_time(tmp_path, monkeypatch, name, streamed):
    monkeypatch.setattr(datasets, "IN_MEMORY_BYTES", 0 if streamed else 10**9)
    data = record().where(lambda d: (d.lon != 150) | (d.lat != 3))
    (data.to_zarr if "zarr" in name else data.to_netcdf)(tmp_path / name)
    found = open_dataset(tmp_path / name)
    domain, valid = found.system.domain, found.system.valid
    assert (domain.fields, domain.dims, domain.shape) == (("a", "p"), ("lon", "lat"), (12, 7))
    assert (domain.periodic, domain.interval, domain.units) == ((True, False), 21600, ("", "Pa"))
    np.testing.assert_array_equal(np.argwhere(~valid), [[5, 3, 0], [5, 3, 1]])
    parts = [found.splits[split][0] for split in ("train", "validation", "test")]
    assert [len(part) for part in parts] == [80, 10, 10]
    assert isinstance(parts[0], np.ndarray) != streamed
    np.testing.assert_array_equal(np.concatenate([p[:] for p in parts])[:, valid], FIELDS[:, valid])


def test_no_window_spans_a_gap_in_the_record(tmp_path):
    record().drop_isel(time=[50]).to_netcdf(tmp_path / "data.nc")
    pieces = open_dataset(tmp_path / "data.nc").splits["train"]
    np.testing.assert_array_equal(pieces[1][:], FIELDS[51 : 51 + 39])


@pytest.mark.parametrize("layout", ["sda", "well"])
def test_hdf5_layouts(tmp_path, layout):
    states = FIELDS[:20] + np.arange(10, dtype="float32").reshape(10, 1, 1, 1, 1)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        if layout == "sda":
            file["x"] = np.moveaxis(states, -1, 2)
        else:
            file["t1_fields/velocity"] = states
            for dim, size in {"time": 20, "x": 12, "y": 7}.items():
                file[f"dimensions/{dim}"] = np.arange(size) / 2
            file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
    found = open_dataset(tmp_path / "data.h5")
    assert found.system.domain.fields in (("u", "v"), ("velocity_x", "velocity_y"))
    np.testing.assert_array_equal(found.splits["train"], states[:8])
    np.testing.assert_array_equal(found.splits["test"], states[9:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.drop_vars("time").rename(time="step"), "no time dimension"),
        (lambda d: d.assign_coords(lat=d.lat**2), "evenly spaced"),
        (lambda d: d.isel(time=slice(10)), "too short"),
        (lambda d: d.expand_dims(band=2), "one or two space dimensions"),
        (lambda d: d.assign(a=0 * d.a), "a must vary"),
        (lambda d: d.where(d.time != d.time[95]), "missing values"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(tmp_path, change, message):
    change(record()).to_netcdf(tmp_path / "data.nc")
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path / "data.nc")
