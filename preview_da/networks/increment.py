"""A learned, flow-dependent error covariance B = LLᵀ, and the analysis increment under it.

    L·v = S[Σₖ Gₖ(x)·aₖ],    aₖ = smooth(vₖ)

The errors of a chaotic flow are mostly its own features, displaced. So the patterns Gₖ mix the
state with its slopes, their amplitudes aₖ vary slowly in space, and S filters by wavevector. The
increment is solved for, so no network has to learn how to weigh a set of observations.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from preview_da.basis import Basis, mix
from preview_da.geometry import Geometry
from preview_da.networks.precision import Dense
from preview_da.networks.unet import Embedding, film

SHORTEST = 6  # Cells in the shortest wave of an amplitude.
ITERATIONS = 4


def _waves(size: int, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """The long waves along an axis as `[cell, wave]`, and their frequencies in waves a cell."""
    order = np.arange(size // SHORTEST * 2 + 1)
    frequency = ((order + 1) // 2 if periodic else order / 2) / size
    phase = periodic * (order % 2) * np.pi / 2
    waves = np.cos(2 * np.pi * frequency * (np.arange(size)[:, None] + 0.5) - phase)
    return (waves / np.sqrt(np.mean(waves**2, 0))).astype("float32"), frequency


def _along_axes(matrices: Sequence[np.ndarray], v: Array) -> Array:
    """Of `v[channel, *grid]`."""
    for matrix in matrices:
        v = jnp.tensordot(v, matrix, (1, 1), precision="highest")
    return v


def _slopes(x: Array, periodic: tuple[bool, ...]) -> list[Array]:
    padded = Geometry(x.shape[:-1], periodic).pad(x, "edge")
    inner = (slice(1, -1),) * len(periodic)
    return [jnp.asarray(jnp.gradient(padded, axis=axis))[inner] for axis in range(len(periodic))]


def conjugate_gradients(product: Callable[[Any], Any], target: Any, steps: int) -> Any:
    """The pytree v with v + product(v) = target.

    The steps are fixed, so that the gradient is that of what is really computed.
    """
    b, unravel = ravel_pytree(target)

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        v, r, direction = carry
        image = direction + ravel_pytree(product(unravel(direction)))[0]
        square = jnp.sum(r * r) + 1e-9
        length = square / (jnp.sum(direction * image) + 1e-9)
        r = r - length * image
        return (v + length * direction, r, r + jnp.sum(r * r) / square * direction), None

    return unravel(jax.lax.scan(step, (jnp.zeros_like(b), b, b), length=steps)[0][0])


class Root(NamedTuple):
    """L as `spread`, its transpose `gather`, and the `amplitudes` that v stands for."""

    spread: Callable[[Array], Array]
    gather: Callable[[Array], Array]
    amplitudes: Callable[[Array], Array]

    def solve(self, pull: Array, normal: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The increment that minimises ½|v|² + ½|d − H·L·v|²_R, and its amplitudes.

        `pull` is HᵀR⁻¹d, and `normal` is HᵀR⁻¹H.
        """
        spread, gather, amplitudes = self
        v = conjugate_gradients(lambda v: gather(normal(spread(v))), gather(pull), ITERATIONS)
        return spread(v), amplitudes(v)


class Patterns(nn.Module):
    """L for a state. `scalars` set the size and the reach of each pattern."""

    fields: int
    patterns: int
    basis: Basis

    def _filter(self) -> Array:
        """S as `[field, field, *half plane]`: even in the wavevector, so that fields stay real."""
        k, n, fineness = self.basis.wavevectors, self.fields, self.basis.fineness
        unit = k / np.maximum(self.basis.wavenumbers, 0.5)[..., None]
        angles = (unit[..., None] * unit[..., None, :]).reshape(*fineness.shape, -1)
        x = jnp.concatenate([2 * angles, np.log1p(32 * fineness)[..., None] - 1.5], -1)
        x = jnp.concatenate([x, nn.silu(Dense(16)(x))], -1)
        g = jnp.moveaxis(Dense(1 + n * n, kernel_init=nn.initializers.normal(0.03))(x), -1, 0)
        matrix = g[1:].reshape(n, n, *fineness.shape) + np.eye(n).reshape(n, n, *[1] * k.shape[-1])
        return matrix * jnp.exp(g[0]) / (0.5 + 2.5 * fineness)

    def _deviations(self, frequencies: Sequence[np.ndarray], embedding: Array) -> Array:
        """Of each wave of each amplitude, which has unit variance."""
        grids = np.stack(np.meshgrid(*frequencies, indexing="ij"))
        radius = np.linalg.norm(grids[..., None], axis=0)
        stretch = Dense(self.patterns, kernel_init=nn.initializers.zeros)(embedding)
        lengths = np.geomspace(15, 40, self.patterns) * jnp.exp(2 * jnp.tanh(stretch / 2))
        deviations = 1 / (1 + (radius * lengths) ** 2)
        norms = jnp.sqrt(jnp.sum(deviations**2, tuple(range(len(frequencies)))))
        return jnp.moveaxis(deviations / norms, -1, 0)

    @nn.compact
    def __call__(self, state: Array, scalars: Array) -> Root:
        basis, embedding = self.basis, Embedding()(scalars)
        channels = jnp.concatenate([state / 4, *_slopes(state, basis.periodic)], -1)
        patterns = 0.15 * film(Dense(self.patterns * self.fields)(4 * channels), embedding)
        patterns = jnp.moveaxis(patterns, -1, 0).reshape(-1, self.fields, *basis.shape)
        axes = map(_waves, basis.shape, basis.periodic, strict=True)
        waves, frequencies = zip(*axes, strict=True)
        spectrum, deviations = self._filter(), self._deviations(frequencies, embedding)

        def spread(v: Array) -> Array:
            x = mix(patterns.swapaxes(0, 1), _along_axes(waves, deviations * v))
            return basis.field(mix(spectrum, basis.modes(jnp.moveaxis(x, 0, -1))))

        def gather(x: Array) -> Array:
            x = jnp.moveaxis(basis.field(mix(spectrum.swapaxes(0, 1), basis.modes(x))), -1, 0)
            return deviations * _along_axes([matrix.T for matrix in waves], mix(patterns, x))

        return Root(
            spread, gather, lambda v: jnp.moveaxis(_along_axes(waves, deviations * v), 0, -1)
        )
