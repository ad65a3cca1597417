"""Stations: single fields at points between the cells, which may move from frame to frame."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.observations.operators import interpolation
from preview_da.observations.streams import Observations
from preview_da.systems.base import System

ON_CELL = 1e-3  # A station this close to a cell's centre, in cells, reads that cell.


def _formula(ndim: int) -> str:
    return ",".join(f"s{axis}" for axis in "xy"[:ndim] + "f") + f",{'xy'[:ndim]}f->s"


def _read(x: Array, places: dict[str, Any]) -> Array:
    weights = places["weights"]
    return jnp.einsum(_formula(x.ndim - 1), *weights, x, precision=jax.lax.Precision.HIGHEST)


def at_stations(
    system: System, points: np.ndarray, fields: np.ndarray, values: np.ndarray, noise_std: Any = 0.0
) -> Observations:
    """`values[frame, slot]`, NaN where missing, of the fields numbered `fields` at `points`.

    `points[frame, slot, axis]` is in the system's coordinates, and both it and `fields` may omit
    the frame axis. Near land the interpolation shrinks to cells that exist, and a station on land
    is ignored.
    """
    domain, ndim = system.domain, len(system.domain.shape)
    seen = ~np.isnan(values)
    fields = np.broadcast_to(fields, values.shape)[seen]
    positions = (np.broadcast_to(points, (*values.shape, ndim)) - domain.origin) / domain.spacing
    cells = positions[seen]
    between = (abs(cells - np.rint(cells)) > ON_CELL).any(1, keepdims=True)
    shift = np.array(domain.displacement)[fields] if domain.displacement else 0
    cells = np.where(between, cells - shift, np.rint(cells))

    def stencil(count: int) -> list[np.ndarray]:
        axes = zip(domain.shape, cells.T, domain.periodic, strict=True)
        return [*(interpolation(*axis, count) for axis in axes), np.eye(len(domain.fields))[fields]]

    def touches_land(weights: list[np.ndarray]) -> np.ndarray:
        if system.valid is None:
            return np.zeros(len(cells), bool)
        return (
            np.einsum(_formula(ndim), *map(abs, weights), 1.0 - system.valid, optimize=True) > 1e-6
        )

    weights = stencil(6)
    for count in (2, 1) if system.valid is not None else ():
        near = touches_land(weights)[:, None]
        weights = [np.where(near, *pair) for pair in zip(stencil(count), weights, strict=True)]
    dense = [np.zeros((*values.shape, rows.shape[1]), "float32") for rows in weights]
    for target, rows in zip(dense, weights, strict=True):
        target[seen] = rows
    seen[seen.copy()] = ~touches_land(weights)
    return Observations(
        values=np.where(seen, values, 0).astype("float32"),
        mask=seen,
        noise_std=np.broadcast_to(np.asarray(noise_std, "float32"), values.shape),
        operator=Partial(_read),
        places={"weights": dense, "positions": positions.astype("float32")},
    )
