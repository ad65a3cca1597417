"""Simulated data sets: one NetCDF file a trajectory, so that generation can resume."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import jax
import numpy as np
from jax import Array

from preview_da.errors import DivergenceError, InputError
from preview_da.io.datasets import Trajectory, fits_in_memory
from preview_da.io.files import atomic_hdf5
from preview_da.io.states import open_states
from preview_da.io.writing import to_dataset
from preview_da.parallel import is_accelerated, map_over_hardware, share, wait_for_all
from preview_da.systems.base import Simulator, System, trajectory

SPLITS = ("train", "validation", "test")
ACCELERATOR_VALUES = 2**26  # In the trajectories of one call.


def simulate(
    folder: Path,
    system: System,
    split: str,
    count: int,
    frames: int,
    seed: int,
    progress: Callable[[Iterable, int], Iterable] = lambda results, total: results,
) -> list[Path]:
    """Writes those of a split's trajectories that `folder` lacks, and returns the paths of all.

    Each has its own key, so no two splits share one, and a larger count extends a smaller.
    The processes of a cluster each write a share, so all must see `folder`.
    """
    paths = [folder / f"{split}-{index:04d}.nc" for index in range(count)]
    mine = range(jax.process_index(), count, jax.process_count())
    if missing := [index for index in mine if not paths[index].exists()]:
        _write(paths, missing, system, split, frames, seed, progress)
    wait_for_all()
    return paths


def _simulated(key: Array, simulator: Simulator, frames: int, indices: list[int]) -> Iterator:
    """The trajectories of those `indices`. An accelerator makes several at a time."""

    def one(index: Array) -> Array:
        return trajectory(jax.random.fold_in(key, index), simulator, frames)

    size, run = 1, jax.jit(lambda group: one(group[0])[None])
    if is_accelerated():
        room = max(ACCELERATOR_VALUES // jax.eval_shape(one, 0).size, 1)
        size, run = min(room, share(len(indices))), jax.jit(jax.vmap(one))
    groups = list(np.resize(indices, (-(-len(indices) // size), size)))
    results = map_over_hardware(lambda group: np.asarray(run(group)), groups)
    return islice(chain.from_iterable(results), len(indices))


def _write(
    paths: list[Path],
    missing: list[int],
    system: System,
    split: str,
    frames: int,
    seed: int,
    progress: Callable[[Iterable, int], Iterable],
) -> None:
    if system.simulator is None:
        raise InputError("this system has no simulator")
    key = jax.random.fold_in(jax.random.key(seed), SPLITS.index(split))
    results = _simulated(key, system.simulator, frames, missing)
    for states, index in zip(progress(results, len(missing)), missing, strict=True):
        if not np.isfinite(states).all():
            raise DivergenceError(f"the simulator blew up on {split} trajectory {index}")
        with atomic_hdf5(paths[index], by_any_host=True) as file:
            to_dataset(states, system.domain).to_netcdf(file, engine="h5netcdf")


def load_trajectories(paths: list[Path], system: System) -> list:
    """Arrays or, if they are large or other hosts share the work, objects that read when sliced."""
    files = [open_states(path, system.domain) for path in paths]
    lazy = [Trajectory(data, system, np.zeros(()), 0, data.sizes["time"]) for data in files]
    return [x[:] for x in lazy] if fits_in_memory(sum(data.nbytes for data in files)) else lazy
