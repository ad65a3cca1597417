"""The learned policy: what the control network sees, and in which units."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.control import Policy
from preview_da.generative.ddim import MAX_LOG_SNR
from preview_da.generative.forecaster import Context, Forecaster
from preview_da.generative.sampler import Level
from preview_da.networks.controller import ControlNet
from preview_da.observations.operators import adjoint
from preview_da.observations.preview import lifting, look_ahead, nearest
from preview_da.observations.quality import screened, value_scale
from preview_da.observations.streams import Observations
from preview_da.observations.tasks import Task

WINDOW = 16  # Leads and positions are measured in windows of this many frames.
FLOOR = 0.3  # The least error of a value in the first analysis, relative to the innovations.


@dataclass(frozen=True)
class Design:
    """The controller acts while an arrival lies within `lookahead` frames.

    It reads the values of the nearest `arrivals` within `reach` frames, each of which costs a
    forecast to its time. Without `innovation` it has only the paper's five inputs. An
    `adaptive` controller trains at every look-ahead up to its own, and is told which it has.
    `patterns` is the size of a learned error covariance, under which each arrival is first
    analysed. Noisy observations need one.
    """

    lookahead: int = 15
    reach: int = 2
    arrivals: int = 1
    innovation: bool = True
    adaptive: bool = False
    patterns: int = 0
    gamma: float = 1.0
    reader_widths: tuple[int, ...] = (24, 32, 32)
    planner_widths: tuple[int, ...] = (16, 24)
    head_width: int = 16


class Plan(NamedTuple):
    """A frame's correction in the latent's units, and the scalars that modulate the head."""

    correction: Array
    scalars: Array


@flax.struct.dataclass
class Controller:
    """A pytree whose leaves are the weights: pass it to `jit` as an argument."""

    params: Any
    design: Design = flax.struct.field(pytree_node=False)

    def policy(self, forecaster: Forecaster, lookahead: int | Array | None = None) -> Policy:
        """`lookahead` shortens the design's, down to 0 for filtering. It may be traced."""
        network = _network(self.design, forecaster).bind(self.params)
        return _policy(network, self.design, forecaster, lookahead)


def _network(design: Design, forecaster: Forecaster) -> ControlNet:
    domain = forecaster.system.domain
    widths = design.reader_widths, design.planner_widths, design.head_width
    return ControlNet(len(domain.fields), domain.basis, design.patterns, *widths)


def _policy(
    network: Any, design: Design, forecaster: Forecaster, horizon: int | Array | None = None
) -> Policy:
    horizon = design.lookahead if horizon is None else horizon
    told = jnp.array([horizon / max(design.lookahead, 1)] * design.adaptive)
    system, scales, mean = forecaster.system, forecaster.scales, forecaster.mean()
    unit = forecaster.relative_error

    def analyse(
        arrival: Observations, x: Array, spread: Array, size: Array, scalars: Array
    ) -> tuple[Array, Array]:
        """The increment under the learned covariance, in `size` deviations, and its amplitudes."""
        x, step = jax.lax.stop_gradient(x), size * scales.state
        weights = arrival.precision(FLOOR * size * spread)
        project, pull_back = jax.linearize(arrival.measure, x)[1], adjoint(arrival.measure, x)
        return network.solve(
            system.with_features(forecaster.normalise(x)),
            scalars,
            step * pull_back(weights * arrival.innovation(x)),
            lambda change: step * pull_back(weights * project(step * change)),
        )

    def read(arrival: Observations, x: Array, drift: Array, when: Array) -> tuple[Array, Array]:
        """One arrival's message at the present frame, in residuals, and its size.

        The first analysis, if there is one, follows the reader's channels.
        """
        spread = value_scale(arrival.measure, scales.centre, scales.state, x.shape)
        arrival = screened(arrival, x, spread)
        count = jnp.maximum(arrival.mask.sum(), 1)
        precision = arrival.precision(floor=unit * spread) * (unit * spread) ** 2
        typical = jnp.maximum(precision.sum(), 1e-12) / count
        lift = lifting(arrival, precision / typical, x)

        def misfit(x: Array) -> Array:
            return lift(arrival.innovation(x)) / scales.state

        coverage = lift(jnp.ones(arrival.mask.shape))
        channels = [misfit(jnp.broadcast_to(scales.centre, x.shape)), coverage]
        size, solved = jnp.ones((), x.dtype), []
        if design.innovation:
            lifted = misfit(x) / unit
            size = jnp.sqrt(jnp.sum(lifted**2) / (jnp.sum(coverage**2) + 1e-6) + 1e-2)
            size = jax.lax.stop_gradient(size)
            channels += [lifted / size, forecaster.describe(x)]
        noise = -jnp.log(typical)
        traits = jnp.stack([jnp.log(size) / 3, jnp.log(count / x.size) / 4, noise.clip(0, 12) / 8])
        scalars = jnp.concatenate([traits, when, told])
        if design.patterns:
            # How far the innovations exceed their stated noise tells how wrong the forecast is.
            scalars = jnp.append(scalars, jnp.log((size**2 * typical - 0.8).clip(0.05, 20)) / 3)
            increment, amplitudes = analyse(arrival, x, spread, size * unit, scalars)
            solved = [3 * system.with_features(increment), amplitudes]
            left = misfit(x + size * unit * scales.state * increment) / unit / size
            channels += [solved[0], left]
        message = jnp.concatenate(
            [network.read(jnp.concatenate(channels, -1), scalars), *solved], -1
        )
        size = jnp.minimum(size, 1 / unit)  # No correction needs to exceed the state's own size.
        return size * system.domain.geometry.read(message, drift), size

    def survey(context: Context, window: Observations, position: Array) -> Plan:
        near = window[: design.reach + 1]
        preview = nearest(near.padded(max(design.arrivals - near.frames, 0)), design.arrivals)
        leads = jnp.where(preview.active & design.innovation, preview.leads, 0)
        states, drifts = look_ahead(system, mean, context.mean, leads)
        position = jnp.minimum(position, WINDOW)
        times = [preview.leads, jnp.full_like(leads, position)]
        if design.patterns:  # The gap before each arrival, and its place in the queue.
            times += [jnp.diff(preview.leads, prepend=-1 - position), 2 * jnp.arange(len(leads))]
        when = jnp.stack(times, 1) * 4 / WINDOW
        *grid, fields = context.mean.shape
        solved = design.patterns and design.patterns + system.with_features(context.mean).shape[-1]
        nothing = jnp.zeros((*grid, 2 * fields + solved))
        messages, size = [nothing] * len(leads), jnp.ones(())
        for slot in reversed(range(len(leads))):
            inputs = preview.arrivals[slot], states[slot], drifts[slot], when[slot]
            if network.is_initializing():  # Flax cannot create weights inside a branch.
                messages[slot], size = read(*inputs)
            else:
                messages[slot], size = jax.lax.cond(
                    preview.active[slot], read, lambda *_, size=size: (nothing, size), *inputs
                )
        lead = jnp.argmax(window.arrived)
        scalars = jnp.stack([lead * 4 / WINDOW, position * 4 / WINDOW, jnp.log(size) / 3])
        later = [(preview.active * when[:, 0])[1:]] if design.patterns else []
        scalars = jnp.concatenate([scalars, told, *later])
        channels = [message[..., 2 * fields :] / size for message in messages]
        channels += [sum(message[..., : 2 * fields] for message in messages) / size]
        channels += [forecaster.normalise(context.state), context.condition]
        correction = network.plan(jnp.concatenate(channels, -1), scalars)
        return Plan(size * correction, scalars)

    def control(z: Array, level: Level, context: Context, plan: Plan, u_prev: Array) -> Array:
        scalars = jnp.append(plan.scalars, jnp.tanh(3 * level.log_snr / MAX_LOG_SNR))
        return network.head(z, plan.correction, u_prev, scalars)

    if isinstance(horizon, int):
        return Policy(survey, control, design.gamma, horizon)
    return Policy(survey, control, design.gamma, design.lookahead, horizon)


def init_controller(key: Array, design: Design, forecaster: Forecaster) -> Controller:
    """A controller whose control is zero."""
    x = np.zeros(forecaster.system.domain.state_shape, "float32")
    window = jax.tree.map(jnp.asarray, Task(False, 1, 1).observe(x[None]))
    context = forecaster.context(jnp.asarray(x), jnp.asarray(x))
    level = jax.tree.map(lambda leaf: leaf[0], forecaster.sampler().levels)

    def once(network: ControlNet) -> Array:
        policy = _policy(network, design, forecaster)
        plan = policy.survey(context, window, jnp.array(0))
        return policy.control(context.mean, level, context, plan, context.mean)

    return Controller(_network(design, forecaster).init(key, method=once), design)
