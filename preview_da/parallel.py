"""Independent work, spread over this machine's cores or accelerators, and over other hosts."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from preview_da.transitions import frame_keys

CACHED_VALUES = 8192
ACCELERATOR_VALUES = 2**20
PREFETCHED = 2
EXAMPLES = "examples"  # The name of the axis of `side_by_side`.


def is_primary() -> bool:
    """Whether this is the process that writes logs and results."""
    return jax.process_index() == 0


def wait_for_all() -> None:
    """Returns once every process has called it."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("preview_da")


def on_any_host(flag: bool) -> bool:
    """Whether any process of the cluster raises `flag`. All must call it."""
    if jax.process_count() == 1:
        return flag
    return bool(np.any(multihost_utils.process_allgather(np.array(flag))))


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> list[Any]:
    """One device for each job that can run at once in this process."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu" or len(devices) > cores():
        return devices
    return devices[:1] * cores()  # Threads share one CPU device, and so one compilation.


def share(items: int) -> int:
    """How many of `items` each worker of the cluster takes, at most."""
    return -(-items // (len(workers()) * jax.process_count()))


def map_over_hardware(job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map(job, items)`, in order. `job` must wait for its results, as `np.asarray` does."""
    idle: SimpleQueue = SimpleQueue()
    for device in workers()[: max(len(items), 1)]:
        idle.put(device)

    def run(item: Any) -> Any:
        device = idle.get()
        try:
            with jax.default_device(device):
                return job(item)
        finally:
            idle.put(device)

    pool = ThreadPoolExecutor(idle.qsize())
    try:
        yield from pool.map(run, items)
    finally:
        pool.shutdown(cancel_futures=True)


def map_over_cluster(job: Callable[[int], Any], count: int, in_turn: bool = False) -> list[Any]:
    """`job(0)` to `job(count − 1)`, on every process. They are NumPy pytrees of one shape.

    A process always gets the same jobs. One that runs short repeats job 0, to have a full share.
    Jobs that each use all of a process's devices must go `in_turn`.
    """
    hosts = jax.process_count()
    mine = [i * (i < count) for i in range(jax.process_index(), count + -count % hosts, hosts)]
    results = list(map(job, mine) if in_turn else map_over_hardware(job, mine))
    if hosts == 1:
        return results
    everyone = multihost_utils.process_allgather(results)
    return [jax.tree.map(lambda x, i=i: x[i % hosts], everyone[i // hosts]) for i in range(count)]


def compile_everywhere(program: Any, jobs: int, *arguments: Any) -> Any:
    """Compiles a jitted `program` for each device that `jobs` will use, and returns one result."""
    for device in dict.fromkeys(workers()[:jobs]):
        with jax.default_device(device):
            compiled = program.lower(*arguments).compile()
    return compiled


def prefetched(load: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map(load, items)`, which threads work on while the caller uses the earlier results."""
    with ThreadPoolExecutor(PREFETCHED) as pool:
        loading: deque = deque()
        for item in items:
            loading.append(pool.submit(load, item))
            if len(loading) > PREFETCHED:
                yield loading.popleft().result()
        yield from (each.result() for each in loading)


def is_accelerated() -> bool:
    """Whether JAX computes on a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def side_by_side(f: Callable[..., Any], *batch: Any) -> Any:
    """`vmap(f)(*batch)`, in which a `branch` that no example takes is not computed."""
    return jax.vmap(f, axis_name=EXAMPLES)(*batch)


def branch(condition: Array, costly: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`lax.cond`, which under a plain `vmap` runs both sides and copies weights for each example.

    Under `side_by_side`, `costly` may also run for examples that do not need it. If it is to have
    a gradient, it must be finite for those too.
    """
    try:
        takers = jax.lax.psum(jnp.asarray(condition, "int32"), EXAMPLES)
    except NameError:  # JAX's word for an axis that no `vmap` has named.
        return jax.lax.cond(condition, costly, otherwise)

    def each_its_own() -> Any:
        return jax.tree.map(partial(jnp.where, condition), costly(), otherwise())

    return jax.lax.cond(takers > 0, each_its_own, otherwise)


def suits_vmap(batch: Any) -> bool:
    """A CPU takes large examples one at a time, to stay in its cache."""
    return is_accelerated() or sum(leaf.size for leaf in jax.tree.leaves(batch)) <= CACHED_VALUES


def batched(f: Callable[..., Any], *batch: Any) -> Any:
    """`vmap(f)(*batch)`, in whichever way is faster."""
    if suits_vmap(batch):
        return side_by_side(f, *batch)
    return jax.lax.map(lambda example: f(*example), batch)


class Repeated:
    """Compiles `f(key, *arguments)` once, and calls it with many keys on all the hardware."""

    def __init__(self, f: Callable[..., Any]) -> None:
        def chunk(size: int, key: Array, start: Array, *arguments: Any) -> Any:
            keys = frame_keys(jax.random.wrap_key_data(key), size, start)
            if size == 1:
                return jax.tree.map(lambda x: x[None], f(keys[0], *arguments))
            return side_by_side(lambda key: f(key, *arguments), keys)

        self._chunk = jax.jit(chunk, static_argnums=0)

    def __call__(self, seed: int | Array, count: int, *arguments: Any) -> tuple[Any, float]:
        """`count` results, of which none depends on `count`, and the seconds without compiling."""
        key = np.asarray(
            jax.random.key_data(jax.random.key(seed) if isinstance(seed, int) else seed)
        )
        arguments = jax.device_put(arguments)
        values = sum(x.size for x in jax.tree.leaves(self._chunk.eval_shape(1, key, 0, *arguments)))
        room = ACCELERATOR_VALUES if is_accelerated() else CACHED_VALUES - 1
        size = int(np.clip(room // values, 1, share(count)))
        jobs = -(-count // size)
        compile_everywhere(self._chunk, jobs, size, key, 0, *arguments)
        clock = time.perf_counter()
        parts = map_over_cluster(
            lambda i: jax.device_get(self._chunk(size, key, i * size, *arguments)), jobs
        )
        results = jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)
        return results, time.perf_counter() - clock
