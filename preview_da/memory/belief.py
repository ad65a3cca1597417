"""What the controller believes of the newest frame in its preview, and what its filters share.

Errors are in deviations of the fields, and the networks see them divided by their size.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.assimilation.innovations import Innovations
from preview_da.generative.backbone import Backbone
from preview_da.networks.memory import bounded

LEAST_ERROR = 0.2  # Of a report or an estimate, relative to the forecast's error.
CHANCE = 2.5  # Standard errors by which innovations may exceed their variance unnoticed.
LARGEST = 1.5  # RMS error. Two unrelated states differ by √2.
LONGEST_WAIT = 32
LOG_GAIN, FRAME = 1 / 3, 1 / 8  # These bring the networks' scalars to order one.
MOST_MISFIT = 3.0
TINY = 1e-12


class Belief(NamedTuple):
    """The estimate `x`, `modes[mode, *grid, field]` whose squares sum to its error variance, and
    the networks' own `latent`. It is `frame` frames old, and has `waited` since its last arrival.
    """

    x: Array
    modes: Array
    latent: Array
    frame: Array
    waited: Array


class Lesson(NamedTuple):
    """What an arrival teaches of earlier frames too.

    It multiplies their modes by `mixing[node]`, and has two estimates `weights[node, mode, 2]` of
    their error in those modes. `std` is the error that the reader expects of its own frame, and
    `message[*grid, channel]` the part of the analysis that the modes do not explain.
    """

    mixing: Array
    weights: Array
    std: Array
    message: Array


class Reading(NamedTuple):
    """The reader's `correction` in sizes, its `gain` of the expected error, and the `latent`."""

    correction: Array
    gain: Array
    latent: Array


@dataclass(frozen=True)
class Filter:
    """The steps from one belief to the next, for a bound `network`."""

    network: Any
    backbone: Backbone
    training: bool

    def begin(self, x: Array, error: Array | float) -> Belief:
        """From `x`, whose RMS `error` is zero if it is known."""
        raise NotImplementedError

    def forecast(self, belief: Belief, mean: Array | None) -> Belief:
        """One frame on. `mean` is the forecaster's, if that is at hand."""
        raise NotImplementedError

    def expected(self, belief: Belief, seen: Innovations) -> Array:
        """The forecast's error variance in each report."""
        raise NotImplementedError

    def analyse(self, belief: Belief, seen: Innovations) -> tuple[Belief, Lesson]:
        """With one arrival for the belief's own frame."""
        raise NotImplementedError

    def no_lesson(self, belief: Belief) -> Lesson:
        """That of a frame without an arrival."""
        raise NotImplementedError

    def hold(self, x: Any) -> Any:
        """Cuts the gradient in training."""
        return jax.lax.stop_gradient(x) if self.training else x

    @property
    def forecast_error(self) -> Array:
        """Of each field, in one frame from the truth."""
        return self.backbone.scales.residual / self.backbone.scales.state

    def variance(self, modes: Array) -> Array:
        """Of each value."""
        return jnp.sum(modes**2, 0) + (LEAST_ERROR * self.forecast_error) ** 2

    def shifted(self, x: Array, change: Array) -> Array:
        """`x` after a `change` in deviations, which leaves land and a fixed mean alone."""
        system = self.backbone.system
        if system.fixed_mean:
            change -= change.mean(tuple(range(x.ndim - 1)))
        return x + system.masked(self.backbone.scales.state * change)

    def _first(self, x: Array, modes: Array) -> Belief:
        zero = jnp.zeros((), "int32")
        return Belief(x, modes, jnp.zeros((*x.shape[:-1], self.network.design.latent)), zero, zero)

    def _surprise(self, belief: Belief, seen: Innovations, expected: Array) -> Array:
        """The factor on the variance that explains innovations which chance cannot."""
        weights, count = seen.arrival.precision(jnp.sqrt(expected)), seen.arrival.mask.sum()
        misfit = jnp.sum(weights * seen.arrival.innovation(seen.x) ** 2)
        excess = jnp.maximum(misfit - count - CHANCE * jnp.sqrt(2 * count), 0)
        most = jnp.maximum(LARGEST**2 / self.variance(belief.modes).mean(), 1)
        return self.hold(jnp.minimum(1 + excess / (jnp.sum(weights * expected) + TINY), most))

    def _scalars(self, belief: Belief, seen: Innovations, expected: Array, growth: Array) -> Array:
        weights, count = seen.arrival.precision(jnp.sqrt(expected)), seen.arrival.mask.sum().clip(1)
        misfit = jnp.sum(weights * seen.arrival.innovation(seen.x) ** 2) / count
        signal = jnp.sum(weights * expected) / count + TINY
        logs = jnp.stack([self.variance(belief.modes).mean(), growth, seen.density, signal])
        rest = misfit.clip(max=MOST_MISFIT), FRAME * belief.waited.clip(max=LONGEST_WAIT)
        return self.hold(jnp.append(LOG_GAIN * jnp.log(logs) / 2, jnp.stack(rest)))

    def _read(self, belief: Belief, channels: list[Array], scalars: Array) -> Reading:
        inputs = jnp.concatenate([*channels, self.backbone.features(belief.x), belief.latent], -1)
        fields, latent = belief.x.shape[-1], belief.latent
        ends = [fields, 2 * fields, 2 * fields + latent.shape[-1]]
        change, log_gain, candidate, gate = jnp.split(
            self.network.reader(inputs, scalars), ends, -1
        )
        latent += jax.nn.sigmoid(gate) * (jnp.tanh(candidate) - latent)
        return Reading(change, bounded(log_gain), latent)
