"""Observation operators: differentiable maps from a state `[*grid, field]` to what is seen.

Any function will do. These are pytrees, so one compiled program serves every pattern of a shape.
"""

from collections.abc import Callable
from itertools import permutations
from typing import Any, NamedTuple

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


class Taps(NamedTuple):
    """A sparse matrix: each row has `weights[row, tap]` in the columns `cells[row, tap]`."""

    cells: Any
    weights: Any

    def dense(self, size: int) -> np.ndarray:
        """With `size` columns."""
        matrix = np.zeros((len(self.cells), size))
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self.cells), self.weights)
        return matrix

    def widened(self, taps: int) -> Taps:
        """With that many taps, of which the new ones weigh nothing."""
        widths = [(0, 0), (0, taps - self.cells.shape[1])]
        return Taps(np.pad(self.cells, widths, "edge"), np.pad(self.weights, widths))


def polynomial(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Lagrange's weights of `nodes[row, node]` for reading at `x[row]`."""
    weights = np.ones((len(x), nodes.shape[1]))
    for i, j in permutations(range(nodes.shape[1]), 2):
        weights[:, i] *= (x - nodes[:, j]) / (nodes[:, i] - nodes[:, j])
    return weights


def neighbours(size: int, positions: np.ndarray, periodic: bool, count: int) -> np.ndarray:
    """The `count` cells around each of `positions`. On a periodic axis they may pass its ends."""
    count = min(count, size)
    first = np.floor(positions + 1 - count / 2).astype(int)
    return (first if periodic else first.clip(0, size - count))[:, None] + np.arange(count)


def interpolating(size: int, positions: np.ndarray, periodic: bool, count: int = 6) -> Taps:
    """Reads an axis at `positions` in cells, by a polynomial on `count` cells."""
    cells = neighbours(size, positions, periodic, count)
    return Taps(cells % size, polynomial(cells, positions))


def interpolation(size: int, positions: np.ndarray, periodic: bool, count: int = 6) -> np.ndarray:
    """`interpolating` as a matrix."""
    return interpolating(size, positions, periodic, count).dense(size)


def selection(size: int, cells: np.ndarray) -> np.ndarray:
    """The matrix that picks `cells` out of an axis."""
    return np.eye(size)[cells]


def averaging(size: int, factor: int) -> np.ndarray:
    """The matrix that averages an axis over blocks of `factor` cells."""
    if factor < 1 or size % factor:
        raise InputError(f"{size} cells do not divide into blocks of {factor}")
    return np.repeat(np.eye(size // factor), factor, 1) / factor
