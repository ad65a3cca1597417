"""Running a method on many trajectories of any length, with the time that it took."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Keeping, advance, begin, keeping
from preview_da.errors import DivergenceError
from preview_da.observations.streams import Observations, Stream, frames_at_once
from preview_da.parallel import (
    compile_everywhere,
    is_accelerated,
    map_over_cluster,
    share,
    side_by_side,
)

MAX_CHUNK, CHUNK_VALUES = 128, 2**24  # Frames in one call of the compiled scan, and their values.
OF_REPORTS = ("learned_error", "learned_bias")
MAX_BATCH = 32  # Trajectories in one call on an accelerator.


@dataclass(frozen=True)
class Result:
    """`states[sample, member, frame, *grid, field]`, and what they cost.

    `diagnostics[name][sample, member, frame]` are those of the method's that are scalars, and
    its `std`, which has the shape of one member's states.
    `memory_bytes` is the size of the compiled program's buffers for one trajectory. `kept` is the
    method's own state `[sample, run]` at the frame that was asked for. `findings` are the
    diagnostics `OF_REPORTS`, which follow the steps, and so run ahead of the states by the lag.
    """

    states: np.ndarray
    diagnostics: dict[str, np.ndarray]
    compile_seconds: float = 0.0
    sampling_seconds: float = 0.0
    memory_bytes: int = 0
    kept: Any = None
    findings: dict[str, np.ndarray] = field(default_factory=dict)


def join(chunks: Sequence[Result]) -> Result:
    """Consecutive chunks as one."""
    rows = [(chunk.states, chunk.diagnostics) for chunk in chunks]
    states, diagnostics = jax.tree.map(lambda *parts: np.concatenate(parts, 2), *rows)
    seconds = sum(chunk.sampling_seconds for chunk in chunks)
    return replace(chunks[-1], states=states, diagnostics=diagnostics, sampling_seconds=seconds)


def _rounded_up(total: int, parts: int) -> int:
    return -(-total // parts)


def batch_size(runs: int) -> int:
    """Equal batches on an accelerator. A CPU is fastest on one trajectory at a time."""
    each = share(runs)
    return _rounded_up(each, _rounded_up(each, MAX_BATCH)) if is_accelerated() else 1


class Batches:
    """Which runs share a call. `groups[batch, place]` is a sample and one of its `runs`.

    The last batch is filled up with repeats.
    """

    def __init__(self, samples: int, runs: int, size: int) -> None:
        self.shape, self.size = (samples, runs), size
        count = _rounded_up(samples * runs, self.size)
        self.groups = np.resize(np.array(list(np.ndindex(self.shape))), (count, self.size, 2))

    def seeds(self, seed: int) -> np.ndarray:
        """`[batch, place, 3]`: what each run's key is made of."""
        return np.insert(self.groups, 0, seed, 2).astype("uint32")

    def scatter(self, tree: Any) -> list[Any]:
        """Leaves `[sample, run, ...]` as one tree for each batch."""
        return [jax.tree.map(lambda x, g=g: x[g[:, 0], g[:, 1]], tree) for g in self.groups]

    def gather(self, trees: Sequence[Any]) -> Any:
        """Undoes `scatter`."""

        def whole(*parts: np.ndarray) -> np.ndarray:
            rows = np.concatenate(parts)[: np.prod(self.shape)]
            return rows.reshape(*self.shape, *rows.shape[1:])

        return jax.tree.map(whole, *trees)


class Chunking(NamedTuple):
    """How the steps of a run of `frames` frames divide into calls of equal `length`."""

    frames: int
    lookahead: int
    lag: int
    length: int

    @classmethod
    def of(cls, method: Any, frames: int, longest: int) -> Chunking:
        """A method that is no Assimilator takes its whole trajectory at once."""
        if not isinstance(method, Assimilator):
            return cls(frames, 0, 0, frames)
        steps = frames + method.lag
        length = _rounded_up(steps, _rounded_up(steps, longest))
        return cls(frames, method.lookahead, method.lag, length)

    @property
    def starts(self) -> range:
        """The first step of each call."""
        return range(0, self.frames + self.lag, self.length)

    def observations(self, stream: Observations | Stream, start: int) -> Observations:
        """All that the call from `start` may see."""
        rows = stream[start : start + self.length + self.lookahead]
        return rows.padded(self.length + self.lookahead - rows.frames)

    def wanted(self, start: int) -> slice:
        """The steps of that call whose estimates are of the run's frames."""
        return slice(max(self.lag - start, 0), self.frames + self.lag - start)


def _key(seeds: Array) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seeds[0]), seeds[1]), seeds[2])


def _check_finite(states: np.ndarray, start: int) -> None:
    finite = np.isfinite(states).all((1, *range(3, states.ndim)))
    if not finite.all():
        frame, sample = np.argwhere(~finite.T)[0]
        raise DivergenceError(
            f"the rollout of sample {sample} is not finite at frame {start + frame + 1}: "
            "check the units of the inputs"
        )


def _memory(program: Any) -> int:
    memory = program.memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes


class Runner:
    """Compiles `build(weights)` once, for any weights of the same shapes.

    `build` returns an Assimilator, or a function `(key, x0, observations) -> Info`. If that keeps
    an `ensemble`, `members` of it are returned, or its mean for `members=1`. Otherwise each member
    is a run with its own key. A CPU runs a trajectory on each core, and an accelerator a batch.
    A method that is `split` among the devices runs one at a time.
    """

    def __init__(
        self, build: Callable[[Any], Any], ensemble: bool = False, split: bool = False
    ) -> None:
        self.build, self.ensemble, self.split = build, ensemble, split
        self._begin = jax.jit(partial(self._each, self._begin_one))
        self._advance = jax.jit(
            lambda frames, members, *inputs: self._each(
                partial(self._advance_one, frames, members), *inputs
            ),
            static_argnums=(0, 1),
        )

    def _each(self, f: Callable[..., Any], weights: Any, *batch: Any) -> Any:
        one = partial(f, self.build(weights))
        if len(batch[0]) > 1:
            return side_by_side(one, *batch)
        # Under vmap, a loop runs to the batch's longest count.
        return jax.tree.map(lambda x: x[None], one(*jax.tree.map(lambda x: x[0], batch)))

    def _begin_one(self, method: Any, seeds: Array, x0: Array) -> Any:
        return begin(_key(seeds), method, x0) if isinstance(method, Assimilator) else x0

    def _advance_one(
        self, frames: int, members: int, method: Any, seeds: Array, *inputs: Any
    ) -> tuple[Any, Any]:
        state, seen, start = inputs
        if isinstance(method, Assimilator):
            method = keeping(method) if isinstance(state, Keeping) else method
            state, (x, diagnostics) = advance(_key(seeds), method, state, seen, frames, start)
        else:
            x, diagnostics = method(_key(seeds), state, seen)
        if self.ensemble:
            x = x[:, :members] if members > 1 else x.mean(1, keepdims=True)
        scalars = {
            name: rows[None]
            for name, rows in diagnostics.items()
            if rows.ndim == 1 or name in ("std", *OF_REPORTS)
        }
        return state, (x.swapaxes(0, 1) if self.ensemble else x[None], scalars)

    def outline(self, weights: Any) -> Any:
        """What `build` gives, for its type, look-ahead and lag. It cannot be run."""
        built: list[Any] = []
        jax.eval_shape(lambda weights: built.append(self.build(weights)), weights)
        return built[0]

    def state_like(self, weights: Any, x0: np.ndarray) -> Any:
        """The shapes and types of the method's own state, for a batch of one."""
        return self._begin.eval_shape(weights, np.zeros((1, 3), "uint32"), x0[None])

    def chunks(
        self,
        weights: Any,
        seed: int,
        first: Any,
        observations: Sequence[Observations | Stream],
        members: int = 1,
        origin: int = 0,
        resumed: bool = False,
        keep_after: int | None = None,
    ) -> Iterator[Result]:
        """From `first[sample]` through `observations[sample]`, a few frames at a time.

        `first` is frame `origin`. If `resumed`, `first[sample, run]` is the method's own state.
        With `keep_after`, the last result holds that state after so many steps.
        """
        clock, weights = time.perf_counter(), jax.device_put(weights)
        size = jax.tree.leaves(first)[0][0].size
        longest = min(MAX_CHUNK, frames_at_once(observations[0]), max(CHUNK_VALUES // size, 1))
        chunking = Chunking.of(self.outline(weights), observations[0].frames, longest)
        samples, runs = len(observations), 1 if self.ensemble else members
        batches = Batches(samples, runs, 1 if self.split else batch_size(samples * runs))
        seeds = batches.seeds(seed)
        if resumed:
            states = batches.scatter(first)
        else:
            states = [self._begin(weights, each, first[each[:, 1]]) for each in seeds]
        if keep_after is not None:
            states = [Keeping(x, x, np.full(batches.size, keep_after, "int32")) for x in states]

        def arguments(seen: list[Observations], start: int, batch: int) -> tuple:
            each = [seen[sample] for sample in batches.groups[batch, :, 0].tolist()]
            rows = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
            frame = np.full(batches.size, origin + start, "int32")
            return chunking.length, members, weights, seeds[batch], states[batch], rows, frame

        def run(seen: list[Observations], start: int, batch: int) -> Any:
            states[batch], outputs = self._advance(*arguments(seen, start, batch))
            return jax.device_get((outputs, None if keep_after is None else states[batch].kept))

        for start in chunking.starts:
            seen = [chunking.observations(stream, start) for stream in observations]
            if not start:
                jobs = 1 if self.split else len(seeds)
                program = compile_everywhere(self._advance, jobs, *arguments(seen, 0, 0))
                compiling, memory = time.perf_counter() - clock, _memory(program) // batches.size
            clock = time.perf_counter()
            outputs = map_over_cluster(partial(run, seen, start), len(seeds), self.split)
            seconds = time.perf_counter() - clock
            rows, kept = batches.gather(outputs)
            findings = {name: rows[1].pop(name)[:, 0, 0] for name in OF_REPORTS if name in rows[1]}
            x, diagnostics = jax.tree.map(partial(_by_member, chunking.wanted(start)), rows)
            _check_finite(x, origin + max(start - chunking.lag, 0))
            yield Result(x, diagnostics, compiling, seconds, memory, kept, findings)

    def __call__(self, *arguments: Any, **options: Any) -> Result:
        """All of `chunks` at once."""
        return join(list(self.chunks(*arguments, **options)))


def _by_member(frames: slice, rows: np.ndarray) -> np.ndarray:
    """`rows[sample, run, member of the run, frame, ...]` with one axis for the members."""
    return rows.reshape(len(rows), -1, *rows.shape[3:])[:, :, frames]
