"""Training on patches of a large grid, at a cost that does not depend on that grid.

The networks are convolutions, so weights that are trained on a patch serve the whole. A patch has
walls all round, and brings its own part of the system's maps.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from preview_da.generative.forecaster import Forecaster
from preview_da.systems.base import Domain, System
from preview_da.training.windows import Trajectories

SIDES = {2: 96, 3: 24}  # Of a patch, in cells, by the number of dimensions.
FEWEST = 4  # Patches that a grid must hold, for them to pay.
PLACES = 256  # Of patches, in each trajectory.


class Maps(NamedTuple):
    """A patch's part of `System.static` and `System.valid`."""

    static: Any
    valid: Any


@dataclass(frozen=True)
class Patch:
    """A trajectory's `cells`, a slice for each axis, and their `maps`."""

    trajectory: Any
    cells: tuple[slice, ...]
    maps: Maps

    def __len__(self) -> int:
        return len(self.trajectory)

    def __getitem__(self, frames: slice) -> np.ndarray:
        if isinstance(self.trajectory, np.ndarray):
            return self.trajectory[frames, *self.cells]
        return self.trajectory.read(frames, self.cells)


def patch_shape(forecaster: Any) -> tuple[int, ...] | None:
    """None for a small grid, and for a forecaster that needs the whole of one."""
    grid = forecaster.system.domain.shape
    if not isinstance(forecaster, Forecaster) or len(grid) not in SIDES:
        return None
    design, shape = forecaster.architecture, tuple(min(SIDES[len(grid)], size) for size in grid)
    is_local = (design.core, design.process, design.coarsen) == ("persistence", "ddim", 1)
    return shape if is_local and np.prod(grid) > FEWEST * np.prod(shape) else None


def patches_of(data: Trajectories, system: System, shape: tuple[int, ...]) -> list[Patch]:
    """At random places, none all land. Some reach each wall, so that its cells are not rare."""
    rng, grid, patches = np.random.default_rng(0), np.array(system.domain.shape), []
    valid = np.argwhere(system.masked(np.ones(system.domain.state_shape, bool), False).any(-1))
    for trajectory in data:
        for centre in rng.choice(valid, PLACES):
            corner = (centre - np.array(shape) // 2).clip(0, grid - shape)
            cells = tuple(map(slice, corner.tolist(), (corner + shape).tolist(), strict=True))
            maps = Maps(*(None if x is None else x[cells] for x in (system.static, system.valid)))
            patches.append(Patch(trajectory, cells, maps))
    return patches


def on_patch(forecaster: Any, shape: tuple[int, ...], maps: Maps | None) -> Any:
    """`forecaster` for a patch with those `maps`, which may be traced. With None, it stays."""
    if maps is None:
        return forecaster
    whole, ones = forecaster.system, (1.0,) * len(shape)
    domain = Domain(whole.domain.fields, shape, ones, ones, (False,) * len(shape), 1.0)
    system = System(domain, features=whole.features, velocity=whole.velocity, **maps._asdict())
    params = {name: x for name, x in forecaster.params.items() if name != "fixed_mean"}
    return replace(forecaster, params=params, system=system)
