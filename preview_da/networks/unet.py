"""A gated UNet on `x[*grid, channel]`, for any number of dimensions and any grid size."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from preview_da.networks.convolution import Conv
from preview_da.networks.precision import Dense, MixedDense


def fold(x: Array) -> Array:
    """Moves each 2×…×2 block of cells into the channels. An odd axis gains a cell of zeros."""
    ndim = x.ndim - 1
    x = jnp.pad(x, [(0, size % 2) for size in x.shape[:-1]] + [(0, 0)])
    halves = [size // 2 for size in x.shape[:-1]]
    x = x.reshape(*(n for half in halves for n in (half, 2)), -1)
    return x.transpose(*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2), -1).reshape(*halves, -1)


def unfold(x: Array, grid: tuple[int, ...]) -> Array:
    """Undoes `fold` for an input on `grid`."""
    *halves, _ = x.shape
    ndim = len(halves)
    x = x.reshape(*halves, *(2,) * ndim, -1)
    x = x.transpose(*(i for axis in range(ndim) for i in (axis, ndim + axis)), -1)
    return x.reshape(*(2 * half for half in halves), -1)[tuple(slice(size) for size in grid)]


class Embedding(nn.Module):
    """An MLP from scalars of order one to the vector that FiLM reads."""

    @nn.compact
    def __call__(self, scalars: Array) -> Array:
        waves = [wave(k * scalars) for wave in (jnp.sin, jnp.cos) for k in (2, 6)]
        return nn.silu(Dense(32)(nn.silu(Dense(32)(jnp.concatenate([scalars, *waves])))))


def film(x: Array, embedding: Array | None) -> Array:
    """x·(1 + γ) + β with γ and β read off the embedding. Call it inside a compact module."""
    if embedding is None:
        return x
    dense = Dense(2 * x.shape[-1], kernel_init=nn.initializers.zeros)
    gamma, beta = jnp.split(dense(embedding), 2)
    return x * (1 + gamma) + beta


class Block(nn.Module):
    """x + W(a·silu(b)), where a and b are convolutions of the modulated x.

    The input is softly normalised: unbounded products blow up in long rollouts.
    """

    periodic: tuple[bool, ...]

    @nn.compact
    def __call__(self, x: Array, embedding: Array | None) -> Array:
        width = x.shape[-1]
        h = film(x / jnp.sqrt(1 + jnp.mean(x * x, -1, keepdims=True)), embedding)
        a, b = jnp.split(Conv(2 * width, self.periodic, gain=1.5, mixed=True)(h), 2, -1)
        return x + MixedDense(width)(a * nn.silu(b))


class UNet(nn.Module):
    """Level `i` has `widths[i]` channels on a grid 2^(i+1) times coarser than the input's.

    Each level has `blocks` blocks on the way down and as many on the way up. `gain` scales the
    initial output, and `scalars` modulate every block.
    """

    outputs: int
    widths: tuple[int, ...]
    periodic: tuple[bool, ...]
    blocks: int = 1
    gain: float = 0.0

    @nn.compact
    def __call__(self, x: Array, scalars: Array | None = None) -> Array:
        embedding = None if scalars is None else Embedding()(scalars)
        cells = 2 ** len(self.periodic)

        def blocks(h: Array) -> Array:
            for _ in range(self.blocks):
                h = Block(self.periodic)(h, embedding)
            return h

        levels = [x]
        for width in self.widths:
            levels.append(blocks(Dense(width)(fold(levels[-1]))))
        h = levels.pop()
        for skip in levels[:0:-1]:
            h = blocks(skip + unfold(Dense(cells * skip.shape[-1])(h), skip.shape[:-1]))
        h = Conv(cells * self.outputs, self.periodic, self.gain)(film(h, embedding))
        return unfold(h, x.shape[:-1])
