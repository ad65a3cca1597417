"""Error covariances that are the same everywhere: one matrix over the fields for each mode."""

from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import Basis, mix

DRAWS, AT_ONCE = 512, 8


@flax.struct.dataclass
class Covariance:
    """B, through its Hermitian square root `root[field, field, *half plane]` in `basis`."""

    root: Array
    basis: Basis = flax.struct.field(pytree_node=False)

    def colour(self, white: Array | np.ndarray) -> Array:
        """B^½ applied to `white[*grid, field]`."""
        return self.basis.field(mix(self.root, self.basis.modes(white)))

    def apply(self, x: Array) -> Array:
        """B applied to `x[*grid, field]`."""
        return self.basis.field(mix(self.root, mix(self.root, self.basis.modes(x))))

    def scaled(self, factor: float | Array) -> Covariance:
        """`factor` times B."""
        return Covariance(self.root * jnp.sqrt(factor), self.basis)

    def expressed_in(self, basis: Basis) -> Covariance:
        """The covariance in `basis` that draws from this one have."""
        if basis == self.basis:
            return self
        host = Covariance(np.asarray(self.root), self.basis)  # type: ignore[arg-type]
        white = np.random.default_rng(0).normal(size=(DRAWS, *basis.shape, len(self.root)))
        return estimate(np.stack([host.colour(each) for each in white]), basis)


class Climate(NamedTuple):
    """Each field's mean and deviation over the attractor, and the covariance of the states."""

    centre: Array
    deviation: Array
    covariance: Covariance


class Covariances(NamedTuple):
    """B, of the forecast at an arrival, and Q, of one step from the truth."""

    background: Covariance
    model_error: Covariance


def estimate(errors: Iterable[Array | np.ndarray], basis: Basis) -> Covariance:
    """The second moment of `errors`, each `[*grid, field]`, taken to couple no two modes.

    They are read a few at a time.
    """
    modes, power, count = (basis.modes(np.asarray(x, "float64")) for x in errors), 0, 0
    for some in batched(modes, AT_ONCE, strict=False):
        columns = np.stack([np.moveaxis(each, 0, -1) for each in some], -1)
        power, count = power + columns @ columns.conj().swapaxes(-1, -2), count + len(some)
    values, vectors = np.linalg.eigh(np.divide(power, count))
    root = vectors * values.clip(0)[..., None, :] ** 0.5 @ vectors.conj().swapaxes(-1, -2)
    return Covariance(jnp.asarray(np.moveaxis(root, (-2, -1), (0, 1))), basis)
