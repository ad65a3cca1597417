"""Levels, the sphere, forcings and static maps, through the readers and back."""

import io
import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.datasets import domain_of, open_dataset
from preview_da.io.observations import open_reports
from preview_da.io.states import read_forcings, read_states
from preview_da.io.writing import state_file
from preview_da.systems.base import Domain, System

TIMES = pd.date_range("2000-01-01", periods=48, freq="D")
DAY = 86400.0
LEVELS = [1000, 850, 500]


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def tuples(value):
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def stored(domain):
    return Domain(**{k: tuples(v) for k, v in json.loads(json.dumps(asdict(domain))).items()})


def written(system, source):
    states, target = read_states(source, system, frames="all"), io.BytesIO()
    with state_file(target, System(stored(system.domain)), states.times, {}) as (append, _):
        append(states.x)
        append(2 * states.x, "_std")
    return xr.load_dataset(target, engine="h5netcdf")


def seen(system, reports, x):
    """What the reports of the second day read of the state `x`, in the order of their values."""
    arrival = reports.streams(system, 0.0, 0, 1)[0][:1][0]
    return -np.asarray(arrival.innovation(x) - arrival.values)[np.argsort(arrival.values)]


@pytest.fixture(scope="module")
def record():
    surface = ("time", "lat", "lon")
    profile = np.array([288, 279, 252], "f4")[:, None, None]
    variables = {
        "ta": (("time", "plev", "lat", "lon"), profile + noise(48, 3, 4, 5) / 4, {"units": "K"}),
        "slp": (surface, 1e5 + 100 * noise(48, 4, 5), {"units": "Pa"}),
        "soil": (("time", "depth", "lat", "lon"), noise(48, 2, 4, 5)),
    }
    coords = {"time": TIMES, "lat": [45.0, 40, 35, 30], "lon": 5.0 * np.arange(5)}
    coords["plev"] = "plev", LEVELS, {"units": "hPa", "positive": "down"}
    coords["depth"] = "depth", np.array([0.1, 0.7], "f4"), {"units": "m"}
    return xr.Dataset(variables, coords)


@pytest.fixture(scope="module")
def system(record):
    return open_dataset(record, "none").system


def sounding(**columns):
    return pd.DataFrame({"station": "A", "time": TIMES[1], "lat": 40, "lon": 10} | columns)


def test_each_level_is_a_field_and_results_have_the_records_dimensions(record, system):
    domain = system.domain
    assert domain.variables == {
        "ta": ("ta@1000", "ta@850", "ta@500"),
        "slp": ("slp",),
        "soil": ("soil@0.1", "soil@0.7"),
    }
    assert (domain.level_of("ta@850"), domain.level_of("slp")) == (850, None)
    assert hash(stored(domain)) == hash(domain)
    other = record.assign_coords(plev=("plev", 100.0 * record.plev.values, {"units": "Pa"}))
    result = written(system, other.sortby("plev").rename(plev="level"))
    xr.testing.assert_equal(result[list(record)], record)
    np.testing.assert_array_equal(result.ta_std, 2 * record.ta)
    assert result.plev.attrs == record.plev.attrs and result.ta_std.units == "K"
    assert domain_of(result).fields == domain.fields
    x = read_states(record.isel(time=0), system).x[0, 0, 0]
    np.testing.assert_array_equal(domain.to_record(x)[..., 1], record.ta[0, 1])
    with pytest.raises(InputError, match="lacks ta@500"):
        read_states(record.isel(time=0, plev=[0, 1]), system)


@pytest.mark.parametrize(
    "column",
    [
        {"plev": [1000, 700, 500]},
        {"pressure": [1e5, 7e4, 5e4]},
        {"level (kPa)": [100, 70, 50]},
        {"height (km)": 44.33077 * (1 - (np.array([999.99, 700, 500.01]) / 1013.25) ** 0.190263)},
    ],
)
def test_a_sounding_is_read_in_log_pressure(system, column):
    x = np.zeros(system.domain.state_shape, "f4")
    x[..., [system.domain.fields.index(f"ta@{level}") for level in LEVELS]] = np.log(LEVELS)
    reports = open_reports(sounding(ta=[1, 2, 3], **column), system.domain)
    np.testing.assert_allclose(seen(system, reports, x), np.log([1000, 700, 500]), atol=1e-4)


def test_reports_are_accounted_for_by_level(system):
    domain = system.domain
    levels = [850, 800, 700, 700, 300, np.nan]
    table = sounding(pressure=levels, ta=[279, 276, 269, 269, 230, 280], slp=1e5)
    centre = [
        {"slp": 1e5, "ta@1000": 288, "ta@850": 279, "ta@500": 252}.get(f, 0) for f in domain.fields
    ]
    reports = open_reports(table, domain).screened(system, centre, 0.25).thinned(0.0, domain)
    gone = reports.left_out.query("variable != 'slp'").set_index("status")["level"]
    expected = {"beyond the levels": 300, "no position": np.nan, "duplicate": 700}
    assert gone.to_dict() == pytest.approx(expected, nan_ok=True)
    later = open_reports(sounding(pressure=[700], ta=[270]), domain)
    entries = later.after(reports.pending(), domain).entries(system, 0.0, 0, 0, 0, 1)
    assert entries.dropna().set_index("level")["value"].to_dict() == {700: 270, 800: 276, 850: 279}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ta": [280, 270]}, "a level is needed"),
        ({"ta": 280, "level": [850, 500], "pressure": 900}, "could each be the level"),
        ({"soil": 1, "pressure": [850, 500]}, "cannot be converted"),
        ({"slp": [1e5, 9e4], "level": [1000, 900]}, "has no levels"),
    ],
)
def test_doubtful_levels_are_refused(system, columns, message):
    with pytest.raises(InputError, match=message):
        open_reports(sounding(**columns), system.domain)


def test_series_and_grids_have_levels(record, system):
    x = read_states(record.isel(time=1), system).x[0, 0, 0]
    series = record.isel(
        time=[1], lat=xr.Variable("station", [1, 2]), lon=xr.Variable("station", [0, 3])
    )
    reports = open_reports(series.assign_coords(alt=("station", [5, 9])), system.domain)
    values = np.sort(np.concatenate([each.values.ravel() for each in series.values()]))
    np.testing.assert_allclose(seen(system, reports, x), values, atol=1e-4)
    grid = record[["ta"]].isel(time=[1], plev=[2, 1]).assign(ta_std=("plev", [0.5, 0.25]))
    arrival = open_reports(grid, system.domain).streams(system, 0.0, 0, 1)[0][:1][0]
    assert np.unique(arrival.noise_std[arrival.mask]).tolist() == [0.25, 0.5]
    assert not np.asarray(arrival.innovation(x))[arrival.mask].any()
    with pytest.raises(InputError, match="plev 700, which the system lacks"):
        open_reports(grid.assign_coords(plev=[700, 850]), system.domain)


def on_globe(lon, lat):
    values = noise(48, len(lat), len(lon)).cumsum(2)
    return xr.Dataset(
        {"h": (("time", "lat", "lon"), values)}, {"time": TIMES, "lat": lat, "lon": lon}
    )


def test_stations_on_a_gaussian_globe_lie_at_their_true_places():
    def field(lon, lat):
        return np.sin(np.radians(lat)) + np.cos(np.radians(lat)) * np.cos(np.radians(lon - 30))

    lat = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0]))
    system = open_dataset(on_globe(np.arange(-180, 180, 11.25), lat[::-1])).system
    assert system.domain.periodic == (True, False)
    table = pd.DataFrame({"lon": [179, -179.5, 359, 10, 70, 5], "lat": [3, 41, -77, 80, 88, -90]})
    reports = open_reports(table.assign(time=TIMES[1], h=range(6)), system.domain)
    error = seen(system, reports, field(*system.domain.lonlat)[..., None]) - field(
        table.lon, table.lat
    )
    assert abs(error[:4]).max() < 1e-5 and abs(error[4:]).max() < 0.03


def test_a_region_whose_ends_are_alike_only_in_their_climate_does_not_wrap():
    data = on_globe(np.arange(9.0), np.arange(6.0))
    data["h"] = data.h / 100 + data.lon.isin([0, 7])
    assert not open_dataset(data).system.domain.periodic[0]


def test_a_closing_column_is_read_once_and_written_twice():
    data = on_globe(np.arange(0, 361, 45), np.linspace(-90, 90, 5))
    data.h[..., -1] = data.h.values[..., 0]
    system = open_dataset(data).system
    assert (system.domain.shape, system.domain.periodic) == ((8, 5), (True, False))
    xr.testing.assert_equal(written(system, data).h, data.h)
    x = read_states(data.isel(time=0), system).x[0, 0, 0]
    np.testing.assert_array_equal(system.domain.to_record(x)[..., 0], data.h[0])
    np.testing.assert_array_equal(system.domain.from_record(data.h.values[0, ..., None]), x)


def test_a_projected_grid_takes_stations_by_longitude_and_latitude():
    def lonlat(x, y):
        colatitude = 2 * np.degrees(np.arctan(np.hypot(x, y) / 12742))
        return np.degrees(np.arctan2(y, x)), 90 - colatitude

    data = on_globe(np.arange(-3000.0, -2000, 100), np.arange(400.0, -400, -100)).rename(
        lon="x", lat="y"
    )
    lon, lat = (each.transpose("y", "x") for each in lonlat(data.x, data.y))
    data = data.assign_coords(lon=lon, lat=lat).assign(crs=((), 0, {"standard_parallel": [60, 90]}))
    data.h.attrs["grid_mapping"] = "crs"
    system = open_dataset(data, "none").system
    result = written(system, data)
    xr.testing.assert_equal(result.h, data.h)
    assert result.h.grid_mapping == "crs" and result.crs.standard_parallel.tolist() == [60, 90]
    x, y = np.array([[-2950, -2222, -2500, 2500], [33, -280, 0, 0]])
    table = pd.DataFrame(dict(zip(("lon", "lat"), lonlat(x, y), strict=True), h=range(4)))
    series = table.to_xarray().assign(h=lambda d: d.h.expand_dims(time=TIMES[[1]]))
    for source in (table.assign(time=TIMES[1]), series):
        reports = open_reports(source, system.domain)
        assert reports.left_out["status"].tolist() == ["outside the domain"]
        state = np.add.outer(*system.domain.coords.values())[..., None]
        np.testing.assert_allclose(seen(system, reports, state), (x + y)[:3], atol=0.5)
    assert len(open_reports(data.isel(time=[1]), system.domain).times) == 1


def test_spans_join_splits_but_not_gaps():
    data = xr.Dataset({"u": (("time", "x"), noise(100, 4))}, {"time": np.r_[:50, 60:110]})
    found = open_dataset(data)
    assert found.starts == {"train": [0, 60], "validation": [40, 100], "test": [45, 105]}
    assert [(x.start, x.forcings.shape) for x in found.spans()] == [
        (0, (50, 4, 0)),
        (60, (50, 4, 0)),
    ]
    np.testing.assert_array_equal(found.spans()[1].states[..., 0], data.u[50:])
    assert [len(x.states) for x in found.spans(("train", "test"))] == [40, 5, 40, 5]
    for stop, times in (50, [48, 49]), (51, [60]):
        assert (
            read_states(data.isel(time=slice(stop)), found.system, frames="last").times.tolist()
            == times
        )


def test_forcings_and_maps_are_given_and_not_forecast(record):
    data = record[["slp"]].assign(
        sun=("time", np.arange(48.0), {"units": "W m-2"}),
        sst=record.ta.isel(plev=0, drop=True).where(record.lon > 0),
        height=(("lat", "lon"), noise(4, 5)),
    )
    found = open_dataset(data, "none", forcings=["sun", "sst"], static=["height"])
    system, (span,) = found.system, found.spans()
    assert (system.domain.fields, system.domain.forcings) == (("slp",), ("sun", "sst"))
    assert (span.forcings[7, ..., 0] == 7).all()
    np.testing.assert_array_equal(span.forcings[:, 1:, ::-1, 1].swapaxes(1, 2), data.sst[..., 1:])
    np.testing.assert_allclose(span.forcings[:, 0, 0, 1], data.sst.mean(["lat", "lon"]), rtol=1e-6)
    standard = (data.height - data.height.mean()) / data.height.std()
    np.testing.assert_allclose(found.maps[:, ::-1, 0].T, standard, atol=1e-6)
    np.testing.assert_array_equal(system.static[..., -1:], found.maps)
    changed = data.assign(sun=(data.sun / 1000).assign_attrs(units="kW m-2"))
    read = read_forcings(changed[["sun", "sst"]], system, DAY * np.array([5, 3]))
    np.testing.assert_allclose(read, span.forcings[[5, 3]], rtol=1e-6)
    assert open_dataset(changed, "none", False, ["sun", "sst"], ["height"]).digest != found.digest
    with pytest.raises(InputError, match="lacks the forcing sun at 2000-02-18"):
        read_forcings(data, system, DAY * np.array([47, 48, 49]))
    with pytest.raises(InputError, match="lacks the forcing sst"):
        read_forcings(data[["sun"]], system, [0])
    wrong = {
        "no variable rain": (["rain"], []),
        "has no time": (["height"], []),
        "lies along time": ([], ["sst"]),
    }
    for message, (forcings, static) in wrong.items():
        with pytest.raises(InputError, match=message):
            open_dataset(
                data.drop_vars("sst") if forcings else data, forcings=forcings, static=static
            )
