"""Converting the units that a file states, and noticing the ones that it does not."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from preview_da.errors import InputError

# Spellings of weather and ocean data that pint lacks or takes for something else, as in coulombs.
SPELLINGS = {
    r"(deg(rees?)?|°|º)?[ _.]*(c|celsius|centigrade)|℃": "degC",
    r"(deg(rees?)?|°|º)?[ _.]*(f|fahrenheit)|℉": "degF",
    r"(deg(rees?)?|°|º)?[ _.]*(k|kelvins?)": "K",
    r"(deg(rees?)?|°|º)[ _.]*(n|e|north|east|true)?": "degree",
    r"mb|mbars?|millibars?|hpa|hectopascals?": "hPa",
    r"pa|pascals?": "Pa",
    r"kpa": "kPa",
    r"kts?|kn|knots?": "knot",
    r"m/s(ec)?|mps|ms-1|ms\^-1|ms⁻¹": "m/s",
    r"km/hr?|kmh|kph": "km/h",
    r"in ?hg": "inHg",
    r"gpm": "m",
    r"hrs?": "hour",
    r"psu|pss-?78": "permille",
    r"1e-3|0\.001": "permille",
    r"1|-|none|fraction|unitless|\(?0 ?- ?1\)?": "dimensionless",
}
MAX_LENGTH = 60
LOOKALIKES: tuple[str, ...] = (
    "K",
    "degC",
    "degF",
    "Pa",
    "hPa",
    "kPa",
    "inHg",
    "m/s",
    "knot",
    "km/h",
    "mph",
)
LOOKALIKES += ("cm/s", "m", "cm", "mm", "km", "ft", "percent", "g/kg", "1")
FACTORS = (10, 100, 1000)

FAR = 5.0  # Deviations. If half of the values are further from the mean, something is wrong.
WIDE = 1.7  # Values that are this much wider than the climate are suspect if another unit fits.
FITS = (0.6, 1.25)  # Deviations: the least scatter of values that fit well, and the most width.
TINY = 0.06  # Of the climate's RMS. Values a hundred times too small stay below this.
FEW, MANY = 10, 100  # Values needed to judge their size, and their width.
JUDGED = 100_000  # Values beyond this many add nothing.


@dataclass(frozen=True)
class Conversion:
    """value·scale + offset. An error, being a difference, takes only the scale."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Any) -> Any:
        """The converted values."""
        return (
            values
            if self == Conversion()
            else np.asarray(values, "float64") * self.scale + self.offset
        )


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _spelled(unit: str) -> str:
    """As pint writes it: `m s-1` becomes `m s**-1`."""
    unit = unit.strip()
    for pattern, spelling in SPELLINGS.items():
        if re.fullmatch(pattern, unit, re.IGNORECASE):
            return spelling
    unit = re.sub(r"(?<=[A-Za-z\d])\.(?=[A-Za-z])", " ", unit.replace("^", "**"))
    return re.sub(r"(?<=[A-Za-z])(-?\d)", r"**\1", unit)


@cache
def _conversion(theirs: str, ours: str) -> Conversion | None:
    theirs, ours = _spelled(theirs), _spelled(ours)
    if theirs == ours:
        return Conversion()
    towers = re.search(r"[\d)]\s*\*\*(?!0\.5$|0\.5 )", f"{theirs} {ours}")  # pint evaluates them.
    if towers or max(len(theirs), len(ours)) > MAX_LENGTH:
        return None
    try:
        zero, one = _registry().Quantity(np.array([0.0, 1.0]), theirs).to(ours).magnitude
    except Exception:  # pint's parser lets errors of many types through.
        return None
    return Conversion(float(f"{one - zero:.12g}"), float(f"{zero:.12g}"))


def conversion(theirs: object, ours: object, what: str) -> Conversion:
    """From the unit `theirs` to `ours`, or none if either is empty. Messages start with `what`."""
    theirs, ours = str(theirs or "").strip(), str(ours or "").strip()
    found = _conversion(theirs, ours) if theirs and ours else Conversion()
    if found is None:
        raise InputError(f"{what} is in {theirs}, which cannot be converted to the system's {ours}")
    return found


def convertible(unit: object, other: str) -> bool:
    """Whether `unit` is stated, and measures what `other` does."""
    return bool(unit) and _conversion(str(unit), other) is not None


def is_one_of(unit: str, others: tuple[str, ...]) -> bool:
    """Whether `unit` is a spelling of one of `others`."""
    return _spelled(unit) in others


def square_root(unit: str) -> str:
    """The unit of a deviation, given that of its variance."""
    return f"({_spelled(unit)})**0.5"


def _width(values: np.ndarray, centre: float, deviation: float) -> float:
    """The RMS distance from the mean in deviations, with the furthest twentieth drawn in."""
    distance = abs(values - centre) / deviation
    return float(np.sqrt(np.mean(np.minimum(distance, np.quantile(distance, 0.95)) ** 2)))


def _fits_well(values: np.ndarray, centre: float, deviation: float) -> bool:
    """A steady gale at one station does not, in any unit, since it varies too little."""
    scatter = _width(values, float(np.median(values)), deviation)
    return scatter > FITS[0] and _width(values, centre, deviation) < FITS[1]


def _likeliest(
    options: dict[str, Conversion], values: np.ndarray, centre: float, deviation: float
) -> str | None:
    """The option that brings `values` nearest to the climate, if it brings them near."""
    widths = {name: _width(convert(values), centre, deviation) for name, convert in options.items()}
    near = [name for name, width in widths.items() if 0.1 < width < FAR / 2]
    near = near or [
        name for name, width in widths.items() if width <= 0.1 < abs(centre) / deviation
    ]
    return min(near, key=lambda name: abs(np.log(widths[name] + 1e-9)), default=None)


def _other_units(unit: str) -> dict[str, Conversion]:
    found = {other: _conversion(other, unit) for other in LOOKALIKES} if unit else {}
    return {other: each for other, each in found.items() if each and each != Conversion()}


def _diagnosis(unit: str, values: np.ndarray, centre: float, deviation: float) -> str:
    if likely := _likeliest(_other_units(unit), values, centre, deviation):
        return f"Its unit is likely {likely}"
    factors = {f"{n} times too small": Conversion(n) for n in FACTORS}
    factors |= {f"{n} times too large": Conversion(1 / n) for n in FACTORS}
    if likely := _likeliest(factors, values, centre, deviation):
        return f"The values are likely {likely}"
    offsets = {"degC, for K": Conversion(1, 273.15), "K, for degC": Conversion(1, -273.15)}
    if not unit and (likely := _likeliest(offsets, values, centre, deviation)):
        return f"Its unit is likely {likely}"
    return "Check that it is the same quantity"


def check_unit(
    name: str,
    field: str,
    unit: str | None,
    values: Any,
    centre: float,
    deviation: float,
    *,
    stated: bool = False,
    noise: float = 0.0,
) -> None:
    """Refuses `values` that as a whole do not fit a climate in `unit`, and names the likely unit.

    Values whose unit was `stated` are refused only if they are far off. `noise` is their error.
    """
    values, unit = np.ravel(values), unit or ""
    values = values[np.isfinite(values)]
    values = values[:: len(values) // JUDGED + 1].astype("float64").clip(-1e100, 1e100)
    centre, deviation = float(centre), float(deviation)
    if not values.size or not deviation > 0:
        return
    spread = float(np.hypot(deviation, noise))
    misfit = np.median(abs(values - centre)) > FAR * spread
    if not (misfit or stated) and len(values) >= FEW and np.median(abs(values)) > 0:
        misfit = np.quantile(abs(values), 0.99) < TINY * np.hypot(centre, deviation)
    if not (misfit or stated) and len(values) >= MANY and _width(values, centre, spread) > WIDE:
        others = (convert(values) for convert in _other_units(unit).values())
        misfit = any(_fits_well(other, centre, spread) for other in others)
    if misfit:
        low, high = np.quantile(values, [0.1, 0.9])
        raise InputError(
            f"{name}: {field} lies mostly between {low:.4g} and {high:.4g}, but the training "
            f"data has {centre:.4g} ± {deviation:.3g}{' ' * bool(unit)}{unit}. "
            f"{_diagnosis(unit, values, centre, deviation)}: state its unit, or convert it"
        )
