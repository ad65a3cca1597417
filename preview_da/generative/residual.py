"""Samplers of what the mean forecast misses: DDIM, or a Föllmer process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.generative import ddim, follmer
from preview_da.generative.backbone import Context, Scales
from preview_da.generative.flow import BANDS, init_network, learned, whitened_loss
from preview_da.generative.prior import Prior
from preview_da.generative.sampler import Level, Sampler
from preview_da.networks.unet import UNet
from preview_da.settings.training import Architecture, Sampling
from preview_da.systems.base import System

CALIBRATED_STEPS = (1, 2, 3, 5, 10, 30)  # The step counts along the last axis of `Scales.spread`.


@dataclass(frozen=True)
class Residual:
    """What the processes share.

    One that `sees_state` is conditioned on the current state as well as on the mean forecast. One
    that `loses_spread` in few steps is scaled back by `Scales.spread`.
    """

    params: dict[str, Any]
    scales: Scales
    system: System
    architecture: Architecture
    sees_state: ClassVar[bool] = False
    loses_spread: ClassVar[bool] = False

    def _denoiser(self, bands: int = 1) -> UNet:
        domain, design = self.system.domain, self.architecture
        outputs = bands * len(domain.fields)
        return UNet(outputs, design.denoiser_widths, domain.periodic, design.denoiser_blocks)

    def _flat_spectrum(self) -> dict[str, Array]:
        domain = self.system.domain
        return {"power": jnp.ones((len(domain.fields), *domain.basis.wavenumbers.shape))}


class Ddim(Residual):
    """DDIM from white noise."""

    loses_spread = True

    def init(self, key: Array, context: Context) -> dict[str, Any]:
        """Untrained weights."""
        inputs = jnp.concatenate([context.mean, context.condition], -1)
        return {"denoiser": self._denoiser().init(key, inputs, jnp.zeros(1))}

    def _coloured(self, z: Array, exponent: float = 0.5) -> Array:
        """The residual that the latent stands for. The exponent −½ undoes it."""
        return z

    def _predict_v(self, z: Array, theta: Array, context: Context) -> Array:
        inputs = jnp.concatenate([z, context.condition], -1)
        return jnp.asarray(self._denoiser().apply(self.params["denoiser"], inputs, theta[None]))

    def loss(self, key: Array, residual: Array, context: Context) -> Array:
        """Of the denoiser, for a `residual` in units of its deviation."""
        predict = partial(self._predict_v, context=context)
        return ddim.v_loss(key, predict, self._coloured(residual, -0.5))

    def sampler(self, prepare: Callable[[Array], Context], sampling: Sampling) -> Sampler:
        """Draws the next state around the mean of `prepare(x)`."""
        eta, spread = sampling.eta, self.scales.spread
        gains = (1 - eta) * spread[0] + eta * spread[1]
        scale = self.scales.residual * jnp.interp(
            sampling.steps, jnp.array(CALIBRATED_STEPS), gains
        )

        def step(key: Array, z: Array, level: Level, context: Context) -> tuple[Array, None]:
            return ddim.update(key, z, self._predict_v(z, level.start, context), level, eta), None

        return Sampler(
            prepare=prepare,
            init=lambda key, context: jax.random.normal(key, context.mean.shape),
            levels=ddim.levels(sampling.steps, sampling.stiffness),
            step=step,
            finish=lambda z, context: context.mean + self.system.masked(scale * self._coloured(z)),
        )


class SpectrumDdim(Ddim):
    """DDIM from noise that has the residual's spectrum."""

    def init(self, key: Array, context: Context) -> dict[str, Any]:
        return super().init(key, context) | self._flat_spectrum()

    def _coloured(self, z: Array, exponent: float = 0.5) -> Array:
        basis = self.system.domain.basis
        return basis.field(basis.modes(z) * self.params["power"] ** exponent)


class Follmer(Residual):
    """The SDE of `generative.follmer`."""

    sees_state = True

    def init(self, key: Array, context: Context) -> dict[str, Any]:
        """Untrained weights."""
        denoiser = init_network(key, self._denoiser(BANDS), self.system, context.condition)
        return {"denoiser": denoiser} | self._flat_spectrum()

    def prior(self, context: Context) -> Prior:
        """The distribution of the next state."""
        network = self._denoiser(BANDS).bind(self.params["denoiser"])
        prior = learned(network, self.system, self.params["power"], context.condition)
        return prior._replace(centre=context.mean, scale=self.system.masked(self.scales.residual))

    def loss(self, key: Array, residual: Array, context: Context) -> Array:
        """Of the denoiser, for a `residual` in units of its deviation."""
        (key_time, key), prior = jax.random.split(key), self.prior(context)
        theta = follmer.Interpolant().angle(jax.random.uniform(key_time))
        modes = prior.basis.modes(residual)
        return whitened_loss(key, prior, modes, jnp.sin(theta), jnp.cos(theta).clip(0))

    def sampler(self, prepare: Callable[[Array], Context], sampling: Sampling) -> Sampler:
        """Draws the next state around the mean of `prepare(x)`."""
        interpolant = follmer.Interpolant()
        g = interpolant.diffusion(sampling.diffusion)
        return follmer.exponential(prepare, self.prior, interpolant, g, sampling.steps)


RESIDUALS: dict[str, type[Ddim | Follmer]] = {
    "ddim": Ddim,
    "spectrum_ddim": SpectrumDdim,
    "follmer": Follmer,
}
