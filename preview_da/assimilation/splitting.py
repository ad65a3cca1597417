"""One state across devices, each of which holds a slab of the grid. JAX works out the exchanges."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from preview_da.assimilation.base import Assimilator, Info
from preview_da.errors import InputError
from preview_da.observations.streams import Observations


def in_slabs(method: Assimilator, grid: tuple[int, ...], devices: list[Any]) -> Assimilator:
    """`method`, with every array on `grid` that it carries or gives split among `devices`.

    They share the first axis whose cells they divide.
    """
    even = [axis for axis, size in enumerate(grid) if size % len(devices) == 0]
    if not even:
        raise InputError(f"{len(devices)} devices cannot share any axis of a grid of {grid} evenly")
    mesh = Mesh(np.array(devices), ("slab",))

    def placed(x: Array) -> Array:
        starts = [i for i in range(np.ndim(x)) if np.shape(x)[i : i + len(grid)] == grid]
        if not starts:
            return x
        spec = PartitionSpec(*[None] * (starts[-1] + even[0]), "slab")
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

    def step(key: Array, state: Any, window: Observations) -> tuple[Any, Info]:
        return jax.tree.map(placed, method.step(key, *jax.tree.map(placed, (state, window))))

    return method._replace(
        init=lambda key, x0: jax.tree.map(placed, method.init(key, x0)), step=step
    )
