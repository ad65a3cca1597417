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
BATCH = 10_000  # Places whose weights are held at once.


def _formula(ndim: int) -> str:
    return ",".join(f"s{axis}" for axis in "xy"[:ndim] + "f") + f",{'xy'[:ndim]}f->s"


def _read(x: Array, places: dict[str, Any]) -> Array:
    weights = places["weights"]
    return jnp.einsum(_formula(x.ndim - 1), *weights, x, precision=jax.lax.Precision.HIGHEST)


def _blocks(size: int, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The matrix that averages an axis over `widths` cells around `centres`."""
    return (abs(np.arange(size) - centres[:, None]) < widths[:, None] / 2) / widths[:, None]


def _touches_land(system: System, weights: list[np.ndarray]) -> np.ndarray:
    if system.valid is None:
        return np.zeros(len(weights[0]), bool)
    formula = _formula(len(system.domain.shape))
    return np.einsum(formula, *map(abs, weights), 1.0 - system.valid, optimize=True) > 1e-6


def _weights(
    system: System, positions: np.ndarray, fields: np.ndarray, widths: np.ndarray
) -> list[np.ndarray]:
    """For each axis and then the fields, the weight of each index in each report."""
    domain, block = system.domain, widths.all(1)
    between = (abs(positions - np.rint(positions)) > ON_CELL).any(1, keepdims=True)
    shift = np.array(domain.displacement)[fields] if domain.displacement else 0
    cells = np.where(between, positions - shift, np.rint(positions))

    def stencil(count: int) -> list[np.ndarray]:
        axes = zip(domain.shape, cells.T, domain.periodic, strict=True)
        return [*(interpolation(*axis, count) for axis in axes), np.eye(len(domain.fields))[fields]]

    weights = stencil(6)
    for count in (2, 1) if system.valid is not None else ():
        near = _touches_land(system, weights)[:, None]
        weights = [np.where(near, *pair) for pair in zip(stencil(count), weights, strict=True)]
    for axis, size in enumerate(domain.shape):
        weights[axis][block] = _blocks(size, positions[block, axis], widths[block, axis])
    return weights


def on_land(system: System, points: np.ndarray, fields: np.ndarray, widths: Any = 0) -> np.ndarray:
    """Which of the reports at `points[report, axis]` `at_stations` would ignore."""
    if system.valid is None or not len(points):
        return np.zeros(len(points), bool)
    positions = (points - system.domain.origin) / system.domain.spacing
    places = np.column_stack([positions, np.broadcast_to(widths, points.shape), fields])
    places, index = np.unique(places, axis=0, return_inverse=True)
    found = []
    for part in np.array_split(places, len(places) // BATCH + 1):
        positions, widths = np.split(part[:, :-1], 2, axis=1)
        weights = _weights(system, positions, part[:, -1].astype(int), widths)
        found.append(_touches_land(system, weights))
    return np.concatenate(found)[index]


def at_stations(
    system: System,
    points: np.ndarray,
    fields: np.ndarray,
    values: np.ndarray,
    noise_std: Any = 0.0,
    widths: Any = 0,
) -> Observations:
    """`values[frame, slot]`, NaN where missing, of the fields numbered `fields` at `points`.

    `points[frame, slot, axis]` is in the system's coordinates, and both it and `fields` may omit
    the frame axis. Near land the interpolation shrinks to cells that exist, and a station on land
    is ignored. A report with `widths[frame, slot, axis]` is the mean of that many whole cells.
    """
    domain, ndim = system.domain, len(system.domain.shape)
    seen = ~np.isnan(values)
    positions = (np.broadcast_to(points, (*values.shape, ndim)) - domain.origin) / domain.spacing
    fields, widths = np.broadcast_to(fields, values.shape), np.broadcast_to(widths, positions.shape)
    weights = _weights(system, positions[seen], fields[seen], widths[seen])
    dense = [np.zeros((*values.shape, rows.shape[1]), "float32") for rows in weights]
    for target, rows in zip(dense, weights, strict=True):
        target[seen] = rows
    seen[seen.copy()] = ~_touches_land(system, weights)
    return Observations(
        values=np.where(seen, values, 0).astype("float32"),
        mask=seen,
        noise_std=np.broadcast_to(np.asarray(noise_std, "float32"), values.shape),
        operator=Partial(_read),
        places={"weights": dense, "positions": positions.astype("float32")},
    )
