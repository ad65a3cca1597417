"""Draws on a domain's grid: a map if it lies on the Earth, an image or a line if not."""

from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from preview_da.figures import captions, graticule
from preview_da.figures.captions import LITERAL
from preview_da.figures.coastlines import GAP, coastlines
from preview_da.figures.colours import Scale
from preview_da.geometry import Mesh
from preview_da.observations.operators import interpolation
from preview_da.systems.base import Domain

INK = "0.12"
COAST = "0.25"
COAST_WIDTH, FULL_SIZE = 0.55, 3.5  # In points, and the inches of a map below which it thins.
LINE_ASPECT = 0.6  # Height over width, where the axes have no common unit.
ASPECTS = (0.15, 3.0)  # Beyond these a grid is stretched.
INCHES_A_TICK = 0.6
SMOOTH_POINTS = 100  # Contours are drawn through at least this many points along an axis.
LINEAR, CUBIC = 2, 4  # Cells.
GRATICULE_LINES = 8
GRATICULE_POINTS = 200
DOT_AREAS = (1.5, 42.0)  # In points².
DOT_COVER = 0.15  # The share of a panel that dots may hide.
OUTLINED_AREA = 8.0  # Smaller dots would be all outline.
POINTS_AN_INCH = 72


class Chart:
    """Images are `[*grid]`, NaN on land, and points are `[point, dim]` in the domain's order.

    Of three dimensions, it shows the middle plane of the last.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, self.is_line = domain, len(domain.shape) == 1
        self.mesh = domain.sphere if isinstance(domain.sphere, Mesh) else None
        self.is_map, self.is_box = domain.sphere is not None, len(domain.shape) == 3
        self._coasts: dict[float, np.ndarray] = {}
        is_turned = self.is_map and not self.mesh and domain.dims[0] == domain.latitude
        self.order = [1, 0] if is_turned else [0, 1][: len(domain.shape)]  # Across, then up.

    def coordinates(self, axis: int, cells: Any) -> np.ndarray:
        """Of positions in cells along one of the domain's axes."""
        centres, step = self.domain.coords[self.domain.dims[axis]], self.domain.spacing[axis]
        beyond = np.asarray(cells) - np.clip(cells, 0, len(centres) - 1)
        return np.interp(cells, np.arange(len(centres)), centres) + step * beyond

    def points(self, cells: np.ndarray) -> np.ndarray:
        """The coordinates of `cells[point, dim]`."""
        return np.stack([self.coordinates(*each) for each in enumerate(cells.T)], -1)

    @property
    def _plane(self) -> float:
        return float(self.coordinates(2, self.domain.shape[2] // 2))

    def _ends(self, axis: int) -> np.ndarray:
        """The outer cells' edges, in cells. A latitude ends at the poles."""
        dim, ends = self.domain.dims[axis], np.array([-0.5, self.domain.shape[axis] - 0.5])
        if dim != self.domain.latitude:
            return ends
        poles = self.domain.positions(dim, (-90, 90))
        return (
            poles if self.domain.circles_globe and max(abs(poles - ends)) < 1 else ends.clip(*poles)
        )

    @cached_property
    def limits(self) -> list[np.ndarray]:
        """Of the panel, across and up."""
        return [self.coordinates(axis, self._ends(axis)) for axis in self.order]

    def size(self, width: float, height: float) -> tuple[float, float]:
        """The largest panel of the grid's true shape within that width and height."""
        aspect = LINE_ASPECT
        units = {self.domain.attrs(dim).get("units") for dim in self.domain.dims}
        if self.is_map or (not self.is_line and len(units) == 1):
            aspect = np.ptp(self.limits[1]) / np.ptp(self.limits[0])
        if self.is_map and not self.mesh:
            aspect /= np.cos(np.radians(self.limits[1].mean()))
        aspect = float(np.clip(aspect, *ASPECTS))
        width = min(width, height / aspect)
        return width, width * aspect

    def _projected(self, places: np.ndarray) -> np.ndarray:
        """`[point, (longitude, latitude)]` across and up, with NaN for what is far off the grid."""
        if not self.mesh:
            return places
        cells, known = np.full(places.shape, np.nan), np.isfinite(places).all(1)
        cells[known] = self.mesh.locate(*places[known].T)
        return self.points(np.where(np.isfinite(cells), cells, np.nan))

    @cached_property
    def _box(self) -> tuple[float, float, float, float]:
        """West, east, south and north."""
        if self.mesh:
            return graticule.bounds(*self.mesh.lonlat)
        (west, east), (south, north) = self.limits
        return west, east, south, north

    def _coast(self, inches: float) -> np.ndarray:
        if inches not in self._coasts:
            west, east, south, north = self._box
            degrees = north - south if self.mesh else max(east - west, north - south)
            self._coasts[inches] = self._projected(coastlines(*self._box, degrees / inches))
        return self._coasts[inches]

    @cached_property
    def _round_degrees(self) -> list[np.ndarray]:
        """The meridians and the parallels of a projected grid's graticule."""
        ranges = self._box[:2], self._box[2:]
        lon, lat = (graticule.round_degrees(*ends, GRATICULE_LINES) for ends in ranges)
        return [np.unique(lon % 360), lat[abs(lat) < 90]]

    @cached_property
    def _graticule(self) -> np.ndarray:
        lon, lat = (np.linspace(*x, GRATICULE_POINTS) for x in (self._box[:2], self._box[2:]))
        meridians, parallels = self._round_degrees
        lines = [np.broadcast_arrays(x, lat) for x in meridians]
        lines += [np.broadcast_arrays(lon, y) for y in parallels]
        return self._projected(np.vstack([np.vstack([np.transpose(x), GAP]) for x in lines]))

    def _ticks(self, ruler: Any, side: int, inches: float) -> None:
        """Labels the bottom (`side` 0) or the left."""
        dim = self.domain.dims[self.order[side]]
        count = max(3, int(inches / INCHES_A_TICK) + side)
        words = {self.domain.longitude: captions.longitude, self.domain.latitude: captions.latitude}
        if self.mesh:
            edge = self.mesh.lonlat[side].take(0, 1 - side)
            cells, degrees = graticule.crossings(edge, self._round_degrees[side])
            kept = slice(None, None, len(cells) // (count + 1) + 1)
            labels = map((captions.longitude, captions.latitude)[side], degrees[kept])
            ruler.set_ticks(self.coordinates(side, cells[kept]), list(labels))
        elif dim in words:
            low, high = self.limits[side]
            ruler.set_ticks(graticule.round_degrees(low, high, count))
            ruler.set_major_formatter(words[dim])
        else:
            attrs = self.domain.attrs(dim)
            name = captions.Quantity(attrs.get("long_name", dim), attrs.get("units", ""))
            ruler.set_major_locator(MaxNLocator(count + 1, steps=(1, 2, 5, 10)))
            plane = f", at {self.domain.dims[2]} = {self._plane:.4g}" if self.is_box else ""
            ruler.set_label_text(name.label() + plane * (not side), **LITERAL)

    def frame(self, axis: Any, *, left: bool = True, bottom: bool = True) -> None:
        """Gives `axis` the grid's limits and coasts, and coordinates on those sides."""
        axis.set(**dict(zip(("xlim", "ylim"), self.limits, strict=False)))
        rulers = zip((axis.xaxis, axis.yaxis), (bottom, left), _inches(axis), strict=True)
        for side, (ruler, is_labelled, inches) in enumerate(rulers):
            if not is_labelled:
                ruler.set_ticks([])
            elif side < len(self.order):
                self._ticks(ruler, side, inches)
        if self.mesh:
            axis.plot(*self._graticule.T, ":", color=COAST, linewidth=0.4)
        inches = round(max(_inches(axis)), 2)
        if self.is_map and len(coast := self._coast(inches)):
            width = COAST_WIDTH * min(1, inches / FULL_SIZE)
            axis.plot(*coast.T, color=COAST, linewidth=width, gid="coast")

    def _smooth(self, image: np.ndarray) -> tuple[np.ndarray, ...]:
        """Across, up and values, interpolated so that a coarse grid's contours have no corners."""
        if not np.isfinite(image).all():
            centres = [self.coordinates(axis, np.arange(image.shape[axis])) for axis in self.order]
            return (*centres, image.transpose(self.order).T)
        sizes = [(n - 1) * -(-SMOOTH_POINTS // n) + 1 for n in image.shape]
        cells = [
            np.interp(np.arange(n), (0, n - 1), self._ends(axis)) for axis, n in enumerate(sizes)
        ]
        axes = zip(image.shape, cells, self.domain.periodic, strict=True)
        first, second = (_refinement(*axis) for axis in axes)
        fine = (first @ image @ second.T).clip(image.min(), image.max())
        return (*(self.coordinates(i, cells[i]) for i in self.order), fine.transpose(self.order).T)

    def fill(self, axis: Any, image: np.ndarray, scale: Scale) -> None:
        """Colours the panel. An image with fewer cells than the grid is spread over all of it."""
        image = image[..., image.shape[2] // 2] if image.ndim == 3 else image
        if self.is_line:
            size = self.domain.shape[0]
            cells = (np.arange(len(image)) + 0.5) * size / len(image) - 0.5
            axis.plot(self.coordinates(0, cells), image)
        elif self.is_map and self._is_whole(image):
            across, up, values = self._smooth(image)
            inset = 1e-6 * np.ptp(scale.levels)
            values = values.clip(scale.levels[0] + inset, scale.levels[-1] - inset)
            axis.contourf(across, up, values, scale.levels, **scale.style)
        else:
            shapes = zip(self.domain.shape, image.shape, strict=False)
            cells_edges = [np.linspace(-0.5, size - 0.5, n + 1) for size, n in shapes]
            edges = (self.coordinates(i, cells_edges[i]) for i in self.order)
            axis.pcolormesh(*edges, image.transpose(self.order).T, **scale.style)

    def _is_whole(self, image: np.ndarray) -> bool:
        return image.shape == self.domain.shape and bool(np.isfinite(image).all())

    def contours(self, axis: Any, image: np.ndarray, levels: np.ndarray) -> None:
        """Labelled lines, such as isobars, at those of `levels` that the image crosses."""
        known = image[np.isfinite(image)]
        levels = levels[
            (levels > known.min(initial=np.inf)) & (levels < known.max(initial=-np.inf))
        ]
        if len(levels):
            style = {"colors": INK, "linewidths": 0.5, "linestyles": "solid"}
            lines = axis.contour(*self._smooth(image), levels, **style)
            axis.clabel(lines, levels[::2], fmt="%g", fontsize=8, inline_spacing=2)

    def dots(self, axis: Any, points: np.ndarray, crowd: int = 0, **style: Any) -> Any:
        """Marks `points`, small enough that they, or a `crowd`, leave the map to be seen.

        On a line, each point has its value for a second column.
        """
        if self.is_box:
            near = abs(points[:, 2:] - self._plane) <= self.domain.spacing[2] / 2
            points = np.where(near, points, np.nan)
        room = np.prod(_inches(axis)) * POINTS_AN_INCH**2
        area = np.clip(DOT_COVER * room / max(crowd, len(points), 1), *DOT_AREAS)
        if not self.is_line:
            points = points[:, self.order]
        outline = {"edgecolors": INK, "linewidths": 0.7 if area > OUTLINED_AREA else 0.15}
        defaults = {"s": area, "zorder": 4, "clip_on": False} | outline
        return axis.scatter(*points.T, **defaults | style)

    def placed(self, points: np.ndarray) -> np.ndarray:
        """`points`, moved by whole periods onto the grid, and NaN if they are not on it."""
        columns = []
        for axis, (dim, values) in enumerate(zip(self.domain.dims, points.T, strict=True)):
            low, high = self.coordinates(axis, self._ends(axis))
            values = self.domain.unwrapped(dim, values)
            if self.domain.periodic[axis]:
                values = low + (values - low) % (high - low)
            columns.append(np.where(np.isclose(values, values.clip(low, high)), values, np.nan))
        return np.stack(columns, -1)


def _refinement(size: int, cells: np.ndarray, periodic: bool) -> np.ndarray:
    """The matrix that reads an axis at `cells`: cubic between centres, and linear beyond them."""
    is_inner = periodic | ((cells >= 0) & (cells <= size - 1))
    matrices = (interpolation(size, cells, periodic, count) for count in (CUBIC, LINEAR))
    return np.where(is_inner[:, None], *matrices)


def _inches(axis: Any) -> np.ndarray:
    return np.asarray(axis.get_position().size * axis.figure.get_size_inches())
