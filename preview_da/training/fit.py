"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from preview_da.errors import DivergenceError, Terminated
from preview_da.parallel import batched, prefetched
from preview_da.settings.training import Schedule
from preview_da.training.sharding import Shards

Loss = Callable[[Any, Any, Array, Any, Any], tuple[Array, Any]]
"""`(params, frozen, key, example, carry) -> (loss, carry)` for one example."""


class TrainState(NamedTuple):
    """All that resumes a training. `ema` is the running average of `params`."""

    step: Array
    params: Any
    ema: Any
    optimiser: Any
    carry: Any


class Monitor(Protocol):
    """Where a run keeps its checkpoints and reports its progress."""

    def restore(self, initial: TrainState) -> TrainState:
        """The newest saved state, or `initial`."""

    def save(self, state: TrainState) -> None:
        """Called every `save_every` steps, and at the end."""

    def report(self, step: int, scalars: dict[str, float]) -> bool | None:
        """Returning true saves the step under way, and ends the run with `Terminated`."""


def _optimiser(schedule: Schedule) -> optax.GradientTransformation:
    steps, peak = schedule.steps, schedule.learning_rate

    def rate(step: Any) -> Array:
        return peak * jnp.minimum((step + 1) / (steps / 50 + 1), 1 - step / steps)

    parts = [
        optax.clip_by_global_norm(1.0),
        optax.contrib.muon(rate, weight_decay=schedule.weight_decay),
    ]
    if schedule.slow:
        tenth = optax.masked(
            optax.scale(0.1), lambda p: {name: name in schedule.slow for name in p}
        )
        parts.append(tenth)
    return optax.chain(*parts)


def train_step(
    loss: Loss,
    schedule: Schedule,
    state: TrainState,
    frozen: Any,
    key: Array,
    batch: Any,
    shards: Shards | None = None,
) -> tuple[TrainState, Array]:
    """One update. Examples take turns with the slots along the leading axis of `state.carry`."""

    def of_one(params: Any, frozen: Any, example: Any, other: tuple[Array, Any]) -> tuple:
        return loss(params, frozen, other[0], example, other[1])

    keys = jax.random.split(jax.random.fold_in(key, state.step), schedule.batch)
    slot = jax.tree.map(lambda pool: pool[state.step % len(pool)], state.carry)
    shards = shards or Shards(schedule.batch)
    (value, grads), slot = shards.gradient(of_one, (state.params, frozen), batch, (keys, slot))
    carry = jax.tree.map(
        lambda pool, new: pool.at[state.step % len(pool)].set(new), state.carry, slot
    )
    with jax.default_matmul_precision("highest"):
        updates, optimiser = _optimiser(schedule).update(grads, state.optimiser, state.params)
    is_finite = jnp.isfinite(value + optax.tree.norm(grads))
    stepped = optax.apply_updates(state.params, updates), optimiser
    params, optimiser = optax.tree.where(is_finite, stepped, (state.params, state.optimiser))
    decay = jnp.minimum(schedule.ema, state.step / (state.step + 10))
    ema = optax.incremental_update(params, state.ema, 1 - decay)
    value = jnp.where(is_finite, value, jnp.nan)
    return TrainState(state.step + 1, params, ema, optimiser, carry), value


def init_state(params: Any, schedule: Schedule, carry: Any = None) -> TrainState:
    """At step 0."""
    return TrainState(jnp.array(0), params, params, _optimiser(schedule).init(params), carry)


def held_out_loss(
    key: Array, loss: Loss, frozen: Any, examples: Any
) -> Callable[[Any], dict[str, float]]:
    """A `validate` for `fit`, of a loss without a carry."""

    @jax.jit
    def score(params: Any, frozen: Any, examples: Any) -> Array:
        keys = jax.random.split(key, len(examples))
        return batched(partial(loss, params, frozen), keys, examples, None)[0].mean()

    return lambda params: {"validation_loss": float(score(params, frozen, examples))}


@dataclass
class _Losses:
    """Reads them from the device, and counts the `failures` in a row."""

    patience: int
    failures: int = 0

    def read(self, loss: Array, step: int) -> dict[str, float]:
        value = float(loss)
        self.failures = 0 if np.isfinite(value) else self.failures + 1
        if self.failures > self.patience:
            raise DivergenceError(
                f"the loss or its gradient is not finite at step {step}: check the data, or "
                "lower the learning rate. Earlier checkpoints are intact."
            )
        return {"loss": value}


def fit(
    key: Array,
    loss: Loss,
    params: Any,
    batches: Callable[..., Any],
    schedule: Schedule,
    frozen: Any = None,
    carry: Any = None,
    validate: Callable[[Any], dict[str, float]] | None = None,
    monitor: Monitor | None = None,
    together: bool = False,
) -> Any:
    """Minimises the mean loss over `batches(step)`, and returns the moving average of `params`.

    Keys and batches follow from the step number, so a resumed run equals an unbroken one.
    `carry[slots, batch, ...]` passes from an example to the one `slots` steps later.
    `validate(ema)` runs before each checkpoint.

    The batch is split over all devices. Under `jax.distributed`, each process calls
    `batches(step, rows)` for its own rows. Threads call `batches` a few steps ahead. With
    `together`, a CPU too takes its examples side by side, which suits tiny ones.
    """
    shards = Shards.over_all_devices(schedule.batch, together)
    state = jax.jit(partial(init_state, schedule=schedule))(params, carry=carry)
    state, frozen, seed = shards.replicate((state, frozen, jax.random.key_data(key)))
    if monitor:
        state = monitor.restore(state)

    @partial(jax.jit, donate_argnames="carry")
    def update(state: TrainState, carry: Any, frozen: Any, seed: Array, batch: Any) -> Any:
        key, state = jax.random.wrap_key_data(seed), state._replace(carry=carry)
        return train_step(loss, schedule, state, frozen, key, batch, shards)

    def report(step: int, scalars: dict[str, float]) -> bool:
        return bool(monitor and monitor.report(step, scalars))

    steps, losses, unread = range(int(state.step), schedule.steps), _Losses(schedule.patience), None
    for done, batch in enumerate(prefetched(partial(shards.load, batches), steps), steps.start + 1):
        state, value = update(state._replace(carry=None), state.carry, frozen, seed, batch)
        # A loss is read once the next step is under way, so that the device never waits.
        stop = unread is not None and report(done - 1, losses.read(unread, done - 1))
        due, unread = done % schedule.save_every == 0 or done == schedule.steps, value
        if due or stop:
            scalars, unread = losses.read(value, done), None
            if monitor:
                monitor.save(state)
                scalars |= validate(shards.local(state.ema)) if validate and not stop else {}
            if stop or report(done, scalars):
                raise Terminated
    return shards.local(state.ema)
