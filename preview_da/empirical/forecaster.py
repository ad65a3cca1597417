"""The empirical forecaster, which works on anomalies from each cell's normals.

    x_next = guess + shrink·scale·network(past, guess, now) + amplitude(…)∘ε,   ε ~ N(0, Q)

The guess is linear. `shrink` is fitted on held-out frames, so the network does no harm there.
It is fitted apart for what lies outside the basis, which may be only the network's own grain.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import flax.linen as nn
import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.stationary import Climate
from preview_da.empirical.modes import FieldCovariance, ModeCovariance, Modes
from preview_da.empirical.normals import Normals
from preview_da.empirical.stencil import PAST, Stencil
from preview_da.empirical.teleconnections import Teleconnections
from preview_da.empirical.timeline import Timeline
from preview_da.generative.backbone import Backbone, Coding, Context, Scales
from preview_da.generative.sampler import Sampler, single_level
from preview_da.geometry import Geometry
from preview_da.networks.unet import UNet
from preview_da.systems.base import System

SLOPE_GAIN = 2.0  # Brings differences between neighbours to order one.
LOG_AMPLITUDE = 1.2  # The bound on its size.
BOUND = 6.0  # Deviations beyond which the networks see no difference, so free runs stay finite.
OFF_TRACK = 2.0  # Deviations of the anomalies. Two unrelated states differ by 1.4.
# A state holds its frame's number as two digits in this base, which survive the rounding of
# whatever a method does to a state.
BASE = 1024


def _smoothed(x: Array, periodic: tuple[bool, ...]) -> Array:
    """The taps (¼, ½, ¼) along each axis. A rough amplitude would turn smooth noise to grain."""
    x = Geometry(x.shape[:-1], periodic).pad(x, "edge")
    for axis in range(len(periodic)):
        rows = jnp.moveaxis(x, axis, 0)
        x = jnp.moveaxis((rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 4, 0, axis)
    return x


class Network(nn.Module):
    """A UNet on `frames[frame, *grid, channel]`, their slopes, and `maps[*grid, map]`."""

    widths: tuple[int, ...]
    periodic: tuple[bool, ...]

    @nn.compact
    def __call__(self, frames: Array, maps: Array, clock: Array) -> Array:
        x = jnp.clip(jnp.concatenate(list(frames), -1), -BOUND, BOUND)
        padded = Geometry(x.shape[:-1], self.periodic).pad(x, "edge")
        inner = (slice(1, -1),) * len(self.periodic)
        slopes = [
            SLOPE_GAIN * (jnp.roll(padded, -1, axis) - jnp.roll(padded, 1, axis))[inner]
            for axis in range(len(self.periodic))
        ]
        unet = UNet(frames.shape[-1], self.widths, self.periodic)
        return unet(jnp.concatenate([x, *slopes, maps], -1), clock)


class Widths(NamedTuple):
    """Of the two networks."""

    mean: tuple[int, ...]
    amplitude: tuple[int, ...]


class Now(NamedTuple):
    """What is known of a frame without the state.

    `phases` are the fractions of the day and the year, and `forcings[PAST, *grid, forcing]` are
    anomalies, of which the first is this frame's.
    """

    phases: Array
    forcings: Array


@flax.struct.dataclass
class Empirical:
    """A pytree whose leaves are the weights: pass it to `jit` as an argument.

    `past[PAST, *grid, field]` are anomalies, newest first, and `now` is of the frame after them.

    scale          the RMS error of the guess in each cell
    anomalies      the climatological covariance, and `errors` is Q
    propagators    `[wave, rank, PAST·rank]`: the guess in the basis
    maps           what the networks know of each cell. They see its normal, less `centre` and
                   divided by `contrast`
    damping        by which a filter multiplies each forecast. It adds `drift` in place of Q
    forcings       anomalies `[frame, *grid, forcing]`, from the frame numbered `first_forcing` on
    zonal          if not None, the `zonal.waves.Zonal` that its smoother uses in place of the rest
    """

    normals: Normals
    basis: Modes
    stencil: Stencil
    teleconnections: Teleconnections
    propagators: Array
    anomalies: ModeCovariance
    scale: Array
    maps: Array
    centre: Array
    contrast: Array
    timeline: Timeline
    system: System = flax.struct.field(pytree_node=False)
    widths: Widths = flax.struct.field(pytree_node=False)
    params: Any = None
    shrink: Any = None
    errors: Any = None
    drift: Any = None
    damping: Any = None
    forcing_normals: Any = None
    forcings: Any = None
    first_forcing: Any = None
    zonal: Any = None

    def forced(self, forcings: np.ndarray, number: np.ndarray) -> Empirical:
        """With `forcings[frame, *grid, forcing]` in their own units, from the frame `number` on."""
        phases = self.timeline.phases(number + np.arange(len(forcings)))
        anomalies = self.forcing_normals.anomaly(forcings, phases)
        return replace(self, forcings=anomalies, first_forcing=number)

    def now(self, number: Array) -> Now:
        """Of the frame with that number."""
        if self.forcings is None:
            shape = (PAST, *self.scale.shape[:-1], self.stencil.responses.shape[1] // PAST)
            return Now(self.timeline.phases(number), jnp.zeros(shape))
        rows = (number - self.first_forcing - jnp.arange(PAST)).clip(0, len(self.forcings) - 1)
        return Now(self.timeline.phases(number), self.forcings[rows])

    def known(self, now: Now) -> tuple[Array, Array]:
        """The maps and the scalars that the networks are given, whatever the state."""
        normal = self.normals.valid * (self.normals.mean(now.phases) - self.centre) / self.contrast
        return jnp.concatenate([self.maps, normal, *now.forcings], -1), self.normals.clock(
            now.phases
        )

    def network(self, name: str) -> Network:
        """The one for the `mean`, or for the `amplitude`."""
        return Network(getattr(self.widths, name), self.system.domain.periodic)

    def frames(self, past: Array, now: Now) -> Array:
        """The guess, and then the past."""
        guess = self.stencil(past) + self.stencil.forced(now.forcings)
        return jnp.concatenate([(guess + self.teleconnections(past, now.phases))[None], past])

    def propagator(self, phases: Array) -> Array:
        """`[rank, PAST·rank]`, for that season."""
        waves = self.teleconnections.waves(phases)
        return jnp.tensordot(waves, self.propagators, 1, precision="highest")

    def correction(self, frames: Array, now: Now) -> Array:
        """What the network adds to the guess."""
        output: Any = self.network("mean").apply(self.params["mean"], frames, *self.known(now))
        change = self.scale * output
        if self.shrink is None:
            return change
        inside = self.basis.inside(change)
        return self.shrink[0] * inside + self.shrink[1] * (change - inside)

    def amplitude(self, frames: Array, now: Now) -> Array:
        """How much larger than usual this forecast's error is, in each cell."""
        network, periodic = self.network("amplitude"), self.system.domain.periodic
        output: Any = network.apply(self.params["amplitude"], frames, *self.known(now))
        bounded = LOG_AMPLITUDE * jnp.tanh(output / LOG_AMPLITUDE)
        return jnp.exp(_smoothed(_smoothed(bounded, periodic), periodic))

    def climate_at(self, number: Array) -> Climate:
        """The normal state of that frame, and the covariance of the season's anomalies."""
        phases, deviation = self.timeline.phases(number), self.normals.deviation
        root, local = self.anomalies.root(phases), self.anomalies.local
        covariance: Any = FieldCovariance(root, self.basis, local, deviation)
        normal = self.system.masked(self.normals.mean(phases), self.centre)
        return Climate(normal, deviation, covariance)

    def _pack(self, frames: Any, number: Array) -> Array:
        digits = jnp.stack(jnp.divmod(number, BASE)).astype(frames[0].dtype)
        frames = [self.system.masked(x, self.centre) for x in frames]
        return jnp.concatenate([*frames, jnp.broadcast_to(digits, (*frames[0].shape[:-1], 2))], -1)

    def _number(self, state: Array) -> Array:
        high, low = jnp.rint(state.reshape(-1, state.shape[-1])[0, -2:]).astype("int32")
        return BASE * high + low

    def unpack(self, state: Array) -> tuple[Array, Array]:
        """The `past` that a state holds, and the number of its newest frame."""
        number, frames = self._number(state), jnp.stack(jnp.split(state[..., :-2], PAST, -1))
        return self.normals.anomaly(frames, self.timeline.phases(number - jnp.arange(PAST))), number

    def encode(self, x: Array, number: Array) -> Array:
        """The state of one frame, whose anomaly is taken to have persisted."""
        phases = self.timeline.phases(number - jnp.arange(1, PAST))
        anomaly = self.normals.anomaly(x, self.timeline.phases(number))
        return self._pack([x, *self.normals.state(anomaly, phases)], number)

    def extend(self, state: Array, x: Array) -> Array:
        """The state after the next frame, `x`."""
        *kept, _ = jnp.split(state[..., :-2], PAST, -1)
        return self._pack([x, *kept], self._number(state) + 1)

    @property
    def scales(self) -> Scales:
        """With the anomalies' deviation."""
        deviation, grid = self.normals.deviation, tuple(range(self.scale.ndim - 1))
        variance = jnp.sum(self.scale**2, grid) / self.normals.valid.sum(grid)
        return Scales(self.centre, deviation, deviation, deviation * jnp.sqrt(variance))

    def _prepare(self, state: Array) -> Context:
        past, number = self.unpack(state)
        now = self.now(number + 1)
        frames = self.frames(past, now)
        mean = self.normals.state(frames[0] + self.correction(frames, now), now.phases)
        return Context(state, mean, self.amplitude(frames, now), now.phases)

    def backbone(self, **sampling: Any) -> Backbone:
        """Its draw takes one substep, so `sampling` is ignored."""
        scales = self.scales

        def residual(key: Array, context: Context) -> Array:
            noise = context.condition * self.errors.draw(key, self.basis, context.own)
            return scales.state * noise / scales.residual

        def finish(z: Array, context: Context) -> Array:
            return self.extend(context.state, context.mean + scales.residual * z)

        return Backbone(
            self.system,
            scales,
            Sampler(self._prepare, residual, single_level(), lambda key, z, *_: (z, None), finish),
            lambda state: self.extend(state, self._prepare(state).mean),
            scales.normalise,
            lambda context, mean: context._replace(mean=mean),
            tolerance=jnp.array(OFF_TRACK),
            coding=Coding(self.encode, self.extend),
        )
