"""Simulated data sets: one NetCDF file a trajectory, so that generation can resume."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import jax
import numpy as np

from preview_da.errors import DivergenceError, InputError
from preview_da.io.files import atomic
from preview_da.io.states import open_states, stack_fields
from preview_da.io.writing import to_dataset
from preview_da.parallel import map_over_hardware
from preview_da.systems.base import System, trajectory

SPLITS = ("train", "validation", "test")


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
    """
    paths = [folder / f"{split}-{index:04d}.nc" for index in range(count)]
    missing = [index for index, path in enumerate(paths) if not path.exists()]
    if not missing:
        return paths
    if system.simulator is None:
        raise InputError("this system has no simulator")
    key = jax.random.fold_in(jax.random.key(seed), SPLITS.index(split))
    run = jax.jit(partial(trajectory, simulator=system.simulator, frames=frames))
    results = map_over_hardware(lambda i: np.asarray(run(jax.random.fold_in(key, i))), missing)
    for states, index in zip(progress(results, len(missing)), missing, strict=True):
        if not np.isfinite(states).all():
            raise DivergenceError(f"the simulator blew up on {split} trajectory {index}")
        with atomic(paths[index]) as file:
            to_dataset(states, system.domain).to_netcdf(file, engine="h5netcdf")
    return paths


def load_trajectories(paths: list[Path], system: System) -> list[np.ndarray]:
    return [stack_fields(open_states(path, system.domain), system.domain) for path in paths]
