"""Stations: single variables at points between cells and levels, which may move between frames."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.geometry import continued
from preview_da.observations.operators import interpolation
from preview_da.observations.streams import Observations
from preview_da.systems.base import Domain, System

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


def positions_in_cells(domain: Domain, points: np.ndarray) -> np.ndarray:
    """`points[..., axis]` in cells."""
    return np.stack(
        [domain.positions(dim, points[..., i]) for i, dim in enumerate(domain.dims)], -1
    )


def _between_rows(domain: Domain, cells: np.ndarray, count: int) -> np.ndarray:
    """`interpolation` along uneven latitudes: the polynomial goes through their true places."""
    nodes = np.array(domain.latitudes)
    count = min(count, len(nodes))
    first = np.floor(cells + 1 - count / 2).astype(int).clip(0, len(nodes) - count)
    rows, latitudes = first[:, None] + np.arange(count), continued(cells, range(len(nodes)), nodes)
    matrix = np.zeros((len(cells), len(nodes)))
    for node, row in enumerate(rows.T):
        others = nodes[np.delete(rows, node, 1)]
        factors = (latitudes[:, None] - others) / (nodes[row, None] - others)
        matrix[np.arange(len(cells)), row] = factors.prod(1)
    return matrix


def _along_axis(domain: Domain, axis: int, cells: np.ndarray, count: int) -> np.ndarray:
    """The matrix that reads an axis at `cells`, through `count` of them.

    Between a globe's last row and its pole, the line through the last two rows is continued. That
    holds for winds too, whose components change sign across the pole.
    """
    dim, size, periodic = domain.dims[axis], domain.shape[axis], domain.periodic[axis]
    if dim != domain.latitude or periodic:
        return interpolation(size, cells, periodic, count)
    if domain.latitudes:
        matrix = _between_rows(domain, cells, count)
    else:
        matrix = interpolation(size, cells, False, count)
    south, north = domain.poles
    polar = (south & (cells < 0)) | (north & (cells > size - 1))
    matrix[polar] = interpolation(size, cells[polar], False, min(count, 2))
    return matrix


def _over_fields(domain: Domain, fields: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The weight of each field in each report."""
    nearer, other, share = domain.between_levels(fields, levels)
    matrix, reports = np.zeros((len(fields), len(domain.fields))), np.arange(len(fields))
    matrix[reports, other] = share
    matrix[reports, nearer] = 1 - share
    return matrix


def _touches_land(system: System, weights: list[np.ndarray]) -> np.ndarray:
    if system.valid is None:
        return np.zeros(len(weights[0]), bool)
    formula = _formula(len(system.domain.shape))
    return np.einsum(formula, *map(abs, weights), 1.0 - system.valid, optimize=True) > 1e-6


def _weights(
    system: System,
    positions: np.ndarray,
    fields: np.ndarray,
    widths: np.ndarray,
    levels: np.ndarray,
) -> list[np.ndarray]:
    """For each axis and then the fields, the weight of each index in each report."""
    domain, block = system.domain, widths.all(1)
    between = (abs(positions - np.rint(positions)) > ON_CELL).any(1, keepdims=True)
    shift = np.array(domain.displacement)[fields] if domain.displacement else 0
    cells = np.where(between, positions - shift, np.rint(positions))
    over_fields = _over_fields(domain, fields, levels)

    def stencil(count: int) -> list[np.ndarray]:
        return [*(_along_axis(domain, *axis, count) for axis in enumerate(cells.T)), over_fields]

    weights = stencil(6)
    for count in (2, 1) if system.valid is not None else ():
        near = _touches_land(system, weights)[:, None]
        weights = [np.where(near, *pair) for pair in zip(stencil(count), weights, strict=True)]
    for axis, size in enumerate(domain.shape):
        weights[axis][block] = _blocks(size, positions[block, axis], widths[block, axis])
    return weights


def on_land(
    system: System, points: np.ndarray, fields: np.ndarray, widths: Any = 0, levels: Any = np.nan
) -> np.ndarray:
    """Which of the reports at `points[report, axis]` `at_stations` would ignore."""
    if system.valid is None or not len(points):
        return np.zeros(len(points), bool)
    # An infinite level stands for NaN, no two of which are the same place.
    levels = np.nan_to_num(np.broadcast_to(levels, len(points)), nan=np.inf)
    places = positions_in_cells(system.domain, points), np.broadcast_to(widths, points.shape)
    distinct, index = np.unique(
        np.column_stack([*places, fields, levels]), axis=0, return_inverse=True
    )
    found = []
    for part in np.array_split(distinct, len(distinct) // BATCH + 1):
        positions, widths = np.split(part[:, :-2], 2, axis=1)
        levels = np.where(np.isinf(part[:, -1]), np.nan, part[:, -1])
        weights = _weights(system, positions, part[:, -2].astype(int), widths, levels)
        found.append(_touches_land(system, weights))
    return np.concatenate(found)[index]


def at_stations(
    system: System,
    points: np.ndarray,
    fields: np.ndarray,
    values: np.ndarray,
    noise_std: Any = 0.0,
    widths: Any = 0,
    levels: Any = np.nan,
) -> Observations:
    """`values[frame, slot]`, NaN where missing, of the fields numbered `fields` at `points`.

    `points[frame, slot, axis]` is in the system's coordinates, and both it and `fields` may omit
    the frame axis. Near land the interpolation shrinks to cells that exist, and a station on land
    is ignored. A report with `widths[frame, slot, axis]` is the mean of that many whole cells.
    One with `levels[frame, slot]`, in the record's unit, reads its field's variable at that level.
    """
    domain, ndim = system.domain, len(system.domain.shape)
    seen = ~np.isnan(values)
    positions = positions_in_cells(domain, np.broadcast_to(points, (*values.shape, ndim)))
    fields, widths = np.broadcast_to(fields, values.shape), np.broadcast_to(widths, positions.shape)
    levels = np.broadcast_to(levels, values.shape)
    weights = _weights(system, positions[seen], fields[seen], widths[seen], levels[seen])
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
