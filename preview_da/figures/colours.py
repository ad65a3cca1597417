"""Colour scales with round ends, and their bars."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from preview_da.figures.captions import LITERAL

SIGNED, SIZES, STATES = "RdBu_r", "YlOrRd", "RdYlBu_r"
LAND = "0.75"
BANDS = 16  # At most.
BAR_TICKS = 9  # At most.
INCHES_A_TICK = {"horizontal": 0.5, "vertical": 0.3}
STRIDES = (1, 2, 4, 5, 10)  # Levels from one tick to the next.
PALER = 0.1  # The share that maps leave off a dark end of the colours, for lines to show.
ROUND_STEPS = (1, 2, 4, 5, 10)
TAIL = 0.002  # The share of values that may lie beyond each end.


class Scale(NamedTuple):
    """Colours from the first of `levels` to the last, in bands or continuous."""

    cmap: Colormap
    norm: Normalize
    levels: np.ndarray

    @property
    def style(self) -> dict[str, Any]:
        """Keywords for matplotlib's artists."""
        return {"cmap": self.cmap, "norm": self.norm}

    def bar(self, axis: Any, label: str, orientation: Any = "horizontal") -> None:
        """Fills `axis` with the colour bar."""
        inches = max(axis.get_position().size * axis.figure.get_size_inches())
        least = len(self.levels) / min(BAR_TICKS, inches / INCHES_A_TICK[orientation])
        stride = next((stride for stride in STRIDES if stride >= least), STRIDES[-1])
        first = -round(self.levels[0] / (self.levels[1] - self.levels[0])) % stride
        formatter = ScalarFormatter(useOffset=False)
        formatter.set_powerlimits((-4, 6))
        ticks, colours = self.levels[first::stride].tolist(), ScalarMappable(**self.style)
        bar = Colorbar(axis, colours, orientation=orientation, ticks=ticks, format=formatter)
        bar.minorticks_off()
        bar.set_label(label, **LITERAL)


def _ends(values: np.ndarray, tail: float = TAIL) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, (tail, 1 - tail)) if known.size else (0, 0)
    return float(low), float(high)


def _scale(name: str, low: float, high: float, banded: bool) -> Scale:
    if high <= low:
        high = low + (abs(low) / 100 or 1)
    levels = np.asarray(MaxNLocator(BANDS, steps=ROUND_STEPS).tick_values(low, high))
    shares = np.linspace(PALER * (banded and name != SIZES), 1 - PALER * banded, 256)
    cmap = ListedColormap(colormaps[name](shares)).with_extremes(bad=LAND)
    norm = BoundaryNorm(levels, cmap.N) if banded else Normalize(levels[0], levels[-1])
    return Scale(cmap, norm, levels)


def of_errors(values: np.ndarray, banded: bool) -> Scale:
    """For signed values: white at zero."""
    reach = _ends(np.abs(values))[1] or 1.0
    return _scale(SIGNED, -reach, reach, banded)


def of_sizes(values: np.ndarray, banded: bool) -> Scale:
    """For magnitudes: pale at zero."""
    return _scale(SIZES, 0.0, _ends(values)[1], banded)


def of_states(values: np.ndarray, banded: bool) -> Scale:
    """For a field, centred on zero if it lies about evenly on either side.

    Bands reach the extremes, since the depth of a low is read off them.
    """
    low, high = _ends(values, 0 if banded else TAIL)
    if min(-low, high) > (high - low) / 4:
        return _scale(SIGNED, min(low, -high), max(-low, high), banded)
    return _scale(STATES, low, high, banded)
