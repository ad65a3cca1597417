"""The project's own forecaster: a mean forecast once a frame, plus a sampled residual."""

from dataclasses import replace
from functools import partial
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.generative.backbone import Backbone, Context, Scales, describe
from preview_da.generative.mean import MEAN_MODELS, MeanModel, Step
from preview_da.generative.residual import CALIBRATED_STEPS, RESIDUALS, Ddim, Follmer
from preview_da.generative.sampler import Sampler
from preview_da.settings.training import Architecture, Sampling
from preview_da.systems.base import System

MOST_SPECTRAL = 6  # Fields. That core's cost grows with their cube.


@flax.struct.dataclass
class Forecaster:
    """A pytree whose leaves are the weights: pass it to `jit` as an argument."""

    params: dict[str, Any]
    scales: Scales
    system: System = flax.struct.field(pytree_node=False)
    architecture: Architecture = flax.struct.field(pytree_node=False)

    @property
    def mean_model(self) -> MeanModel:
        """The part that makes the mean forecast."""
        part = MEAN_MODELS[self.architecture.core]
        return part(self.params, self.scales, self.system, self.architecture)

    @property
    def residual(self) -> Ddim | Follmer:
        """The part that samples what the mean forecast misses."""
        part = RESIDUALS[self.architecture.process]
        return part(self.params, self.scales, self.system, self.architecture)

    def context(self, x: Array, mean: Array) -> Context:
        """What the denoiser knows when the state `x` has the mean forecast `mean`."""
        x, has_mean = self.mean_model.known(x), self.mean_model.forecasts
        channels = [describe(self.system, self.scales, mean)] if has_mean else []
        if self.residual.sees_state or not has_mean:
            channels += [describe(self.system, self.scales, x), self.system.static_channels]
        return Context(x, mean, jnp.concatenate(channels, -1))

    def mean(self) -> Step:
        """The deterministic forecast `x -> x_next`."""
        return self.mean_model.forecast()

    def sampler(self, *sampling: Any, **named: Any) -> Sampler:
        """Draws the next state. It takes the fields of `Sampling`, of which `steps` is first."""
        return self.backbone(**Sampling(*sampling, **named).to_dict()).sampler

    def backbone(self, **sampling: Any) -> Backbone:
        """What a controller or a baseline needs of it. It takes the fields of `Sampling`."""
        mean = self.mean()

        def around(context: Context, other: Array) -> Context:
            return self.context(context.state, other)

        return Backbone(
            self.system,
            self.scales,
            self.residual.sampler(lambda x: self.context(x, mean(x)), Sampling(**sampling)),
            mean,
            partial(describe, self.system, self.scales),
            around if self.mean_model.forecasts else None,
        )


def resolved(architecture: Architecture, system: System) -> Architecture:
    """With the core that `auto` stands for on this system."""
    if architecture.core != "auto":
        return architecture
    uniform = all(system.domain.periodic) and system.valid is None
    is_spectral = uniform and len(system.domain.fields) <= MOST_SPECTRAL
    return replace(architecture, core="spectral" if is_spectral else "persistence")


def init_forecaster(key: Array, system: System, architecture: Architecture) -> Forecaster:
    """An untrained forecaster with unit scales."""
    if any(size % architecture.coarsen for size in system.domain.shape):
        raise InputError(f"the grid does not divide into blocks of {architecture.coarsen} cells")
    if architecture.core == "empirical":
        raise InputError("the core 'empirical' is for records, and `preview_da.train` fits it")
    architecture = resolved(architecture, system)
    x = jnp.zeros(system.domain.state_shape)
    ones = jnp.ones(x.shape[-1])
    scales = Scales(0 * ones, ones, ones, ones, ones, jnp.ones((2, len(CALIBRATED_STEPS))))
    model, keys = Forecaster({}, scales, system, architecture), jax.random.split(key, 3)
    params = model.residual.init(keys[0], model.context(x, x)) | model.mean_model.init(*keys[1:])
    return replace(model, params=params)
