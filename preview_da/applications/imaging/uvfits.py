"""UVFITS, the random groups of AIPS Memo 117, as a table of Stokes I visibilities."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from preview_da.errors import InputError
from preview_da.io.formats import first_bytes, require
from preview_da.io.tables import check_bytes

STOKES_I = 1
PARALLEL_HANDS = (-1, -2, -5, -6)  # RR, LL, XX and YY, each of which measures I.
LARGE_ARRAY = 65536  # Baselines from this number on are 2048·a + b beyond it, and not 256·a + b.


def is_fits(path: Path) -> bool:
    """Whether the file begins as FITS does."""
    return first_bytes(path) == b"SIMP"


def _axes(header: Any) -> dict[str, np.ndarray]:
    """The values along each axis of a group's array, in NumPy's order."""
    found = {}
    for n in range(header["NAXIS"], 1, -1):
        steps = np.arange(header[f"NAXIS{n}"]) + 1 - header.get(f"CRPIX{n}", 1)
        line = header.get(f"CRVAL{n}", 0) + steps * header.get(f"CDELT{n}", 1)
        found[header.get(f"CTYPE{n}", str(n)).strip()] = line
    return found


def _parameter(groups: Any, name: str) -> np.ndarray:
    """A parameter such as UU, which may be called `UU---SIN`. Those given in parts are summed."""
    found = [i for i, each in enumerate(groups.parnames) if each.split("-")[0].strip() == name]
    if not found:
        raise KeyError(name)
    return sum(np.asarray(groups.par(i), "float64") for i in found)  # type: ignore[return-value]


def _stations(file: Any) -> list[np.ndarray]:
    number = _parameter(file[0].data, "BASELINE").astype(int)
    ends = np.where(
        number >= LARGE_ARRAY, np.divmod(number - LARGE_ARRAY, 2048), np.divmod(number, 256)
    )
    antennas = file["AIPS AN"].data
    names = {
        n: name.strip().upper()
        for n, name in zip(antennas["NOSTA"], antennas["ANNAME"], strict=True)
    }
    return [np.array([names[n] for n in end], object) for end in ends]


def _stokes_i(file: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's visibility, error and frequency: the mean over hands, and over all channels.

    Weights are 1/σ², and one that is not positive flags its value.
    """
    axes = _axes(file[0].header)
    array = np.asarray(file[0].data.data, "float64")
    stokes = np.rint(axes["STOKES"])
    hands = stokes == STOKES_I if STOKES_I in stokes else np.isin(stokes, PARALLEL_HANDS)
    order = [1 + list(axes).index(name) for name in ("FREQ", "STOKES", "COMPLEX")]
    array = np.moveaxis(array, order, [-3, -2, -1])[..., hands, :]
    array = array.reshape(len(array), -1, *array.shape[-3:])
    bands = np.ravel(file["AIPS FQ"].data["IF FREQ"][0]) if array.shape[1] > 1 else np.zeros(1)
    good = np.isfinite(array).all(-1) & (array[..., 2] > 0)
    real, imaginary, weight = np.moveaxis(np.where(good[..., None], array, 0), -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        count = good.sum(-1)
        value = np.nan_to_num((real + 1j * imaginary).sum(-1) / count)
        weight = np.nan_to_num(count**2 / np.where(good, 1 / weight, 0).sum(-1))
        total = weight.sum((1, 2))
        frequency = (weight * (bands[:, None] + axes["FREQ"])).sum((1, 2)) / total
        return (weight * value).sum((1, 2)) / total, total**-0.5, frequency


def _table(file: Any) -> pd.DataFrame:
    groups = file[0].data
    value, sigma, frequency = _stokes_i(file)
    days = _parameter(groups, "DATE") - 0.5  # Julian days begin at noon.
    first, second = _stations(file)
    table = pd.DataFrame({"time": 24 * (days - np.floor(days.min())), "t1": first, "t2": second})
    table["u"], table["v"] = (_parameter(groups, name) * frequency for name in ("UU", "VV"))
    table["iamp"], table["iphase"], table["isigma"] = abs(value), np.angle(value, deg=True), sigma
    return table[(first != second) & np.isfinite(table.select_dtypes("number")).all(axis=1)]


def read_uvfits(path: Path) -> pd.DataFrame:
    """With the columns and units of the Event Horizon Telescope's CSV files."""
    require("astropy", "uvfits", path)
    from astropy.io import fits

    check_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"), fits.open(path) as file:
            if "SOURCE" in file[0].data.parnames and np.ptp(_parameter(file[0].data, "SOURCE")):
                raise ValueError("it holds several sources")
            return _table(file)
    except Exception as error:  # astropy has errors of many types for a damaged file.
        raise InputError(
            f"{path} is not UVFITS of one source with an antenna table: {error}"
        ) from error
