"""Running a method on many trajectories of any length, with the time that it took."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, advance, begin
from preview_da.errors import DivergenceError
from preview_da.observations.streams import Observations
from preview_da.parallel import map_over_hardware

MAX_CHUNK = 128  # Frames in one call of the compiled scan.
MAX_BATCH = 32  # Trajectories in one call on an accelerator.

WholeTrajectory = Callable[[Array, Array, Observations], Info]


@dataclass(frozen=True)
class Result:
    """`states[sample, member, frame, *grid, field]`, and what it cost.

    `memory_bytes` is the size of the compiled program's buffers for one trajectory.
    """

    states: np.ndarray
    compile_seconds: float
    sampling_seconds: float
    memory_bytes: int


def batch_size(runs: int) -> int:
    """Equal batches on an accelerator. A CPU is fastest on one trajectory at a time."""
    return 1 if jax.default_backend() == "cpu" else -(-runs // -(-runs // MAX_BATCH))


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class Runner:
    """Compiles `build(weights)` once, for any weights of the same shapes.

    `build` returns an Assimilator, or a function `(key, x0, observations) -> Info`. If that keeps
    an ensemble, `members` of it are returned, or its mean for `members=1`. Otherwise each member
    is a run with its own key. A CPU runs a trajectory on each core, and an accelerator a batch.
    """

    def __init__(
        self, build: Callable[[Any], Assimilator | WholeTrajectory], ensemble: bool = False
    ) -> None:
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

    @staticmethod
    def _key(seeds: Array) -> Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seeds[0]), seeds[1]), seeds[2])

    def _begin_one(self, method: Any, seeds: Array, x0: Array) -> Any:
        return begin(self._key(seeds), method, x0) if isinstance(method, Assimilator) else x0

    def _advance_one(
        self,
        frames: int,
        members: int,
        method: Any,
        seeds: Array,
        state: Any,
        seen: Any,
        start: Any,
    ) -> tuple[Any, Array]:
        if isinstance(method, Assimilator):
            state, info = advance(self._key(seeds), method, state, seen, frames, start)
        else:
            info = method(self._key(seeds), state, seen)
        if not self.ensemble:
            return state, info.x[:, None]
        return state, info.x[:, :members] if members > 1 else info.x.mean(1, keepdims=True)

    def _horizons(self, weights: Any) -> tuple[int, int] | None:
        """The method's look-ahead and lag, or None if it takes whole trajectories."""
        built: list[Any] = []
        jax.eval_shape(lambda weights: built.append(self.build(weights)), weights)
        return (built[0].lookahead, built[0].lag) if isinstance(built[0], Assimilator) else None

    def __call__(
        self,
        weights: Any,
        seed: int,
        first: np.ndarray,
        observations: Sequence[Observations],
        members: int = 1,
    ) -> Result:
        """From `first[sample]` through `observations[sample]`, which must all have one shape."""
        clock, frames = time.perf_counter(), observations[0].frames
        horizons = self._horizons(weights)
        lookahead, lag = horizons or (0, 0)
        chunks = -(-(frames + lag) // MAX_CHUNK) if horizons else 1
        chunk = -(-(frames + lag) // chunks)
        runs = list(np.ndindex(len(first), 1 if self.ensemble else members))
        size = batch_size(len(runs))
        groups = [(runs * 2)[i : i + size] for i in range(0, len(runs), size)]

        def opening(group: list[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
            seeds = np.array([(seed, *run) for run in group], "uint32")
            return seeds, first[[sample for sample, _ in group]]

        def upcoming(group: list[tuple[int, ...]], start: int) -> tuple[Observations, np.ndarray]:
            rows = [observations[sample][start : start + chunk + lookahead] for sample, _ in group]
            seen = _stack([row.padded(chunk + lookahead - row.frames) for row in rows])
            return seen, np.full(size, start, "int32")

        weights = jax.device_put(weights)
        seeds, x0 = opening(groups[0])
        begun = self._begin.lower(weights, seeds, x0).compile()
        example = weights, seeds, begun(weights, seeds, x0), *upcoming(groups[0], 0)
        program = self._advance.lower(chunk, members, *example).compile()
        compile_seconds, clock = time.perf_counter() - clock, time.perf_counter()
        states = np.empty((len(first), members, frames + lag, *first.shape[1:]), "float32")

        def run(group: list[tuple[int, ...]]) -> None:
            seeds, x0 = opening(group)
            state = begun(weights, seeds, x0)
            for start in range(0, frames + lag, chunk):
                state, x = program(weights, seeds, state, *upcoming(group, start))
                x = np.asarray(x)[:, : frames + lag - start]
                for (sample, member), rows in zip(group, x, strict=True):
                    finite = np.isfinite(rows).reshape(len(rows), -1).all(1)
                    if not finite.all():
                        frame = max(start + finite.argmin() + 1 - lag, 1)
                        raise DivergenceError(
                            f"the rollout of sample {sample} is not finite at frame {frame}: "
                            "check the units of the inputs"
                        )
                    slots = slice(member, member + rows.shape[1])
                    states[sample, slots, start : start + chunk] = rows.swapaxes(0, 1)

        list((map_over_hardware if size == 1 else map)(run, groups))
        memory: Any = program.memory_analysis()
        held = (
            memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
        )
        return Result(
            states[:, :, lag:], compile_seconds, time.perf_counter() - clock, held // size
        )
