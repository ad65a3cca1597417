"""The control network, in three parts so that only the smallest runs at every substep."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from preview_da.basis import Basis
from preview_da.networks.convolution import Conv
from preview_da.networks.increment import Patterns
from preview_da.networks.precision import Dense
from preview_da.networks.unet import Embedding, UNet, film, fold, unfold
from preview_da.settings.training import Design


class Head(nn.Module):
    """u from the latent, the previous control and this frame's plan, under FiLM.

    The linear path lets u cancel or pass on an input exactly, cell by cell.
    """

    fields: int
    width: int
    periodic: tuple[bool, ...]

    @nn.compact
    def __call__(self, z: Array, plan: Array, u_prev: Array, scalars: Array) -> Array:
        embedding = Embedding()(scalars)
        x = jnp.concatenate([z, plan, u_prev], -1)
        h = nn.silu(film(Dense(self.width)(fold(x)), embedding))
        h = Conv(2 ** len(self.periodic) * self.fields, self.periodic, gain=0.0)(h)
        mixing = Dense(x.shape[-1] * self.fields, kernel_init=nn.initializers.zeros)(embedding)
        mixed = jnp.matmul(x, mixing.reshape(-1, self.fields), precision="highest")
        change = plan + unfold(h, x.shape[:-1]) + mixed
        return u_prev / jnp.sqrt(1 + jnp.mean(u_prev**2)) + change


class ControlNet(nn.Module):
    """`read` turns an arrival into a message on the grid, at the time of the arrival.

    `plan` turns the message, carried back to the present, into a correction, and `head` turns
    that into each substep's control. With `patterns`, `solve` gives the reader a first analysis.
    """

    fields: int
    basis: Basis
    design: Design

    @property
    def readings(self) -> int:
        """The channels that `read` gives."""
        return 2 * self.fields

    def setup(self) -> None:
        design, periodic = self.design, self.basis.periodic
        self.solver = Patterns(self.fields, design.patterns, self.basis)
        self.reader = UNet(
            self.readings, design.reader_widths, periodic, design.reader_blocks, gain=0.5
        )
        self.planner = UNet(self.fields, design.planner_widths, periodic)
        self.gate = nn.Sequential([Embedding(), Dense(1, kernel_init=nn.initializers.zeros)])
        self.header = Head(self.fields, design.head_width, periodic)

    def solve(self, state: Array, scalars: Array, *equations: Any) -> tuple[Array, Array]:
        """An arrival's increment under the learned covariance. See `Root.solve`."""
        return self.solver(state, scalars).solve(*equations)

    def read(self, x: Array, scalars: Array) -> Array:
        """One arrival's message."""
        return self.reader(x, scalars)

    def plan(self, x: Array, scalars: Array, increment: Array) -> Array:
        """With `patterns`, the nearest arrival's `increment` may pass straight on."""
        plan = self.planner(x, scalars)
        return plan + self.gate(scalars) * increment if self.design.patterns else plan

    def head(self, z: Array, plan: Array, u_prev: Array, scalars: Array) -> Array:
        """The control at one substep."""
        return self.header(z, plan, u_prev, scalars)
