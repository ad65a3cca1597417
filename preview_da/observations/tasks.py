"""The named observing patterns of twin experiments."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from jax.tree_util import Partial

from preview_da.errors import InputError
from preview_da.observations.operators import apply_along_axes, averaging, selection
from preview_da.observations.streams import Observations, on_grid


@dataclass(frozen=True)
class Task:
    """Every `every` frames, one value for each `spacing` cells along each axis.

    With a `share` under 1, that share of the values is drawn afresh at gaps of 1 to `every`.
    """

    block_means: bool
    spacing: int
    every: int
    share: float = 1.0

    @classmethod
    def named(cls, name: str) -> Task:
        """`downsample_xN`: block means at each frame. `masked_sN`: points at each fourth frame.

        `scattered`: 5% of the values, at gaps of 1 to 6 frames.
        `snapshot_sN`: points at every frame.
        """
        if name == "scattered":
            return cls(False, 1, 6, 0.05)
        kinds = ("downsample_x", True, 1), ("masked_s", False, 4), ("snapshot_s", False, 1)
        for prefix, block_means, every in kinds:
            spacing = name.removeprefix(prefix)
            if name.startswith(prefix) and spacing.isdecimal() and int(spacing):
                return cls(block_means, int(spacing), every)
        raise InputError(
            f"unknown task {name!r}: choose downsample_xN, masked_sN, snapshot_sN or scattered"
        )

    def matrices(self, grid: tuple[int, ...]) -> list[np.ndarray]:
        """The operator's factor along each axis."""
        if self.block_means:
            return [averaging(size, self.spacing) for size in grid]
        return [selection(size, np.arange(0, size, self.spacing)) for size in grid]

    def observe(
        self,
        truth: np.ndarray,
        noise_std: float = 0.0,
        rng: np.random.Generator | None = None,
        rows: tuple[int, ...] | None = None,
        start: int = 0,
    ) -> Observations:
        """Observes `truth[frame, *grid, field]`, whose first row is frame `start + 1`.

        Values that touch a NaN are not seen. `rows` pads each axis with masked values, so that
        different tasks have one shape.
        """
        matrices, truth = self.matrices(truth.shape[1:-1]), np.asarray(truth)
        values = apply_along_axes(matrices, np.nan_to_num(truth))
        values[:, apply_along_axes(matrices, np.isnan(truth).any(0)[None])[0] > 0] = np.nan
        frames = start + 1 + np.arange(len(truth))
        arrives = frames % self.every == 0
        if noise_std or self.share < 1:
            if rng is None:
                raise InputError("noisy or scattered observations need a random generator")
            values = values + rng.normal(0, noise_std, values.shape)
            if self.share < 1:
                gaps = rng.integers(1, self.every + 1, len(truth))
                arrives = np.isin(frames, [*(start + np.cumsum(gaps)), *frames[-1:]])
                values[rng.random(values.shape) > self.share] = np.nan
        values[~arrives] = np.nan
        if rows:
            extra = [(0, size - len(matrix)) for size, matrix in zip(rows, matrices, strict=True)]
            matrices = [np.pad(m, [pad, (0, 0)]) for m, pad in zip(matrices, extra, strict=True)]
            values = np.pad(values, [(0, 0), *extra, (0, 0)], constant_values=np.nan)
        return on_grid(matrices, values, noise_std)

    def describes(self, observations: Observations) -> bool:
        """Whether every arrival has exactly this task's geometry, at whatever time."""
        if observations.places is not None:
            return False
        theirs = list(cast(Partial, observations.operator).args[0])
        ours = self.matrices(tuple(matrix.shape[1] for matrix in theirs))
        complete = np.ones((1, *map(len, ours), 1))
        coverage = apply_along_axes([m.T for m in theirs], observations.mask[observations.arrived])
        return np.allclose(coverage, apply_along_axes([m.T for m in ours], complete))
