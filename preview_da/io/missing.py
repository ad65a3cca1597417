"""Numbers that stand for "no value": NetCDF's own, and the codes of observing networks."""

from typing import Any

import numpy as np
import xarray as xr

from preview_da.io import lazy

FLOAT_FILL = 9.9e36  # NetCDF's default fill is 9.97e36.
INTEGER_FILL = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
HUGE = 9.9e14  # Codes from here on, such as 1e20, are not listed one by one.
_NINES = [10.0**n - step for n in range(2, 9) for step in (1, 0.1, 0.01, 0.001)]
_OTHERS = [8888, 888.8, 7777, 777.7, 32766, 32767, 32768, 65535, 2147483647, 1e10]
CODES = np.unique(np.array([*_NINES, *_OTHERS], "float32"))
PLAUSIBLE = 5.0  # Deviations from the mean within which a value like a code may be real.
SMALLEST_CODE = 900  # In a record, 99 is more likely a rare value than a code.


def looks_like_code(values: Any) -> np.ndarray:
    """Whether each value, in the unit of its file, is one that networks write for "missing"."""
    size = np.minimum(abs(np.asarray(values)), 2 * HUGE).astype("float32")
    found = np.array(size >= CODES[0])
    found[found.copy()] = np.isin(size[found], CODES) | (size[found] >= HUGE)
    return found


def is_code_for_error(values: Any) -> np.ndarray:
    """Whether each stated error is a code. One of 99 could be real, so it stays."""
    return looks_like_code(values) & ((values < 0) | (values > 900))


def _valid_range(variable: xr.Variable, scale: float, offset: float) -> tuple[float, float]:
    """In unpacked values. CF states it in packed ones, which its integer type shows."""
    attrs = variable.attrs
    both = list(np.ravel(attrs.get("valid_range", ())))
    stated = both if len(both) == 2 else [attrs.get(key, "") for key in ("valid_min", "valid_max")]
    ends = [-np.inf, np.inf]
    for i, limit in enumerate(stated):
        limit = np.squeeze(limit)
        kind = "O" if limit.ndim else limit.dtype.kind
        if kind in "iu":
            ends[i if scale > 0 else 1 - i] = float(limit) * scale + offset
        elif kind == "f":
            ends[i] = float(limit)
    return ends[0], ends[1]


def masked(variable: xr.Variable, source: str) -> xr.Variable:
    """With NaN for NetCDF's default fill and for values outside `valid_range`."""
    encoding = variable.encoding
    scale = float(np.ravel(encoding.get("scale_factor", 1))[0])
    offset = float(np.ravel(encoding.get("add_offset", 0))[0])
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    fill = INTEGER_FILL.get(stored.str[1:]) if encoding.get("_FillValue") is None else None
    low, high = _valid_range(variable, scale, offset)
    ends = [abs(end) for end in (low, high) if np.isfinite(end)]
    rounding = abs(scale) / 2 if stored.kind in "iu" else 1e-6 * max(ends, default=0)

    def mask(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.result_type(values.dtype, "f4"), copy=False)
        gone = (abs(values) >= FLOAT_FILL) & np.isfinite(values)
        if ends:
            gone |= (values < low - rounding) | (values > high + rounding)
        if fill is not None:
            gone |= abs(values - (fill * scale + offset)) < abs(scale) / 2
        return np.where(gone, np.nan, values) if gone.any() else values

    return lazy.mapped(variable, mask, source)


def believable_range(values: np.ndarray) -> tuple[float, float]:
    """The range of a field's `values` that are not like codes, widened by itself on each side."""
    real = values[np.isfinite(values) & ~looks_like_code(values)].astype("float64")
    if not real.size:
        return 0.0, 0.0
    return float(real.min() - np.ptp(real)), float(real.max() + np.ptp(real))


def range_in_record(values: np.ndarray) -> tuple[float, float]:
    """`believable_range`, with room for the codes that are too small to be ones in a record."""
    low, high = believable_range(values)
    return min(low, -SMALLEST_CODE), max(high, SMALLEST_CODE)


def without_codes(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """With NaN for the codes that lie outside a `believable_range`."""
    gone = (values < low) | (values > high)
    if not gone.any():
        return values
    return np.where(gone & looks_like_code(values), np.nan, values)
