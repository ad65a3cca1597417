"""The noise from which a flow starts, as a variance for each mode.

A flow is well posed only if its noise is at least as rough as its data. Each kind here has at least
the data's variance in every mode, at any resolution.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.errors import InputError
from preview_da.generative.prior import Prior

NOISES = ("white", "spectrum", "rough")


def noise_power(prior: Prior, kind: str) -> Array:
    """`white` has the largest mode's variance, `spectrum` each one's, `rough` |k|² times that."""
    if kind not in NOISES:
        raise InputError(f"unknown noise {kind!r}: choose from {', '.join(NOISES)}")
    if kind == "white":
        return jnp.full_like(prior.power, prior.power.max())
    return prior.power * np.maximum(prior.basis.wavenumbers, 1) ** (2 * (kind == "rough"))


def stiffness(prior: Prior, noise: Array) -> Array:
    """M: the largest ratio of the noise's variance to the data's.

    It leaves out the mean, which may never vary, and the corners of the plane of wavevectors.
    """
    counted = (prior.basis.wavenumbers > 0) & (prior.basis.fineness <= 1)
    return jnp.max(noise / prior.power, where=counted, initial=1.0)
