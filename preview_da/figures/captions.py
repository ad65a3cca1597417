"""The words of figures: names, units, degrees and dates."""

import re
from typing import Any, NamedTuple

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from preview_da.clock import DAY
from preview_da.systems.base import Domain

LITERAL: dict[str, Any] = {"parse_math": False}  # For any text that may be a user's.
SHOWN_AS = {
    "millibar": ("hPa", 1.0),
    "millibars": ("hPa", 1.0),
    "Pa": ("hPa", 0.01),
    "degK": ("K", 1.0),
    "degC": ("°C", 1.0),
    "1": ("", 1.0),
}
POWER = re.compile(r"(?<=[A-Za-z])(?:\*\*|\^)?(-?\d)(?![\w.])")
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
DATE_TICKS = 4


class Quantity(NamedTuple):
    """What is drawn. The record's values times `factor` are in `unit`."""

    name: str
    unit: str = ""
    factor: float = 1.0

    def label(self, name: str | None = None) -> str:
        """Its name, or else `name`, with the unit."""
        return (name or self.name) + (f" ({self.unit})" if self.unit else "")


def _at(domain: Domain, field: str) -> str:
    """Such as " at 850 hPa", for a field that has a level."""
    level = domain.level_of(field)
    if level is None:
        return ""
    dim = domain.verticals[domain.variable_of(field)].dim
    _, unit, factor = quantity(domain, dim)
    return f" at {factor * level:g} {unit}" if unit else f" at {dim} {level:g}"


def quantity(domain: Domain, name: str) -> Quantity:
    """A field or a dimension, under its long name."""
    attrs = domain.attrs(name)
    unit = attrs.get("units", "")
    unit, factor = SHOWN_AS.get(unit, (unit, 1.0))
    unit = POWER.sub(lambda power: power[1].translate(SUPERSCRIPTS), unit)
    return Quantity(
        attrs.get("long_name", domain.variable_of(name)) + _at(domain, name), unit, factor
    )


def longitude(degrees: float, _: Any = None) -> str:
    """Such as 160°W for 200. It serves as a tick formatter."""
    east = round((degrees + 180) % 360 - 180, 6)
    return f"{abs(east):g}°" + ("" if east % 180 == 0 else "E" if east > 0 else "W")


def latitude(degrees: float, _: Any = None) -> str:
    """Such as 30°S for -30. It serves as a tick formatter."""
    north = round(degrees, 6)
    return f"{abs(north):g}°" + ("" if north == 0 else "N" if north > 0 else "S")


def date(domain: Domain, time: float) -> str:
    """A time in the clock's numbers, no more exactly than the frames call for."""
    if not domain.dates:
        return f"t = {time:g}"
    moment = domain.clock.times([time])[0]
    text = moment.isoformat() if hasattr(moment, "isoformat") else str(moment)
    day, hour = text.split("T")
    if domain.month_anchor:
        return day.rsplit("-", 1)[0]
    if domain.interval % DAY == 0 and time % DAY == 0:
        return day
    return f"{day} {hour[:5] if domain.interval % 60 == 0 else hour[:8]}"


def time_axis(axis: Any, domain: Domain, times: np.ndarray) -> np.ndarray:
    """Labels the x axis for `times`, in the clock's numbers, and gives what to plot along it."""
    if not domain.dates:
        axis.set_xlabel("time")
        return times
    dates = domain.clock.times(times)
    if dates.dtype == "datetime64[ns]" and len(dates) > 1:
        locator = AutoDateLocator(minticks=3, maxticks=8)
        axis.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        return dates
    ticks = times[:: -(-len(times) // DATE_TICKS)]
    axis.set_xticks(ticks, [date(domain, time) for time in ticks])
    return times
