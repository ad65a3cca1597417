"""Independent work, spread in the way that suits this machine's cores or accelerators."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import jax

CACHED_VALUES = 8192


def workers() -> list[Any]:
    """One device for each job that can run at once."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(cores or 1)]


def map_over_hardware(job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map(job, items)`, in order. `job` must wait for its results, as `np.asarray` does."""
    idle: SimpleQueue = SimpleQueue()
    for device in workers():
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


def batched(f: Callable[..., Any], *batch: Any) -> Any:
    """`vmap(f)(*batch)`. A CPU takes large examples one at a time, to stay in its cache."""
    values = sum(leaf.size for leaf in jax.tree.leaves(batch))
    if jax.default_backend() != "cpu" or values <= CACHED_VALUES:
        return jax.vmap(f)(*batch)
    return jax.lax.map(lambda example: f(*example), batch)
