"""Stations: single variables at points between cells and levels, which may move between frames."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from preview_da.geometry import continued
from preview_da.observations.operators import Taps, interpolating, neighbours, polynomial
from preview_da.observations.streams import Observations
from preview_da.systems.base import Domain, System

ON_CELL = 1e-3  # A station this close to a cell's centre, in cells, reads that cell.
TAPS = 6  # Cells along an axis behind a point's value.
BATCH = 100_000  # Places whose weights are held at once.


def _products(taps: Sequence[Taps], shape: tuple[int, ...]) -> Taps:
    """Of each report's `taps` along every axis of an array of that `shape`, into its flat form."""
    cells, weights = taps[0]
    for (index, factor), size in zip(taps[1:], shape[1:], strict=True):
        flat = len(cells), cells.shape[1] * index.shape[1]
        cells = (size * cells[:, :, None] + index[:, None]).reshape(flat)
        weights = (weights[:, :, None] * factor[:, None]).reshape(flat)
    return Taps(cells, weights)


def _read(x: Array, places: dict[str, Any]) -> Array:
    cells, weights = _products(places["taps"], x.shape)
    return jnp.sum(weights * jnp.ravel(x).at[cells].get(mode="promise_in_bounds"), -1)


def _blocks(size: int, centres: np.ndarray, widths: np.ndarray, taps: int) -> Taps:
    """Averages an axis over `widths` cells around `centres`."""
    cells = np.floor(centres - widths / 2).astype(int)[:, None] + 1 + np.arange(taps)
    inside = (abs(cells - centres[:, None]) < widths[:, None] / 2) & (cells >= 0) & (cells < size)
    return Taps(cells.clip(0, size - 1), inside / widths[:, None])


def _put(taps: Taps, rows: Any, others: Taps) -> None:
    taps.cells[rows], taps.weights[rows] = others.widened(taps.cells.shape[1])


def positions_in_cells(domain: Domain, points: np.ndarray) -> np.ndarray:
    """`points[..., axis]` in cells."""
    return np.stack(
        [domain.positions(dim, points[..., i]) for i, dim in enumerate(domain.dims)], -1
    )


def _along_axis(domain: Domain, axis: int, cells: np.ndarray, count: int) -> Taps:
    """Reads an axis at `cells`, through `count` of them, and uneven rows at their true places.

    Between a globe's last row and its pole, the line through the last two rows is continued. That
    holds for winds too, whose components change sign across the pole.
    """
    dim, size, periodic = domain.dims[axis], domain.shape[axis], domain.periodic[axis]
    if dim != domain.latitude or periodic:
        return interpolating(size, cells, periodic, count)
    nodes, rows = np.array(domain.latitudes or range(size)), neighbours(size, cells, False, count)
    taps = Taps(rows, polynomial(nodes[rows], continued(cells, range(size), nodes)))
    south, north = domain.poles
    polar = (south & (cells < 0)) | (north & (cells > size - 1))
    _put(taps, polar, interpolating(size, cells[polar], False, min(count, 2)))
    return taps


def _over_fields(domain: Domain, fields: np.ndarray, levels: np.ndarray) -> Taps:
    """Each report's own field and then, if there are levels, the one on its other side."""
    nearer, other, share = domain.between_levels(fields, levels)
    count = 2 if domain.levels else 1
    return Taps(np.stack([nearer, other][:count], 1), np.stack([1 - share, share][:count], 1))


def _touches_land(system: System, taps: list[Taps]) -> np.ndarray:
    if system.valid is None:
        return np.zeros(len(taps[0].cells), bool)
    cells, weights = _products(taps, system.valid.shape)
    return np.sum(abs(weights) * ~system.valid.astype(bool).ravel()[cells], 1) > 1e-6


def _taps(
    system: System,
    positions: np.ndarray,
    fields: np.ndarray,
    widths: np.ndarray,
    levels: np.ndarray,
    widest: int = 0,
) -> list[Taps]:
    """For each axis and then the fields, with room for blocks of the `widest` size."""
    domain, block = system.domain, widths.all(1)
    between = (abs(positions - np.rint(positions)) > ON_CELL).any(1, keepdims=True)
    shift = np.array(domain.displacement)[fields] if domain.displacement else 0
    cells = np.where(between, positions - shift, np.rint(positions))
    over_fields, room = _over_fields(domain, fields, levels), max(TAPS, widest)
    room = max(room, int(widths.max(initial=0)))

    def stencil(rows: Any, count: int) -> list[Taps]:
        return [_along_axis(domain, *axis, count) for axis in enumerate(cells[rows].T)]

    axes = [taps.widened(room) for taps in stencil(slice(None), TAPS)]
    for count in (2, 1) if system.valid is not None else ():
        near = _touches_land(system, [*axes, over_fields])
        for taps, narrower in zip(axes, stencil(near, count), strict=True):
            _put(taps, near, narrower)
    for axis, size in enumerate(domain.shape):
        _put(axes[axis], block, _blocks(size, positions[block, axis], widths[block, axis], room))
    return [*axes, over_fields]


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
        taps = _taps(system, positions, part[:, -2].astype(int), widths, levels)
        found.append(_touches_land(system, taps))
    return np.concatenate(found)[index]


def at_stations(
    system: System,
    points: np.ndarray,
    fields: np.ndarray,
    values: np.ndarray,
    noise_std: Any = 0.0,
    widths: Any = 0,
    levels: Any = np.nan,
    widest: int = 0,
) -> Observations:
    """`values[frame, slot]`, NaN where missing, of the fields numbered `fields` at `points`.

    `points[frame, slot, axis]` is in the system's coordinates, and both it and `fields` may omit
    the frame axis. Near land the interpolation shrinks to cells that exist, and a station on land
    is ignored. A report with `widths[frame, slot, axis]` is the mean of that many whole cells.
    One with `levels[frame, slot]`, in the record's unit, reads its field's variable at that level.
    Calls with the same `widest` of all blocks give the same shapes.
    """
    domain, ndim = system.domain, len(system.domain.shape)
    seen = ~np.isnan(values)
    positions = positions_in_cells(domain, np.broadcast_to(points, (*values.shape, ndim)))
    fields, widths = np.broadcast_to(fields, values.shape), np.broadcast_to(widths, positions.shape)
    levels = np.broadcast_to(levels, values.shape)
    taps = _taps(system, positions[seen], fields[seen], widths[seen], levels[seen], widest)

    def in_slots(rows: np.ndarray) -> np.ndarray:
        slots = np.zeros(
            (*values.shape, rows.shape[1]), "int32" if rows.dtype == int else "float32"
        )
        slots[seen] = rows
        return slots

    places = {"taps": jax.tree.map(in_slots, taps), "positions": positions.astype("float32")}
    seen[seen.copy()] = ~_touches_land(system, taps)
    return Observations(
        values=np.where(seen, values, 0).astype("float32"),
        mask=seen,
        noise_std=np.broadcast_to(np.asarray(noise_std, "float32"), values.shape),
        operator=Partial(_read),
        places=places,
    )
