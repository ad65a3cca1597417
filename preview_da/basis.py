"""An orthonormal basis in which stationary fields have independent modes."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _cosines(size: int) -> np.ndarray:
    """The matrix of the orthonormal DCT-II."""
    k = np.arange(size)[:, None]
    return np.sqrt((2 - (k == 0)) / size) * np.cos(np.pi * k * (np.arange(size) + 0.5) / size)


@dataclass(frozen=True)
class Basis:
    """Fourier modes along periodic axes, and cosines between walls.

    The modes of `x[*shape, channel]` are `[channel, *half plane]`, and unit white noise has
    variance 1 in each.
    """

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]

    def _axes(self, wraps: bool) -> list[int]:
        return [1 + axis for axis, periodic in enumerate(self.periodic) if periodic == wraps]

    def _between_walls(self, x: Array, inverse: bool) -> Array:
        for axis in self._axes(False):
            matrix = _cosines(x.shape[axis])
            x = jnp.tensordot(x, matrix, (axis, int(not inverse)), precision="highest")
            x = jnp.moveaxis(x, -1, axis)
        return x

    def modes(self, x: Array) -> Array:
        x, axes = self._between_walls(jnp.moveaxis(x, -1, 0), False), self._axes(True)
        return jnp.fft.rfftn(x, axes=axes, norm="ortho") if axes else x

    def field(self, modes: Array) -> Array:
        if axes := self._axes(True):
            modes = jnp.fft.irfftn(modes, [self.shape[a - 1] for a in axes], axes, "ortho")
        return jnp.moveaxis(self._between_walls(modes, True), 0, -1)

    def white(self, key: Array, fields: int) -> Array:
        """The modes of unit white noise."""
        return self.modes(jax.random.normal(key, (*self.shape, fields)))

    @cached_property
    def lines(self) -> list[np.ndarray]:
        """Each axis's wavenumbers, in waves across the domain."""
        lines = [np.arange(size) / 2 for size in self.shape]
        for axis in self._axes(True):
            size, last = self.shape[axis - 1], axis == self._axes(True)[-1]
            lines[axis - 1] = size * (np.fft.rfftfreq if last else np.fft.fftfreq)(size)
        return np.meshgrid(*lines, indexing="ij")  # type: ignore[return-value]

    @cached_property
    def wavenumbers(self) -> np.ndarray:
        return np.linalg.norm(self.lines, axis=0)

    @cached_property
    def fineness(self) -> np.ndarray:
        """Each mode's frequency as a share of the grid's highest along an axis."""
        return np.linalg.norm(
            [2 * k / n for k, n in zip(self.lines, self.shape, strict=True)], axis=0
        )

    @cached_property
    def copies(self) -> np.ndarray:
        """2 for a mode that also stands for its conjugate, and otherwise 1."""
        if not any(self.periodic):
            return np.ones(self.shape)
        axis = self._axes(True)[-1] - 1
        return 1.0 + ((self.lines[axis] > 0.5) & (self.lines[axis] < self.shape[axis] / 2 - 0.1))

    def dot(self, a: Array, b: Array) -> Array:
        """The inner product of two fields, from their modes."""
        return jnp.sum(self.copies * (a * jnp.conj(b)).real)

    def shell_means(self, values: Array) -> Array:
        """Gives each of `values[channel, *half plane]` the mean over its shell of wavenumbers."""
        shells = np.rint(self.wavenumbers).astype(int)
        counts = np.maximum(np.bincount(shells.ravel()), 1)
        sums = jnp.zeros((len(values), len(counts))).at[:, shells].add(values)
        return (sums / counts)[:, shells]

    def power(self, states: Array) -> Array:
        """Each mode's second moment over `states[n, *shape, field]`."""
        return jnp.mean(jnp.abs(jax.vmap(self.modes)(states)) ** 2, 0)
