"""A learned prior: a UNet adds what the data has beyond a Gaussian field of its spectrum."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.generative.prior import Prior
from preview_da.networks.unet import UNet
from preview_da.settings.training import FlowDesign
from preview_da.systems.base import System

BANDS = 3  # The network reads and writes each field in this many filtered copies.


def learned(
    network: Callable[[Array, Array], Array], system: System, power: Array, condition: Array
) -> Prior:
    """The prior whose v is `network(channels, scalars)`, which has `BANDS` outputs a field.

    It sees the Gaussian field's estimate, the whitened state, and the modes now emerging from the
    noise. The scalars are the noise levels of three ranges of scales, so that one network serves
    every noise and schedule.
    """
    basis, fields = system.domain.basis, len(power)
    ranges = np.stack([np.digitize(basis.fineness, (1 / 8, 1 / 2)) == i for i in range(3)])
    ranges = ranges.reshape(3, -1) / np.maximum(ranges.reshape(3, -1).sum(1, keepdims=True), 1)

    def velocity(w: Array, sin: Array, cos: Array) -> Array:
        emerging = 2 * sin * cos
        bands = basis.field(jnp.concatenate([cos * jnp.sqrt(power) * w, w, emerging * w]))
        levels = (ranges * (jnp.log(sin + 1e-4) - jnp.log(cos + 1e-4)).mean(0).ravel()).sum(1)
        channels = jnp.concatenate([bands, system.features(bands[..., :fields]), condition], -1)
        whole, unresolved, band = jnp.split(basis.modes(network(channels, levels / 5)), 3)
        v = jnp.sqrt(sin + 1e-8) * whole + sin * unresolved + emerging * band
        return v * jnp.tanh(
            20 * cos.max()
        )  # Pure noise tells nothing, and training never meets it.

    return Prior(velocity, basis, power)


def learned_compact(
    network: Callable[[Array, Array], Array], system: System, power: Array, empty: Array
) -> Prior:
    """As `learned`, but the network corrects the Gaussian field's estimate cell by cell.

    That a cell is `empty` is a local fact, which filters over the whole domain hide. Two of the
    three outputs are gates: one can empty a cell, and one can restore detail left as noise.
    """
    basis = system.domain.basis

    def velocity(w: Array, sin: Array, cos: Array) -> Array:
        doubt = jnp.sqrt(power) * sin
        size = jnp.sqrt(basis.dot(doubt, doubt) / np.prod(system.domain.state_shape)) + 1e-12
        bands = basis.field(jnp.concatenate([cos * jnp.sqrt(power) * w, sin * w]))
        estimate, noise = jnp.split(bands, 2, -1)
        noise = noise.clip(-4, 4)  # Bounded inputs keep a long Gibbs chain from running away.
        height = (estimate - empty) / size
        channels = [jnp.arcsinh(estimate), jnp.arcsinh(height), noise, system.features(estimate)]
        scalars = jnp.stack([jnp.log(size + 1e-4) / 3, size, jnp.sqrt(size)])
        output = network(jnp.concatenate([*channels, system.static_channels], -1), scalars)
        shift, gate, detail = jnp.split(output, 3, -1)
        change = size * (shift + gate * 3 * jnp.tanh(height / 3) + detail * noise)
        return -basis.modes(change) / (doubt + 1e-12)

    return Prior(velocity, basis, power)


def init_network(key: Array, unet: UNet, system: System, condition: Array) -> Any:
    """The weights of a `learned` prior's network."""
    x = jnp.zeros(system.domain.state_shape)
    channels = jnp.concatenate([*[x] * BANDS, system.features(x), condition], -1)
    return unet.init(key, channels, jnp.zeros(3))


def whitened_loss(
    key: Array, prior: Prior, modes: Array, noise: Array, signal: Array, cells: float = 0.0
) -> Array:
    """The drift loss in whitened modes, each weighted by how fast its angle turns.

    The share `cells` is instead the denoiser's error in the cells, which strong modes dominate.
    """
    (sin, cos, _), epsilon = prior.angles(noise, signal), prior.white(key)
    xi = modes / jnp.sqrt(prior.power)
    error = prior.velocity(cos * xi + sin * epsilon, sin, cos) - (cos * epsilon - sin * xi)
    weights = sin * cos + 1e-6, prior.power * sin**2 + 1e-12
    turning, strength = (each / jnp.sum(prior.basis.copies * each) for each in weights)
    return prior.basis.dot(((1 - cells) * turning + cells * strength) * error, error)


@flax.struct.dataclass
class Flow:
    """A pytree whose leaves are the weights: pass it to `jit` as an argument."""

    params: Any
    centre: Array
    scale: Array
    power: Array
    system: System = flax.struct.field(pytree_node=False)
    design: FlowDesign = flax.struct.field(pytree_node=False)

    @property
    def network(self) -> UNet:
        """Its UNet, without weights."""
        domain, design = self.system.domain, self.design
        return UNet(BANDS * len(domain.fields), design.widths, domain.periodic, design.blocks)

    def prior(self) -> Prior:
        """The distribution that it has learned, in the system's units."""
        network = self.network.bind(self.params)
        if self.design.compact:
            prior = learned_compact(network, self.system, self.power, -self.centre / self.scale)
        else:
            prior = learned(network, self.system, self.power, self.system.static_channels)
        return prior._replace(centre=self.centre, scale=self.scale)

    def calibrated(self, gain: Array, state: Array) -> Array:
        """A draw, with each mode multiplied by its gain from `training.calibration`."""
        prior = self.prior()
        return prior.state(gain * prior.modes(state))


def init_flow(key: Array, system: System, design: FlowDesign) -> Flow:
    """An untrained flow of unit white noise."""
    ones = jnp.ones(len(system.domain.fields))
    power = jnp.ones((len(ones), *system.domain.basis.wavenumbers.shape))
    flow = Flow(None, 0 * ones, ones, power, system, design)
    return replace(flow, params=init_network(key, flow.network, system, system.static_channels))
