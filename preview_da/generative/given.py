"""A forecaster of the user's own as a Backbone: a deterministic step, a random one, or a Sampler.

Its draw is written x_next = mean + scales.residual·z, and the control shifts z in a substep of
its own at the end. A Sampler whose latent has the state's shape is steered at its own substeps too.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from preview_da.errors import InputError
from preview_da.generative.backbone import Backbone, Context, Scales, describe
from preview_da.generative.sampler import MAX_LOG_SNR, Level, Sampler, as_transition, single_level
from preview_da.systems.base import System
from preview_da.transitions import Transition

ROUNDING = 1e-6  # Deviations. The least noise, without which an exact model's draws never part.
DRAWS = 4  # Of a random forecaster, under fixed keys, behind its mean forecast.


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The user's `step`, which sees states in the record's own order."""

    step: Transition | Sampler
    system: System

    @classmethod
    def exact(cls, system: System) -> Dynamics:
        """The system's own simulator."""
        if system.simulator is None:
            raise InputError("the core 'exact' needs a system with a simulator")
        return cls(system.simulator.transition, system)

    @property
    def _state(self) -> jax.ShapeDtypeStruct:
        domain = self.system.domain
        return jax.eval_shape(domain.to_record, jax.ShapeDtypeStruct(domain.state_shape, "float32"))

    @property
    def _transition(self) -> Transition:
        return as_transition(self.step) if isinstance(self.step, Sampler) else self.step

    def check(self) -> None:
        """Refuses a step that JAX cannot trace and differentiate, or that changes the shape."""
        step, x = partial(self._transition, jax.random.key(0)), self._state
        needs = f"the forecaster must be a JAX function (key, x) -> x_next for x{list(x.shape)}"
        try:
            following = jax.eval_shape(step, x)
            jax.eval_shape(jax.grad(lambda x: jnp.sum(step(x))), x)
        except Exception as error:  # The user's own code can raise anything.
            raise InputError(f"{needs}, with a gradient: {error}") from error
        if following.shape != x.shape:
            raise InputError(f"{needs}, but it returns the shape {list(following.shape)}")

    @property
    def has_latent(self) -> bool:
        """Whether it is a Sampler that a control on the grid can steer at each substep."""
        if not isinstance(sampler := self.step, Sampler):
            return False
        z = jax.eval_shape(
            lambda x: sampler.init(jax.random.key(0), sampler.prepare(x)), self._state
        )
        return getattr(z, "shape", None) == self._state.shape

    def draw(self, key: Array, x: Array) -> Array:
        """The step as a Transition on the project's states."""
        domain = self.system.domain
        following = domain.from_record(self._transition(key, domain.to_record(x)))
        return self.system.masked(jnp.asarray(following, x.dtype), x)


class _Own(NamedTuple):
    """The mean that draws are measured from, and the context of the user's Sampler."""

    mean: Array
    context: Any


@flax.struct.dataclass
class Given:
    """A pytree of what was measured of the user's `dynamics`. See `training.given`.

    `bias` is that of the mean of `DRAWS` fixed draws, and is None for a deterministic step.
    `noise[field]` is the deviation of the white noise that its draws need to spread as far as
    they err. `allowance` is the backbone's `exactness`.
    """

    scales: Scales
    noise: Array
    allowance: Array
    bias: Array | None
    dynamics: Dynamics = flax.struct.field(pytree_node=False)

    @classmethod
    def restored(cls, arrays: dict[str, Any], dynamics: Dynamics) -> Given:
        """From its leaves, in dictionaries as a weight file has them."""
        measured = arrays["noise"], arrays["allowance"], arrays.get("bias")
        return cls(Scales(**arrays["scales"]), *measured, dynamics)

    @property
    def system(self) -> System:
        """What it forecasts."""
        return self.dynamics.system

    def mean(self, x: Array) -> Array:
        """The deterministic forecast."""
        self.system.domain.check(x)
        if self.bias is None:
            return self.dynamics.draw(jax.random.key(0), x)
        keys = jax.random.split(jax.random.key(0), DRAWS)
        return jax.vmap(self.dynamics.draw, (0, None))(keys, x).mean(0) - self.bias

    def _context(self, x: Array, mean: Array, own: _Own) -> Context:
        return Context(x, mean, describe(self.system, self.scales, mean), own)

    def _prepare(self, x: Array) -> Context:
        mean, step = self.mean(x), self.dynamics.step
        theirs = step.prepare(self.system.domain.to_record(x)) if isinstance(step, Sampler) else ()
        return self._context(x, mean, _Own(mean, theirs))

    def _latent(self, key: Array, drawn: Array, context: Context) -> Array:
        noise = jnp.maximum(self.noise, ROUNDING * self.scales.state) * jax.random.normal(
            key, drawn.shape
        )
        return self.system.masked(drawn - context.own.mean + noise) / self.scales.residual

    def _finish(self, z: Array, context: Context) -> Array:
        if self.system.fixed_mean:  # Nothing would ever take an error of the mean out again.
            z -= z.mean(tuple(range(z.ndim - 1)))
        return context.mean + self.system.masked(self.scales.residual * z)

    def _in_one_substep(self) -> Sampler:
        def init(key: Array, context: Context) -> Array:
            key_step, key_noise = jax.random.split(key)
            random = self.bias is not None
            drawn = self.dynamics.draw(key_step, context.state) if random else context.own.mean
            return self._latent(key_noise, drawn, context)

        return Sampler(
            self._prepare, init, single_level(), lambda key, z, *_: (z, None), self._finish
        )

    def _in_its_substeps(self, theirs: Sampler) -> Sampler:
        """A control, which is in residuals, moves their latent as if that were in deviations."""
        domain, own_levels = self.system.domain, jax.tree.map(jnp.asarray, theirs.levels)
        count = len(own_levels.substep)

        def init(key: Array, context: Context) -> Array:
            return domain.from_record(theirs.init(key, context.own.context))

        def step(key: Array, z: Array, level: Level, context: Context) -> tuple[Array, None]:
            def advanced() -> Array:
                own = jax.tree.map(lambda rows: rows[level.substep], own_levels)
                return theirs.step(key, domain.to_record(z), own, context.own.context)[0]

            def finished() -> Array:
                drawn = domain.from_record(theirs.finish(advanced(), context.own.context))
                return self._latent(jax.random.fold_in(key, 1), drawn, context)

            branches = lambda: domain.from_record(advanced()), finished, lambda: z
            return jax.lax.switch((level.substep - count + 2).clip(0), branches), None

        unit = jnp.mean(self.scales.residual / self.scales.state)
        lengths = jnp.ones(count) if own_levels.length is None else own_levels.length
        levels = Level(
            jnp.arange(count + 1),
            jnp.append(own_levels.start, own_levels.end[-1]),
            jnp.append(own_levels.end, own_levels.end[-1]),
            jnp.append(own_levels.log_snr.clip(-MAX_LOG_SNR, MAX_LOG_SNR / 4), MAX_LOG_SNR),
            jnp.append(unit * lengths / lengths.sum(), 1.0),
        )
        return Sampler(self._prepare, init, levels, step, self._finish)

    def backbone(self, **sampling: Any) -> Backbone:
        """`sampling` is ignored, since the user's forecaster has its own."""
        step: Any = self.dynamics.step
        return Backbone(
            self.system,
            self.scales,
            self._in_its_substeps(step) if self.dynamics.has_latent else self._in_one_substep(),
            self.mean,
            partial(describe, self.system, self.scales),
            lambda context, other: self._context(context.state, other, context.own),
            self.allowance,
        )
