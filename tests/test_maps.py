"""What the figures show, read back from their artists."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from preview_da import maps, plots
from preview_da.errors import InputError
from preview_da.figures import captions, coastlines
from preview_da.observations.stations import at_stations
from preview_da.observations.tasks import Task
from preview_da.systems.base import Domain, System
from preview_da.systems.kolmogorov import kolmogorov, vorticity

DAY = 86400.0
ATLANTIC = Domain(
    ("slp",),
    (17, 33),
    (30.0, -70.0),
    (2.5, 2.5),
    (False, False),
    DAY,
    dates=True,
    axes=("lat", "lon"),
    units=("Pa",),
    longitude="lon",
    latitude="lat",
    attributes=(("slp", "long_name", "Sea-level pressure"),),
)
STORM = float(ATLANTIC.clock.numbers(np.datetime64("2009-01-24")))
ST_VINCENT, FAREWELL, EAST_CAPE = (-8.99, 37.02), (-43.9, 59.8), (-169.7, 66.1)


def pressure(domain=ATLANTIC):
    i, j = np.meshgrid(*(np.linspace(-2, 2, n) for n in domain.shape), indexing="ij")
    return (102000 - 5000 * np.exp(-(i**2) - j**2))[..., None]


def texts(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return {text.get_text() for text in figure.findobj(Text)}


def drawn(axis, gid):
    (artist,) = axis.findobj(lambda artist: artist.get_gid() == gid)
    return artist


def distance(line, point):
    return np.nanmin(np.linalg.norm(line - point, axis=1))


@pytest.fixture
def extra():
    pytest.importorskip(coastlines.PACKAGE)


def test_an_analysis_has_its_date_units_degrees_isobars_and_errors():
    x = pressure()
    figure = maps.analysis(
        System(ATLANTIC), STORM, x, spread=0 * x + 150, truth=x - 200, first_guess=x + 100
    )
    assert texts(figure) >= {
        *("Sea-level pressure, 2009-01-24", "Sea-level pressure (hPa)", "60°W", "50°N"),
        *("Expected error, RMS 1.5 hPa", "Error, RMS 2 hPa", "Analysis − first guess (hPa)"),
    }
    axis = figure.axes[0]
    assert {"980", "996"} <= {text.get_text() for text in axis.texts}
    assert axis.bbox.height / axis.bbox.width == pytest.approx(42.5 / 82.5 / np.cos(np.radians(50)))


def test_stations_lie_at_their_places_in_the_colours_of_the_map():
    table = pd.DataFrame(
        {"lon": [340, -10, 0, 100], "lat": [50, 40, 60, 50], "value": [98000, 1e5, 5e4, 1e5]}
    ).assign(variable="slp", status=["used", "withheld", "outlier", "used"])
    figure = maps.analysis(System(ATLANTIC), STORM, pressure(), stations=table)
    axis = figure.axes[0]
    for status, place in {"used": [-20, 50], "withheld": [-10, 40], "outlier": [0, 60]}.items():
        assert drawn(axis, status).get_offsets().tolist() == [place]
    assert drawn(axis, "used").get_array().tolist() == [980]
    assert drawn(axis, "used").norm is axis.collections[0].norm
    assert "outlier (1)" in texts(figure)


@pytest.mark.parametrize(
    ("west", "cape", "turns"),
    [(-70.0, ST_VINCENT, 0), (290.0, ST_VINCENT, 1), (150.0, EAST_CAPE, 1), (-210.0, EAST_CAPE, 0)],
)
def test_coasts_pass_through_capes_in_either_convention(extra, west, cape, turns):
    system = System(replace(ATLANTIC, origin=(30.0, west)))
    coast = drawn(maps.analysis(system, STORM, pressure()).axes[0], "coast").get_xydata()
    assert distance(coast, np.add(cape, (360 * turns, 0))) < 0.3
    assert west - 5 < np.nanmin(coast[:, 0]) < np.nanmax(coast[:, 0]) < west + 85


def test_the_cuts_through_continents_are_not_coasts(extra):
    world = coastlines.coastlines(-180, 360, -90, 90, scale=50)
    steps = abs(np.diff(world, axis=0))
    along_cut = (steps[:, 0] == 0) & (world[1:, 0] % 180 == 0)
    assert steps[along_cut, 1].max(initial=0) < 1
    assert np.nanmax(steps[:, 0]) < 30 and -86 < np.nanmin(world[:, 1]) < -75


def test_a_projected_grid_has_coasts_in_its_own_coordinates(extra):
    x, y = np.meshgrid(*[np.arange(-4000, 4001, 250.0)] * 2, indexing="ij")
    lon, lat = np.degrees(np.arctan2(x, -y)), 90 - np.hypot(x, y) / 111
    mesh = tuple((name, tuple(map(tuple, v))) for name, v in (("lon", lon), ("lat", lat)))
    polar = Domain(("p",), x.shape, (-4000, -4000), (250, 250), (False, False), 1.0, mesh=mesh)
    figure = maps.analysis(System(polar), 0, pressure(polar))
    angle, radius = np.radians(FAREWELL[0]), 111 * (90 - FAREWELL[1])
    cape = radius * np.sin(angle), -radius * np.cos(angle)
    assert distance(drawn(figure.axes[0], "coast").get_xydata(), cape) < 50
    assert {"0°", "50°N"} <= texts(figure)


def test_without_the_extra_maps_lack_only_their_coasts(monkeypatch):
    monkeypatch.setattr(coastlines, "PACKAGE", "mpl_toolkits.not_installed")
    figure = maps.analysis(System(ATLANTIC), STORM, pressure())
    assert not figure.axes[0].lines and "60°W" in texts(figure)


def test_land_is_grey_and_outside_the_colour_scale():
    valid = np.ones(ATLANTIC.state_shape, bool)
    valid[:3, :5] = False
    figure = maps.analysis(System(ATLANTIC, valid=valid), STORM, pressure() * valid)
    mesh = figure.axes[0].collections[0]
    assert (mesh.get_array().mask == ~valid[..., 0]).all()
    assert mesh.cmap(np.nan) == (0.75, 0.75, 0.75, 1) and mesh.norm.vmin > 960


def test_rows_are_one_level_of_four_variables_with_the_observed_first():
    domain = replace(
        ATLANTIC,
        fields=("a", "b", "c", "d", "ta@1000", "ta@850", "ta@500"),
        units=("m s**-1",) * 4 + ("K",) * 3,
        levels=(("plev", "pressure", (1000.0, 850.0, 500.0), ("ta",)),),
        attributes=(("ta", "long_name", "Temperature"), ("plev", "units", "hPa")),
    )
    table = pd.DataFrame([dict(lon=0, lat=50, value=1, variable="ta@500", status="used")])
    figure = maps.analysis(System(domain), STORM, np.ones(domain.state_shape), stations=table)
    labels = [bar.get_xlabel() for bar in figure.axes[1::2]]
    assert labels == ["Temperature at 500 hPa (K)", "a (m s⁻¹)", "b (m s⁻¹)", "c (m s⁻¹)"]


@pytest.mark.parametrize(
    ("changes", "time", "expected"),
    [
        ({"calendar": "360_day"}, 59 * DAY, "2000-02-30"),
        ({"interval": DAY / 4}, DAY, "2000-01-02 00:00"),
        ({"month_anchor": (0.5, 0.0), "interval": 1.0}, 14, "2001-03"),
        ({"dates": False}, 2.5, "t = 2.5"),
    ],
)
def test_dates_follow_the_calendar_and_the_interval(changes, time, expected):
    assert captions.date(replace(ATLANTIC, **changes), time) == expected


def test_a_line_has_an_error_band_and_names_are_not_mathtext():
    name = r"$\nonsense{$"
    line = Domain((name,), (8,), (0.0,), (1.0,), (True,), 1.0, axes=(f"x{name}",), units=(name,))
    x = np.arange(8.0)[:, None]
    figure = maps.analysis(System(line), 1, x, spread=0 * x + 2)
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    assert set(band[:, 1] - band[:, 0]) == {-2, 2}
    assert f"{name} ({name})" in texts(figure)
    run = x[None, None]
    seen = Task.named("snapshot_s2").observe(run[0])
    assert name in texts(plots.comparison(System(line), seen, run, {name: run + 1}))
    assert name in texts(plots.errors(line, np.zeros(1), run))


def test_a_comparison_shows_dates_stations_and_the_error():
    system, truth = System(ATLANTIC), np.stack([pressure()] * 2)[None]
    seen = at_stations(system, np.array([[51.0, -21.0]]), np.array([0]), np.full((2, 1), 99000.0))
    times = STORM + DAY * np.arange(2)
    figure = plots.comparison(system, seen, truth, {"controlled": truth + 100}, times)
    assert texts(figure) >= {"2009-01-25", "Sea-level pressure (hPa)", "error (hPa)", "60°W"}
    dots = drawn(figure.axes[0], "observed")
    np.testing.assert_allclose(dots.get_offsets(), [[-21, 51]], atol=1e-4)
    np.testing.assert_allclose(dots.get_array(), 990)
    np.testing.assert_allclose(figure.axes[-1].lines[0].get_ydata(), 1)
    with pytest.raises(InputError, match="1 times for 2 frames"):
        plots.comparison(system, seen, truth, {"controlled": truth}, times[:1])


def test_a_comparison_of_flows_shows_vorticity():
    truth = np.random.default_rng(0).normal(size=(1, 1, 8, 8, 2))
    seen = Task.named("downsample_x2").observe(truth[0])
    figure = plots.comparison(kolmogorov(8), seen, truth, {"controlled": 2 * truth})
    assert {"vorticity", "frame 1", "x", "y"} <= texts(figure)
    shown = figure.axes[2].collections[0].get_array()
    np.testing.assert_allclose(shown.T, vorticity(truth)[0, 0, ..., 0], atol=1e-5)


def test_errors_are_in_the_shown_unit_and_any_calendar():
    domain = replace(ATLANTIC, calendar="360_day")
    figure = plots.errors(domain, DAY * np.arange(58, 61), np.full((1, 3, 17, 33, 1), 300.0))
    assert texts(figure) >= {"RMS error (hPa)", "2000-02-30", "2000-02-29 to 2000-03-01", "50°N"}
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), 3)
