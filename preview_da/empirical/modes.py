"""Covariances that differ from place to place, at a cost linear in the cells: C = E·M·Eᵀ + L·Lᵀ.

E is a fixed basis, M the tapered sample covariance in it, and L a local root of what is left.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.geometry import Geometry

dot = partial(jnp.matmul, precision="highest")
MODES_AT_ONCE = 64  # That an operator reads, which bounds its memory.


def symmetric_root(matrix: np.ndarray) -> np.ndarray:
    """Of each symmetric matrix along the last two axes, less any negative part."""
    values, vectors = np.linalg.eigh(matrix.astype(float))
    scaled = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return (scaled @ vectors.swapaxes(-1, -2)).astype("float32")


@flax.struct.dataclass
class Modes:
    """`modes[rank, *grid, channel]`, orthonormal under `weights[*grid, 1]`."""

    modes: Array
    weights: Array

    @property
    def rank(self) -> int:
        """The number of modes."""
        return len(self.modes)

    def as_seen(self, h: Callable[[Array], Array], factors: list[Array] | None) -> Array:
        """H·E as `[report, rank]`, for a linear `h`, which may be the product of `factors`."""
        return jax.lax.map(h, self.modes, batch_size=MODES_AT_ONCE).T

    def field(self, coordinates: Array | np.ndarray) -> Array:
        """E·coordinates."""
        return jnp.tensordot(coordinates, self.modes, 1, precision="highest")

    def pair(self, x: Array) -> Array:
        """Eᵀx for `x[..., *grid, channel]`, which is the transpose of `field`."""
        axes = tuple(range(1 - self.modes.ndim, 0))
        return jnp.tensordot(x, self.modes, (axes, axes), precision="highest")

    def coordinates(self, x: Array | np.ndarray) -> Array:
        """Of the nearest field that the modes span."""
        return self.pair(self.weights * x)

    def inside(self, x: Array | np.ndarray) -> Array:
        """That nearest field."""
        return self.field(self.coordinates(x))

    def variance(self, matrix: Array) -> Array:
        """The diagonal of E·matrix·Eᵀ."""
        return jnp.maximum(jnp.sum(self.field(matrix) * self.modes, 0), 0)


@flax.struct.dataclass
class Local:
    """L: the taps (b, 1, b) along each axis, then `root[*grid, channel, channel]` in each cell."""

    root: Array
    taps: Array
    periodic: tuple[bool, ...] = flax.struct.field(pytree_node=False)

    @property
    def variance(self) -> Array:
        """The diagonal of L·Lᵀ."""
        return jnp.sum(self.root**2, -1)

    def colour(self, white: Array) -> Array:
        """L·white."""
        x = Geometry(white.shape[:-1], self.periodic).pad(white)
        for axis, b in enumerate(self.taps):
            left, middle, right = (
                jax.lax.slice_in_dim(x, i, i + white.shape[axis], axis=axis) for i in range(3)
            )
            x = (middle + b * (left + right)) / jnp.sqrt(1 + 2 * b * b)
        return jnp.sum(self.root * x[..., None, :], -1)

    def __call__(self, x: Array) -> Array:
        """L·Lᵀ·x."""
        return self.colour(*jax.linear_transpose(self.colour, x)(x))

    def draw(self, key: Array) -> Array:
        """Noise of this covariance."""
        return self.colour(jax.random.normal(key, self.root.shape[:-1]))


@flax.struct.dataclass
class ModeCovariance:
    """The symmetric `roots[season, rank, rank]` of M, and the `local` remainder."""

    roots: Array
    local: Local

    def root(self, phases: Array) -> Array:
        """√M, between the two nearest seasons."""
        seasons = len(self.roots)
        index, share = jnp.divmod(phases[1] * seasons, 1)
        before, after = (self.roots[(index.astype(int) + i) % seasons] for i in (0, 1))
        return before + share * (after - before)

    @property
    def total(self) -> Array:
        """The trace of M, averaged over the seasons."""
        return jnp.sum(self.roots**2) / len(self.roots)

    def plus(self, share: float, other: ModeCovariance) -> ModeCovariance:
        """With that share of the other's M added to its own."""
        own, added = np.asarray(self.roots, float), np.asarray(other.roots, float)
        return ModeCovariance(
            jnp.asarray(symmetric_root(own @ own + share * added @ added)), self.local
        )

    def draw(self, key: Array, basis: Modes, phases: Array) -> Array:
        """Noise of this covariance in that season."""
        low, high = jax.random.split(key)
        white = jax.random.normal(low, self.roots.shape[-1:])
        coordinates = jnp.matmul(self.root(phases), white, precision="highest")
        return basis.field(coordinates) + self.local.draw(high)


@flax.struct.dataclass
class FieldCovariance:
    """In the record's units, as OI and 4D-Var take one.

    `root` is in the modes of one frame or more, which are the first channels of a state. The
    `local` part belongs to the first frame, and any further channel has no error.
    """

    root: Array
    basis: Modes
    local: Local
    deviation: Array

    def _frames(self, state: Array) -> Array:
        count, fields = len(self.root) // len(self.basis.modes), len(self.deviation)
        return jnp.stack(jnp.split(state[..., : count * fields], count, -1))

    def _state(self, coordinates: Array, local: Array, like: Array) -> Array:
        frames = self.basis.field(coordinates.reshape(-1, len(self.basis.modes))).at[0].add(local)
        state = jnp.concatenate(list(self.deviation * frames), -1)
        return jnp.zeros_like(like).at[..., : state.shape[-1]].set(state)

    def apply(self, x: Array) -> Array:
        """B applied to a state."""
        frames = self.deviation * self._frames(x)
        coordinates = dot(self.root, dot(self.basis.pair(frames).ravel(), self.root))
        return self._state(coordinates, self.local(frames[0]), x)

    def colour(self, white: Array) -> Array:
        """B^½ applied to white noise of a state's shape."""
        frames, scale = self._frames(jnp.asarray(white)), jnp.sqrt(self.basis.weights)
        inside = self.basis.pair(scale * frames)
        outside = frames[0] - scale * self.basis.field(inside[0])
        return self._state(dot(self.root, inside.ravel()), self.local.colour(outside), white)

    def scaled(self, factor: float | Array) -> FieldCovariance:
        """`factor` times B."""
        local = replace(self.local, root=self.local.root * jnp.sqrt(factor))
        return replace(self, root=self.root * jnp.sqrt(factor), local=local)
