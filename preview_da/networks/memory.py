"""The networks of the controller that remembers."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from preview_da.memory.nodes import Nodes
from preview_da.networks.increment import Patterns, conjugate_gradients
from preview_da.networks.precision import Dense
from preview_da.networks.unet import Embedding, UNet, film
from preview_da.settings.training import Design

ITERATIONS = 5
GAIN_WIDTH = 16
LOG_GAIN = 3.0  # The most by which a network changes a size.
LENGTH = 0.8  # Of the amplitudes' Gaussian correlation before training, in half-widths.
FIRST_LOG_SHARE = -1.0  # Of the patterns, which are only noise before training.
CANDIDATES = 4  # Corrections that the planner weighs.


def bounded(log_gain: Array) -> Array:
    """exp(`log_gain`), within exp(±`LOG_GAIN`)."""
    return jnp.exp(LOG_GAIN * jnp.tanh(log_gain / LOG_GAIN))


class Solution(NamedTuple):
    """The `increment`, the part of it that is `carried` modes, and their `weights[node, mode]`.

    `amplitudes[*grid, pattern]` are those of the rest.
    """

    increment: Array
    carried: Array
    weights: Array
    amplitudes: Array


class Hybrid(nn.Module):
    """The increment under B = LLᵀ, with L·v = g(x)·Σₖ Uₖ·aₖ + h(x)·σ·patterns.

    U are the carried modes, whose amplitudes aₖ vary slowly in space, which localises them. The
    learned patterns stand in for the errors that so few modes miss.
    """

    fields: int
    patterns: int
    nodes: Nodes

    def _correlation_root(self, embedding: Array) -> Array:
        """Of the amplitudes at the nodes, as `[node, node]`."""
        stretch = Dense(1, kernel_init=nn.initializers.zeros)(embedding)
        length = LENGTH * self.nodes.half_width * jnp.exp(jnp.tanh(stretch))
        root = jnp.exp(-((self.nodes.distances / length) ** 2))
        return root / jnp.linalg.norm(root, axis=1, keepdims=True)

    @nn.compact
    def __call__(
        self,
        state: Array,
        traits: Array,
        scalars: Array,
        modes: Array,
        size: Array,
        pull: Array,
        normal: Callable[[Array], Array],
    ) -> Solution:
        """`pull` is HᵀR⁻¹d and `normal` HᵀR⁻¹H. `size` is σ."""
        embedding = Embedding()(scalars)
        hidden = nn.silu(film(Dense(GAIN_WIDTH)(traits), embedding))
        logs = film(Dense(2, kernel_init=nn.initializers.zeros)(hidden), embedding)
        g, h = jnp.split(bounded(logs + jnp.array([0, FIRST_LOG_SHARE])), 2, -1)
        root, h = self._correlation_root(embedding), h * size
        learned = Patterns(self.fields, self.patterns, self.nodes.geometry.basis)(state, scalars)

        def carried(v: Array) -> Array:
            return g * self.nodes.weighted(modes, root @ v)

        transposed = jax.linear_transpose(carried, jnp.zeros((len(root), len(modes)), pull.dtype))

        def spread(v: tuple[Array, Array]) -> Array:
            return carried(v[0]) + h * learned.spread(v[1])

        def gather(x: Array) -> tuple[Array, Array]:
            return transposed(x)[0], learned.gather(h * x)

        v = conjugate_gradients(lambda v: gather(normal(spread(v))), gather(pull), ITERATIONS)
        part = carried(v[0])
        increment = part + h * learned.spread(v[1])
        return Solution(increment, part, root @ v[0], h * learned.amplitudes(v[1]))


class MemoryNet(nn.Module):
    """`solver` and `reader` analyse an arrival, and `planner` the present frame."""

    fields: int
    nodes: Nodes
    design: Design

    def setup(self) -> None:
        design, fields, periodic = self.design, self.fields, self.nodes.geometry.periodic
        outputs = 2 * (fields + design.latent)
        self.solver = Hybrid(fields, design.patterns, self.nodes)
        self.reader = UNet(outputs, design.reader_widths, periodic, design.reader_blocks, gain=0.1)
        self.planner = UNet(2 * fields + CANDIDATES, design.planner_widths, periodic)
        self.drift = self.param("drift", nn.initializers.constant(0.5), ())
