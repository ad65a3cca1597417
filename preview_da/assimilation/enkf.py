"""The ensemble Kalman filter with perturbed observations (Burgers et al. 1998), and its smoother.

Member j moves by the weights [(N − 1)I + YᵀR⁻¹Y]⁻¹·YᵀR⁻¹(y + εⱼ − Hxⱼ), with ε ~ N(0, R).
"""

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator
from preview_da.assimilation.ensemble import Ensemble, Local, ensemble_smoother
from preview_da.transitions import Transition


def _transform(key: Array, local: Local) -> Array:
    size = local.anomalies.shape[1]
    noise = jax.random.normal(key, local.anomalies.shape)
    # The taper divides R, so the perturbations grow with its inverse root.
    pull = local.products(noise - noise.mean(1, keepdims=True), power=0.5)
    pull += local.products(local.innovation[:, None]) + (size - 1) * jnp.eye(size)
    return jnp.linalg.solve(local.precision(), pull)


def enkf(transition: Transition, ensemble: Ensemble) -> Assimilator:
    """The localised stochastic ensemble Kalman filter, or smoother with a lag."""
    return ensemble_smoother(transition, ensemble, _transform)
