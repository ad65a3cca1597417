"""Fourier modes `[field, *half plane]` of real states `[*grid, field]`."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def wavevectors(grid: tuple[int, ...]) -> np.ndarray:
    """Integer wavevectors `[*half plane, ndim]`, in the order of `to_modes`."""
    axes = [np.fft.fftfreq(size, 1 / size) for size in grid[:-1]] + [np.arange(grid[-1] // 2 + 1)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def to_modes(x: Array) -> Array:
    """Amplitudes, so that a field's modes do not depend on the grid's resolution."""
    return jnp.fft.rfftn(jnp.moveaxis(x, -1, 0), axes=tuple(range(1, x.ndim)), norm="forward")


def from_modes(modes: Array, grid: tuple[int, ...]) -> Array:
    axes = tuple(range(1, modes.ndim))
    return jnp.moveaxis(jnp.fft.irfftn(modes, grid, axes, norm="forward"), 0, -1)


def resize_modes(modes: Array, old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    """Pads the trailing axes of `modes` with zeros, or cuts them, to fit the grid `new`."""
    for axis, (before, after) in enumerate(zip(old, new, strict=True), -len(old)):
        kept = min(before, after)
        if axis == -1:
            low, high, length = kept // 2 + 1, 0, after // 2 + 1
        else:
            low, high, length = (kept + 1) // 2, kept // 2, after
        head, _, tail = jnp.split(modes, [low, modes.shape[axis] - high], axis)
        shape = list(modes.shape)
        shape[axis] = length - low - high
        modes = jnp.concatenate([head, jnp.zeros(shape, modes.dtype), tail], axis)
    return modes


def mix(matrix: Array, modes: Array) -> Array:
    """Multiplies each mode's fields by its own `matrix[out, field, *half plane]`."""
    return sum((matrix[:, j] * modes[j] for j in range(1, len(modes))), matrix[:, 0] * modes[0])
