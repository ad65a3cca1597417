"""What the rest of the project knows about a system."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.errors import InputError
from preview_da.transitions import Transition, rollout


@dataclass(frozen=True)
class Domain:
    """The layout of a state `x[*shape, len(fields)]` on a regular grid.

    Cell `i` of an axis lies at `origin + i * spacing`, and frames are `interval` apart.
    """

    fields: tuple[str, ...]
    shape: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    periodic: tuple[bool, ...]
    interval: float

    @property
    def dims(self) -> tuple[str, ...]:
        return ("x", "y")[: len(self.shape)]

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*self.shape, len(self.fields))

    @property
    def coords(self) -> dict[str, np.ndarray]:
        axes = zip(self.dims, self.shape, self.origin, self.spacing, strict=True)
        return {dim: origin + spacing * np.arange(size) for dim, size, origin, spacing in axes}

    def check(self, x: Array) -> None:
        if x.shape != self.state_shape:
            raise InputError(
                f"a state must have shape {self.state_shape}, not {x.shape}: "
                "put the fields last, and use jax.vmap for a batch"
            )


def no_features(x: Array) -> Array:
    return x[..., :0]


def identity(x: Array) -> Array:
    return x


@dataclass(frozen=True, eq=False)
class System:
    """A simulator, and the states that it yields.

    `initial` and `transition` work on the simulator's own state, and `coarsen` maps that to a
    state on `domain`. `features(x)` gives the networks derived channels such as vorticity, and
    must be linear, since losses apply it to errors. `static[*shape, channel]` holds fields that
    never change. Rolling a trajectory by a multiple of `shifts[axis]` cells gives another
    trajectory (0: no such symmetry). `solver` is a cheap differentiable step on `domain`.
    `velocity(x)[*shape, axis]` is the flow that carries the fields, in cells a frame.
    Scores call the fields and their features by `names`, and include the relative error of each
    of `quantities`, which map `x[..., *shape, field]` to one number a frame.
    """

    domain: Domain
    initial: Callable[[Array], Array]
    transition: Transition
    spin_up: int
    coarsen: Callable[[Array], Array] = identity
    features: Callable[[Array], Array] = no_features
    static: np.ndarray | None = None
    shifts: tuple[int, ...] | None = None
    solver: Callable[[Array], Array] | None = None
    velocity: Callable[[Array], Array] | None = None
    names: tuple[str, str] = ("state", "features")
    quantities: dict[str, Callable[[Array], Array]] = field(default_factory=dict)

    @property
    def static_channels(self) -> Array:
        return jnp.zeros((*self.domain.shape, 0)) if self.static is None else jnp.array(self.static)

    def with_features(self, x: Array) -> Array:
        return jnp.concatenate([x, self.features(x)], -1)


def trajectory(key: Array, system: System, frames: int) -> Array:
    """`frames` consecutive states from the system's attractor."""
    x = system.initial(key)
    states = rollout(key, system.transition, x, system.spin_up + frames, keep=system.coarsen)
    return states[system.spin_up :]
