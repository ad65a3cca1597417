"""Score-based data assimilation (Rozet and Louppe 2023): all frames sampled at once."""

import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.base import Info
from preview_da.generative.guidance import Guidance, guided_sample
from preview_da.generative.window import WindowPrior
from preview_da.observations.streams import Observations
from preview_da.parallel import batched


def misfit(prior: WindowPrior, states: Array, observations: Observations, variance: Array) -> Array:
    """½Σ (y − H(x))² / (σ_y² + variance), with `states` and `variance` in the prior's units."""
    innovations = observations.innovations(prior.centre + prior.scale * states)
    floor = jnp.sqrt(variance) * jnp.mean(jnp.asarray(prior.scale))
    return jnp.sum(observations.precision(floor) * innovations**2) / 2


def sda(
    key: Array, prior: WindowPrior, guidance: Guidance, x0: Array, observations: Observations
) -> Info:
    """A frame's denoiser is the window centred on it, or the end window where there is none."""
    frames, half = observations.frames, prior.frames // 2
    observations = observations.padded(max(prior.frames - 1 - frames, 0))
    starts = jnp.arange(observations.frames + 2 - prior.frames)

    def predict_v(z: Array, theta: Array) -> Array:
        windows = z[starts[:, None] + jnp.arange(prior.frames)]
        v = batched(lambda window: prior.predict_v(window, theta), windows)
        return jnp.concatenate([v[0, :half], v[:, half], v[-1, half + 1 :]])

    def cost(z: Array, variance: Array) -> Array:
        known = jnp.sum((z[0] - (x0 - prior.centre) / prior.scale) ** 2) / (2 * variance)
        return known + misfit(prior, z[1:], observations, variance)

    z = guided_sample(key, predict_v, cost, (observations.frames + 1, *x0.shape), guidance, power=2)
    return Info(prior.centre + prior.scale * z[1 : frames + 1], {})
