import numpy as np
import pandas as pd
import pytest
import xarray as xr

from preview_da.io.datasets import open_dataset


@pytest.fixture(scope="session")
def weather():
    """Six-hourly fields on a globe, laid out as a reanalysis is, with one cell of land."""
    rng, dims = np.random.default_rng(0), ("time", "lat", "lon")
    coords = {"time": pd.date_range("2020-01-01", periods=48, freq="6h")}
    coords |= {"lat": ("lat", np.linspace(50, -50, 6, dtype="f4"), {"units": "degrees_north"})}
    coords |= {"lon": ("lon", np.arange(0, 360, 45, dtype="f4"), {"units": "degrees_east"})}
    t2m, slp = rng.normal(size=(2, 48, 6, 8)).astype("f4")
    fields = {
        "t2m": (dims, 280 + 5 * t2m, {"units": "K", "standard_name": "air_temperature"}),
        "slp": (dims, 101000 + 900 * slp, {"units": "Pa", "long_name": "Sea-level pressure"}),
    }
    data = xr.Dataset(fields, coords)
    for field in data.values():
        field.values[:, 0, 4] = np.nan
    return data


@pytest.fixture(scope="session")
def globe(weather):
    """The system of `weather`, whose fields are slp and t2m."""
    return open_dataset(weather, periodic="lon").system
