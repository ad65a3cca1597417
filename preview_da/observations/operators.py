"""Observation operators: differentiable maps from a state `[*grid, field]` to what is seen.

Any function will do. These are pytrees, so one compiled program serves every pattern of a shape.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.errors import InputError

Operator = Callable[[Array], Array]


def _along_axes(matrices: tuple[Array, ...], x: Array) -> Array:
    for axis, matrix in enumerate(matrices):
        x = jnp.tensordot(matrix, x, (1, axis), precision=jax.lax.Precision.HIGHEST)
        x = jnp.moveaxis(x, 0, axis)
    return x


def separable(matrices: list[np.ndarray]) -> Partial:
    """Applies `matrices[axis][seen, cell]` along each grid axis."""
    return Partial(_along_axes, tuple(np.asarray(matrix, "float32") for matrix in matrices))


def apply_along_axes(matrices: list[np.ndarray], states: np.ndarray) -> np.ndarray:
    """`separable(matrices)` on each of `states[frame, *grid, field]`, in NumPy."""
    for axis, matrix in enumerate(matrices, 1):
        states = np.moveaxis(np.tensordot(matrix.astype("float32"), states, (1, axis)), 0, axis)
    return states


def interpolation(size: int, positions: np.ndarray, periodic: bool, count: int = 6) -> np.ndarray:
    """The matrix that reads an axis at `positions` in cells, by a polynomial on `count` cells."""
    count = min(count, size)
    first = np.floor(positions + 1 - count / 2).astype(int)
    first = first if periodic else first.clip(0, size - count)
    matrix = np.zeros((len(positions), size))
    for node in range(count):
        others = np.delete(np.arange(count), node)
        weight = np.prod(((positions - first)[:, None] - others) / (node - others), 1)
        matrix[np.arange(len(positions)), (first + node) % size] += weight
    return matrix


def selection(size: int, cells: np.ndarray) -> np.ndarray:
    """The matrix that picks `cells` out of an axis."""
    return np.eye(size)[cells]


def averaging(size: int, factor: int) -> np.ndarray:
    """The matrix that averages an axis over blocks of `factor` cells."""
    if factor < 1 or size % factor:
        raise InputError(f"{size} cells do not divide into blocks of {factor}")
    return np.repeat(np.eye(size // factor), factor, 1) / factor
