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
        ("", "no header"),
        (CLEAN.split()[0], "no observed value"),
        (CLEAN.replace("6.2", "62"), "line 3: x '62' is outside the domain"),
        (CLEAN.replace(",v,", ",w,"), "line 3: variable 'w'"),
        (CLEAN.replace("0.6,", "#REF!,"), "line 3: time '#REF!' is not a number"),
        (CLEAN.replace("-0.5", "low"), "line 2: value 'low' is not a number"),
        (CLEAN.replace("-0.5", "-0,5"), "line 2: there are more cells"),
        (CLEAN.replace(",0.1", ",-0.1"), "is negative"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_dates_in_any_unambiguous_spelling(tmp_path):
    system = replace(SYSTEM, domain=replace(SYSTEM.domain, dates=True, interval=3600.0))
    for date in ("2000-01-02T01:00+01:00", "2000/01/02 00:00", "2 Jan 2000"):
        assert read(tmp_path, f"time,x,y,variable,value\n{date},1,1,u,0", system).times == 86400
    with pytest.raises(InputError, match="year first"):
        read(tmp_path, "time,x,y,variable,value\n01/02/2000,1,1,u,0", system)


def test_no_station_reads_land():
    valid = (np.arange(12) < 8)[:, None]
    system = System(Domain(("h",), (12,), (0.0,), (1.0,), (False,), 1.0), valid=valid)
    points = np.array([[0.3], [6.5], [7.2], [9.0]])
    seen = at_stations(system, points, np.zeros(4, int), np.zeros((1, 4)))[0]
    np.testing.assert_array_equal(seen.mask, [True, True, True, False])
    state = np.where(valid, np.arange(12.0)[:, None], 1e6)
    np.testing.assert_allclose(seen.measure(state)[:3], [0.3, 6.5, 7], atol=1e-4)
