"""Records and states as weather centres publish them, and results that look like them."""

import io
import json
from dataclasses import asdict, replace

import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.datasets import domain_of, open_dataset
from preview_da.io.observations import open_reports
from preview_da.io.states import read_states
from preview_da.io.writing import state_file
from preview_da.systems.base import Domain


def frames(found):
    return np.concatenate([piece[:] for part in found.splits.values() for piece in part])


def written(system, states, *labels, sizes=None):
    target = io.BytesIO()
    with state_file(target, system, states.times, sizes or {}, labels) as (append, _):
        for part in np.array_split(states.x, 2, axis=2):
            append(part)
    return xr.load_dataset(target)


def test_the_digest_of_a_record_never_changes():
    t, x, y = np.meshgrid(np.arange(100), np.arange(12), np.arange(7), indexing="ij")
    a, dims = np.float32((7 * t + 13 * x * x + 5 * y * t) % 31), ("time", "lon", "lat")
    coords = {"time": pd.date_range("2020-01-01", periods=100, freq="6h")}
    coords |= {"lon": 30.0 * np.arange(12), "lat": np.arange(7.0)}
    data = xr.Dataset({"p": (dims, 1e5 + a[::-1], {"units": "Pa"}), "a": (dims, a)}, coords)
    data = data.transpose("time", "lat", "lon").isel(lat=slice(None, None, -1))
    assert open_dataset(data).digest == "f4393340d885f4ed"
    runs = data.where((data.lon != 150) | (data.lat != 3)).assign_coords(time=np.arange(100) / 4)
    assert open_dataset(runs.drop_isel(time=[50]).expand_dims(run=2)).digest == "04e8e693b801399c"


def test_the_checksum_sees_one_value_that_the_digest_does_not(weather):
    edited = weather.copy(deep=True)
    edited.t2m[-1, 2, 2] += 1
    before, after = open_dataset(weather), open_dataset(edited)
    assert (before.digest == after.digest, before.checksum == after.checksum) == (True, False)


def land_as(value, **attrs):
    return lambda d: d.assign(t2m=d.t2m.fillna(value).assign_attrs(d.t2m.attrs | attrs))


SAME = {
    "the default fill": land_as(9.969209968386869e36),
    "a code": land_as(-9999),
    "1e20": land_as(1e20),
    "valid_range": land_as(0, valid_range=[150.0, 350.0]),
    "ancillary variables": lambda d: d.assign(
        t2m=d.t2m.assign_attrs(ancillary_variables="count"), count=d.t2m * 0
    ),
    "one level": lambda d: d.expand_dims(level=[850], axis=1),
    "by time": lambda d: [d.isel(time=slice(20, None)), d.isel(time=slice(20))],
    "by frame": lambda d: [d.isel(time=i) for i in range(48)],
    "by variable and time": lambda d: [d[f][i : i + 24] for f in d for i in (0, 24)],
}


@pytest.mark.parametrize("form", SAME)
def test_a_record_reads_the_same_in_every_form(weather, form):
    clean, found = open_dataset(weather), open_dataset(SAME[form](weather))
    assert (found.digest, found.checksum, found.paths) == (clean.digest, clean.checksum, ())


def test_files_that_match_a_pattern_join_as_samples_in_one_unit(tmp_path, weather):
    weather.to_netcdf(tmp_path / "run0.nc")
    other = weather.assign(slp=(weather.slp / 100 + 1).assign_attrs(units="hPa"))
    other.to_netcdf(tmp_path / "run1.nc")
    found = open_dataset(str(tmp_path / "run*.nc"))
    first, second = (x[:, found.system.valid[..., 0], 0] for x in found.splits["train"])
    np.testing.assert_allclose(second - first, 100, atol=0.05)
    assert [path.name for path in found.paths] == ["run0.nc", "run1.nc"]


def test_packed_values_outside_a_packed_valid_range_are_missing(tmp_path, weather, globe):
    data = land_as(400, valid_range=np.int16([-5000, 5000]))(weather)
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    data.to_netcdf(tmp_path / "packed.nc", encoding={"t2m": packing})
    np.testing.assert_array_equal(open_dataset(tmp_path / "packed.nc").system.valid, globe.valid)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.where((d.time != d.time[-1]) | (d.lon != 0), -9999), "the record has missing"),
        (lambda d: d.expand_dims(band=2), "A dimension of levels needs a name"),
        (lambda d: [d[{"time": slice(30)}], d[{"time": slice(29, None)}]], "occurs twice"),
        (lambda d: [d.t2m, d.slp.assign_coords(lon=d.lon + 1)], "their lon differs"),
        (lambda d: d.to_dataframe(), "not a DataFrame"),
        (lambda d: "nowhere/*.nc", "no such file"),
    ],
)
def test_unusable_records_are_refused_with_the_cause(weather, change, message):
    with pytest.raises(InputError, match=message):
        open_dataset(change(weather))


REGIONS = {
    "the dateline": (np.arange(160.0, 200, 5) + 180) % 360 - 180,
    "Greenwich": np.arange(-20.0, 20, 5) % 360,
}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("region", REGIONS)
def test_a_region_whose_longitudes_jump_is_one_piece(weather, region, ordered):
    record = weather.assign_coords(lon=REGIONS[region])
    record = record.sortby("lon") if ordered else record
    found = open_dataset(record)
    np.testing.assert_array_equal(frames(found), frames(open_dataset(weather)))
    states = read_states(record, found.system, frames="all")
    xr.testing.assert_equal(written(found.system, states), record)
    row = {"time": ["2020-01-01"], "lon": REGIONS[region][6] - 360, "lat": 10, "t2m": 0.0}
    row["lon"] += 720 * (row["lon"] < -360)
    seen = open_reports(pd.DataFrame(row), found.system.domain).streams(
        found.system, states.times[0], -1, 1
    )
    assert seen[0][:][0].measure(frames(found)[0]) == weather.t2m.values[0, 2, 6]


@pytest.mark.parametrize(
    ("calendar", "freq", "date", "frame"),
    [
        ("standard", "MS", "2001-03-04", 14),
        ("standard", "ME", "2001-03", 14),
        ("noleap", "MS", "200103", 14),
        ("noleap", "D", "2000-03-01", 59),
        ("360_day", "D", "2000-02-30 03:00", 59),
    ],
)
def test_calendars_and_months(tmp_path, weather, calendar, freq, date, frame):
    times = xr.date_range("2000-01-01", periods=48, freq=freq, calendar=calendar)
    weather.assign_coords(time=times).to_netcdf(tmp_path / "record.nc")
    system = open_dataset(tmp_path / "record.nc").system
    reports = open_reports(
        pd.DataFrame({"date": [date], "x": 0, "y": 10, "t2m": 280}), system.domain
    )
    assert reports.frames(system.domain.time_origin, system.domain) == frame
    result = written(system, read_states(tmp_path / "record.nc", system, frames="all"))
    np.testing.assert_array_equal(result.time, times)


def test_a_domain_survives_json_and_maps_states_to_the_records_order(weather, globe):
    def tuples(x):
        return tuple(map(tuples, x)) if isinstance(x, list) else x

    stored = json.loads(json.dumps(asdict(globe.domain)))
    domain = Domain(**{name: tuples(value) for name, value in stored.items()})
    assert hash(domain) == hash(globe.domain)
    x = read_states(weather.isel(time=3), globe).x[0, 0, 0]
    theirs = np.stack([weather.t2m[3], weather.slp[3]], -1)
    np.testing.assert_array_equal(jax.jit(domain.to_record)(x), theirs)
    np.testing.assert_array_equal(jax.jit(domain.from_record)(theirs), x)


def test_a_state_is_converted_and_dated_by_when_it_is_valid(weather, globe):
    clean = read_states(weather.isel(time=-1), globe)
    frame = weather.isel(time=-1).expand_dims(level=[2])
    frame = frame.assign_coords(valid_time=frame.time.values, time=weather.time.values[0])
    frame["t2m"] = (frame.t2m - 273.15).fillna(-999).assign_attrs(units="degC")
    found = read_states(frame, globe)
    np.testing.assert_allclose(found.x, clean.x, rtol=1e-6)
    assert found.times == clean.times == 7305 * 86400 + 47 * 21600
    assert written(globe, found, found.labels).t2m.units == "K"
    frame.t2m[0, 2, 2] = -999
    with pytest.raises(InputError, match="the state has missing"):
        read_states(frame, globe)


def test_output_follows_its_input_and_reads_back(weather, globe):
    data = weather.isel(time=slice(3)).expand_dims(member=2, run=["a", "b"])
    data = data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby(["lon", "lat"])
    data = data.rename(t2m="T2M", lat="latitude").transpose("member", "lon", "time", "run", ...)
    states = read_states(data, globe, frames="all")
    result = written(globe, states, states.labels, sizes={"member": 2, "sample": 2})
    xr.testing.assert_equal(result, data)
    assert list(result) == ["T2M", "slp"] and states.labels.samples.tolist() == ["a", "b"]
    extras = result.assign(slp_std=result.slp, used=result.time.astype(int)).isel(time=[0])
    assert domain_of(extras).fields == ("T2M", "slp")


def test_time_follows_the_samples_of_a_state_that_has_no_such_dimension(weather, globe):
    states = read_states(weather.isel(time=0).expand_dims(sample=2), globe)
    result = written(globe, states, states.labels, sizes={"sample": 2})
    assert result.t2m.dims == ("sample", "time", "lat", "lon")


def test_output_is_cf_and_netcdf4_masks_its_land(tmp_path, weather, globe):
    netcdf = pytest.importorskip("netCDF4")
    states = read_states(weather.isel(time=-1), globe)
    with state_file(tmp_path / "out.nc", globe, states.times, {}) as (append, rest):
        append(np.nan_to_num(states.x))
        append(np.ones_like(states.x), "_std")
        rest["used"] = "time", [5]
    with netcdf.Dataset(tmp_path / "out.nc") as file:
        assert file.Conventions.startswith("CF-")
        assert file["t2m"].dimensions == ("time", "lat", "lon")
        for name in ("t2m", "t2m_std"):
            assert np.argwhere(file[name][:].mask).tolist() == [[0, 0, 4]]
        assert (file["t2m"].standard_name, file["t2m_std"].units) == ("air_temperature", "K")
        assert (file["lat"].standard_name, file["lon"].units) == ("latitude", "degrees_east")
        assert not any("_FillValue" in file[dim].ncattrs() for dim in file.dimensions)
        date = netcdf.num2date(file["time"][0], file["time"].units, file["time"].calendar)
        assert str(date) == "2020-01-12 18:00:00"


def test_the_wells_constant_fields_and_boundaries(tmp_path):
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(6, 5)), rng.normal(size=(10, 6, 1)).astype("f4")
    with h5py.File(tmp_path / "well.h5", "w") as file:
        file["t0_fields/p"] = rng.normal(size=(10, 16, 6, 5))
        file["t0_fields/floor"], file["t0_fields/speed"] = shared, own
        file["t0_fields/floor"].attrs.update(time_varying=False, sample_varying=False)
        file["t0_fields/speed"].attrs.update(time_varying=False)
        for dim, size in {"time": 16, "x": 6, "y": 5}.items():
            file[f"dimensions/{dim}"] = np.arange(size) / 2
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        for dim, kind in {"x": "WALL", "y": "PERIODIC"}.items():
            boundary = file.create_group(f"boundary_conditions/{dim}")
            boundary.attrs.update(bc_type=kind, associated_dims=[dim])
    found = open_dataset(tmp_path / "well.h5")
    assert (found.system.domain.fields, found.system.domain.periodic) == (
        ("p", "speed"),
        (False, True),
    )
    np.testing.assert_array_equal(found.splits["test"][0][..., 1], np.tile(own[9], (16, 1, 5)))
    scaled = (shared - shared.mean()) / shared.std()
    np.testing.assert_allclose(found.system.static[..., -1], scaled, rtol=1e-6)


def test_a_grib_forecast_is_read_at_its_valid_time(tmp_path, weather, globe):
    eccodes = pytest.importorskip("eccodes")
    grid = {
        "Ni": 8,
        "Nj": 6,
        "iDirectionIncrementInDegrees": 45,
        "jDirectionIncrementInDegrees": 20,
    }
    for end, (lat, lon) in {"First": (50, 0), "Last": (-50, 315)}.items():
        grid |= {
            f"latitudeOf{end}GridPointInDegrees": lat,
            f"longitudeOf{end}GridPointInDegrees": lon,
        }
    with (tmp_path / "forecast.grib2").open("wb") as file:
        for frame in (1, 2):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            when = {"dataDate": 20200101, "dataTime": 0, "step": 6 * frame}
            for key, value in (grid | when | {"shortName": "2t", "bitsPerValue": 24}).items():
                eccodes.codes_set(message, key, value)
            eccodes.codes_set_values(
                message, weather.t2m[frame].fillna(280).values.ravel().astype(float)
            )
            eccodes.codes_write(message, file)
    domain = replace(globe.domain, fields=("t2m",), units=("K",), record_fields=None)
    system = replace(globe, domain=domain, valid=globe.valid[..., 1:])
    found = read_states(tmp_path / "forecast.grib2", system, frames="all")
    clean = read_states(weather.isel(time=[1, 2]), system, frames="all")
    np.testing.assert_allclose(found.x, clean.x, atol=1e-3)
    np.testing.assert_array_equal(found.times, clean.times)
    assert [path.name for path in tmp_path.iterdir()] == ["forecast.grib2"]
