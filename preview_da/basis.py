"""An orthonormal basis in which stationary fields have independent modes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _library(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else jnp


def _cosines(size: int) -> np.ndarray:
    """The matrix of the orthonormal DCT-II."""
    k = np.arange(size)[:, None]
    return np.sqrt((2 - (k == 0)) / size) * np.cos(np.pi * k * (np.arange(size) + 0.5) / size)


@dataclass(frozen=True)
class Basis:
    """Fourier modes along periodic axes, and cosines between walls.

    The modes of `x[*shape, channel]` are `[channel, *half plane]`, and unit white noise has
    variance 1 in each. With `norm="forward"`, Fourier modes are amplitudes instead, which do not
    depend on the grid's resolution.
    """

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    norm: Literal["ortho", "forward"] = "ortho"

    def _axes(self, wraps: bool) -> list[int]:
        return [1 + axis for axis, periodic in enumerate(self.periodic) if periodic == wraps]

    def _between_walls(self, x: Any, inverse: bool) -> Any:
        exactly = {} if isinstance(x, np.ndarray) else {"precision": "highest"}
        for axis in self._axes(False):
            matrix = _cosines(x.shape[axis])
            x = _library(x).tensordot(x, matrix, (axis, int(not inverse)), **exactly)
            x = _library(x).moveaxis(x, -1, axis)
        return x

    def modes(self, x: Any) -> Any:
        """Of `x[*shape, channel]`. A NumPy array gives one, as it does in `field`."""
        x, axes = self._between_walls(_library(x).moveaxis(x, -1, 0), False), self._axes(True)
        return _library(x).fft.rfftn(x, axes=axes, norm=self.norm) if axes else x

    def field(self, modes: Any) -> Any:
        """Undoes `modes`."""
        if axes := self._axes(True):
            sizes = [self.shape[axis - 1] for axis in axes]
            modes = _library(modes).fft.irfftn(modes, sizes, axes, self.norm)
        return _library(modes).moveaxis(self._between_walls(modes, True), 0, -1)

    def white(self, key: Array, fields: int) -> Array:
        """The modes of unit white noise."""
        return self.modes(jax.random.normal(key, (*self.shape, fields)))

    @cached_property
    def lines(self) -> list[np.ndarray]:
        """Each axis's wavenumbers, in waves across the domain."""
        lines = [np.arange(size) / 2 for size in self.shape]
        for axis in self._axes(True):
            size, last = self.shape[axis - 1], axis == self._axes(True)[-1]
            lines[axis - 1] = np.rint(size * (np.fft.rfftfreq if last else np.fft.fftfreq)(size))
        return np.meshgrid(*lines, indexing="ij")  # type: ignore[return-value]

    @cached_property
    def wavevectors(self) -> np.ndarray:
        """`[*half plane, axis]`"""
        return np.stack(self.lines, -1)

    @cached_property
    def wavenumbers(self) -> np.ndarray:
        """The length of each mode's wavevector."""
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


def fourier(shape: tuple[int, ...]) -> Basis:
    """The amplitudes of the waves on a grid that is periodic along every axis."""
    return Basis(tuple(shape), (True,) * len(shape), "forward")


def resize_modes(modes: Array, old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    """Pads the trailing axes of `fourier(old)` modes with zeros, or cuts them, to fit `new`."""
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
