"""All that a controller, its training and the baselines may know of a forecaster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from preview_da.generative.sampler import Sampler, as_transition
from preview_da.systems.base import System
from preview_da.transitions import Transition


class Scales(NamedTuple):
    """For each field: its mean, its deviation, and the RMS of its `detail` and of two errors.

    `residual` is the mean forecast's error. The project's own forecaster also has its first
    `guess`'s, and `spread[η ∈ {0, 1}, steps]`, which restores the variance that few steps lose.
    """

    centre: Array
    state: Array
    detail: Array
    residual: Array
    guess: Any = None
    spread: Any = None

    def normalise(self, x: Array) -> Array:
        """`x` in deviations from the mean."""
        return (x - self.centre) / self.state


class Context(NamedTuple):
    """The current state, its mean forecast, channels that describe them, and the sampler's own."""

    state: Array
    mean: Array
    condition: Array
    own: Any = None


def detail(system: System, x: Array) -> Array:
    """The bi-Laplacian of each field. Errors live at fine scales, which a raw state drowns."""
    geometry = system.domain.geometry
    return geometry.laplacian(geometry.laplacian(x))


def describe(system: System, scales: Scales, x: Array) -> Array:
    """The channels by which a network knows a state."""
    fine = detail(system, x) / scales.detail
    return jnp.concatenate([system.with_features(scales.normalise(x)), fine], -1)


class Coding(NamedTuple):
    """How frames become the state that a forecaster carries, whose first channels are the newest.

    A forecast that reads earlier frames, or the clock, keeps them in further channels. Every
    method then runs on it unchanged, under `assimilation.base.on_frames`.

    encode(x, number) -> state, for the frame `x` that is `number` frames from the record's origin
    extend(state, x) -> state, for the frame `x` that follows
    """

    encode: Callable[[Array, Array], Array]
    extend: Callable[[Array, Array], Array]


ONE_FRAME = Coding(lambda x, number: x, lambda state, x: x)
"""The state is the frame."""


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Backbone:
    """A frozen generative forecaster.

    sampler    draws the next state. It prepares a `Context`, and its latent has the state's shape,
               in units of `scales.residual` at the last substep
    mean       `x -> x_next`, the deterministic forecast
    features   `x -> channels` of order one, by which the controller knows a state
    around     `(context, mean) -> context`, whose draws scatter around another mean. It is None if
               the sampler draws the whole state, and `mean` is then only the climate's
    exactness  how much of `scales.residual` is allowance and not measured error, in deviations. A
               controller's training puts that much error in, or it would learn to do nothing
    tolerance  the misfit in deviations beyond which a forecast is off track, if it has its own
    coding     of the states that `sampler` and `mean` take and give
    """

    system: System
    scales: Scales
    sampler: Sampler
    mean: Callable[[Array], Array]
    features: Callable[[Array], Array]
    around: Callable[[Context, Array], Context] | None
    exactness: Array | None = None
    tolerance: Array | None = None
    coding: Coding = ONE_FRAME

    def backbone(self, **sampling: Any) -> Backbone:
        """Itself, so that it can stand wherever a forecaster does."""
        return self

    def decode(self, state: Array) -> Array:
        """The frame that a state stands for."""
        return state[..., : len(self.system.domain.fields)]

    @property
    def relative_error(self) -> Array:
        """Of one mean forecast, in deviations of the fields."""
        return jnp.sqrt(jnp.mean((self.scales.residual / self.scales.state) ** 2))

    @property
    def usual_miss(self) -> Array:
        """`relative_error`, or zero if there is no mean forecast to judge by."""
        return self.relative_error * (self.around is not None)

    @property
    def stochastic(self) -> Transition:
        """A draw of the next state."""
        return as_transition(self.sampler)

    @property
    def deterministic(self) -> Transition:
        """The mean forecast, as a Transition that ignores its key. Without one, a draw."""
        return self.stochastic if self.around is None else lambda key, x: self.mean(x)


class Forecasting(Protocol):
    """A pytree of weights that makes a `Backbone`. Pass it to `jit`, and call that inside."""

    @property
    def system(self) -> System:
        """What it forecasts."""

    @property
    def scales(self) -> Scales:
        """The backbone's."""

    def backbone(self, **sampling: Any) -> Backbone:
        """`sampling` holds fields of `Sampling`, for a forecaster that takes them."""
