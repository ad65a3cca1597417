"""A state from one set of observations, with no history: by PnP-DM, or by DPS."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Assimilator, Info
from preview_da.assimilation.pnp_dm import Annealing, Likelihood, pnp_dm
from preview_da.generative.backbone import ONE_FRAME, Coding
from preview_da.generative.guidance import Guidance, guided_sample
from preview_da.generative.prior import Prior
from preview_da.observations.streams import Observations
from preview_da.parallel import branch
from preview_da.transitions import Transition

Posterior = Callable[[Array, Observations], Array]
"""`(key, arrival) -> state`"""


def observed(prior: Prior, arrival: Observations, linear: bool = True) -> Likelihood:
    """Exact values get an error of ρ/20, which keeps the likelihood step well conditioned."""

    def residual(state: Array, rho: Array) -> Array:
        floor = (rho / 20 + 1e-4) * jnp.min(jnp.asarray(prior.scale))
        return jnp.sqrt(arrival.precision(floor)) * arrival.innovation(state)

    return Likelihood(residual) if linear else Likelihood(residual, 4, 0.5)


def split_gibbs(prior: Prior, annealing: Annealing, linear: bool = True) -> Posterior:
    """One PnP-DM chain for an arrival."""
    return lambda key, arrival: pnp_dm(key, prior, observed(prior, arrival, linear), annealing).x


def dps(prior: Prior, guidance: Guidance) -> Posterior:
    """Diffusion posterior sampling (Chung et al. 2023), with the guidance that SDA uses."""

    def predict_v(z: Array, theta: Array) -> Array:
        epsilon, x = prior.estimates(prior.basis.modes(z), jnp.sin(theta), jnp.cos(theta))
        return prior.basis.field(jnp.cos(theta) * epsilon - jnp.sin(theta) * x)

    def sample(key: Array, arrival: Observations) -> Array:
        def misfit(x: Array, variance: Array) -> Array:
            weights = arrival.precision(jnp.sqrt(variance) * jnp.mean(jnp.asarray(prior.scale)))
            return jnp.sum(weights * arrival.innovation(prior.centre + prior.scale * x) ** 2) / 2

        shape = (*prior.basis.shape, len(prior.power))
        return prior.centre + prior.scale * guided_sample(key, predict_v, misfit, shape, guidance)

    return sample


def snapshots(
    posterior: Posterior, transition: Transition, coding: Coding = ONE_FRAME
) -> Assimilator:
    """Each arrival's frame is drawn from that arrival alone, and the others are forecasts."""

    def step(key: Array, x: Array, window: Observations) -> tuple[Array, Info]:
        x = branch(
            window.arrived[0],
            lambda: coding.extend(x, posterior(key, window[0])),
            lambda: transition(key, x),
        )
        return x, Info(x, {})

    return Assimilator(lambda key, x0: x0, step)
