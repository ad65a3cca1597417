from dataclasses import replace

import numpy as np
import pytest

from preview_da.errors import InputError
from preview_da.io.observations import open_reports
from preview_da.observations.stations import at_stations
from preview_da.systems.base import Domain, System
from preview_da.systems.kolmogorov import kolmogorov

SYSTEM = kolmogorov()
CLEAN = "time,x,y,variable,value,std\n0.2,1.5,2.25,u,-0.5,0.1\n0.6,6.2,0.01,v,1.25,0.2\n"
SAME = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "padding": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title and empty rows": "Stations, by time\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "a repeated report": CLEAN + CLEAN.split()[1],
    "a missing value": CLEAN + "0.4,1,1,u,NA,\n",
    "another order": "\n".join(",".join(CLEAN.split()[i].split(",")[::-1]) for i in (0, 2, 1)),
}


def read(folder, text, system=SYSTEM):
    (folder / "table.csv").write_text(text, newline="")
    return open_reports(folder / "table.csv", system.domain)


@pytest.mark.parametrize("text", [CLEAN, *SAME.values()], ids=["clean", *SAME])
def test_a_table_reads_the_same_in_every_form(tmp_path, text):
    seen = read(tmp_path, text).streams(SYSTEM, 0.0, 0, 3)[0][:]
    np.testing.assert_array_equal(seen.mask, [[True], [False], [True]])
    np.testing.assert_allclose(seen.values[seen.mask], [-0.5, 1.25])
    np.testing.assert_allclose(seen.noise_std[seen.mask], [0.1, 0.2])
    cell, (x, y) = 2 * np.pi / 64, np.meshgrid(*SYSTEM.domain.coords.values(), indexing="ij")
    staggered = np.stack([np.sin(3 * (x + cell / 8) + y), np.cos(x - 5 * (y + cell / 8))], -1)
    assert seen[0].measure(staggered) == pytest.approx(np.sin(3 * 1.5 + 2.25), abs=1e-4)
    assert seen[2].measure(staggered) == pytest.approx(np.cos(6.2 - 5 * 0.01), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("Stations", "no header"),
        (CLEAN.split()[0], "no observed value"),
        (CLEAN.replace("y,", "z,"), "a column for y: line 1 has time, x, z"),
        (CLEAN.replace("std", "value"), "could each be the value"),
        (CLEAN.replace(",u,", ',"u,'), "line 2: a quote is never closed"),
        (CLEAN.replace(",u,", ',"u,').replace(",v,", ',v",'), "line 2: a quote is not closed"),
        (CLEAN.replace(",", ";").replace("1.25", "1,250"), "line 3: value '1,250' could have"),
        (CLEAN + "1," * 30, "line 4: there are more cells"),
        (CLEAN.replace("-0.5", "-0,5"), "line 2: there are more cells"),
        (CLEAN.replace(",0.1", ",-0.1"), "is negative"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (",", ['"101,325"', "998.5"], [101325, 998.5]),
        (";", ["101,325", "998,5"], [101.325, 998.5]),
        (";", ["1.013", "1.013,5"], [1013, 1013.5]),
        (";", ["101 325", "1'013.5"], [101325, 1013.5]),
        ("\t", ["\N{MINUS SIGN}1,5", "2.25"], [-1.5, 2.25]),
    ],
)
def test_a_number_follows_the_certain_ones_of_its_column(tmp_path, separator, cells, values):
    rows = [["time", "x", "y", "u"], *([str(i), "1", "1", cell] for i, cell in enumerate(cells))]
    reports = read(tmp_path, "\n".join(map(separator.join, rows)))
    assert reports.entries(SYSTEM, 0.0, -1, 0, 0, 9)["value"].tolist() == values


def test_a_quoted_note_may_span_lines_and_a_cut_row_is_not_read(tmp_path):
    reports = read(tmp_path, 'time,x,y,u,v,note\n1,1,1,2,3,"a,\nb"\n2,1,1,4,5\n3,1,1,6')
    assert reports.entries(SYSTEM, 0.0, 0, 0, 0, 20)["value"].tolist() == [2, 3, 4, 5]
    assert reports.left_out["status"].tolist() == ["unreadable", "missing"]


def test_times_and_positions_are_converted_to_the_units_of_the_record(tmp_path):
    units = (("time", "units", "hours"), ("x", "units", "m"))
    system = replace(SYSTEM, domain=replace(SYSTEM.domain, attributes=units))
    reports = read(tmp_path, "time (min),x (cm),y,u\n24,150,1,0", system)
    found = reports.entries(system, 0.0, 0, 0, 0, 9)
    np.testing.assert_allclose(found[["time", "x"]], [[0.4, 1.5]])


DATED = replace(SYSTEM, domain=replace(SYSTEM.domain, dates=True, interval=3600.0))


@pytest.mark.parametrize(
    "date",
    [
        *("2000-01-02T01:00+01:00", "2000/01/02 00:00", "2 Jan 2000", "2000010200", "20000102"),
        *("2000-01-02 02:00 UTC+2", "2000-1-1 22:30 GMT-1:30", "January 2 2000 12:00 AM UTC"),
        *("20000102T0000Z", "2000-01-01 24:00", "02-Jan-2000 00:00:00", "2000-01-02 00Z"),
    ],
)
def test_dates_in_any_unambiguous_spelling(tmp_path, date):
    assert read(tmp_path, f"time,x,y,u\n{date},1,1,0", DATED).times == 86400


@pytest.mark.parametrize(
    ("date", "message"),
    [
        ("01/02/2000", "year first"),
        ("01/02/2000 06:00 UTC", "year first"),
        ("13/02/01", "year first"),
        ("2000-01-02 06:00 CST", "time zone"),
        ("2 Jan", "a date such as"),
    ],
)
def test_a_date_that_could_be_several_is_refused(tmp_path, date, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"time,x,y,u\n{date},1,1,0", DATED)


def test_no_station_reads_land():
    valid = (np.arange(12) < 8)[:, None]
    system = System(Domain(("h",), (12,), (0.0,), (1.0,), (False,), 1.0), valid=valid)
    points = np.array([[0.3], [6.5], [7.2], [9.0]])
    seen = at_stations(system, points, np.zeros(4, int), np.zeros((1, 4)))[0]
    np.testing.assert_array_equal(seen.mask, [True, True, True, False])
    state = np.where(valid, np.arange(12.0)[:, None], 1e6)
    np.testing.assert_allclose(seen.measure(state)[:3], [0.3, 6.5, 7], atol=1e-4)
