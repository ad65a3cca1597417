"""Random windows of trajectories, as a function of the step number."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from preview_da.errors import InputError

Trajectories = Sequence[Any] | np.ndarray
"""Each item has a length, and a slice of it is an array `[time, *grid, field]`."""


class Window(NamedTuple):
    """Frames of a trajectory, to be rolled by `rolls` cells along the grid's axes."""

    trajectory: Any
    frames: range
    rolls: list[int]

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


def windows(
    seed: int, data: Trajectories, frames: int, batch: int, shifts: tuple[int, ...] | None = None
) -> Callable[..., np.ndarray]:
    """`step -> [batch, frames, *grid, field]`, or `(step, rows)` for just those rows."""
    pick = random_windows(data, frames, shifts)

    def batches(step: int, rows: Any = range(batch)) -> np.ndarray:
        rng = np.random.default_rng([seed, step])
        picked = [pick(rng) for _ in range(batch)]
        return np.stack([picked[row].read() for row in rows])

    return batches
