"""The one training loop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from preview_da.errors import DivergenceError, Terminated
from preview_da.parallel import batched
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
        """Returning true saves this step and ends the run with `Terminated`."""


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

    def gradient(
        shared: tuple[Any, Any], example: Any, other: tuple[Array, Any]
    ) -> tuple[Any, Any]:
        differentiated = jax.value_and_grad(loss, has_aux=True)
        (value, carry), grads = differentiated(*shared, other[0], example, other[1])
        return (value, grads), carry

    keys = jax.random.split(jax.random.fold_in(key, state.step), schedule.batch)
    slot = jax.tree.map(lambda pool: pool[state.step % len(pool)], state.carry)
    shards = shards or Shards(schedule.batch)
    (value, grads), slot = shards.mean(gradient, (state.params, frozen), batch, (keys, slot))
    carry = jax.tree.map(
        lambda pool, new: pool.at[state.step % len(pool)].set(new), state.carry, slot
    )
    with jax.default_matmul_precision("highest"):
        updates, optimiser = _optimiser(schedule).update(grads, state.optimiser, state.params)
    params = optax.apply_updates(state.params, updates)
    decay = jnp.minimum(schedule.ema, state.step / (state.step + 10))
    ema = optax.incremental_update(params, state.ema, 1 - decay)
    value = jnp.where(jnp.isfinite(optax.tree.norm(grads)), value, jnp.nan)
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
) -> Any:
    """Minimises the mean loss over `batches(step)`, and returns the moving average of `params`.

    Keys and batches follow from the step number, so a resumed run equals an unbroken one.
    `carry[slots, batch, ...]` passes from an example to the one `slots` steps later.
    `validate(ema)` runs before each checkpoint.

    The batch is split over all devices. Under `jax.distributed`, each process calls
    `batches(step, rows)` for its own rows.
    """
    shards = Shards.over_all_devices(schedule.batch)
    state = jax.jit(partial(init_state, schedule=schedule))(params, carry=carry)
    state, frozen, seed = shards.replicate((state, frozen, jax.random.key_data(key)))
    if monitor:
        state = monitor.restore(state)

    @partial(jax.jit, donate_argnames="carry")
    def update(state: TrainState, carry: Any, frozen: Any, seed: Array, batch: Any) -> Any:
        key, state = jax.random.wrap_key_data(seed), state._replace(carry=carry)
        return train_step(loss, schedule, state, frozen, key, batch, shards)

    for step in range(int(state.step), schedule.steps):
        batch = shards.load(batches, step)
        state, value = update(state._replace(carry=None), state.carry, frozen, seed, batch)
        scalars = {"loss": float(value)}
        if not np.isfinite(scalars["loss"]):
            raise DivergenceError(
                f"the loss or its gradient is not finite at step {step + 1}: check the data, or "
                "lower the learning rate. Earlier checkpoints are intact."
            )
        if monitor:
            if due := (step + 1) % schedule.save_every == 0 or step + 1 == schedule.steps:
                monitor.save(state)
                scalars |= validate(shards.local(state.ema)) if validate else {}
            if monitor.report(step + 1, scalars):
                if not due:
                    monitor.save(state)
                raise Terminated
    return shards.local(state.ema)


def fit_together(
    key: Array,
    loss: Loss,
    params: Any,
    batches: Callable[..., Any],
    schedule: Schedule,
    carry: Any,
    **more: Any,
) -> Any:
    """`fit` on one device, with one gradient for the whole batch, which suits tiny examples."""

    def mean_loss(params: Any, frozen: Any, key: Array, batch: Any, carry: Any) -> tuple:
        keys = jax.random.split(key, schedule.batch)
        values, carry = jax.vmap(partial(loss, params, frozen))(keys, batch, carry)
        return values.mean(), carry

    def as_one(step: int, rows: Any = (0,)) -> Any:
        return jax.tree.map(lambda x: np.stack([x] * len(rows)), batches(step))

    pool = jax.tree.map(lambda x: x[:, None], carry)
    return fit(key, mean_loss, params, as_one, replace(schedule, batch=1), carry=pool, **more)
