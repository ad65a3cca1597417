"""The hour and the season of a frame from its number, inside a compiled program."""

from typing import Any, NamedTuple

import numpy as np

from preview_da.clock import DAY, Clock
from preview_da.systems.base import Domain

CYCLE_YEARS = 400  # After which every calendar repeats.


class Timeline(NamedTuple):
    """The fractions of the day and of the year at the record's `origin`, and a frame's `step`."""

    origin: Any
    step: Any

    def phases(self, numbers: Any) -> Any:
        """`[..., (day, year)]` of the frames with these numbers."""
        return (self.origin + numbers[..., None] * self.step) % 1


def timeline_of(domain: Domain) -> Timeline:
    """Times that are not dates have no phases, and months no hour."""
    origin, step = domain.clock.phases(domain.time_origin or 0.0), np.zeros(2)
    if domain.month_anchor:
        origin[0], step[1] = 0, domain.interval / 12
    elif domain.dates:
        ends = Clock(domain.calendar, (0.0, 0.0)).times([0, 12 * CYCLE_YEARS])
        year = np.diff(domain.clock.numbers(ends))[0] / CYCLE_YEARS
        step[:] = domain.interval / DAY % 1, domain.interval / year
    return Timeline(origin.astype("float32"), step.astype("float32"))
