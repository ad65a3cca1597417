"""Observations through time, their cost, and the window that a step may see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.errors import InputError
from preview_da.observations.operators import apply_along_axes, averaging, selection, separable


@flax.struct.dataclass
class Observations:
    """Row `i` of `values`, `mask` and `noise_std` belongs to frame `i + 1`, after the known one.

    Each row has the shape of `operator(x)`. A frame with no arrival has an all-false mask, and
    masked values are ignored. `positions[*row shape, axis]` is in cells, for localisation.
    Wrap a function of your own in `jax.tree_util.Partial` to use it as the operator.
    """

    values: Any
    mask: Any
    noise_std: Any
    positions: Any
    operator: Partial

    @property
    def frames(self) -> int:
        return len(self.values)

    @property
    def arrived(self) -> Array:
        """Whether anything was seen, for each frame."""
        return self.mask.reshape(self.frames, -1).any(1)

    def map(self, f: Callable[[Any], Any]) -> "Observations":
        """Applies `f` to the arrays that have a time axis."""
        return replace(self, values=f(self.values), mask=f(self.mask), noise_std=f(self.noise_std))

    def __getitem__(self, index: Any) -> "Observations":
        return self.map(lambda rows: rows[index])

    def padded(self, frames: int) -> "Observations":
        """With that many more frames, in which nothing arrives."""

        def pad(rows: Any) -> Any:
            widths = [(0, frames)] + [(0, 0)] * (rows.ndim - 1)
            return (np if isinstance(rows, np.ndarray) else jnp).pad(rows, widths)

        return self.map(pad)

    def innovation(self, x: Array) -> Array:
        """y − H(x) for a single frame, and zero where nothing was seen."""
        return jnp.where(self.mask, jnp.where(self.mask, self.values, 0) - self.operator(x), 0)

    def innovations(self, states: Array) -> Array:
        """`innovation` of each frame's own state."""
        rows = self.values, self.mask
        return jax.vmap(lambda x, y, m: replace(self, values=y, mask=m).innovation(x))(
            states, *rows
        )

    def costs(self, states: Array) -> Array:
        """Φ(x; y) for each frame: the mean squared innovation, and zero if nothing arrived."""
        squares = self.innovations(states).reshape(self.frames, -1) ** 2
        return squares.sum(1) / jnp.maximum(self.mask.reshape(self.frames, -1).sum(1), 1)

    def only(self, frames: Array) -> "Observations":
        """Without the arrivals at which `frames` is false."""
        return replace(self, mask=self.mask & frames.reshape(-1, *(1,) * (self.mask.ndim - 1)))

    def precision(self, floor: float | Array) -> Array:
        """1 / (σ² + floor²), and zero where nothing was seen."""
        return self.mask / (jnp.where(self.mask, self.noise_std, 1) ** 2 + floor**2)


def windows(observations: Observations, lookahead: int) -> Callable[[Array], Observations]:
    """`i -> rows i to i + lookahead`: all that may reach the step which makes frame `i + 1`."""
    padded = observations.padded(lookahead)
    return lambda i: padded.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, i, lookahead + 1))


def on_grid(matrices: list[np.ndarray], values: np.ndarray, noise_std: Any = 0.0) -> Observations:
    """From `values[frame, *seen, field]`, NaN where missing, under `separable(matrices)`."""
    centres = [matrix @ np.arange(matrix.shape[1]) for matrix in matrices]
    points = np.stack(np.meshgrid(*centres, indexing="ij"), -1)[..., None, :]
    return Observations(
        values=np.nan_to_num(values).astype("float32"),
        mask=~np.isnan(values),
        noise_std=np.broadcast_to(np.asarray(noise_std, "float32"), values.shape),
        positions=np.broadcast_to(points, (*values.shape[1:], len(matrices))).astype("float32"),
        operator=separable(matrices),
    )


@dataclass(frozen=True)
class Task:
    """A regular observing pattern: every `every` frames, one value for each `spacing` cells."""

    block_means: bool
    spacing: int
    every: int

    @classmethod
    def named(cls, name: str) -> "Task":
        """`downsample_xN`: block means at each frame. `masked_sN`: points at each fourth frame."""
        for prefix, block_means, every in (("downsample_x", True, 1), ("masked_s", False, 4)):
            spacing = name.removeprefix(prefix)
            if name.startswith(prefix) and spacing.isdecimal() and int(spacing):
                return cls(block_means, int(spacing), every)
        raise InputError(f"unknown task {name!r}: choose downsample_xN or masked_sN")

    def matrices(self, grid: tuple[int, ...]) -> list[np.ndarray]:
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

        `rows` pads each axis with masked values, so that different tasks have one shape.
        """
        matrices = self.matrices(truth.shape[1:-1])
        values = apply_along_axes(matrices, np.asarray(truth))
        if noise_std:
            if rng is None:
                raise InputError("noisy observations need a random generator")
            values = values + rng.normal(0, noise_std, values.shape)
        values[(start + 1 + np.arange(len(truth))) % self.every > 0] = np.nan
        if rows:
            extra = [(0, size - len(matrix)) for size, matrix in zip(rows, matrices, strict=True)]
            matrices = [np.pad(m, [pad, (0, 0)]) for m, pad in zip(matrices, extra, strict=True)]
            values = np.pad(values, [(0, 0), *extra, (0, 0)], constant_values=np.nan)
        return on_grid(matrices, values, noise_std)
