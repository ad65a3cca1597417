import numpy as np
import pandas as pd
import pytest
import xarray as xr

import preview_da

COORDS = {
    "time": pd.date_range("2020-01-01", periods=40),
    "lat": [60.0, 30.0, 0.0],
    "lon": np.arange(50.0),
}


def pressure(values, units="Pa", **more):
    dims = [*more, *COORDS]
    return xr.Dataset({"slp": (dims, values, {"units": units})}, COORDS)


def test_errors_are_weighted_by_area_in_the_analysis_s_units(cli):
    truth = 1000 + np.random.default_rng(0).normal(size=(40, 3, 50))
    analysis = pressure(100 * truth + np.array([[30.0], [0.0], [0.0]]))
    analysis.slp[0] += 500
    other = (
        pressure(truth, "hPa").isel(lat=[2, 1, 0], time=slice(30)).transpose("lon", "time", "lat")
    )
    scores = preview_da.verify(analysis, other, skip=1)
    share = 0.5 / (0.5 + 0.75**0.5 + 1)
    expected = {"rmse": 30 * share**0.5, "bias": 30 * share, "mae": 30 * share, "crps": 30 * share}
    np.testing.assert_allclose(
        scores.slp.sel(score=list(expected)), list(expected.values()), rtol=1e-3
    )
    assert (scores.frames, scores.slp.units) == (29, "Pa")

    analysis.to_netcdf("a.nc"), other.to_netcdf("t.nc")
    status, printed = cli(
        "--mode=verify", "--analysis=a.nc", "--truth=t.nc", "--skip=1", "--output=s.nc"
    )
    assert status == 0 and f"{expected['rmse']:.3g}" in printed
    xr.testing.assert_equal(xr.load_dataset("s.nc"), scores)
    with pytest.raises(preview_da.InputError, match="none of the times"):
        preview_da.verify(analysis.isel(time=slice(35, None)), other)


def test_a_calibrated_ensemble_has_the_closed_form_scores():
    truth, *members = np.random.default_rng(0).normal(size=(6, 40, 3, 50))
    scores = preview_da.verify(pressure(np.array(members), member=5), pressure(truth)).slp
    expected = {"rmse": 1.2**0.5, "crps": np.pi**-0.5, "spread_skill": 1}
    np.testing.assert_allclose(scores.sel(score=list(expected)), list(expected.values()), rtol=0.03)
