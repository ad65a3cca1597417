"""Random windows of trajectories, as a function of the step number."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from preview_da.errors import InputError

USUAL_VALUES = 2**14  # In the largest state for which a statistic takes its full count.
Trajectories = Sequence[Any] | np.ndarray
"""Each item has a length, and a slice of it is an array `[time, *grid, field]`."""


class Window(NamedTuple):
    """Frames of a trajectory, to be rolled by `rolls` cells along the grid's axes."""

    trajectory: Any
    frames: range
    rolls: list[int]

    @property
    def maps(self) -> Any:
        """Those of a `patches.Patch`, and otherwise None."""
        return getattr(self.trajectory, "maps", None)

    def read(self, part: slice = slice(None)) -> np.ndarray:
        """That `part` of its frames, shifted by its rolls."""
        frames = self.frames[part]
        window = np.asarray(self.trajectory[frames.start : frames.stop])
        return np.roll(window, self.rolls, range(1, 1 + len(self.rolls))) if self.rolls else window


def random_windows(
    data: Trajectories, span: int, shifts: tuple[int, ...] | None
) -> Callable[[np.random.Generator], Window]:
    """Picks `span` consecutive frames and one of the system's symmetries, and reads nothing."""
    if (shortest := min(map(len, data))) < span:
        raise InputError(f"training needs trajectories of {span} frames, not {shortest}")
    axes = list(zip(shifts or (), np.shape(data[0][:1])[1:], strict=False))

    def pick(rng: np.random.Generator) -> Window:
        trajectory = data[int(rng.integers(len(data)))]
        start = rng.integers(len(trajectory) - span + 1)
        rolls = [shift * int(rng.integers(size)) for shift, size in axes]
        return Window(trajectory, range(start, start + span), rolls)

    return pick


def affordable(count: int, data: Trajectories, least: int = 2) -> int:
    """`count` states for a statistic, or fewer large ones, which hold as many values."""
    return min(count, max(count * USUAL_VALUES // np.size(data[0][:1]), least))


def windows(
    seed: int, data: Trajectories, frames: int, batch: int, shifts: tuple[int, ...] | None = None
) -> Callable[..., Any]:
    """`step -> [batch, frames, *grid, field]`, or `(step, rows)` for just those rows.

    Patches give that array and their maps.
    """
    pick = random_windows(data, frames, shifts)

    def batches(step: int, rows: Any = range(batch)) -> Any:
        rng = np.random.default_rng([seed, step])
        picked = [pick(rng) for _ in range(batch)]
        examples = ((picked[row].read(), picked[row].maps) for row in rows)
        states, maps = jax.tree.map(lambda *leaves: np.stack(leaves), *examples)
        return states if maps is None else (states, maps)

    return batches
