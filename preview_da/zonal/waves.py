"""Statistics that are the same at every longitude, so that zonal wavenumbers m are independent:

    x = Σₘ harmonicsₘ(longitude) ⊗ patternsₘ(latitude, field)·cₘ,     cₘ ← Aₘ·cₘ + noise

Pooled like that, a short record settles thousands of modes, and none is stored as a whole field.
"""

from collections.abc import Callable, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.empirical.modes import MODES_AT_ONCE, Local, dot

Blocks = Sequence[Any]
"""A block-diagonal matrix, with one block for each wavenumber."""


def _split(blocks: Blocks, x: Array) -> list[Array]:
    return jnp.split(x, np.cumsum([len(block) for block in blocks])[:-1])


def times(blocks: Blocks, matrix: Array) -> Array:
    """`blocks` times `matrix[rank, column]`."""
    return jnp.concatenate(list(map(dot, blocks, _split(blocks, matrix), strict=True)))


@flax.struct.dataclass
class Waves:
    """A basis of `harmonics[m, 2, longitude]` and, for each m, `patterns[k, 2, latitude, field]`.

    It is orthonormal under `weights[latitude]`. `axis` is the grid's axis of longitude.
    """

    harmonics: Array
    patterns: Blocks
    weights: Array
    axis: int = flax.struct.field(pytree_node=False)

    @property
    def rank(self) -> int:
        """The number of modes."""
        return sum(map(len, self.patterns))

    def field(self, coordinates: Array | np.ndarray) -> Array:
        """Of `coordinates[row, rank]`."""
        pairs = zip(_split(self.patterns, jnp.transpose(coordinates)), self.patterns, strict=True)
        with jax.default_matmul_precision("highest"):
            parts = jnp.stack([jnp.tensordot(c, patterns, (0, 0)) for c, patterns in pairs])
            fields = jnp.einsum("mrayf,max->rxyf", parts, self.harmonics)
        return jnp.moveaxis(fields, 1, 1 + self.axis)

    def coordinates(self, x: Array | np.ndarray) -> Array:
        """Of the nearest fields to `x[row, *grid, field]` that it spans."""
        x = jnp.moveaxis(x, 1 + self.axis, 1) * self.weights[:, None]
        with jax.default_matmul_precision("highest"):
            parts = jnp.einsum("rxyf,max->mrayf", x, self.harmonics)
            pairs = zip(parts, self.patterns, strict=True)
            return jnp.concatenate([jnp.einsum("rayf,kayf->rk", *pair) for pair in pairs], 1)

    def as_seen(self, h: Callable[[Array], Array], factors: list[Array] | None) -> Array:
        """As `Modes.as_seen`. With `factors`, it needs no whole fields."""
        if factors is None:
            units, fields = jnp.eye(self.rank)[:, None], self.field
            return jax.lax.map(lambda c: h(fields(c)[0]), units, batch_size=MODES_AT_ONCE).T
        with jax.default_matmul_precision("highest"):
            along = jnp.einsum("sx,max->msa", factors[self.axis], self.harmonics)
            across = factors[1 - self.axis][:, :, None] * factors[2][:, None]
            columns = [
                jnp.sum(jnp.einsum("syf,kayf->ska", across, patterns) * wave[:, None], -1)
                for wave, patterns in zip(along, self.patterns, strict=True)
            ]
        return jnp.concatenate(columns, 1)


@flax.struct.dataclass
class Zonal:
    """Dynamics in the `basis`, and the `local` remainder.

    `propagator` is A. `climate` and `noise` are roots of the covariances of c and of its noise.
    """

    basis: Waves
    propagator: Blocks
    climate: Blocks
    noise: Blocks
    local: Local
