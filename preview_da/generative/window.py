"""A diffusion model of a few consecutive frames: the prior of SDA and Joint AR."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from preview_da.basis import Basis
from preview_da.networks.unet import UNet
from preview_da.settings.training import WindowDesign
from preview_da.systems.base import System


class WindowPrior(NamedTuple):
    """`predict_v(z[frames, *grid, field], θ)` as in `ddim`, for states (x − centre) / scale."""

    predict_v: Callable[[Array, Array], Array]
    frames: int
    centre: Array | float = 0.0
    scale: Array | float = 1.0


@flax.struct.dataclass
class WindowModel:
    """A pytree whose leaves are the weights. `power` is the variance of each mode of `basis`.

    The UNet corrects the exact denoiser of a Gaussian field with that power, which spares it from
    learning to separate white noise from a steep spectrum.
    """

    params: Any
    centre: Array
    scale: Array
    power: Array
    system: System = flax.struct.field(pytree_node=False)
    design: WindowDesign = flax.struct.field(pytree_node=False)
    basis: Basis = flax.struct.field(pytree_node=False)

    @property
    def network(self) -> UNet:
        """Its UNet, without weights."""
        design, domain = self.design, self.system.domain
        outputs = design.frames * len(domain.fields)
        return UNet(outputs, design.widths, domain.periodic, design.blocks)

    def gaussian(self, z: Array, theta: Array) -> tuple[Array, Array]:
        """The Gaussian field's v, and the network's input, with frames stacked as channels."""
        mu, sigma = jnp.cos(theta), jnp.sin(theta)
        modes = self.basis.modes(jnp.concatenate(list(z), -1))
        power = jnp.concatenate([self.power] * len(z))
        variance = mu**2 * power + sigma**2
        v = self.basis.field(modes * (mu * sigma * (1 - power) / variance))
        estimate = mu * jnp.concatenate(list(z), -1) - sigma * v
        whitened = self.basis.field(modes * jax.lax.rsqrt(variance))
        return v, jnp.concatenate([estimate, whitened, self.system.static_channels], -1)

    def prior(self) -> WindowPrior:
        """The distribution of windows that it has learned."""

        def predict_v(z: Array, theta: Array) -> Array:
            v, inputs = self.gaussian(z, theta)
            scalars = jnp.stack([theta, jnp.sqrt(theta)])
            v += jnp.asarray(self.network.apply(self.params, inputs, scalars))
            return jnp.stack(jnp.split(v, len(z), -1))

        return WindowPrior(predict_v, self.design.frames, self.centre, self.scale)


def init_window_model(
    key: Array, system: System, design: WindowDesign, sample: Array, basis: Basis | None = None
) -> WindowModel:
    """An untrained model with the statistics of the states `sample[n, *grid, field]`."""
    axes = tuple(range(sample.ndim - 1))
    centre, scale = sample.mean(axes), sample.std(axes)
    basis = basis or system.domain.basis
    power = basis.power((sample - centre) / scale) + 1e-6
    model = WindowModel(None, centre, scale, power, system, design, basis)
    _, inputs = model.gaussian(jnp.zeros((design.frames, *sample.shape[1:])), jnp.ones(()))
    return replace(model, params=model.network.init(key, inputs, jnp.zeros(2)))
