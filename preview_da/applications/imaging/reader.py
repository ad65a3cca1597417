"""The CSV files that the Event Horizon Telescope releases, averaged over each scan."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from preview_da.applications.imaging.visibilities import Visibilities
from preview_da.errors import InputError
from preview_da.io.tables import MISSING, numbers, read_table, refuse

UNITS = {"time": "utc", "t1": "", "t2": "", "u": "lambda", "v": "lambda"}
UNITS |= {"iamp": "jy", "iphase": "d", "isigma": "jy"}
GAP, LONGEST = 100 / 3600, 10 / 60  # Hours: a longer gap ends a scan, and so does this length.
INTRASITE = 1e8  # Wavelengths. Shorter baselines also see the flux outside the image.
MAX_VISIBILITIES, MAX_STATIONS = 20_000, 24


def _columns(cells: Sequence[str]) -> dict[str, str]:
    """Headers look like `#time(UTC)`."""
    names = {re.sub(r"^#\s*|\s*\(.*", "", cell).lower(): cell for cell in cells}
    return {name: cell for name, cell in names.items() if name in UNITS}


def _read(path: Path) -> pd.DataFrame:
    text = read_table(path, list(UNITS), _columns)
    for name, cell in text.attrs["header"].items():
        if (unit := re.search(r"\((.*)\)", cell)) and unit[1].lower() not in (UNITS[name], "deg"):
            raise InputError(f"{path}: {cell} must be in {UNITS[name]}")
    text = text[~text["iamp"].str.lower().isin(MISSING)]
    if text.empty:
        raise InputError(f"{path} holds no visibility")
    table = pd.DataFrame({name: numbers(text, name, path) for name in UNITS if UNITS[name]})
    table["t1"], table["t2"] = text["t1"].str.upper(), text["t2"].str.upper()
    refuse(table["isigma"] <= 0, text["isigma"], "must be positive", path)
    refuse(table["iamp"] < 0, text["iamp"], "is negative", path)
    for end in ("t1", "t2"):
        refuse(~table[end].str.fullmatch(r"[A-Z0-9_-]+"), text[end], "is no station's code", path)
    refuse(table["t1"] == table["t2"], text["t1"], "is at both ends of a baseline", path)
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
