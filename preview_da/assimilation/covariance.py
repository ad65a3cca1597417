"""Error covariances that are the same everywhere: one matrix over the fields for each mode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.spectra import from_modes, mix, to_modes


class Covariance(NamedTuple):
    """B, through its Hermitian square root `root[field, field, *half plane]`."""

    root: Array

    def colour(self, white: Array) -> Array:
        """B^½ applied to `white[*grid, field]`."""
        return from_modes(mix(self.root, to_modes(white)), white.shape[:-1])

    def apply(self, x: Array) -> Array:
        return from_modes(mix(self.root, mix(self.root, to_modes(x))), x.shape[:-1])

    def scaled(self, factor: float | Array) -> "Covariance":
        return Covariance(self.root * jnp.sqrt(factor))


class Climate(NamedTuple):
    """Each field's mean and deviation over the attractor, and the covariance of the states."""

    centre: Array
    deviation: Array
    covariance: Covariance


def estimate(errors: Array | np.ndarray) -> Covariance:
    """The second moment of `errors[sample, *grid, field]`, averaged over all shifts of the grid."""
    modes = np.asarray(jax.vmap(to_modes)(jnp.asarray(errors)), "complex128")
    cells = np.prod(errors.shape[1:-1])
    power = np.einsum("si...,sj...->...ij", modes, modes.conj()) * cells / len(modes)
    values, vectors = np.linalg.eigh(power)
    root = np.einsum("...ik,...k,...jk->ij...", vectors, values.clip(0) ** 0.5, vectors.conj())
    return Covariance(jnp.asarray(root))
