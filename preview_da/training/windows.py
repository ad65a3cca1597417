"""Random windows of trajectories, as a function of the step number."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from preview_da.errors import InputError

Trajectories = Sequence[Any] | np.ndarray
"""Each item has a length, and a slice of it is an array `[time, *grid, field]`."""


def random_window(
    rng: np.random.Generator,
    data: Trajectories,
    span: int,
    shifts: tuple[int, ...] | None,
    part: slice = slice(None),
) -> np.ndarray:
    """`part` of `span` consecutive frames, rolled by one of the system's symmetries."""
    trajectory = data[int(rng.integers(len(data)))]
    if len(trajectory) < span:
        raise InputError(f"training needs trajectories of {span} frames, not {len(trajectory)}")
    start = rng.integers(len(trajectory) - span + 1)
    frames = range(start, start + span)[part]
    window = np.asarray(trajectory[frames.start : frames.stop])
    for axis, shift in enumerate(shifts or (), 1):
        window = np.roll(window, shift * rng.integers(window.shape[axis]), axis)
    return window


def windows(
    seed: int, data: Trajectories, frames: int, batch: int, shifts: tuple[int, ...] | None = None
) -> Callable[[int], np.ndarray]:
    """`step -> [batch, frames, *grid, field]`"""

    def batches(step: int) -> np.ndarray:
        rng = np.random.default_rng([seed, step])
        return np.stack([random_window(rng, data, frames, shifts) for _ in range(batch)])

    return batches
