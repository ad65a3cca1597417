"""The mean forecast: a first guess, which a UNet corrects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.generative.backbone import Scales, describe
from preview_da.networks.spectral import QuadraticDynamics
from preview_da.networks.unet import UNet
from preview_da.settings.training import Architecture
from preview_da.systems.base import System
from preview_da.transitions import block_mean, block_repeat

Step = Callable[[Array], Array]


@dataclass(frozen=True)
class MeanModel:
    """Its first guess is the current state. The other cores replace that."""

    params: dict[str, Any]
    scales: Scales
    system: System
    architecture: Architecture
    forecasts: ClassVar[bool] = True

    @property
    def corrector(self) -> UNet:
        """The network that corrects the first guess."""
        domain, design = self.system.domain, self.architecture
        return UNet(len(domain.fields), design.widths, domain.periodic, design.blocks)

    def init(self, key_corrector: Array, key_core: Array) -> dict[str, Any]:
        """Untrained weights."""
        x = jnp.zeros(self.system.domain.state_shape)
        return {"mean": self.corrector.init(key_corrector, self._inputs(x, x))}

    def known(self, x: Array) -> Array:
        """What a forecast may use of the state `x`."""
        x, factor = self.system.masked(x, self.scales.centre), self.architecture.coarsen
        return x if factor == 1 else block_repeat(block_mean(x, factor), factor)

    def first_guess(self) -> Step:
        """The core's forecast."""
        return self.known

    def _inputs(self, x: Array, guess: Array) -> Array:
        channels = [describe(self.system, self.scales, each) for each in (x, guess)]
        return jnp.concatenate([*channels, self.system.static_channels], -1)

    def _conserved(self, x: Array) -> Array:
        """Data in which a field's mean never moves cannot teach a model to damp it."""
        fixed = self.params.get("fixed_mean", 0) + self.system.fixed_mean > 0
        return x + fixed * (self.scales.centre - x.mean(tuple(range(x.ndim - 1))))

    def forecast(self) -> Step:
        """`x -> x_next`"""
        first_guess = self.first_guess()

        def step(x: Array) -> Array:
            self.system.domain.check(x)
            x = self.known(x)
            guess = first_guess(x)
            change = jnp.asarray(self.corrector.apply(self.params["mean"], self._inputs(x, guess)))
            x = self._conserved(guess + self.scales.guess * change)
            return self.system.masked(x, self.scales.centre)

        return step


class Spectral(MeanModel):
    """Its first guess comes from learned quadratic dynamics."""

    @property
    def _dynamics(self) -> QuadraticDynamics:
        domain, design = self.system.domain, self.architecture
        latent = tuple(round(size * design.refinement) for size in domain.shape)
        return QuadraticDynamics(len(domain.fields), domain.shape, latent)

    def init(self, key_corrector: Array, key_core: Array) -> dict[str, Any]:
        if not all(self.system.domain.periodic):
            raise InputError("the core 'spectral' needs a periodic grid: use 'persistence'")
        core = self._dynamics.init(key_core, self.system.static_channels)
        return super().init(key_corrector, key_core) | {"core": core}

    def first_guess(self) -> Step:
        step = spectral_step(self._dynamics, self.params["core"], self.system, self.scales)
        return lambda x: step(x, self.architecture.substeps)


def spectral_step(
    dynamics: QuadraticDynamics, core: Any, system: System, scales: Scales
) -> Callable[[Array, int | Array], Array]:
    """`(x, steps) -> x_next` with the weights `core`."""
    c: Any = dynamics.apply(core, system.static_channels)
    return lambda x, steps: (
        scales.centre + scales.state * dynamics.advance(c, scales.normalise(x), steps)
    )


class Solver(MeanModel):
    """Its first guess comes from the system's own solver."""

    def init(self, key_corrector: Array, key_core: Array) -> dict[str, Any]:
        if self.system.solver is None:
            raise InputError("the core 'solver' needs a system with a solver")
        return super().init(key_corrector, key_core)

    def first_guess(self) -> Step:
        assert self.system.solver is not None
        return self.system.solver

    def _conserved(self, x: Array) -> Array:
        return x


class NoMean(MeanModel):
    """Only the climate's mean, so that the sampler draws the whole state."""

    forecasts = False

    def init(self, key_corrector: Array, key_core: Array) -> dict[str, Any]:
        return {}

    def forecast(self) -> Step:
        return lambda x: jnp.broadcast_to(self.scales.centre, x.shape)


MEAN_MODELS = {"spectral": Spectral, "solver": Solver, "persistence": MeanModel, "none": NoMean}
