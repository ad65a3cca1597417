"""Quadratic dynamics on a periodic grid, with every coefficient learned from data.

    dŵ/dt = −λ(k)·ŵ + P(k)·F[wᵢwⱼ] + G·F[static],    ŵ(0) = E(k)·x̂,    x̂_next = D(k)·ŵ(1)

F is the Fourier transform, and λ, P, E and D are one small MLP of the wavevector k. The model
assumes only that the dynamics are the same everywhere and quadratic in the fields. Its many
short steps move a feature further in a frame than a UNet of the same cost can.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import fourier, mix, resize_modes
from preview_da.integrators import rk4
from preview_da.networks.precision import Dense

BOUND = 8.0  # Standard deviations. Clipping there keeps an unstable step finite.


class Coefficients(NamedTuple):
    """λ, P, G·F[static], E and D on the half plane of wavevectors."""

    damping: Array
    products: Array
    forcing: Array
    encoder: Array
    decoder: Array


class QuadraticDynamics(nn.Module):
    """Calling it gives the coefficients, which `advance` reuses for any number of frames.

    w lives on `latent`, a grid at least as fine as `grid`.
    """

    fields: int
    grid: tuple[int, ...]
    latent: tuple[int, ...]

    @nn.compact
    def __call__(self, static: Array) -> Coefficients:
        n, pairs = self.fields, self.fields * (self.fields + 1) // 2
        k = fourier(self.latent).wavevectors
        size = np.linalg.norm(k, axis=-1)
        both = np.stack([k, -k])
        unit, quarter = both / np.maximum(size, 1)[..., None], max(self.grid) / 4
        angles = [unit[..., i] * unit[..., j] for i, j in _pairs(len(self.grid))]
        radius = np.broadcast_to(size / quarter - 1, unit.shape[:-1])
        inputs = np.concatenate([both / quarter, unit, np.stack([radius, *angles], -1) * 2], -1)

        h = nn.silu(Dense(32)(nn.silu(Dense(32)(inputs))))
        head = Dense(n * (1 + pairs + 2 * n), kernel_init=nn.initializers.zeros, name="head")
        plus, minus = jnp.moveaxis(head(jnp.concatenate([h, inputs], -1)), -1, 1)
        g = (plus + minus + 1j * (plus - minus)) / 10  # g(−k) = conj g(k): fields stay real.
        damping, products, maps = jnp.split(g, [n, n + n * pairs])

        maps = maps.reshape(2, n, n, *size.shape) + np.eye(n).reshape(n, n, *(1,) * size.ndim)
        weights = self.param("forcing", nn.initializers.zeros, (static.shape[-1] * n,))
        forcing = jnp.matmul(static, weights.reshape(-1, n), precision="highest") * 0.4
        resolved = (np.linalg.norm(k / np.array(self.latent), axis=-1) < 0.5) * size
        return Coefficients(
            damping=nn.softplus(20 * damping.real - 3 + (size / quarter) ** 2),
            products=products.reshape(n, pairs, *size.shape) * resolved,
            forcing=resize_modes(fourier(self.grid).modes(forcing), self.grid, self.latent),
            encoder=resize_modes(maps[0], self.latent, self.grid),
            decoder=resize_modes(maps[1], self.latent, self.grid),
        )

    @nn.nowrap
    def advance(self, c: Coefficients, x: Array, steps: int | Array) -> Array:
        """One frame of a normalised state `x[*grid, field]`, in so many `steps`."""
        axes, basis = tuple(range(1, x.ndim)), fourier(self.grid)

        def tendency(modes: Array) -> Array:
            w = jnp.fft.irfftn(modes, self.latent, axes, norm="forward").clip(-BOUND, BOUND)
            products = jnp.stack([w[i] * w[j] for i, j in _pairs(self.fields)])
            return mix(c.products, jnp.fft.rfftn(products, None, axes, "forward")) + c.forcing

        modes = resize_modes(mix(c.encoder, basis.modes(x)), self.grid, self.latent)
        modes = rk4(tendency, modes, 1.0, steps, -c.damping)
        return basis.field(mix(c.decoder, resize_modes(modes, self.latent, self.grid)))


def _pairs(n: int) -> list[tuple[int, ...]]:
    return list(combinations_with_replacement(range(n), 2))
