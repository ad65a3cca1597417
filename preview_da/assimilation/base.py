"""The shape that every sequential method has, and the scan that runs one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from preview_da.observations.streams import Observations, previews
from preview_da.transitions import Transition, frame_keys


class Info(NamedTuple):
    """A step's estimate `x`, with a leading member axis from ensemble methods.

    A method that knows the expected error of each value gives it as the diagnostic `std`.
    """

    x: Array
    diagnostics: dict[str, Array]


class Assimilator(NamedTuple):
    """init(key, x0) -> state, and step(key, state, window) -> (state, info).

    The step that reaches frame k sees the observations of frames k to k + `lookahead`, and its
    `info` is about frame k − `lag`.
    """

    init: Callable[[Array, Array], Any]
    step: Callable[[Array, Any, Observations], tuple[Any, Info]]
    lookahead: int = 0
    lag: int = 0


def advance(
    key: Array,
    method: Assimilator,
    state: Any,
    observations: Observations,
    frames: int,
    start: int | Array = 0,
    kept: tuple[str, ...] | None = None,
) -> tuple[Any, Info]:
    """`frames` steps from frame `start`, whose successor is the first row of `observations`.

    Given `kept`, a gradient keeps only each frame's state and the results of the primitives with
    those names, and repeats the rest of the step's work.
    """
    window = previews(observations, method.lookahead)

    def step(state: Any, inputs: tuple[Array, Array]) -> tuple[Any, Info]:
        return method.step(inputs[0], state, window(inputs[1]))

    def keeps(primitive: Any, *_: Any, **__: Any) -> bool:
        return primitive.name in (kept or ())

    body = step if kept is None else jax.checkpoint(step, prevent_cse=False, policy=keeps)
    return jax.lax.scan(body, state, (frame_keys(key, frames, start), jnp.arange(frames)))


def begin(key: Array, method: Assimilator, x0: Array) -> Any:
    """The state from which `advance` starts under the same `key`."""
    return method.init(jax.random.fold_in(key, 0), x0)


def assimilate(key: Array, method: Assimilator, x0: Array, observations: Observations) -> Info:
    """Estimates of the frames that `observations` covers, from the known frame `x0` before them."""
    padded = observations.padded(method.lag)
    _, info = advance(key, method, begin(key, method, x0), padded, padded.frames)
    return jax.tree.map(lambda rows: rows[method.lag :], info)


def free_forecast(transition: Transition) -> Assimilator:
    """Ignores the observations."""

    def step(key: Array, x: Array, window: Observations) -> tuple[Array, Info]:
        x = transition(key, x)
        return x, Info(x, {})

    return Assimilator(lambda key, x0: x0, step)


def _of_frame(fields: int, operator: Callable[..., Array], state: Array, *places: Any) -> Array:
    return operator(state[..., :fields], *places)


def on_frames(method: Assimilator, fields: int) -> Assimilator:
    """`method` for states whose first `fields` channels are the frame: see `backbone.Coding`."""

    def step(key: Array, state: Any, window: Observations) -> tuple[Any, Info]:
        operator = Partial(partial(_of_frame, fields), window.operator)
        state, info = method.step(key, state, replace(window, operator=operator))
        return state, info._replace(x=info.x[..., :fields])

    return method._replace(step=step)


class Keeping(NamedTuple):
    """A method's `current` state, and the one `kept` when `steps_left` reached zero."""

    current: Any
    kept: Any
    steps_left: Any


def keeping(method: Assimilator) -> Assimilator:
    """`method` on a `Keeping`, so that one scan also gives a state from its middle."""

    def step(key: Array, state: Keeping, window: Observations) -> tuple[Keeping, Info]:
        current, info = method.step(key, state.current, window)
        due = partial(jnp.where, state.steps_left == 1)
        return Keeping(current, jax.tree.map(due, current, state.kept), state.steps_left - 1), info

    return method._replace(step=step)


def shift_in(rows: Array, last: Array) -> Array:
    """Moves a window on by one frame."""
    return jnp.concatenate([rows[1:], last[None]])
