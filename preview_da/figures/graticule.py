"""Meridians and parallels: which to mark, and where they meet the edges of a projected grid."""

import numpy as np

STEPS = (90, 60, 30, 20, 15, 10, *(m * 10.0**-n for n in range(5) for m in (5, 2, 1)))  # Degrees.


def round_degrees(low: float, high: float, count: int) -> np.ndarray:
    """At most about `count` values from `low` to `high`, in steps that divide a circle."""
    step = min((step for step in STEPS if step * count >= high - low), default=STEPS[0])
    return step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)


def bounds(lon: np.ndarray, lat: np.ndarray) -> tuple[float, float, float, float]:
    """West, east, south and north of the cells, whichever meridians they straddle."""
    around = np.sort(lon.ravel() % 360)
    gaps = np.diff(around, append=around[0] + 360)
    east = around[gaps.argmax()]
    return east - 360 + gaps.max(), east, lat.min(), lat.max()


def crossings(degrees: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where, in cells, an edge whose cells have these `degrees` meets `lines`, and which."""
    offsets = (degrees - lines[:, None] + 180) % 360 - 180
    before, after = offsets[:, :-1], offsets[:, 1:]
    line, cell = np.nonzero(((before < 0) != (after < 0)) & (abs(after - before) < 180))
    return cell + before[line, cell] / (before - after)[line, cell], lines[line]
