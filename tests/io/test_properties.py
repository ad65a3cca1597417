"""Any mix of spellings gives the clean result, and no corruption gives a wrong one unnoticed."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preview_da.errors import InputError
from preview_da.io.observations import open_reports

ORIGIN = 7305 * 86400.0
rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "station": np.tile(["007", "São Paulo", "NA"], 4),
        "time": np.repeat(pd.date_range("2020-01-13 06:00", periods=4, freq="6h"), 3),
        "lon": np.tile([10.5, 200.25, 350.75], 4),
        "lat": np.tile([-20.5, 5.25, 33.5], 4),
        "t2m": rng.normal(280, 5, 12).round(2),
        "slp": rng.normal(101000, 900, 12).round(1),
    }
)
DATES = {
    "%Y-%m-%dT%H:%M:%SZ": 0,
    "%Y%m%d%H": 0,
    "%Y/%m/%d %H:%M UTC": 0,
    "%d %b %Y %I:%M %p": 0,
    "%d.%m.%Y %H:%M": 0,
    "%Y-%m-%d %H:%M UTC+2": 2,
    "%Y-%m-%d %H:%M:%S-0530": -5.5,
}
UNITS = {
    "t2m": {"": (1, 0), "kelvin": (1, 0), "°C": (1, -273.15), "degF": (1.8, -459.67)},
    "slp": {"": (1, 0), "hPa": (0.01, 0), "mb": (0.01, 0)},
}


@pytest.fixture(scope="module")
def read(tmp_path_factory, globe):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content):
        path.write_bytes(content)
        reports = open_reports(path, globe.domain).screened(globe, [101000, 280], [900, 5])
        table = reports.with_errors({"t2m": -1, "slp": -1}).entries(globe, ORIGIN, 0, 0, 0, 60)
        errors = reports.streams(globe, ORIGIN, 0, 60)[0][:].noise_std[table.row, table.slot]
        table = table.assign(lon=table.lon % 360, std=errors).drop(columns="slot")
        return table.sort_values(["time", "lat", "variable"], ignore_index=True), reports.left_out

    return read


@st.composite
def spellings(draw):
    def one_of(options):
        return draw(st.sampled_from(list(options)))

    table, error = CLEAN.copy(), one_of(["std", "error", "sigma", "noise_std", "Uncertainty"])
    form = one_of(DATES)
    table["time"] = (table.time + pd.Timedelta(hours=DATES[form])).dt.strftime(form)
    table["lon"] -= 360 * (table.lon > 180) * draw(st.booleans())
    parts, titles = [], {}
    for field, options in UNITS.items():
        scale, offset = options[unit := one_of(options)]
        table[field], table[f"{field}_{error}"] = table[field] * scale + offset, 0.5 * scale
        own = {"variable": one_of([field, field.upper()]), "value": table[field], "units": unit}
        parts.append(table.iloc[:, :4].assign(**own, **{error: 0.5 * scale}))
        titles[field] = one_of(["{} ({})", "{} [{}]"]).format(field, unit) if unit else field
    table = pd.concat(parts) if draw(st.booleans()) else table.rename(columns=titles)
    names = {"time": ["time", "Date"], "lon": ["lon", "LONGITUDE", "x"], "lat": ["lat", "Latitude"]}
    table = table.rename(columns={name: one_of(options) for name, options in names.items()})
    table = table[draw(st.permutations(list(table)))].sample(frac=1, random_state=one_of(range(3)))
    style = {"sep": one_of(",;\t|"), "decimal": one_of(".,"), "quoting": one_of([0, 1])}
    text = table.to_csv(index=False, lineterminator=one_of(["\n", "\r\n", "\n\n"]), **style)
    title = one_of(["", "Stations; by time\n\n", "# a note\n"])
    return (title + text).encode(one_of(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


TEXT = CLEAN.assign(t2m_std=0.5, slp_std=0.5).to_csv(index=False)


@settings(max_examples=50)
@given(spellings())
def test_any_mix_of_spellings_gives_the_clean_result(read, content):
    found, left_out = read(content)
    expected = CLEAN.melt(list(CLEAN)[:4]).sort_values(
        ["time", "lat", "variable"], ignore_index=True
    )
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False, rtol=1e-9)
    np.testing.assert_allclose(found["std"], 0.5, rtol=1e-6)
    assert left_out.empty


JUNK = ['"', ",", ",,", ";", "\t", "\n", "#REF!", "x", "é", "\x00", "#", "'", "-9999", "M", "1e999"]


@st.composite
def corruptions(draw):
    """Junk inside or in place of a cell, or a cell lost. Digits that change cannot be noticed."""
    start, stop = draw(st.sampled_from([x.span() for x in re.finditer(r"[^,\n]+", TEXT)]))
    junk, kind = draw(st.sampled_from(JUNK)), draw(st.sampled_from(["in", "for", "lost"]))
    if kind == "in" and not junk[-1].isdigit():
        start = stop = draw(st.integers(start, stop))
    if kind == "lost":
        start, junk = max(start - 1, 0), ""
    return start, (TEXT[:start] + junk + TEXT[stop:]).encode()


@settings(max_examples=120)
@given(corruptions())
def test_a_corruption_gives_the_clean_result_a_counted_omission_or_an_error(read, case):
    place, content = case
    try:
        found, left_out = read(content)
    except InputError:
        return
    keys = ["time", "lon", "lat", "variable", "value"]
    true = found.merge(CLEAN.melt(list(CLEAN)[:4]), on=keys)
    assert len(true) == len(found)
    assert set(found["std"].dropna()) <= {0.5}
    assert len(found) + len(left_out) >= (24 if place > TEXT.index("\n") else 12)
