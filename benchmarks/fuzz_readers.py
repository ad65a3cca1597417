"""Damages small inputs at random, and lists those on which a reader fails in any way but one.

    python benchmarks/fuzz_readers.py --minutes 10

A reader may give finite observations or raise an InputError. Anything else is printed with its
seed, and `--seed N --cases 1` repeats it.
"""

import argparse
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from preview_da.errors import InputError
from preview_da.io.datasets import domain_of, open_dataset
from preview_da.io.observations import open_reports
from preview_da.io.states import read_states
from preview_da.systems.base import System

SLOW = 10.0  # Seconds, for an input of a few kilobytes.
TOKENS = [*'",;\t|#\n\r -+.:/()[]%*^eE09TZM\x00é°', "", "NaN", "inf", "1e400", "1e300", "-9999"]
TOKENS += ["UTC+2", "CET", "01/02/2020", "2020-02-30", "0001-01-01", "9999-12-31", "1,234", "²"]
TOKENS += ["degC", "(hPa)", "9**9**9", "std", "qc", "sample", "units", "level", "date", "hour"]
TOKENS += ["year", "month", "value", "(days since 2020-01-01)", "(Europe/Paris)", "(UTC+99)"]
ATTRIBUTES = ["units", "calendar", "valid_range", "valid_min", "scale_factor", "add_offset", "axis"]
ATTRIBUTES += ["_FillValue", "missing_value", "cell_methods", "ancillary_variables", "bounds"]
ATTRIBUTES += ["standard_name", "noise_std", "coordinates", "flag_values", "flag_meanings"]
ATTRIBUTES += ["sample_dimension", "instance_dimension", "cf_role"]
SETTINGS: list[Any] = ["", "K", "degC", "t2m", "lon", "time", "time: sum", "area: mean", "noleap"]
SETTINGS += ["days since 2020-01-01", "months since 2020-01-01", "longitude", "T", "good bad"]
SETTINGS += [0, -1, 1.5, np.nan, [0, 1], [1.0, 2.0, 3.0]]
NAMES = ["time", "valid_time", "step", "sample", "member", "number", "level", "x", "y", "lon", "t"]
NAMES += ["latitude", "station", "t2m", "T2M", "t2m_std", "t2m_qc", "qc", "error"]


def record() -> xr.Dataset:
    """Forty frames of two fields on a small globe."""
    rng, dims = np.random.default_rng(0), ("time", "lat", "lon")
    coords = {"time": pd.date_range("2020-01-01", periods=40, freq="6h")}
    coords |= {"lat": np.linspace(30, -30, 4), "lon": 60.0 * np.arange(6)}
    fields = {
        "t2m": (dims, rng.normal(280, 5, (40, 4, 6)), {"units": "K"}),
        "slp": (dims, rng.normal(101000, 900, (40, 4, 6)), {"units": "Pa"}),
    }
    return xr.Dataset(fields, coords)


def series(data: xr.Dataset) -> xr.Dataset:
    """Three stations of `data`, for three frames."""
    at = xr.DataArray([0, 1, 3], dims="station")
    return data.isel(time=slice(3), lat=at, lon=at).assign_coords(station=["A", "B", "C"])


def table(rng: Random, data: xr.Dataset) -> bytes:
    """A wide or a long table, with a few of its characters, cells or lines changed."""
    frame = series(data).to_dataframe().reset_index().round(1).assign(std=0.5, qc="good")
    if rng.random() < 0.5:
        frame = frame.melt([x for x in frame if x not in data.data_vars]).assign(units="")
    rows = [list(frame), *frame.astype(str).to_numpy().tolist()]
    for _ in range(rng.randrange(3)):
        row = rng.choice([rows[0], rng.choice(rows)])
        column = rng.randrange(len(row))
        row[column] = rng.choice(["", row[column]]) + rng.choice(TOKENS)
    rows = rows[: rng.choice([1, 2, 3, 99, 99, 99, 99])]
    text = "\n".join(map(rng.choice(",,,;\t").join, rows))
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(TOKENS) + text[at + rng.choice([0, 1, 1, 5, 60]) :]
    return text.encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"]))


def changed(rng: Random, data: xr.Dataset) -> xr.Dataset:
    """With one name, attribute, dimension or value changed."""
    name, dim, new = (
        rng.choice(list(data.variables)),
        rng.choice(list(data.dims)),
        rng.choice(NAMES),
    )
    data = data.copy(deep=True)
    if rng.random() < 0.4:
        data[name].attrs[rng.choice(ATTRIBUTES)] = rng.choice(SETTINGS)
        return data
    odd = rng.choice([np.nan, np.inf, -9999, 1e37, 1e300, 0])
    options: list[Callable[[], xr.Dataset]] = [
        lambda: data.rename({name: new}),
        lambda: data.drop_vars([name]),
        lambda: data.isel({dim: rng.choice([0, [0], [], [0, 0], slice(None, None, -1)])}),
        lambda: data.expand_dims({new: rng.choice([1, 2])}),
        lambda: data.assign({new: data[name].variable}),
        lambda: data.assign_coords({new: rng.choice([0, "a", np.timedelta64(1, "h")])}),
        lambda: data.assign(
            {name: data.variables[name].astype(rng.choice(["i2", "?", "U4", "f2"]))}
        ),
        lambda: data.assign({name: data[name].where(data[dim] != data[dim][0], odd).variable}),
        lambda: data.assign({name: data.variables[name].isel({dim: 0}, missing_dims="ignore")}),
    ]
    return rng.choice(options)()


def arrays(rng: Random, data: xr.Dataset, path: Path) -> Any:
    """A changed data set, alone or beside the first, in memory or as a file with damaged bytes."""
    first = data
    for _ in range(rng.randrange(1, 4)):
        try:
            data = changed(rng, data)
        except Exception:  # xarray itself refuses many changes.
            continue
    if rng.random() < 0.7:
        return data if rng.random() < 0.8 else [first, data]
    try:
        data.to_netcdf(path, engine="scipy")
    except Exception:
        return data
    content = bytearray(path.read_bytes())
    for _ in range(rng.randrange(3)):
        content[rng.randrange(min(len(content), 800))] = rng.randrange(256)
    path.write_bytes(content[: rng.choice([len(content)] * 4 + [rng.randrange(len(content))])])
    return path


def use_reports(source: Any, system: System) -> None:
    """All that an assimilation does with reports."""
    domain = system.domain
    reports = open_reports(source, domain).screened(system, [101000, 280], [900, 5])
    origin = reports.first_frame(domain)
    reports = reports.with_errors(dict.fromkeys(reports.unstated, 1.0)).thinned(origin, domain)
    reports = reports.after(reports.pending(), domain)
    seen = reports.streams(system, origin, -1, 3, [1, 1])[0][:]
    assert np.isfinite(seen.values).all() and np.isfinite(seen.noise_std).all()
    assert len(reports.entries(system, origin, -1, 0, 0, 3)) == seen.mask.sum()
    assert reports.fingerprint and "status" in reports.left_out


def run_case(seed: int, system: System, data: xr.Dataset, folder: Path) -> None:
    """Reads one damaged input, which depends on `seed` alone."""
    rng, path = Random(seed), folder / f"{seed}.nc"
    kind = rng.choice(["table"] * 4 + ["grid", "series", "state", "record"])
    if kind == "table":
        (folder / "table.csv").write_bytes(table(rng, data))
        use_reports(folder / "table.csv", system)
    elif kind in ("grid", "series"):
        use_reports(
            arrays(rng, data.head(time=3) if kind == "grid" else series(data), path), system
        )
    elif kind == "state":
        source = arrays(rng, data.head(time=2), path)
        assert np.isfinite(read_states(source, system, frames="last").x).all()
        domain_of(source)
    else:
        open_dataset(arrays(rng, data, path))


def main() -> int:
    """Prints each kind of failure once, and returns 1 if there was any."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=10**9)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    data, end = record(), time.monotonic() + 60 * args.minutes
    system, outcomes = open_dataset(data).system, Counter[str]()
    for seed in range(args.seed, args.seed + args.cases):
        if (start := time.monotonic()) > end:
            break
        with tempfile.TemporaryDirectory() as folder:
            try:
                run_case(seed, system, data, Path(folder))
                outcome = "read"
            except InputError:
                outcome = "refused"
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [x for x in frames if "site-packages" not in x.filename][-1]
                outcome = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
                if not outcomes[outcome]:
                    print(f"seed {seed}: {outcome}: {str(error)[:150]!r}", flush=True)
        if time.monotonic() - start > SLOW:
            print(f"seed {seed} is slow", flush=True)
            outcomes["slow"] += 1
        outcomes[outcome] += 1
    print(dict(outcomes))
    return int(bool(outcomes.keys() - {"read", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
