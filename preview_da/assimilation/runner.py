"""Running a method on many trajectories of any length, with the time that it took."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, advance, begin
from preview_da.errors import DivergenceError
from preview_da.observations.streams import Observations, Stream
from preview_da.parallel import compile_everywhere, map_over_cluster, share

MAX_CHUNK = 128  # Frames in one call of the compiled scan.
MAX_BATCH = 32  # Trajectories in one call on an accelerator.

WholeTrajectory = Callable[[Array, Array, Observations], Info]


@dataclass(frozen=True)
class Result:
    """`states[sample, member, frame, *grid, field]`, and what they cost.

    `diagnostics[name][sample, member, frame]` are those of the method's that are scalars.
    `memory_bytes` is the size of the compiled program's buffers for one trajectory.
    """

    states: np.ndarray
    diagnostics: dict[str, np.ndarray]
    compile_seconds: float = 0.0
    sampling_seconds: float = 0.0
    memory_bytes: int = 0


def join(chunks: Sequence[Result]) -> Result:
    rows = [(chunk.states, chunk.diagnostics) for chunk in chunks]
    states, diagnostics = jax.tree.map(lambda *parts: np.concatenate(parts, 2), *rows)
    seconds = sum(chunk.sampling_seconds for chunk in chunks)
    return Result(states, diagnostics, chunks[0].compile_seconds, seconds, chunks[0].memory_bytes)


def batch_size(runs: int) -> int:
    """Equal batches on an accelerator. A CPU is fastest on one trajectory at a time."""
    each = share(runs)
    return 1 if jax.default_backend() == "cpu" else -(-each // -(-each // MAX_BATCH))


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _key(seeds: Array) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seeds[0]), seeds[1]), seeds[2])


def _check_finite(states: np.ndarray, start: int) -> None:
    finite = np.isfinite(states).all((1, *range(3, states.ndim)))
    if not finite.all():
        frame, sample = np.argwhere(~finite.T)[0]
        raise DivergenceError(
            f"the rollout of sample {sample} is not finite at frame {max(start + frame + 1, 1)}: "
            "check the units of the inputs"
        )


class Runner:
    """Compiles `build(weights)` once, for any weights of the same shapes.

    `build` returns an Assimilator, or a function `(key, x0, observations) -> Info`. If that keeps
    an `ensemble`, `members` of it are returned, or its mean for `members=1`. Otherwise each member
    is a run with its own key. A CPU runs a trajectory on each core, and an accelerator a batch.
    """

    def __init__(self, build: Callable[[Any], Any], ensemble: bool = False) -> None:
        self.build, self.ensemble = build, ensemble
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
            return jax.vmap(one)(*batch)
        # Under vmap, a loop runs to the batch's longest count and a branch takes both sides.
        return jax.tree.map(lambda x: x[None], one(*jax.tree.map(lambda x: x[0], batch)))

    def _begin_one(self, method: Any, seeds: Array, x0: Array) -> Any:
        return begin(_key(seeds), method, x0) if isinstance(method, Assimilator) else x0

    def _advance_one(
        self,
        frames: int,
        members: int,
        method: Any,
        seeds: Array,
        state: Any,
        seen: Any,
        start: Any,
    ) -> tuple[Any, Any]:
        if isinstance(method, Assimilator):
            state, (x, diagnostics) = advance(_key(seeds), method, state, seen, frames, start)
        else:
            x, diagnostics = method(_key(seeds), state, seen)
        if self.ensemble:
            x = x[:, :members] if members > 1 else x.mean(1, keepdims=True)
        scalars = {name: rows[None] for name, rows in diagnostics.items() if rows.ndim == 1}
        return state, (x.swapaxes(0, 1) if self.ensemble else x[None], scalars)

    def _horizons(self, weights: Any) -> tuple[int, int] | None:
        """The method's look-ahead and lag, or None if it takes whole trajectories."""
        built: list[Any] = []
        jax.eval_shape(lambda weights: built.append(self.build(weights)), weights)
        return (built[0].lookahead, built[0].lag) if isinstance(built[0], Assimilator) else None

    def chunks(
        self,
        weights: Any,
        seed: int,
        first: Any,
        observations: Sequence[Observations | Stream],
        members: int = 1,
        resumed_at: int | None = None,
    ) -> Iterator[Result]:
        """From `first[sample]` through `observations[sample]`, a few frames at a time.

        With `resumed_at`, `first[sample, member]` is the method's own state at that frame.
        """
        clock, frames = time.perf_counter(), observations[0].frames
        horizons = self._horizons(weights)
        lookahead, lag = horizons or (0, 0)
        calls = -(-(frames + lag) // MAX_CHUNK) if horizons else 1
        chunk = -(-(frames + lag) // calls)
        runs = list(np.ndindex(len(observations), 1 if self.ensemble else members))
        size = batch_size(len(runs))
        groups: list[np.ndarray] = list(np.resize(np.array(runs), (-(-len(runs) // size), size, 2)))
        seeds = [np.insert(group, 0, seed, 1).astype("uint32") for group in groups]
        weights = jax.device_put(weights)
        if resumed_at is None:
            states = [self._begin(weights, each, first[each[:, 1]]) for each in seeds]
        else:
            states = [jax.tree.map(lambda x, at=tuple(group.T): x[at], first) for group in groups]

        def inputs(index: int, seen: list[Observations], start: int) -> tuple:
            rows = _stack([seen[sample] for sample in groups[index][:, 0]])
            absolute = np.full(size, start + (resumed_at or 0), "int32")
            return weights, seeds[index], states[index], rows, absolute

        def run(index: int, seen: list[Observations], start: int) -> Any:
            states[index], outputs = self._advance(chunk, members, *inputs(index, seen, start))
            return jax.device_get(outputs)

        for start in range(0, frames + lag, chunk):
            seen = [stream[start : start + chunk + lookahead] for stream in observations]
            seen = [rows.padded(chunk + lookahead - rows.frames) for rows in seen]
            if not start:
                arguments = chunk, members, *inputs(0, seen, 0)
                program = compile_everywhere(self._advance, len(groups), *arguments)
                compile_seconds, held = time.perf_counter() - clock, _memory(program) // size
            clock = time.perf_counter()
            outputs = map_over_cluster(partial(run, seen=seen, start=start), len(groups))
            seconds = time.perf_counter() - clock
            kept = slice(max(lag - start, 0), frames + lag - start)

            def gather(*parts: np.ndarray, kept: slice = kept) -> np.ndarray:
                rows = np.concatenate([part[:, :, kept] for part in parts])[: len(runs)]
                return rows.reshape(len(observations), members, *rows.shape[2:])

            x, diagnostics = jax.tree.map(gather, *outputs)
            _check_finite(x, max(start - lag, 0) + (resumed_at or 0))
            yield Result(x, diagnostics, compile_seconds, seconds, held)

    def __call__(self, *arguments: Any, **options: Any) -> Result:
        """All of `chunks` at once."""
        return join(list(self.chunks(*arguments, **options)))


def _memory(program: Any) -> int:
    memory = program.memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
