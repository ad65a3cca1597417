import numpy as np
import pytest
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.files import atomic
from preview_da.io.formats import open_file
from preview_da.io.observations import open_reports
from preview_da.io.states import read_states
from preview_da.io.writing import to_dataset
from preview_da.systems.kolmogorov import kolmogorov

SYSTEM = kolmogorov(size=8)
TRUTH = np.random.default_rng(0).normal(size=(2, 5, 8, 8, 2)).astype("float32")
STATES = to_dataset(TRUTH, SYSTEM.domain, ("sample",))

SAME = {
    "clean": lambda d: d,
    "transposed": lambda d: d.transpose("y", "time", "x", "sample"),
    "descending": lambda d: d.isel(y=slice(None, None, -1)),
    "unsorted times": lambda d: d.isel(time=slice(None, None, -1)),
    "upper case": lambda d: d.rename(u="U", v="V", x="X", y="Y", time="Time"),
    "float32 coordinates": lambda d: d.assign_coords({n: d[n].astype("float32") for n in d.coords}),
    "float64 values": lambda d: d.astype("float64"),
    "other variables": lambda d: d[["v", "u"]].assign(note=1.0),
    "one member": lambda d: d.expand_dims("member"),
}


def marked(data, methods="x: y: point", noise=0.0):
    attrs = {"cell_methods": methods, "noise_std": noise}
    return data.assign({name: field.assign_attrs(attrs) for name, field in data.items()})


def saved(data, folder):
    data.to_netcdf(folder / "file.nc")
    return folder / "file.nc"


def read_observations(path):
    reports = open_reports(path, SYSTEM.domain)
    frames = reports.frames(0.0, SYSTEM.domain).max()
    return [stream[:] for stream in reports.streams(SYSTEM, 0.0, 0, frames)]


def patterns():
    later = STATES.isel(time=[2, 4])
    return {
        "means": marked(later.coarsen(x=2, y=2).mean(), "x: y: mean"),
        "means along x": marked(later.coarsen(x=4).mean(), "x: mean y: point"),
        "points": marked(later.isel(x=[1, 6], y=[0, 3, 4])),
        "mask": marked(later.where(later.u > 0)),
        "one field": marked(later[["v"]]),
    }


@pytest.mark.parametrize("form", SAME)
@pytest.mark.parametrize("pattern", patterns())
def test_observations_match_the_truth_under_their_operator(tmp_path, pattern, form):
    data = patterns()[pattern]
    if pattern == "one field" and form in ("upper case", "other variables"):
        data = data.assign(u=(data.v * np.nan).assign_attrs(data.v.attrs))
    streams = read_observations(saved(SAME[form](data), tmp_path))
    assert sum(stream.mask.sum() for stream in streams) == data.to_dataarray().count()
    for stream, truth in zip(streams, TRUTH, strict=True):
        np.testing.assert_array_equal(stream.arrived, [False, True, False, True])
        np.testing.assert_allclose(stream.innovations(truth[1:]), 0, atol=1e-6)


@pytest.mark.parametrize("form", SAME)
def test_a_first_frame_reads_the_same_in_every_form(tmp_path, form):
    first = read_states(saved(SAME[form](STATES.isel(time=[1])), tmp_path), SYSTEM)
    np.testing.assert_array_equal(first.x[:, 0, 0], TRUTH[:, 1])
    assert first.times == pytest.approx([0.2])


def test_packed_integers_and_their_fill_value(tmp_path):
    data = patterns()["mask"]
    packing = {"dtype": "int16", "scale_factor": 1e-3, "_FillValue": -32768}
    data.to_netcdf(tmp_path / "packed.nc", encoding={"u": packing, "v": packing})
    stream = read_observations(tmp_path / "packed.nc")[0]
    assert stream.mask.sum() == 2 * data.u[0].count()
    np.testing.assert_allclose(stream.innovations(TRUTH[0, 1:]), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: marked(d), "wrong grid"),
        (lambda d: d.isel(x=slice(3)), "wrong grid"),
        (lambda d: d.assign_coords(y=d.y * 2), "wrong grid"),
        (lambda d: d.assign_coords(time=[0.4, 0.4]), "occurs twice"),
        (lambda d: d.assign_coords(time=[0.4, 2e9]), "limit"),
        (lambda d: d.drop_vars("time"), "no time coordinate"),
        (lambda d: d.isel(time=slice(0)), "empty"),
        (lambda d: d.rename(u="a", v="b"), "needs the variables"),
        (lambda d: d.rename(x="lon"), "has dimensions"),
        (lambda d: marked(d, "area: mean", -1.0), "not negative"),
        (lambda d: marked(d * np.inf, "area: mean"), "infinite"),
        (lambda d: marked(d, "x: y: mean", "small"), "noise_std"),
        (lambda d: marked(d, "time: x: y: mean"), "over time"),
    ],
)
def test_bad_observations_are_refused_with_the_cause(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_observations(saved(change(patterns()["means"]), tmp_path))


def test_bad_first_frames_are_refused_with_the_cause(tmp_path):
    first = STATES.isel(time=[0])
    for data, message in [
        (STATES, "5 frames"),
        (first.isel(x=slice(4)), "wrong grid"),
        (first.where(first.u > 0), "missing"),
        (xr.concat([first, first], "member"), "several members"),
    ]:
        with pytest.raises(InputError, match=message):
            read_states(saved(data, tmp_path), SYSTEM)
    (tmp_path / "file.nc").write_text("time,x,y")
    with pytest.raises(InputError, match="not a readable NetCDF"):
        read_states(tmp_path / "file.nc", SYSTEM)


def test_a_replaced_file_is_read_afresh_while_the_old_one_is_open(tmp_path):
    path, opened = tmp_path / "a.nc", []
    for value in 1.0, 2.0:
        with atomic(path) as partial:
            xr.Dataset({"u": ("x", [value])}).to_netcdf(partial, engine="h5netcdf")
        opened.append(open_file(path))
        assert opened[-1].u.item() == value
