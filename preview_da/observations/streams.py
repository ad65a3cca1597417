"""Observations through time, their cost, and the window that a step may see."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.observations.operators import separable

PIECE, PIECE_VALUES = 128, 2**20  # The most frames read at a time, and the most values in them.


@flax.struct.dataclass
class Observations:
    """Row `i` of `values`, `mask` and `noise_std` belongs to frame `i + 1`, after the known one.

    Each row has the shape of `operator(x)`. A frame with no arrival has an all-false mask, and
    masked values are ignored. Wrap a function of your own in `jax.tree_util.Partial` to use it as
    the operator. Only localisation needs `positions[*row shape, axis]`, in cells.

    If the geometry changes with time, the arrays in `places` have a time axis too. The operator is
    then called as `operator(x, places)`, and `places["positions"]` takes over from `positions`.
    """

    values: Any
    mask: Any
    noise_std: Any
    operator: Partial
    positions: Any = None
    places: dict[str, Any] | None = None

    @property
    def frames(self) -> int:
        """The length of the time axis."""
        return len(self.values)

    @property
    def arrived(self) -> Array:
        """Whether anything was seen, for each frame."""
        return self.mask.any(tuple(range(1, self.mask.ndim)))

    @property
    def fields(self) -> np.ndarray:
        """Which field each value is of, for gridded observations and for stations."""
        if self.places is None:
            return np.broadcast_to(np.arange(self.mask.shape[-1]), self.mask.shape)
        return self.places["taps"][-1].cells[..., 0]

    @property
    def where(self) -> Any:
        """The positions of the values, from `places` or else `positions`. It may be None."""
        return self.positions if self.places is None else self.places.get("positions")

    def map(self, f: Callable[[Any], Any]) -> Observations:
        """Applies `f` to the arrays that have a time axis."""
        timed = {name: getattr(self, name) for name in ("values", "mask", "noise_std", "places")}
        return replace(self, **jax.tree.map(f, timed))

    def __getitem__(self, index: Any) -> Observations:
        return self.map(lambda rows: rows[index])

    def padded(self, frames: int) -> Observations:
        """With that many more frames, in which nothing arrives."""

        def pad(rows: Any) -> Any:
            widths = [(0, frames)] + [(0, 0)] * (rows.ndim - 1)
            return (np if isinstance(rows, np.ndarray) else jnp).pad(rows, widths)

        return self.map(pad)

    def measure(self, x: Array) -> Array:
        """H(x) for a single frame."""
        return self.operator(x) if self.places is None else self.operator(x, self.places)

    def innovation(self, x: Array) -> Array:
        """y − H(x) for a single frame, and zero where nothing was seen."""
        return jnp.where(self.mask, jnp.where(self.mask, self.values, 0) - self.measure(x), 0)

    def innovations(self, states: Array | np.ndarray) -> Array:
        """`innovation` of each frame's own state."""
        return jax.vmap(lambda i, x: self.map(jnp.asarray)[i].innovation(x))(
            jnp.arange(self.frames), states
        )

    def costs(self, states: Array) -> Array:
        """Φ(x; y) for each frame: the mean squared innovation, and zero if nothing arrived."""
        squares = self.innovations(states).reshape(self.frames, -1) ** 2
        return squares.sum(1) / jnp.maximum(self.mask.reshape(self.frames, -1).sum(1), 1)

    def only(self, frames: Array) -> Observations:
        """Without the arrivals at which `frames` is false."""
        return replace(self, mask=self.mask & frames.reshape(-1, *(1,) * (self.mask.ndim - 1)))

    def precision(self, floor: float | Array) -> Array:
        """1 / (σ² + floor²), and zero where nothing was seen."""
        return self.mask / (jnp.where(self.mask, self.noise_std, 1) ** 2 + floor**2)


@dataclass(frozen=True)
class Stream:
    """Observations of `frames` frames that are too many to hold: `read(start, stop)` makes some."""

    frames: int
    read: Callable[[int, int], Observations]

    def __getitem__(self, rows: slice) -> Observations:
        start, stop, _ = rows.indices(self.frames)
        return self.read(start, max(start, stop))

    @cached_property
    def arrived(self) -> np.ndarray:
        """Whether each frame has any value."""
        return np.concatenate([piece.arrived for piece in pieces(self)])


Seen = Sequence[Observations | Stream]
"""The observations of each sample."""


def frames_at_once(stream: Observations | Stream) -> int:
    """How many frames of it to hold in memory."""
    return int(np.clip(PIECE_VALUES // max(stream[:1].mask.size, 1), 1, PIECE))


def pieces(stream: Observations | Stream) -> Iterator[Observations]:
    """All of `stream`, a few frames at a time."""
    step = frames_at_once(stream)
    return (stream[start : start + step] for start in range(0, stream.frames, step))


def masked(stream: Stream, kept: Callable[[Observations, int], np.ndarray]) -> Stream:
    """With only the values that `kept(rows, their first row)` marks."""

    def read(start: int, stop: int) -> Observations:
        rows = stream[start:stop]
        return replace(rows, mask=rows.mask & kept(rows, start))

    return Stream(stream.frames, read)


def previews(observations: Observations, lookahead: int) -> Callable[[Array], Observations]:
    """`i -> rows i to i + lookahead`: all that may reach the step which makes frame `i + 1`."""
    padded = observations.padded(lookahead)
    return lambda i: padded.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, i, lookahead + 1))


def on_grid(matrices: list[np.ndarray], values: np.ndarray, noise_std: Any = 0.0) -> Observations:
    """From `values[frame, *seen, field]`, NaN where missing, under `separable(matrices)`."""
    centres = [matrix @ np.arange(matrix.shape[1]) for matrix in matrices]
    points = np.stack(np.meshgrid(*centres, indexing="ij"), -1)[..., None, :]
    return Observations(
        values=np.nan_to_num(values).astype("float32"),
        mask=~np.isnan(values),
        noise_std=np.broadcast_to(np.asarray(noise_std, "float32"), values.shape),
        positions=np.broadcast_to(points, (*values.shape[1:], len(matrices))).astype("float32"),
        operator=separable(matrices),
    )


def _picked(operator: Partial, index: Array, x: Array) -> Array:
    return operator(x).ravel()[index]


def compact(streams: Sequence[Observations | Stream]) -> Sequence[Observations | Stream]:
    """Without the values that are never seen, which ensemble methods would pay for."""
    if streams[0][:1].places is not None:
        return streams
    seen = reduce(np.logical_or, (p.mask.any(0) for stream in streams for p in pieces(stream)))
    index = np.flatnonzero(seen)

    def read(stream: Observations | Stream, start: int, stop: int) -> Observations:
        rows = stream[start:stop].map(lambda x: x.reshape(len(x), seen.size)[:, index])
        positions = rows.positions.reshape(seen.size, -1)[index]
        return replace(rows, operator=Partial(_picked, rows.operator, index), positions=positions)

    return [Stream(stream.frames, partial(read, stream)) for stream in streams]
