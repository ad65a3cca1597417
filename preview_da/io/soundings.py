"""The level of each report in a table: a pressure, a height or a depth, in the record's terms."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from preview_da.errors import InputError
from preview_da.geometry import continued
from preview_da.io import levels, missing, names, units
from preview_da.systems.base import Domain, Vertical

# The standard atmosphere of 1976: the temperature is linear between these geopotential heights.
LAYER_METRES = (-2000, 11000, 20000, 32000, 47000, 51000, 71000, 84800)
LAYER_KELVINS = (301.15, 216.65, 216.65, 228.65, 270.65, 270.65, 214.65, 187.05)
SEA_LEVEL_PASCALS = 101325.0
KELVINS_PER_METRE = 9.80665 / 287.0531  # Gravity, over the gas constant of dry air.
STEP = 20  # Metres between the heights at which the pressure is tabulated.
SI = {"pressure": "Pa", "height": "m", "depth": "m"}


class LevelColumn(NamedTuple):
    """A table's column that may hold levels. Its `unit` is empty if it states none."""

    name: str
    unit: str
    values: np.ndarray


def level_names(domain: Domain) -> tuple[str, ...]:
    """What a table may call the level of a report."""
    own = dict.fromkeys(vertical.dim for vertical in domain.verticals.values())
    return (*own, *names.ANY_LEVEL, *names.PRESSURE, *names.HEIGHT, *names.DEPTH)


@cache
def _standard_atmosphere() -> tuple[np.ndarray, np.ndarray]:
    """Heights, and the logarithm of the pressure at each, by the hydrostatic equation."""
    heights = np.arange(LAYER_METRES[0], LAYER_METRES[-1], STEP)
    kelvins = np.interp(heights[:-1] + STEP / 2, LAYER_METRES, LAYER_KELVINS)
    fall = np.append(0, np.cumsum(KELVINS_PER_METRE * STEP / kelvins))
    return heights, np.log(SEA_LEVEL_PASCALS) + fall[heights == 0] - fall


def _pressure_at(metres: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(continued(metres, *_standard_atmosphere()))


def _height_of(pascals: np.ndarray) -> np.ndarray:
    heights, logarithms = _standard_atmosphere()
    return continued(-np.log(pascals.clip(np.finfo(float).tiny)), -logarithms, heights)


BETWEEN_KINDS: dict[tuple[str, str], Callable[[np.ndarray], np.ndarray]] = {
    ("height", "pressure"): _pressure_at,
    ("pressure", "height"): _height_of,
    ("height", "depth"): np.negative,
    ("depth", "height"): np.negative,
}


def _kind(column: LevelColumn, vertical: Vertical, domain: Domain) -> str | None:
    """What `column` measures. One named `level`, or as the record's is, measures what that does."""
    sigma = ["sigma"] * (vertical.kind == "other")
    if names.plain(column.name) not in (names.plain(vertical.dim), *names.ANY_LEVEL, *sigma):
        return levels.kind_of_name(column.name)
    if column.unit in ("", levels.unit_of(vertical, domain)):
        return vertical.kind
    kind = levels.kind_of_unit(column.unit) or "other"
    return "depth" if (kind, vertical.kind) == ("height", "depth") else kind


def _converted(
    column: LevelColumn, kind: str, vertical: Vertical, domain: Domain, source: str
) -> np.ndarray:
    """In the record's terms, with NaN for a missing code that lies beyond the record's levels."""
    ours, what = levels.unit_of(vertical, domain), f"{source}: {column.name}"
    code = missing.looks_like_code(column.values)
    usual = ours if kind == vertical.kind else SI[kind]
    if kind == "pressure" and units.is_one_of(usual, ("Pa", "hPa")):
        real = column.values[~code & ~np.isnan(column.values)]
        usual = levels.pressure_unit(real) if real.size else usual
    if kind == vertical.kind:
        found = units.conversion(column.unit or usual, ours, what)(column.values)
    else:
        si = units.conversion(column.unit or usual, SI[kind], what)(column.values)
        found = BETWEEN_KINDS[kind, vertical.kind](si)
        found = units.conversion(SI[vertical.kind], ours, what)(found)
    found = levels.snapped(found, vertical)
    return np.where(code & beyond(found, vertical), np.nan, found)


def beyond(values: np.ndarray, vertical: Vertical) -> np.ndarray:
    """Which of `values` lie outside the outermost levels."""
    return (values < min(vertical.levels)) | (values > max(vertical.levels))


def read_levels(
    columns: Sequence[LevelColumn], vertical: Vertical, domain: Domain, source: str
) -> np.ndarray:
    """The level of each row, or NaN, from one or more columns: the record's own kind first."""
    filled = [column for column in columns if not np.isnan(column.values).all()]
    kinds = [vertical.kind, *(theirs for theirs, ours in BETWEEN_KINDS if ours == vertical.kind)]
    usable = {kind: [x for x in filled if _kind(x, vertical, domain) == kind] for kind in kinds}
    if filled and not any(usable.values()):
        raise InputError(
            f"{source}: {filled[0].name} cannot be converted to the system's {vertical.dim}, "
            f"which is no {_kind(filled[0], vertical, domain) or 'such level'}: "
            f"give a column named {vertical.dim}"
        )
    found = np.full(len(columns[0].values), np.nan)
    for kind, rivals in usable.items():
        vacant = np.isnan(found)
        for column in rivals:
            values = _converted(column, kind, vertical, domain, source)
            if (vacant & (abs(values - found) > levels.SAME_LEVEL * abs(found))).any():
                listed = " and ".join(each.name for each in rivals)
                raise InputError(f"{source}: the columns {listed} could each be the level")
            found = np.where(np.isnan(found), values, found)
    return found
