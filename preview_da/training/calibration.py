"""Restoring the fine-scale variance that a small network's flow loses.

A learned velocity conserves each mode's variance on the data, but not on its own, less structured
states. What it loses is a smooth function of the wavenumber, and barely depends on the step count.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.flow import Flow
from preview_da.generative.interpolants import ode
from preview_da.generative.noise import noise_power, stiffness
from preview_da.generative.sampler import draw
from preview_da.generative.schedules import induced_grid, min_lipschitz
from preview_da.parallel import Repeated

VALUES, STEPS = 2**21, 5  # Drawn for each noise, and the RK4 steps of each draw.
SMOOTHING = 0.3  # The deviation, in log k, of the window over which ratios are pooled.


def spectral_gains(flow: Flow) -> dict[str, Array]:
    """For each noise, the factor for each mode of a draw that gives it the data's spectrum."""

    def excess(key: Array, flow: Flow, noise: Array) -> Array:
        prior = flow.prior()
        grid = induced_grid(min_lipschitz(stiffness(prior, noise)), STEPS)
        return jnp.abs(prior.modes(draw(key, ode(prior, noise, grid), None)[0])) ** 2 / prior.power

    domain, program, gains = flow.system.domain, Repeated(excess), {}
    count = int(np.clip(VALUES // np.prod(domain.state_shape), 16, 20_000))
    shells = np.rint(domain.basis.wavenumbers).astype(int)
    logs = np.log(np.arange(shells.max() + 1) + 0.5)
    window = np.exp(-(((logs[:, None] - logs) / SMOOTHING) ** 2) / 2)
    for kind in flow.design.noises.split(","):
        key = jax.random.fold_in(jax.random.key(0), 2**31)
        ratios = program(key, count, flow, noise_power(flow.prior(), kind))[0].mean(0)
        sums = np.stack([np.bincount(shells.ravel(), ratio.ravel()) for ratio in ratios])
        pooled = sums @ window / (np.bincount(shells.ravel()) @ window)
        gains[kind] = jnp.asarray(pooled[:, shells].clip(0.25, 4) ** -0.5, jnp.float32)
    return gains
