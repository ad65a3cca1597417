"""The local ensemble transform Kalman filter (Hunt et al. 2007), and its smoother.

With P = [(N − 1)I + YᵀR⁻¹Y]⁻¹, the mean moves by the weights P·YᵀR⁻¹d, and the anomalies are
multiplied by [(N − 1)P]^½. `Ensemble(patch=None)` gives the global ETKF.
"""

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator
from preview_da.assimilation.ensemble import Ensemble, Local, ensemble_smoother
from preview_da.transitions import Transition


def _rotation(key: Array, size: int) -> Array:
    """A random orthogonal matrix that keeps the mean. It stops one member taking all the spread."""
    normal = jnp.full(size, size**-0.5).at[0].add(1)
    mirror = jnp.eye(size) - 2 * jnp.outer(normal, normal) / (normal @ normal)
    return mirror @ jnp.eye(size).at[1:, 1:].set(jax.random.orthogonal(key, size - 1)) @ mirror


def _transform(key: Array, local: Local) -> Array:
    size = local.anomalies.shape[1]
    values, vectors = jnp.linalg.eigh(local.precision(), symmetrize_input=False)
    values = jnp.maximum(values, size - 1)[:, None, :]
    shift = (vectors / values) @ (vectors.mT @ local.products(local.innovation[:, None]))
    return shift + (vectors * jnp.sqrt((size - 1) / values)) @ (vectors.mT @ _rotation(key, size))


def letkf(transition: Transition, ensemble: Ensemble) -> Assimilator:
    """The local ensemble transform Kalman filter, or smoother with a lag."""
    return ensemble_smoother(transition, ensemble, _transform)
