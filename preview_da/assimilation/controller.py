"""The learned policy, as a pipeline that runs once a frame:

    innovations -> first analysis -> message -> transport to the present -> plan

The head then turns the plan into each substep's control. Sizes are in errors of one forecast, and
the networks see everything divided by its size, so that one controller serves errors of any size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.control import Policy
from preview_da.assimilation.innovations import Innovations, innovations
from preview_da.errors import InputError
from preview_da.generative.backbone import Backbone, Context, Forecasting
from preview_da.generative.sampler import MAX_LOG_SNR, Level
from preview_da.memory.policy import remembering
from preview_da.networks.controller import ControlNet
from preview_da.observations.preview import Preview, look_ahead, nearest
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task
from preview_da.parallel import branch
from preview_da.settings.training import Design
from preview_da.systems.base import identity

LONGEST_WAIT = 16  # Frames since the last arrival. Training meets no longer wait.
LEAST_ERROR = 0.3  # Of a value in the first analysis, relative to the innovations.
# These bring the networks' scalars and channels to order one.
FRAME = 1 / 4
QUEUE_PLACE = 2  # The frames that a place in the queue counts as.
LOG_SIZE, LOG_DENSITY, LOG_NOISE = 1 / 3, 1 / 4, 1 / 8
MOST_LOG_NOISE = 12
INCREMENT_GAIN = 3
SNR_GAIN = 3 / MAX_LOG_SNR
# The share of the stated variance that innovations are taken to hold, and the range of the rest.
NOISE_SHARE, EXCESS = 0.8, (0.05, 20)


class Analysis(NamedTuple):
    """An arrival's `increment`, with its features, and the `amplitudes` of the patterns behind it.

    Without a learned covariance, both have no channels.
    """

    increment: Array
    amplitudes: Array


class Message(NamedTuple):
    """What one arrival says, on the grid: the reader's channels and the first analysis."""

    reading: Array
    analysis: Analysis


class Plan(NamedTuple):
    """A frame's correction in the latent's units, and the scalars that modulate the head."""

    correction: Array
    scalars: Array


@dataclass(frozen=True)
class Pipeline:
    """The stages, for a bound `network` that looks `horizon` frames ahead.

    `hold` is applied to the values whose gradient training leaves out.
    """

    network: Any
    design: Design
    backbone: Backbone
    horizon: int | Array
    hold: Callable[[Any], Any] = identity

    @property
    def _horizon_scalars(self) -> Array:
        share = self.horizon / max(self.design.lookahead, 1)
        return jnp.array([share] if self.design.adaptive else [])

    def timing(self, preview: Preview, waited: Array) -> Array:
        """`[arrival, scalar]`: its lead and the wait, then the gap before it and its place."""
        leads = preview.leads
        frames = [leads, jnp.full_like(leads, waited)]
        if self.design.patterns:
            frames += [jnp.diff(leads, prepend=-1 - waited), QUEUE_PLACE * jnp.arange(len(leads))]
        return FRAME * jnp.stack(frames, 1)

    def _scalars(self, seen: Innovations, size: Array, timing: Array) -> Array:
        noise = (-jnp.log(seen.precision)).clip(0, MOST_LOG_NOISE)
        traits = LOG_SIZE * jnp.log(size), LOG_DENSITY * jnp.log(seen.density), LOG_NOISE * noise
        scalars = jnp.concatenate([jnp.stack(traits), timing, self._horizon_scalars])
        if not self.design.patterns:
            return scalars
        # How far the innovations exceed their stated noise tells how wrong the forecast is.
        excess = (size**2 * seen.precision - NOISE_SHARE).clip(*EXCESS)
        return jnp.append(scalars, LOG_SIZE * jnp.log(excess))

    def first_analysis(self, seen: Innovations, size: Array, scalars: Array) -> tuple[Array, Array]:
        """The increment under the learned covariance, in units of `size`, and its amplitudes."""
        backbone, x = self.backbone, self.hold(seen.x)
        deviations = size * backbone.relative_error
        unit = deviations * backbone.scales.state
        weights = seen.arrival.precision(LEAST_ERROR * deviations * seen.spread)
        return self.network.solve(
            backbone.system.with_features(backbone.scales.normalise(x)),
            scalars,
            unit * seen.pull_back(weights * seen.arrival.innovation(x)),
            lambda change: unit * seen.pull_back(weights * seen.project(unit * change)),
        )

    def message(self, arrival: Observations, x: Array, timing: Array) -> tuple[Message, Array]:
        """What `arrival` says of the forecast `x` for its time, and the size that this is in."""
        backbone, scales = self.backbone, self.backbone.scales
        seen = innovations(backbone, arrival, x, self.hold)
        error, size = backbone.relative_error * scales.state, jnp.ones((), x.dtype)
        values = seen.misfit(jnp.broadcast_to(scales.centre, x.shape)) / scales.state
        channels = [values, seen.coverage]
        if self.design.innovation:
            misfit = seen.misfit(x) / error
            size = self.hold(seen.size(misfit))
            channels += [misfit / size, backbone.features(x)]
        scalars, analysis = self._scalars(seen, size, timing), Analysis(x[..., :0], x[..., :0])
        if self.design.patterns:
            increment, amplitudes = self.first_analysis(seen, size, scalars)
            analysis = Analysis(
                INCREMENT_GAIN * backbone.system.with_features(increment), amplitudes
            )
            left_over = seen.misfit(x + size * error * increment) / error / size
            channels += [analysis.increment, left_over]
        return Message(self.network.read(jnp.concatenate(channels, -1), scalars), analysis), size

    def transport(self, message: Message, size: Array, drift: Array) -> tuple[Message, Array]:
        """`message` in forecast errors, read where each of today's cells has drifted to by then."""
        size = jnp.minimum(size, 1 / self.backbone.relative_error)  # At most the state's own size.
        parts, structure = jax.tree.flatten(message)
        moved = size * self.backbone.system.domain.geometry.read(jnp.concatenate(parts, -1), drift)
        ends = np.cumsum([part.shape[-1] for part in parts])
        return jax.tree.unflatten(structure, jnp.split(moved, ends[:-1], -1)), size

    def _silence(self, x: Array) -> Message:
        """The message of an arrival that is not there."""
        patterns = self.design.patterns
        increment = self.backbone.system.with_features(x).shape[-1] if patterns else 0
        widths = Message(self.network.readings, Analysis(increment, patterns))  # type: ignore[arg-type]
        return jax.tree.map(lambda width: jnp.zeros((*x.shape[:-1], width)), widths)

    def messages(self, context: Context, preview: Preview, timing: Array) -> tuple[list, Array]:
        """Each arrival's message at the present frame, and the size of the nearest."""
        design, backbone = self.design, self.backbone
        leads = jnp.where(preview.active & design.innovation, preview.leads, 0)
        furthest = min(design.reach, design.lookahead) * design.innovation
        states, drifts = look_ahead(
            backbone.system, backbone.mean, context.mean, leads, furthest, self.hold
        )

        def read(slot: int) -> tuple[Message, Array]:
            message, size = self.message(preview.arrivals[slot], states[slot], timing[slot])
            return self.transport(message, size, drifts[slot])

        silent = self._silence(context.mean), jnp.ones(())
        messages, sizes = zip(
            *(
                branch(preview.active[slot], partial(read, slot), lambda: silent)
                for slot in range(design.arrivals)
            ),
            strict=True,
        )
        return list(messages), sizes[0]

    def plan(self, context: Context, messages: list[Message], size: Array, scalars: Array) -> Plan:
        """The frame's correction, from its `messages` and the state."""
        analyses = [part / size for message in messages for part in message.analysis]
        reading = sum(message.reading for message in messages) / size
        state = self.backbone.scales.normalise(context.state)
        channels = jnp.concatenate([*analyses, reading, state, context.condition], -1)
        increment = messages[0].analysis.increment[..., : state.shape[-1]] / size
        return Plan(size * self.network.plan(channels, scalars, increment), scalars)

    def survey(self, context: Context, window: Observations, waited: Array) -> Plan:
        """All the stages, for the frame that `window` begins with."""
        design, waited = self.design, jnp.minimum(waited, LONGEST_WAIT)
        near = window[: design.reach + 1]
        preview = nearest(near.padded(max(design.arrivals - near.frames, 0)), design.arrivals)
        timing = self.timing(preview, waited)
        if self.network.is_initializing():  # Flax cannot create weights inside a branch.
            self.message(preview.arrivals[0], context.mean, timing[0])
        messages, size = self.messages(context, preview, timing)
        now = FRAME * jnp.argmax(window.arrived), FRAME * waited, LOG_SIZE * jnp.log(size)
        scalars = [jnp.stack(now), self._horizon_scalars]
        if design.patterns:
            scalars.append(FRAME * (preview.active * preview.leads)[1:])
        return self.plan(context, messages, size, jnp.concatenate(scalars))

    def head(self, z: Array, level: Level, context: Context, plan: Plan, u_prev: Array) -> Array:
        """One substep's control."""
        scalars = jnp.append(plan.scalars, jnp.tanh(SNR_GAIN * level.log_snr))
        return self.network.head(z, plan.correction, self.hold(u_prev), scalars)


def _network(design: Design, backbone: Backbone) -> ControlNet:
    domain = backbone.system.domain
    return ControlNet(len(domain.fields), domain.basis, design)


@flax.struct.dataclass
class Controller:
    """A pytree whose leaves are the weights: pass it to `jit` as an argument.

    If its design `remembers`, its policy is that of `memory.policy`.
    """

    params: Any
    design: Design = flax.struct.field(pytree_node=False)

    def policy(
        self,
        forecaster: Forecasting,
        lookahead: int | Array | None = None,
        training: bool = False,
        first_error: Array | float = 0.0,
    ) -> Policy:
        """`lookahead` shortens the design's, down to 0 for filtering. It may be traced.

        For `training`, gradients leave out the forecasts to future arrivals, the previous control,
        the innovations' size and the state behind the covariance. Otherwise they are exact.
        A controller that remembers is told the first state's RMS error, in deviations.
        """
        design, backbone = self.design, forecaster.backbone()
        horizon = design.lookahead if lookahead is None else lookahead
        if design.remembers:
            return remembering(self.params, design, backbone, horizon, training, first_error)
        hold = jax.lax.stop_gradient if training else identity
        stages = Pipeline(
            _network(design, backbone).bind(self.params), design, backbone, horizon, hold
        )
        if isinstance(horizon, int):
            return Policy(stages.survey, stages.head, design.gamma, horizon)
        return Policy(stages.survey, stages.head, design.gamma, design.lookahead, horizon)


def init_controller(key: Array, design: Design, forecaster: Forecasting) -> Controller:
    """A controller whose control is zero. One that remembers needs data: see `train_controller`."""
    if design.remembers:
        raise InputError("a controller that remembers is made by train_controller")
    backbone = forecaster.backbone()
    x = np.zeros(backbone.system.domain.state_shape, "float32")
    window = jax.tree.map(jnp.asarray, Task(False, 1, 1).observe(x[None]))
    context = backbone.sampler.prepare(jnp.asarray(x))
    level = jax.tree.map(lambda leaf: leaf[0], backbone.sampler.levels)

    def once(network: ControlNet) -> Array:
        stages = Pipeline(network, design, backbone, design.lookahead)
        plan = stages.survey(context, window, jnp.array(0))
        return stages.head(context.mean, level, context, plan, context.mean)

    return Controller(_network(design, backbone).init(key, method=once), design)
