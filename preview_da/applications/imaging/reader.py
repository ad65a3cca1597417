"""The Event Horizon Telescope's CSV files, and UVFITS, averaged over each scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from preview_da.applications.imaging.uvfits import is_fits, read_uvfits
from preview_da.applications.imaging.visibilities import Visibilities
from preview_da.errors import InputError
from preview_da.io.columns import name_and_unit
from preview_da.io.numerals import read_numbers
from preview_da.io.tables import is_missing, parse_table, read_text

UNITS = {"time": "utc", "t1": "", "t2": "", "u": "lambda", "v": "lambda"}
UNITS |= {"iamp": "jy", "iphase": "d", "isigma": "jy"}
GAP, LONGEST = 100 / 3600, 10 / 60  # Hours: a longer gap ends a scan, and so does this length.
INTRASITE = 1e8  # Wavelengths. Shorter baselines also see the flux outside the image.
MAX_VISIBILITIES, MAX_STATIONS = 20_000, 24


def _columns(cells: Sequence[str]) -> dict[str, int]:
    """Headers look like `time(UTC)`."""
    return {name_and_unit(cell)[0].lower(): column for column, cell in enumerate(cells)}


def _read_text(path: Path) -> pd.DataFrame:
    text = parse_table(
        read_text(path), str(path), lambda x: [n for n in UNITS if n not in _columns(x)]
    )
    at = _columns(text.header)
    for name, unit in UNITS.items():
        if name_and_unit(text.header[at[name]])[1].lower() not in ("", unit, "deg"):
            raise InputError(f"{path}: {text.header[at[name]]} must be in {unit}")
    text = text.rows(~is_missing(text.cells[at["iamp"]]))
    numbers = read_numbers(text, [at[name] for name in UNITS if UNITS[name]])
    for column, values in numbers.items():
        text.refuse(np.isnan(values), column, "is not a number")
    table = pd.DataFrame({name: numbers[at[name]] for name in UNITS if UNITS[name]})
    text.refuse(table["isigma"] <= 0, at["isigma"], "must be positive")
    text.refuse(table["iamp"] < 0, at["iamp"], "is negative")
    for end in ("t1", "t2"):
        table[end] = text.cells[at[end]].str.upper().to_numpy()
        text.refuse(~table[end].str.fullmatch(r"[A-Z0-9_-]+"), at[end], "is no station's code")
    text.refuse(table["t1"] == table["t2"], at["t1"], "is at both ends of a baseline")
    return table


def _read(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    table = read_uvfits(path) if is_fits(path) else _read_text(path)
    if table.empty:
        raise InputError(f"{path} holds no visibility")
    return table.drop_duplicates().sort_values(list(UNITS))


def _averaged(table: pd.DataFrame) -> pd.DataFrame:
    """Coherent means over each scan, weighted by 1/σ²."""
    run = (table["time"].diff() > GAP).cumsum()
    part = (table["time"] - table.groupby(run)["time"].transform("min")) // LONGEST
    sign, weight = np.where(table["t1"] < table["t2"], 1, -1), table["isigma"] ** -2
    value = table["iamp"] * np.exp(1j * sign * np.radians(table["iphase"]))
    sums = pd.DataFrame(
        {"u": sign * table["u"], "v": sign * table["v"], "value": value, "weight": 1}
    )
    ends = np.sort(table[["t1", "t2"]].to_numpy(), 1)
    keys = pd.DataFrame({"run": run, "part": part, "a": ends[:, 0], "b": ends[:, 1]})
    sums = pd.concat([keys, sums.mul(weight, axis=0)], axis=1).groupby(list(keys)).sum()
    return sums.div(sums["weight"], axis=0).assign(sigma=sums["weight"] ** -0.5).reset_index()


def read_visibilities(paths: Sequence[Path]) -> Visibilities:
    """Each file, such as a band or a day, has scans of its own."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file of visibilities is given twice")
    table = pd.concat([_averaged(_read(path)).assign(file=i) for i, path in enumerate(paths)])
    table = table[table["value"] != 0]
    names, stations = np.unique(table[["a", "b"]].to_numpy(str), return_inverse=True)
    if len(table) > MAX_VISIBILITIES or len(names) > MAX_STATIONS:
        raise InputError(
            f"{len(table)} scan averages from {len(names)} stations pass the limits of "
            f"{MAX_VISIBILITIES} and {MAX_STATIONS}"
        )
    return Visibilities(
        table.groupby(["file", "run", "part"]).ngroup().to_numpy(),
        stations.reshape(-1, 2),
        *(np.real_if_close(table[name].to_numpy()) for name in (["u", "v"], "value", "sigma")),
    )


def compact(data: Visibilities, flux: float) -> tuple[Visibilities, float]:
    """With intrasite baselines scaled down to `flux`. If they show less, that is the flux."""
    short = np.linalg.norm(data.uv, axis=1) < INTRASITE
    if not short.any():
        return data, flux
    total = float(np.median(abs(data.values[short])))
    factor = np.where(short, min(flux / total, 1), 1)
    return data._replace(values=data.values * factor, sigma=data.sigma * factor), min(flux, total)
