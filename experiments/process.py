"""Settings of the whole process: its place in a cluster, its caches, and SIGTERM."""

import ctypes
import hashlib
import logging
import os
import platform
import signal
import sys
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import jax

from preview_da.errors import InputError, Termination
from preview_da.parallel import cores, is_primary

BIND_ADDRESS = "JAX_COORDINATOR_BIND_ADDRESS"
CACHE_BYTES = 2**30


def _cache_folder() -> Path:
    """One for each kind of processor, since the hosts of a cluster may share a home."""
    kind = platform.machine()
    with suppress(OSError, StopIteration), open("/proc/cpuinfo", encoding="utf-8") as file:
        kind += next(line for line in file if line.startswith(("flags", "Features")))
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "preview_da" / hashlib.sha256(kind.encode()).hexdigest()[:10]


def _prune(cache: Path) -> None:
    """Deletes the programs that were used longest ago, down to `CACHE_BYTES`.

    JAX's own bound takes a lock and lists the folder at every compilation.
    """
    with suppress(OSError):  # Another run may be at it too.
        files = [(path.stat(), path) for path in cache.iterdir()]
        files.sort(key=lambda file: -max(file[0].st_atime, file[0].st_mtime))
        totals = accumulate(status.st_size for status, _ in files)
        for total, (_, path) in zip(totals, files, strict=True):
            if total > CACHE_BYTES:
                path.unlink()


def _keep_freed_memory() -> None:
    """XLA frees a CPU program's scratch space after each call, and glibc would hand it back.

    Faulting those pages in again takes a third of a training step.
    """
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # The options' numbers in malloc.h.
    if platform.libc_ver()[0] == "glibc":
        for option, value in {trim_threshold: 2**31 - 1, mmap_max: 0, arena_max: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


def _join(coordinator: str, count: int | None, index: int | None) -> None:
    try:
        if coordinator == "auto":
            jax.distributed.initialize()
        elif count is None or index is None or not 0 <= index < count:
            raise InputError("--coordinator=HOST:PORT needs --processes=N and --process=0 to N-1")
        else:
            jax.distributed.initialize(
                coordinator,
                count,
                index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=os.environ.get(BIND_ADDRESS, coordinator),
            )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"could not join the cluster: {error}") from error


def set_up(mode: str, coordinator: str | None, count: int | None, index: int | None) -> None:
    """Call it before JAX first computes. Settings that the user gave JAX stay as they are."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache := _cache_folder()))
        _prune(cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if mode == "train":
        _keep_freed_memory()
    if coordinator:
        _join(coordinator, count, index)
    elif count is not None or index is not None:
        raise InputError("--processes and --process need --coordinator=HOST:PORT")
    elif mode == "train" and not {"XLA_FLAGS", "JAX_NUM_CPU_DEVICES"} & set(os.environ):
        jax.config.update("jax_num_cpu_devices", cores())  # Each then takes a share of the batch.
    signal.signal(signal.SIGTERM, Termination.handle)
    if not is_primary():
        logging.getLogger("preview_da").setLevel(logging.ERROR)
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
