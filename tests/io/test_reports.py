"""Reports of real weather: layouts, units, omissions, frames and cycles."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.observations import open_reports
from preview_da.io.units import check_unit, conversion

CLIMATE = [101000, 280], [900, 5]
ORIGIN, HOUR = 7305 * 86400.0, 3600.0  # 2020-01-01.


@pytest.fixture(scope="module")
def series(weather):
    """Twelve stations on cells, for the four frames after the first."""
    j, i = (xr.DataArray(x, dims="station") for x in np.divmod(np.arange(8, 44, 3), 8))
    data = weather.isel(time=slice(1, 5), lat=j, lon=i).astype(float).round(1)
    data = data.assign_coords(station=[f"{n:03}" for n in range(12)])
    return data.assign({f: data[f].assign_attrs(weather[f].attrs, noise_std=0.5) for f in data})


@pytest.fixture(scope="module")
def wide(series):
    return series.to_dataframe().reset_index().assign(std=0.5)


@pytest.fixture(scope="module")
def long(wide):
    return wide.melt(["time", "station", "lat", "lon", "std"])


@pytest.fixture(scope="module")
def grid(weather):
    data = weather.isel(time=slice(1, 5))
    return data.assign({field: data[field].assign_attrs(noise_std=0.5) for field in data})


def opened(source, system):
    return open_reports(source, system.domain).screened(system, *CLIMATE)


def seen(reports, system, drift=None):
    return reports.streams(system, ORIGIN, 0, 4, drift)[0][:]


def counts(reports):
    return reports.left_out["status"].value_counts().to_dict()


def assert_true(reports, system, weather, count):
    """There are `count` values, each within rounding of what its operator makes of the truth."""
    truth = np.nan_to_num(
        system.domain.from_record(weather.to_dataarray().transpose(..., "variable").values)
    )
    found = seen(reports, system)
    assert found.mask.sum() == count
    np.testing.assert_allclose(found.innovations(truth[1:5]), 0, atol=0.08)
    np.testing.assert_allclose(found.noise_std[found.mask], 0.5, rtol=1e-6)


def in_hpa(long):
    pressure = long.variable == "slp"
    scale = np.where(pressure, 100, 1)
    units = np.where(pressure, "mb", "kelvin")
    return long.assign(value=long.value / scale, std=long["std"] / scale, units=units)


def ragged(series):
    flat = (
        series.stack(obs=("station", "time"))
        .reset_index("obs")
        .drop_vars(["lat", "lon", "station"])
    )
    sizes = ("station", np.full(12, 4), {"sample_dimension": "obs"})
    return flat.assign(row_size=sizes, lat=series.lat.variable, lon=series.lon.variable)


LAYOUTS = {
    "long": lambda s, w, t: t,
    "wide": lambda s, w, t: w,
    "an index": lambda s, w, t: w.set_index(["time", "station"]),
    "series": lambda s, w, t: s,
    "ragged series": lambda s, w, t: ragged(s),
    "two sources": lambda s, w, t: [s[["t2m"]], t[t.variable == "slp"]],
    "west": lambda s, w, t: t.assign(lon=(t.lon + 180) % 360 - 180),
    "long names": lambda s, w, t: w.rename(
        columns={
            "lon": "Longitude",
            "time": "date",
            "t2m": "air_temperature",
            "slp": "Sea-level pressure",
        }
    ),
    "a units column": lambda s, w, t: in_hpa(t),
    "units in the header": lambda s, w, t: w.drop(columns=["t2m", "slp", "std"]).assign(
        **{"t2m (°F)": w.t2m * 1.8 - 459.67, "t2m_err": 0.9},
        **{"slp [hPa]": w.slp / 100, "slp_std (Pa)": 0.5},
    ),
    "units of series": lambda s, w, t: s.assign(
        slp=(s.slp / 100).assign_attrs(units="hPa", noise_std=0.005)
    ),
    "variances": lambda s, w, t: t.drop(columns="std").assign(error_variance=0.25),
    "variances with a unit": lambda s, w, t: w.drop(columns="std").assign(
        **{"slp_variance (hPa2)": 0.005**2, "t2m_variance (K^2)": 0.25}
    ),
    "parts of dates": lambda s, w, t: w.drop(columns="time").assign(
        year=2020, month=1, day=w.time.dt.day, hour=w.time.dt.hour
    ),
    "date and time": lambda s, w, t: w.assign(
        date=w.time.dt.date, time=w.time.dt.strftime("%H:%M")
    ),
    "a zone": lambda s, w, t: w.assign(
        time=w.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "a zone in the header": lambda s, w, t: w.drop(columns="time").assign(
        **{"time (UTC+2)": w.time + pd.Timedelta(hours=2)}
    ),
    "hours since": lambda s, w, t: w.drop(columns="time").assign(
        **{"time (hours since 2020-01-01)": (w.time - pd.Timestamp("2020")) / pd.Timedelta(hours=1)}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_truth(globe, weather, series, wide, long, layout):
    reports = opened(LAYOUTS[layout](series, wide, long), globe)
    assert_true(reports, globe, weather, 96)
    assert (counts(reports), reports.unstated) == ({}, ())


@pytest.mark.parametrize("form", ["parquet", "netcdf", "cp1252", "utf-16", "a row of units"])
def test_every_file_gives_the_truth_and_keeps_names(tmp_path, globe, weather, series, wide, form):
    path, name = tmp_path / "reports", "000"
    if form == "parquet":
        pytest.importorskip("pyarrow")
        wide.to_parquet(path)
    elif form == "netcdf":
        series.to_netcdf(path, engine="scipy")
    elif form == "a row of units":
        header, *rows = wide.assign(t2m=wide.t2m - 273.15).to_csv(index=False).splitlines()
        units = {"time": "UTC", "lat": "degrees_north", "lon": "degrees_east", "t2m": "degree_C"}
        path.write_text("\n".join([header, ",".join(units.get(x, "") for x in wide), *rows]))
    else:
        name = "Zürich"
        wide.replace("000", name).to_csv(path, index=False, encoding=form)
    reports = opened(path, globe)
    assert_true(reports, globe, weather, 96)
    assert name in set(reports.entries(globe, ORIGIN, 0, 0, 0, 4).station)


def test_a_dataframe_is_its_csv(tmp_path, globe, long):
    table = long.astype({"value": "float32"})
    table.to_csv(tmp_path / "a.csv", index=False)
    assert opened(table, globe).fingerprint == opened(str(tmp_path / "a.csv"), globe).fingerprint
    assert opened(table, globe).fingerprint != opened(table.assign(std=0.6), globe).fingerprint


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lat": 80}, "outside the domain"),
        ({"lon": ""}, "no position"),
        ({"lon": -9999}, "no position"),
        ({"variable": "humidity"}, "unknown variable"),
        ({"value": "M"}, "missing"),
        ({"value": "low"}, "unreadable"),
        ({"time": "#REF!"}, "unreadable"),
        ({"qc": "bad"}, "flagged"),
        ({"value": -9999, "std": -9999}, "missing code"),
        ({"value": 1e20}, "missing code"),
        ({"value": 999.9}, "missing code"),
        ({"value": 500}, "absurd"),
        ({"lat": 50, "lon": 180}, "on land"),
        ({"time": "1920-01-01"}, "date far from the rest"),
        ({}, "duplicate"),
    ],
)
def test_one_bad_row_is_left_out_and_counted(globe, weather, long, change, cause):
    table = long.assign(qc="good").astype(object)
    reports = opened(pd.concat([table, table[:1].assign(**change)]), globe)
    assert_true(reports, globe, weather, 96)
    assert counts(reports) == {cause: 1}
    assert list(reports.left_out) == [
        "sample",
        "station",
        "time",
        "lon",
        "lat",
        "variable",
        "value",
        "status",
    ]
    assert reports.first_frame(globe.domain) == ORIGIN + 6 * HOUR


def test_a_code_is_judged_in_the_unit_of_its_file(globe, long):
    table = in_hpa(long)
    table.loc[[94, 95], "value"] = 999.9, 9999.9
    reports = opened(table, globe)
    assert reports.left_out.value.tolist() == pytest.approx([999990])
    assert np.isclose(seen(reports, globe).values, 99990).sum() == 1


@pytest.mark.parametrize("code", [-9999, 99999])
def test_mostly_codes_are_just_missing_even_if_plausible(globe, weather, long, code):
    reports = opened(long.assign(value=long.value.mask(long.station < "009", code)), globe)
    assert_true(reports, globe, weather, 24)
    assert counts(reports) == {"missing code": 72}


def test_the_run_stops_when_most_rows_are_mistaken(globe, long):
    others = [long.assign(variable=name) for name in ("rain", "wind")]
    assert counts(opened(pd.concat([long, *others]), globe)) == {"unknown variable": 192}
    for table, message in [
        (long.assign(lat=long.lat.mask(long.station < "007", 80)), "56 outside.*from -50 to 50"),
        (pd.concat([long[:48], *others]), "192 unknown variable.*rain, wind"),
        (long.assign(time=3.5), "no observed value.*a date such as"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(table, globe)
    reports = opened(long, globe)
    frames = reports.frames(ORIGIN, globe.domain)
    assert counts(reports.without(frames < 4, "too late")) == {"too late": 72}
    with pytest.raises(InputError, match="72 too early"):
        reports.without(frames < 4, "too early")


@pytest.mark.parametrize(
    ("flags", "bad"), [([0, 9], 48), ([1, 4], 48), (["", "suspect"], 48), (["OK", "Passed"], 0)]
)
def test_flags_that_can_be_understood(globe, long, flags, bad):
    assert len(opened(long.assign(flag=flags * 48), globe).left_out) == bad


@pytest.mark.parametrize("flags", [[0, 1], [True, False], ["A", "C"], ["", 1]])
def test_flags_that_could_mean_either_are_refused(globe, long, flags):
    with pytest.raises(InputError, match="networks differ"):
        opened(long.assign(qc=flags * 48), globe)


def test_several_levels_are_refused(globe, long, series):
    for source in (pd.concat([long.assign(level=x) for x in (1, 2)]), series.expand_dims(level=2)):
        with pytest.raises(InputError, match="has no levels"):
            opened(source, globe)


def test_a_grid_with_two_dimensional_positions_is_refused(globe, grid):
    lat, lon = (x.variable for x in xr.broadcast(grid.lat, grid.lon))
    data = grid.drop_vars(["lat", "lon"]).assign_coords(latitude=lat, longitude=lon)
    with pytest.raises(InputError, match="two-dimensional"):
        opened(data.rename(lat="j", lon="i"), globe)


def test_only_a_stated_zero_is_exact(globe, long, grid):
    table = long.assign(std=np.where(long.variable == "slp", 0.0, np.nan))
    gridded = grid.assign(
        slp=grid.slp.assign_attrs(noise_std=0), t2m=grid.t2m.drop_attrs(deep=False)
    )
    for source in (table, gridded):
        reports = opened(source, globe)
        assert reports.unstated == ("t2m",)
        filled = reports.with_errors({"t2m": 2.0, "slp": 7.0})
        found = seen(filled, globe)
        expected = np.where(found.values < 1000, 2.0, 0.0)
        np.testing.assert_array_equal(found.noise_std[found.mask], expected[found.mask])
        assert filled.unstated == ()


@pytest.mark.parametrize(
    ("theirs", "ours", "one"),
    [
        *[(unit, "degK", 274.15) for unit in ("°C", "C", "deg C", "degrees_Celsius", "celsius")],
        ("mb", "Pa", 100),
        ("kt", "m s-1", 1852 / 3600),
        ("cm/s", "m s**-1", 0.01),
        ("g/kg", "kg kg-1", 0.001),
        ("%", "1", 0.01),
        ("m^2/s^2", "m**2 s**-2", 1),
        ("widgets", "widgets", 1),
    ],
)
def test_stated_units_convert(theirs, ours, one):
    assert conversion(theirs, ours, "x")(1.0) == pytest.approx(one)


@pytest.mark.parametrize("unit", ["m/s", "widgets", "9**9**9", "(("])
def test_a_unit_of_another_kind_is_refused(unit):
    with pytest.raises(InputError, match="cannot be converted"):
        conversion(unit, "K", "x")


@pytest.mark.parametrize(
    ("unit", "centre", "deviation", "spoil", "likely"),
    [
        ("K", 280, 15, lambda x: x - 273.15, "degC"),
        ("K", 280, 15, lambda x: x * 1.8 - 459.67, "degF"),
        ("degC", 10, 8, lambda x: x * 1.8 + 32, "degF"),
        ("Pa", 101000, 900, lambda x: x / 100, "hPa"),
        ("m s-1", 0, 6, lambda x: x * 1.944, "knot"),
        ("", 0, 1, lambda x: x / 100, "100 times too small"),
        ("", 0, 1, lambda x: x * 100, "100 times too large"),
    ],
)
def test_an_unstated_unit_is_named(unit, centre, deviation, spoil, likely):
    values = np.random.default_rng(0).normal(centre, deviation, 500)
    for fitting in (values, centre + (values - centre) / 3 + 2 * deviation, values[:1]):
        check_unit("a.csv", "f", unit, fitting, centre, deviation)
    with pytest.raises(InputError, match=f"a.csv: f .* likely {likely}"):
        check_unit("a.csv", "f", unit, spoil(values), centre, deviation)


def test_screening_checks_the_unit_of_each_source(globe, long, grid):
    slipped = grid.assign(slp=(grid.slp / 100).drop_attrs(deep=False))
    for source in (slipped, [long, slipped]):
        with pytest.raises(InputError, match="slp .* likely hPa"):
            opened(source, globe)


def test_a_station_counts_once_a_frame_with_an_error_for_its_offset(globe, wide, grid):
    hours = [-2, 1, 2]
    tables = pd.concat([wide.assign(time=wide.time + pd.Timedelta(hours=h)) for h in hours])
    grids = [grid.assign_coords(time=grid.time + np.timedelta64(h, "h")) for h in hours]
    for source, count in ((tables, 96), (grids, 376)):
        reports = opened(source, globe).thinned(ORIGIN, globe.domain)
        found = seen(reports, globe, drift=np.array([600.0, 6.0]))
        expected = np.where(found.values < 1000, np.hypot(0.5, 1), np.hypot(0.5, 100))
        np.testing.assert_allclose(found.noise_std[found.mask], expected[found.mask], rtol=1e-6)
        assert (found.mask.sum(), counts(reports)) == (
            count,
            {"another is nearer in time": 2 * count},
        )
        assert set(reports.entries(globe, ORIGIN, 0, 0, 0, 4).time.dt.hour % 6) == {1}
        assert reports.first_frame(globe.domain) == ORIGIN + 6 * HOUR


def forecast_of(grid):
    """As cfgrib lays out one forecast."""
    start = grid.time.values[0] - np.timedelta64(6, "h")
    data = grid.rename(time="step").assign_coords(step=grid.time.values - start)
    return data.assign_coords(time=((), start, {"standard_name": "forecast_reference_time"}))


GRIDS = {
    "west": lambda d: d.assign_coords(lon=(d.lon + 180) % 360 - 180).sortby("lon"),
    "other names": lambda d: d.rename(
        lon="longitude", lat="latitude", time="valid_time", t2m="tas"
    ),
    "one level": lambda d: d.expand_dims(level=[850]),
    "leads": forecast_of,
    "valid_time": lambda d: forecast_of(d).assign_coords(valid_time=("step", d.time.values)),
    "celsius": lambda d: d.assign(t2m=(d.t2m - 273.15).assign_attrs(units="degC", noise_std=0.5)),
    "a file a field": lambda d: [d.t2m, d.slp],
    "a file a time": lambda d: [d.isel(time=i) for i in (2, 0, 1, 3)],
    "ancillary errors": lambda d: d.assign(
        slp=d.slp.drop_attrs(deep=False).assign_attrs(ancillary_variables="e"),
        e=xr.full_like(d.slp, 0.005).assign_attrs(units="hPa", standard_name="p standard_error"),
    ),
}


@pytest.mark.parametrize("form", GRIDS)
def test_grids_stay_gridded_in_every_form(globe, weather, grid, form):
    reports = opened(GRIDS[form](grid), globe)
    assert_true(reports, globe, weather, 376)
    assert seen(reports, globe).places is None


def test_a_grid_is_screened_as_it_is_read(globe, weather, grid):
    data = grid.copy(deep=True)
    data.t2m[0], data.t2m[1, 1, :3] = -9999, [9.96921e36, 350, 150]
    data.t2m.attrs |= {"valid_max": 340.0, "ancillary_variables": "state"}
    meanings = {"flag_values": [0, 1], "flag_meanings": "bad_data probably_good"}
    data["state"] = (data.lon != 90).astype("i1").assign_attrs(meanings) | (
        data.time != data.time[3]
    )
    data["state"].attrs = meanings
    reports = opened(data[["t2m", "state"]], globe)
    assert counts(reports) == {"missing code": 48, "flagged": 6, "absurd": 1}
    assert_true(reports, globe, weather, 3 * 47 - 9)
    assert reports.streams(globe, ORIGIN, 0, 5)[0].arrived.tolist() == [0, 1, 1, 1, 0]


@pytest.mark.parametrize("method", ["sum", "maximum", "mean"])
def test_a_statistic_over_time_needs_a_record_of_the_same(globe, grid, series, method):
    attribute = ("t2m", "cell_methods", f"time: {method}")
    same = replace(globe.domain, attributes=(attribute,))
    for data in (grid, series):
        data = data.assign(
            t2m=data.t2m.assign_attrs(cell_methods=f"time: {method} (interval: 1 h)")
        )
        assert len(open_reports(data, same).times)
        with pytest.raises(InputError, match=f"{method} over time"):
            opened(data, globe)


def means_of(grid):
    means = grid.coarsen(lon=2, lat=3).mean()
    return means.assign(
        {
            f: grid[f]
            .coarsen(lon=2, lat=3)
            .reduce(np.mean)
            .assign_attrs(grid[f].attrs, cell_methods="area: mean")
            for f in means
        }
    )


def test_block_means_points_and_stations_merge(globe, weather, grid, long):
    reports = opened([means_of(grid), grid.isel(lon=[1], lat=[0, 5]), long], globe)
    assert_true(reports, globe, weather, 56 + 16 + 96)


def test_entries_say_where_each_report_is_in_its_stream(globe, grid, long):
    for source in (long, grid):
        reports = opened(source, globe)
        table, found = reports.entries(globe, ORIGIN, 0, 0, 1, 3), seen(reports, globe)
        assert len(table) == found.mask[1:3].sum()
        np.testing.assert_allclose(found.values.reshape(4, -1)[table.row, table.slot], table.value)
        for row in table[::7].itertuples():
            truth = grid[row.variable].sel(time=row.time, lon=row.lon, lat=row.lat)
            assert row.value == pytest.approx(float(truth), abs=0.06)


def stored(pending):
    file = io.BytesIO()
    pending.to_netcdf(file, engine="h5netcdf")
    return xr.load_dataset(file, engine="h5netcdf", decode_times=False)


def test_pending_reports_continue_and_corrections_replace_them(globe, weather, grid, series):
    means = means_of(grid)
    for first, second, count in [
        (series, series, 96),
        (grid, grid, 376),
        (means, means, 56),
        (grid.isel(lat=slice(1, None)), series, 240 - 24 + 48),
    ]:
        early = first.isel(time=slice(3)).copy(deep=True)
        early.t2m[2] += 3 * (first is second)
        pending = stored(opened(early, globe).pending())
        both = opened(second.isel(time=slice(2, None)), globe).after(pending, globe.domain)
        assert_true(both, globe, weather, count)
        empty = stored(both.where(both.times < 0).pending())
        assert both.after(empty, globe.domain).fingerprint == both.fingerprint


def test_pending_reports_in_the_first_layout_continue(globe, weather, grid, long):
    row = {"time": ORIGIN + 6 * HOUR, "lon": 0.0, "lat": 50.0, "field": 1, "std": 0.5}
    row["value"] = float(weather.t2m[1, 0, 0])
    table = xr.Dataset({name: ("report", [value]) for name, value in row.items()})
    assert_true(opened(long, globe).after(stored(table), globe.domain), globe, weather, 97)
    frame = grid[["t2m"]].isel(time=[0]).sortby("lat").assign(t2m_noise_std=0.5)
    frame = stored(frame.assign_coords(time=[row["time"]]))
    later = opened(grid.isel(time=[1]), globe)
    assert_true(later.after(frame, globe.domain), globe, weather, 47 + 94)
