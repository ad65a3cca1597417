"""Where reports fall among the frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from preview_da.io.alignment import TOLERANCE
from preview_da.observations.streams import Stream
from preview_da.systems.base import Domain

MAX_FRAMES = 100_000
FURTHEST = 2.0**52  # Frames. Keeps a wild time within the integers.
WILD_GAP = 100  # Frames. A wild date is further than this from the rest, and than they last.
WILD_SHARE = 0.05  # At most this share of the reports, or a single one, has wild dates.


def nearest_frames(times: np.ndarray, origin: float, domain: Domain) -> np.ndarray:
    """Frame 0 is at `origin`. A time halfway between two frames belongs to the later."""
    exact = ((times - origin) / domain.interval).clip(-FURTHEST, FURTHEST)
    return np.floor(exact + 0.5 + 1e-6).astype(int)


def offsets(times: np.ndarray, origin: float, domain: Domain) -> np.ndarray:
    """How far each time is from its nearest frame, in frames. Mere rounding counts as 0."""
    offset = abs((times - origin) / domain.interval - nearest_frames(times, origin, domain))
    single = 0 if domain.dates else abs(times) * np.finfo("float32").eps / domain.interval
    return np.where(offset > TOLERANCE + np.minimum(single, 0.2), offset, 0)


def widened(std: np.ndarray, offset: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The error of a report that is `offset` frames from a frame, over which fields `drift`."""
    return np.hypot(std, offset * drift)


def wild(times: np.ndarray, interval: float) -> np.ndarray:
    """The few times that a long gap parts from the rest, as a mistyped year does."""
    few = max(int(WILD_SHARE * len(times)), 1)
    if len(times) < 4 * few + 1:
        return np.zeros(len(times), bool)
    ordered = np.sort(times)
    long = np.diff(ordered) > max(WILD_GAP * interval, ordered[-few - 1] - ordered[few])
    early, late = np.flatnonzero(long[:few]), np.flatnonzero(long[-few:])
    low = ordered[early[-1] + 1] if early.size else -np.inf
    high = ordered[len(ordered) - few - 1 + late[0]] if late.size else np.inf
    return (times < low) | (times > high)


@dataclass(frozen=True)
class ListedStream(Stream):
    """A stream that knows its `arrivals()` without making any observations."""

    arrivals: Callable[[], np.ndarray]

    @cached_property
    def arrived(self) -> np.ndarray:
        """Whether anything was seen, for each frame."""
        return self.arrivals()
