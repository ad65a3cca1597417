"""The space that a grid covers: one answer for networks, covariances, localisation and scores."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import Basis


@dataclass(frozen=True)
class Geometry:
    """A box of `shape` cells, each of whose axes is `periodic` or ends in walls.

    Positions `[..., axis]` and distances are in cells, and cell `i` of an axis lies at `i`.
    `stretch[axis][cell]` scales the cells' areas, as the cosine of latitude does.
    """

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    stretch: tuple[tuple[float, ...], ...] | None = None

    @cached_property
    def basis(self) -> Basis:
        """The modes in which a field that is the same everywhere has independent amplitudes."""
        return Basis(self.shape, self.periodic)

    @property
    def areas(self) -> np.ndarray:
        """Of each cell, as a multiple of their mean."""
        areas = reduce(np.multiply.outer, self.stretch or map(np.ones, self.shape), np.ones(()))
        return areas / areas.mean()

    @property
    def cells(self) -> Array:
        """The position of each cell, `[*shape, axis]`."""
        return jnp.stack(jnp.indices(self.shape, jnp.float32), -1)

    def distances(self, a: Array | np.ndarray, b: Array | np.ndarray) -> Array:
        """`[i, j]`: from `a[i]` to `b[j]`, by the shorter way round a periodic axis."""
        squared = jnp.zeros(())
        for axis, (size, wraps) in enumerate(zip(self.shape, self.periodic, strict=True)):
            gap = jnp.abs(a[:, None, axis] - b[None, :, axis])
            squared += (jnp.minimum(gap, size - gap) if wraps else gap) ** 2
        return jnp.sqrt(squared)

    def pad(self, x: Array, wall: str = "constant") -> Array:
        """`x[*shape, channel]` with one more cell on each side. `wall` is a mode of `jnp.pad`."""
        for axis in range(len(self.shape)):
            x = self._pad_axis(x, axis, wall)
        return x

    def _pad_axis(self, x: Array, axis: int, wall: str) -> Array:
        widths = [(int(i == axis),) * 2 for i in range(x.ndim)]
        return jnp.pad(x, widths, mode="wrap" if self.periodic[axis] else wall)

    def laplacian(self, x: Array) -> Array:
        """Second differences of `x[*shape, channel]`, with no slope across a wall."""
        axes = range(len(self.shape))
        curves = (jnp.diff(self._pad_axis(x, axis, "edge"), 2, axis) for axis in axes)
        return sum(curves, jnp.zeros_like(x))

    def read(self, x: Array, positions: Array) -> Array:
        """`x[*shape, channel]` at `positions`, linearly between the cells around each."""
        x, corner = jnp.asarray(x), jnp.floor(positions)
        fraction, corner, total = positions - corner, corner.astype(int), jnp.zeros(())
        for sides in product((0, 1), repeat=len(self.shape)):
            index, weight = jnp.zeros((), int), jnp.ones(())
            for axis, side in enumerate(sides):
                cell, size = corner[..., axis] + side, self.shape[axis]
                cell = cell % size if self.periodic[axis] else cell.clip(0, size - 1)
                index = index * size + cell
                weight = weight * (fraction[..., axis] if side else 1 - fraction[..., axis])
            rows = x.reshape(-1, x.shape[-1]).at[index].get(mode="promise_in_bounds")
            total = total + weight[..., None] * rows
        return total
