"""The space that a grid covers: one answer for networks, covariances, localisation and scores."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import Basis

POLAR_GAP = 0.9  # Rows. One that is nearer than this to the pole covers it, as a Gaussian one does.
MESH_STEPS = 4  # Of Newton's method, which starts at the nearest cell.
MESH_REACH = 2.0  # Cells. A place that is further than this from all centres is off a mesh.


def directions(lon: Any, lat: Any, xp: Any = np) -> Any:
    """The unit vectors `[..., 3]` of places in degrees. `xp` is NumPy or `jax.numpy`."""
    lon, lat = xp.radians(lon), xp.radians(lat)
    return xp.stack([xp.cos(lat) * xp.cos(lon), xp.cos(lat) * xp.sin(lon), xp.sin(lat)], -1)


def continued(x: Any, known: Any, values: Any, xp: Any = np) -> Any:
    """`interp(x, known, values)`, with the first and the last slope continued beyond the ends."""
    known, values = xp.asarray(known), xp.asarray(values)
    i = (xp.searchsorted(known, x) - 1).clip(0, len(known) - 2)
    return values[i] + (x - known[i]) * (values[i + 1] - values[i]) / (known[i + 1] - known[i])


def bands(latitudes: Any) -> np.ndarray:
    """The sphere's area for each radian of longitude, in the rows at ascending `latitudes`."""
    rows = np.arange(len(latitudes))
    edges = continued(np.arange(len(rows) + 1) - 0.5, rows, latitudes)
    south, north = continued(np.array([-POLAR_GAP, rows[-1] + POLAR_GAP]), rows, latitudes)
    edges[[0, -1]] = -90 if south < -90 else edges[0], 90 if north > 90 else edges[-1]
    return np.diff(np.sin(np.radians(edges)))


@dataclass(frozen=True)
class Graticule:
    """Cells at even `longitudes` and any `latitudes`, both ascending and in degrees."""

    longitudes: tuple[float, ...]
    latitudes: tuple[float, ...]
    longitude_axis: int = 0

    @property
    def lonlat(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each cell, in degrees."""
        indexing: Any = "xy" if self.longitude_axis else "ij"
        lon, lat = np.meshgrid(self.longitudes, self.latitudes, indexing=indexing)
        return lon, lat

    @property
    def solid_angles(self) -> np.ndarray:
        """Of each cell."""
        angles = np.outer(np.radians(np.gradient(self.longitudes)), bands(self.latitudes))
        return angles.T if self.longitude_axis else angles

    def directions(self, positions: Array | np.ndarray) -> Array:
        """The unit vectors of `positions[..., axis]` in cells."""
        lines = (self.longitudes, self.longitude_axis), (self.latitudes, 1 - self.longitude_axis)
        lon, lat = (
            continued(positions[..., axis], np.arange(len(line), dtype=float), line, jnp)
            for line, axis in lines
        )
        return directions(lon, lat, jnp)


@dataclass(frozen=True)
class Mesh:
    """Cells of a projected grid, at `longitudes[i][j]` and `latitudes[i][j]` in degrees."""

    longitudes: tuple[tuple[float, ...], ...]
    latitudes: tuple[tuple[float, ...], ...]

    @cached_property
    def lonlat(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each cell, in degrees."""
        return np.array(self.longitudes), np.array(self.latitudes)

    @cached_property
    def _centres(self) -> np.ndarray:
        return directions(*self.lonlat)

    @property
    def solid_angles(self) -> np.ndarray:
        """Of each cell."""
        sides = np.gradient(self._centres, axis=(0, 1))
        return np.linalg.norm(np.cross(*sides), axis=-1)

    def _patch(self, positions: Any, xp: Any) -> tuple[Any, Any, Any]:
        """The bilinear surface through the centres at `positions`, and its slope on each axis."""
        centres = xp.asarray(self._centres)
        corner = xp.floor(positions).clip(0, np.subtract(centres.shape[:2], 2)).astype(int)
        i, j = corner[..., 0], corner[..., 1]
        s, t = xp.split(positions - corner, 2, -1)
        along, across = centres[i + 1, j] - centres[i, j], centres[i, j + 1] - centres[i, j]
        twist = centres[i + 1, j + 1] - centres[i + 1, j] - across
        point = centres[i, j] + s * along + t * across + s * t * twist
        return point, along + t * twist, across + s * twist

    def directions(self, positions: Array | np.ndarray) -> Array:
        """The unit vectors of `positions[..., axis]` in cells."""
        point = self._patch(positions, jnp)[0]
        return point / jnp.linalg.norm(point, axis=-1, keepdims=True)

    def locate(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """`[place, axis]` in cells: the inverse of `directions`, and infinite far off the mesh."""
        from scipy.spatial import KDTree

        wanted = directions(lon, lat)
        gap, nearest = KDTree(self._centres.reshape(-1, 3)).query(wanted)
        positions = np.stack(np.unravel_index(nearest, self._centres.shape[:2]), -1).astype(float)
        side = np.linalg.norm(self._patch(positions, np)[1:], axis=-1).max(0)
        near = gap <= MESH_REACH * side
        for _ in range(MESH_STEPS):
            point, *slopes = self._patch(positions[near], np)
            inverse = np.linalg.pinv(np.stack([*slopes, wanted[near]], -1))
            positions[near] -= np.einsum("pij,pj->pi", inverse[:, :2], point)
        return np.where(near[:, None], positions, np.inf)


@dataclass(frozen=True)
class Geometry:
    """A box of `shape` cells, each of whose axes is `periodic` or ends in walls.

    Positions `[..., axis]` are in cells, and cell `i` of an axis lies at `i`. Distances are in
    typical cells: the side of a square with the cells' mean area.

    stretch  `[axis][cell]`: scales the cells' areas, as the cosine of latitude does
    spacing  the cells' sides in any one unit, if they are not square
    sphere   where the cells lie on the globe. It takes the place of both
    """

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    stretch: tuple[tuple[float, ...], ...] | None = None
    spacing: tuple[float, ...] | None = None
    sphere: Graticule | Mesh | None = None

    @cached_property
    def basis(self) -> Basis:
        """The modes in which a field that is the same everywhere has independent amplitudes."""
        return Basis(self.shape, self.periodic)

    @property
    def areas(self) -> np.ndarray:
        """Of each cell, as a multiple of their mean."""
        areas = reduce(np.multiply.outer, self.stretch or map(np.ones, self.shape), np.ones(()))
        areas = self.sphere.solid_angles if self.sphere else areas
        return areas / areas.mean()

    @property
    def cells(self) -> Array:
        """The position of each cell, `[*shape, axis]`."""
        return jnp.stack(jnp.indices(self.shape, jnp.float32), -1)

    @property
    def _sides(self) -> list[float]:
        """Of the box's cells, in typical cells."""
        spacing = np.abs(self.spacing or np.ones(len(self.shape)))
        return (spacing / spacing.prod() ** (1 / len(spacing))).tolist()

    @property
    def points(self) -> np.ndarray:
        """`[*shape, k]`: the cells in a space whose straight distances are in typical cells.

        Those are chords: of the sphere, or of a circle for each periodic axis.
        """
        if self.sphere:
            return _radius(self.sphere) * directions(*self.sphere.lonlat)
        parts = []
        axes = zip(np.indices(self.shape), self.shape, self.periodic, self._sides, strict=True)
        for index, size, wraps, side in axes:
            angle, radius = 2 * np.pi * index / size, side * size / (2 * np.pi)
            parts += [radius * np.cos(angle), radius * np.sin(angle)] if wraps else [side * index]
        return np.stack(parts, -1)

    def distances(self, a: Array | np.ndarray, b: Array | np.ndarray) -> Array:
        """`[i, j]`: from `a[i]` to `b[j]`, on a great circle or the shorter way round an axis."""
        if self.sphere:
            u, v = self.sphere.directions(a)[:, None], self.sphere.directions(b)[None]
            apart, together = jnp.linalg.norm(u - v, axis=-1), jnp.linalg.norm(u + v, axis=-1)
            return 2 * _radius(self.sphere) * jnp.arctan2(apart, together)
        squared = jnp.zeros(())
        axes = zip(self.shape, self.periodic, self._sides, strict=True)
        for axis, (size, wraps, side) in enumerate(axes):
            gap = jnp.abs(a[:, None, axis] - b[None, :, axis])
            squared += (side * (jnp.minimum(gap, size - gap) if wraps else gap)) ** 2
        return jnp.sqrt(squared)

    def pad(self, x: Array, wall: str = "constant") -> Array:
        """`x[*shape, channel]` with one more cell on each side. `wall` is a mode of `jnp.pad`."""
        for axis in range(len(self.shape)):
            x = self._pad_axis(x, axis, wall)
        return x

    def _pad_axis(self, x: Array, axis: int, wall: str) -> Array:
        widths = [(int(i == axis),) * 2 for i in range(x.ndim)]
        return jnp.pad(x, widths, mode="wrap" if self.periodic[axis] else wall)

    def laplacian(self, x: Array) -> Array:
        """Second differences of `x[*shape, channel]`, with no slope across a wall."""
        axes = range(len(self.shape))
        curves = (jnp.diff(self._pad_axis(x, axis, "edge"), 2, axis) for axis in axes)
        return sum(curves, jnp.zeros_like(x))

    def read(self, x: Array, positions: Array) -> Array:
        """`x[*shape, channel]` at `positions`, linearly between the cells around each."""
        x, corner = jnp.asarray(x), jnp.floor(positions)
        fraction, corner, total = positions - corner, corner.astype(int), jnp.zeros(())
        for sides in product((0, 1), repeat=len(self.shape)):
            index, weight = jnp.zeros((), int), jnp.ones(())
            for axis, side in enumerate(sides):
                cell, size = corner[..., axis] + side, self.shape[axis]
                cell = cell % size if self.periodic[axis] else cell.clip(0, size - 1)
                index = index * size + cell
                weight = weight * (fraction[..., axis] if side else 1 - fraction[..., axis])
            rows = x.reshape(-1, x.shape[-1]).at[index].get(mode="promise_in_bounds")
            total = total + weight[..., None] * rows
        return total


def _radius(sphere: Graticule | Mesh) -> float:
    """Of the globe, in typical cells."""
    return float(sphere.solid_angles.mean() ** -0.5)
