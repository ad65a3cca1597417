"""What the rest of the project knows about a system."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import Basis
from preview_da.clock import Clock
from preview_da.errors import InputError
from preview_da.geometry import Geometry, Graticule, Mesh, bands, continued
from preview_da.transitions import Transition, rollout

CLOSES = 0.05  # Of a cell: what a grid may lack of 360 degrees, or of reaching a pole.


class Vertical(NamedTuple):
    """A dimension of levels, as the record lists them, and the `variables` that lie along it.

    `kind` is "pressure", "height", "depth" or, as for sigma, "other".
    """

    dim: str
    kind: str
    levels: tuple[float, ...]
    variables: tuple[str, ...]


def field_at(variable: str, level: float) -> str:
    """The name of the field that is `variable` at one level, such as `ta@850`."""
    return f"{variable}@{level:g}"


@dataclass(frozen=True)
class Domain:
    """The layout of a state `x[*shape, len(fields)]` on a regular grid.

    Cell `i` of an axis lies at `origin + i * spacing`, and frames are `interval` apart, in seconds
    if times are `dates`. A staggered field lies `displacement[field][axis]` cells further on.
    Files may call the axes by `axes` as well as x and y, and are converted to `units`.

    The rest describes the record that a domain came from, so that results can look like it:

    calendar, month_anchor  see `Clock`. With an anchor, `interval` is in months
    time_origin    the time of one of the record's frames, in the clock's numbers
    longitude      the axis, if any, on which 360 degrees further is the same place
    latitude       the axis, if any, that holds latitudes
    attributes     (field or axis or "time", attribute, text)
    record_names   (our name, the record's), for time and sample
    record_dims    the record's order of dimensions, under our names
    record_fields  its order of variables, each with its levels in their order
    record_coords  for each of `dims`, its coordinates as it lists them
    latitudes      the rows, ascending, if they are uneven. Their `spacing` is then the mean one
    mesh           a projected grid's longitudes and latitudes: (name, degrees[i][j]) for each
    grid_mapping   CF's description of the projection: (name, ((attribute, value), ...))
    levels         the values of a `Vertical` for each dimension of levels. Each level of each of
                   its variables is one of `fields`
    forcings       the variables that are given, and not forecast
    """

    fields: tuple[str, ...]
    shape: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    periodic: tuple[bool, ...]
    interval: float
    displacement: tuple[tuple[float, ...], ...] | None = None
    dates: bool = False
    axes: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None
    # Stored weights are filed under a hash of the repr, so later fields stay out of it.
    calendar: str = field(default="standard", repr=False)
    month_anchor: tuple[float, float] | None = field(default=None, repr=False)
    time_origin: float | None = field(default=None, repr=False)
    longitude: str | None = field(default=None, repr=False)
    latitude: str | None = field(default=None, repr=False)
    attributes: tuple[tuple[str, str, str], ...] = field(default=(), repr=False)
    record_names: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    record_dims: tuple[str, ...] | None = field(default=None, repr=False)
    record_fields: tuple[str, ...] | None = field(default=None, repr=False)
    record_coords: tuple[tuple[float, ...], ...] | None = field(default=None, repr=False)
    latitudes: tuple[float, ...] | None = field(default=None, repr=False)
    mesh: tuple[tuple[str, tuple[tuple[float, ...], ...]], ...] = field(default=(), repr=False)
    grid_mapping: tuple[str, tuple[tuple[str, Any], ...]] | None = field(default=None, repr=False)
    levels: tuple[tuple[str, str, tuple, tuple], ...] = field(default=(), repr=False)
    forcings: tuple[str, ...] = field(default=(), repr=False)

    @property
    def clock(self) -> Clock:
        """Turns the system's times into numbers and back."""
        return Clock(self.calendar, self.month_anchor) if self.dates else Clock()

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the grid's axes."""
        return self.axes or ("x", "y", "z")[: len(self.shape)]

    @property
    def state_shape(self) -> tuple[int, ...]:
        """`(*grid, field)`."""
        return (*self.shape, len(self.fields))

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """The cells' centres along each axis."""
        axes = zip(self.dims, self.shape, self.origin, self.spacing, strict=True)
        even = {dim: origin + spacing * np.arange(size) for dim, size, origin, spacing in axes}
        return even | ({str(self.latitude): np.array(self.latitudes)} if self.latitudes else {})

    @cached_property
    def verticals(self) -> dict[str, Vertical]:
        """The levels of each variable that has some."""
        each = [Vertical(*values) for values in self.levels]
        return {variable: vertical for vertical in each for variable in vertical.variables}

    @cached_property
    def _layers(self) -> dict[str, tuple[str, float]]:
        """The variable and the level of each field that has one."""
        return {
            field_at(variable, level): (variable, level)
            for variable, vertical in self.verticals.items()
            for level in vertical.levels
        }

    @cached_property
    def variables(self) -> dict[str, tuple[str, ...]]:
        """The fields of each variable, both in the record's order."""
        found: dict[str, tuple[str, ...]] = {}
        for name in self.record_fields or self.fields:
            variable = self.variable_of(name)
            found[variable] = (*found.get(variable, ()), name)
        return found

    def variable_of(self, field: str) -> str:
        """`ta` for `ta@850`. Any other name is its own."""
        return self._layers[field][0] if field in self._layers else field

    def level_of(self, field: str) -> float | None:
        """850 for `ta@850`, in the record's unit of levels, and None for a field with no level."""
        return self._layers[field][1] if field in self._layers else None

    def between_levels(self, fields: Any, levels: Any) -> tuple[np.ndarray, ...]:
        """For the variables of `fields[report]` at `levels`, the two fields around each report.

        Returns the nearer, the other, and the other's share: linear in the level, or in the
        logarithm of a pressure. A level that is NaN stands for the field's own.
        """
        fields, levels = np.asarray(fields), np.asarray(levels, "float64")
        nearer, other, share = fields.copy(), fields.copy(), np.zeros(fields.shape)
        for variable, vertical in self.verticals.items():
            known = np.sort(vertical.levels)
            own = np.array([self.fields.index(field_at(variable, level)) for level in known])
            rows = np.isin(fields, own) & ~np.isnan(levels)
            scale: Any = np.log if vertical.kind == "pressure" and known[0] > 0 else np.asarray
            within = levels[rows].clip(known[0], known[-1])
            place = np.interp(scale(within), scale(known), np.arange(len(known)))
            index = np.rint(place).astype(int)
            nearer[rows], other[rows] = own[index], own[index + np.sign(place - index).astype(int)]
            share[rows] = abs(place - index)
        return nearer, other, share

    @property
    def circles_globe(self) -> bool:
        """Whether its longitude covers 360 degrees."""
        if self.longitude is None:
            return False
        axis = self.dims.index(self.longitude)
        return abs(360 / self.spacing[axis] - self.shape[axis]) < CLOSES

    @property
    def _has_latitudes(self) -> bool:
        """Whether its latitude holds several, and all between the poles."""
        rows = self.coords.get(str(self.latitude), np.zeros(0))
        return len(rows) > 1 and abs(rows).max() <= 90 + CLOSES * np.diff(rows).min()

    @cached_property
    def sphere(self) -> Graticule | Mesh | None:
        """Where its cells lie on the globe, if it is geographic."""
        if self.mesh:
            return Mesh(*(degrees for _, degrees in self.mesh))
        if self.longitude is None or not self._has_latitudes or min(self.shape) < 2:
            return None
        lon, lat = (
            tuple(self.coords[str(dim)].tolist()) for dim in (self.longitude, self.latitude)
        )
        return Graticule(lon, lat, self.dims.index(self.longitude))

    @property
    def lonlat(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The longitude and the latitude of each cell, `[*shape]` in degrees, if it has them."""
        return self.sphere.lonlat if self.sphere else None

    @cached_property
    def geometry(self) -> Geometry:
        """Distances, areas and modes of its grid. One that wraps as no globe does is a box."""
        wrapping = {dim for dim, wraps in zip(self.dims, self.periodic, strict=True) if wraps}
        if self.sphere and (self.mesh or wrapping <= {self.circles_globe and self.longitude}):
            return Geometry(self.shape, self.periodic, sphere=self.sphere)
        stretch = (
            bands(cells) if dim == self.latitude and self._has_latitudes else np.ones(len(cells))
            for dim, cells in self.coords.items()
        )
        comparable = len({self.attrs(dim).get("units") for dim in self.dims}) == 1
        spacing = self.spacing if comparable else None
        return Geometry(self.shape, self.periodic, tuple(map(tuple, stretch)), spacing)

    @property
    def basis(self) -> Basis:
        """Its geometry's modes."""
        return self.geometry.basis

    def coarsened(self, factor: int) -> Domain:
        """The grid of the means over blocks of `factor` cells."""
        centres = (np.add(self.origin, np.multiply(self.spacing, (factor - 1) / 2))).tolist()
        shape, spacing = (n // factor for n in self.shape), (h * factor for h in self.spacing)
        grid = replace(self, shape=tuple(shape), origin=tuple(centres), spacing=tuple(spacing))
        if self.latitudes:
            rows = np.array(self.latitudes[: len(self.latitudes) // factor * factor])
            grid = replace(grid, latitudes=tuple(rows.reshape(-1, factor).mean(1).tolist()))
        return replace(grid, record_coords=None, mesh=self.mesh if factor == 1 else ())

    def attrs(self, name: str) -> dict[str, str]:
        """The attributes of a field, a variable, a forcing or a dimension, `units` among them."""
        variable = self.variable_of(name)
        found = {key: text for owner, key, text in self.attributes if owner == variable}
        first = self.variables.get(variable, (name,))[0]
        unit = dict(zip(self.fields, self.units or (), strict=False)).get(first)
        return found | ({"units": unit} if unit else {})

    def unwrapped(self, dim: str, values: Any) -> np.ndarray:
        """Coordinates along `dim`, with longitudes moved by whole turns to lie nearest the grid."""
        values = np.asarray(values, "float64")
        if dim != self.longitude:
            return values
        cells = self.coords[dim]
        middle, reach = cells.mean(), np.ptp(cells) / 2 + self.spacing[self.dims.index(dim)] / 2
        turns = np.where(abs(values - middle) <= reach, 0, np.rint((values - middle) / 360))
        return values - 360 * turns

    def positions(self, dim: str, values: Any) -> np.ndarray:
        """The coordinates `values` along `dim`, in cells from the first."""
        axis, values = self.dims.index(dim), self.unwrapped(dim, values)
        if self.latitudes and dim == self.latitude:
            return continued(values, self.latitudes, np.arange(self.shape[axis]))
        return (values - self.origin[axis]) / self.spacing[axis]

    def cells(self, dim: str, values: Any) -> np.ndarray:
        """The index of the cell nearest each of the coordinates `values` along `dim`."""
        return np.rint(self.positions(dim, values)).astype(int)

    @property
    def poles(self) -> tuple[bool, bool]:
        """Whether it covers the south and the north pole, by a whole row within a step of each."""
        if self.latitude is None or not self.circles_globe:
            return False, False
        south, north = self.positions(self.latitude, [-90, 90]).tolist()
        return south > -1 - CLOSES, north < self.shape[self.dims.index(self.latitude)] + CLOSES

    def limits(self, dim: str) -> tuple[float, float]:
        """The first and the last position along `dim` that its cells cover."""
        axis = self.dims.index(dim)
        low, high = -0.5, self.shape[axis] - (0.0 if self.periodic[axis] else 0.5)
        if dim == self.latitude:
            low, high = np.where(self.poles, self.positions(dim, [-90, 90]), (low, high)).tolist()
        return low, high

    def to_record(self, x: Any) -> Any:
        """`x[..., *grid, field]` in the record's order of dimensions, coordinates and variables."""
        axes, orders = self._record_layout()
        return _transposed(_reordered(x, orders), axes)

    def from_record(self, x: Any) -> Any:
        """The inverse of `to_record`."""
        axes, orders = self._record_layout()
        inverses = [np.unique(each, return_index=True)[1] for each in orders]
        return _reordered(_transposed(x, np.argsort(axes)), inverses)

    def _record_layout(self) -> tuple[list[int], list[np.ndarray]]:
        """Our axis for each of the record's, and our index for each of its cells and variables."""
        axes = [self.dims.index(dim) for dim in self.record_dims or self.dims if dim in self.dims]
        coords = self.record_coords or self.coords.values()
        cells = [self.cells(dim, values) for dim, values in zip(self.dims, coords, strict=True)]
        fields = [self.fields.index(name) for name in self.record_fields or self.fields]
        return [*axes, len(axes)], [*cells, np.array(fields)]

    def check(self, x: Array) -> None:
        """Refuses an array that is not one state."""
        if x.shape != self.state_shape:
            raise InputError(
                f"a state must have shape {self.state_shape}, not {x.shape}: "
                "put the fields last, and use jax.vmap for a batch"
            )


def _reordered(x: Any, orders: list[np.ndarray]) -> Any:
    for axis, order in enumerate(orders, x.ndim - len(orders)):
        if not np.array_equal(order, np.arange(x.shape[axis])):
            x = x[(slice(None),) * axis + (order,)]
    return x


def _transposed(x: Any, last_axes: Any) -> Any:
    leading = x.ndim - len(last_axes)
    return x.transpose(*range(leading), *(leading + int(axis) for axis in last_axes))


def no_features(x: Array) -> Array:
    """No channels."""
    return x[..., :0]


def identity(x: Array) -> Array:
    """`x` itself."""
    return x


@dataclass(frozen=True, eq=False)
class Simulator:
    """`initial(key)` and `transition` work on the simulator's own state, and `coarsen` maps that
    to a state on the domain. The first `spin_up` frames are dropped. Frames that are
    `independent` of each other are all draws of `initial`.
    """

    initial: Callable[[Array], Array]
    transition: Transition
    spin_up: int = 0
    coarsen: Callable[[Array], Array] = identity
    independent: bool = False


class Mixture(NamedTuple):
    """weight·N(offset, C) + (1 − weight)·N(−offset, C), or N(0, C) without an `offset`.

    C has the variance `power` in each mode of the domain's basis.
    """

    power: np.ndarray
    offset: np.ndarray | None = None
    weight: float = 0.5


@dataclass(frozen=True, eq=False)
class System:
    """A domain, and whatever else is known. A system that is only a data set has no simulator.

    features    linear channels that networks see and losses weigh, such as vorticity
    static      `[*shape, channel]`: fields of order one that never change
    valid       `[*shape, field]`: false where a field does not exist, as on land
    fixed_mean  whether each field's mean over the grid is the same in all states. Training
                also finds that out by itself
    shifts      rolling by multiples of `shifts[axis]` cells is a symmetry (0: there is none)
    solver      a cheap differentiable step on the domain, for the hybrid forecaster
    velocity    `x -> [*shape, axis]`: the flow that carries the fields, in cells a frame
    views       linear maps whose RMSD is scored. Default: each field
    quantities  maps from `x[frame, ...]` to a number a frame, whose relative error is scored
    law         the distribution of the states, where it has a closed form
    """

    domain: Domain
    simulator: Simulator | None = None
    features: Callable[[Any], Array] = no_features
    static: np.ndarray | None = None
    valid: np.ndarray | None = None
    fixed_mean: bool = False
    shifts: tuple[int, ...] | None = None
    solver: Callable[[Array], Array] | None = None
    velocity: Callable[[Array], Array] | None = None
    views: dict[str, Callable[[Any], Array]] = field(default_factory=dict)
    quantities: dict[str, Callable[[Any], Array]] = field(default_factory=dict)
    law: Mixture | None = None

    @property
    def static_channels(self) -> Array:
        """`[*grid, channel]`, of which there may be none."""
        return jnp.zeros((*self.domain.shape, 0)) if self.static is None else jnp.array(self.static)

    def with_features(self, x: Array) -> Array:
        """The fields of `x`, and then its features."""
        return jnp.concatenate([x, self.features(x)], -1)

    def masked(self, x: Any, fill: Any = 0.0) -> Any:
        """`x`, with `fill` where a field does not exist."""
        where: Any = np.where if isinstance(x, np.ndarray) else jnp.where
        return x if self.valid is None else where(self.valid, x, fill)


def independent(draw: Callable[[Array], Array]) -> Simulator:
    """For a distribution without dynamics: every frame is a fresh `draw(key)`."""
    return Simulator(draw, lambda key, x: draw(key), independent=True)


def from_law(domain: Domain, law: Mixture) -> System:
    """A system whose states are independent draws of `law`."""

    def draw(key: Array) -> Array:
        key_mode, key_noise = jax.random.split(key)
        x = domain.basis.field(np.sqrt(law.power) * domain.basis.white(key_noise, len(law.power)))
        if law.offset is None:
            return x
        return x + jnp.where(jax.random.bernoulli(key_mode, law.weight), 1, -1) * law.offset

    return System(domain, independent(draw), law=law)


def trajectory(key: Array, simulator: Simulator, frames: int) -> Array:
    """`frames` consecutive states from the attractor."""
    x, skipped = simulator.initial(key), simulator.spin_up
    return rollout(key, simulator.transition, x, skipped + frames, keep=simulator.coarsen)[skipped:]
