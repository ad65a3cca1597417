"""What the ensemble Kalman methods share: local analyses in the space of members, and a lag."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.base import Assimilator, Info, shift_in
from preview_da.errors import InputError
from preview_da.geometry import Geometry
from preview_da.observations.streams import Observations
from preview_da.parallel import batched, branch
from preview_da.transitions import Transition


@dataclass(frozen=True)
class Ensemble:
    """`size` members, and a smoother if `lag` is positive.

    Blocks of `patch` cells along each axis share one analysis, in which an observation's weight
    falls to zero at twice `half_width` cells. `inflation` multiplies the anomalies after it, and
    `floor` is added to the observation error in quadrature. The first frame gets white noise of
    deviation `initial_spread`. Distances are those of `geometry`, or else of a box of square cells.
    """

    size: int
    periodic: tuple[bool, ...]
    half_width: float = float("inf")
    patch: int | None = 1
    inflation: float = 1.0
    floor: float = 0.0
    lag: int = 0
    initial_spread: float = 0.0
    geometry: Geometry | None = None


class Local(NamedTuple):
    """`anomalies[value, member]` and `innovation[value]` in units of the observation error.

    `taper[patch, value]` weighs each value in each patch.
    """

    anomalies: Array
    innovation: Array
    taper: Array

    def products(self, other: Array, power: float = 1) -> Array:
        """Yᵀ·diag(taper^power)·`other`, for each patch."""
        outer = self.anomalies[:, :, None] * other[:, None, :]
        return jnp.tensordot(self.taper**power, outer, 1)

    def precision(self) -> Array:
        """The inverse analysis covariance in the space of members, for each patch."""
        size = self.anomalies.shape[1]
        return self.products(self.anomalies) + (size - 1) * jnp.eye(size)


def gaspari_cohn(r: Array) -> Array:
    """The fifth-order taper of Gaspari and Cohn (1999): 1 at r = 0, and 0 from r = 2."""
    near = 1 + r**2 * (-5 / 3 + r * (5 / 8 + r * (1 / 2 - r / 4)))
    far = (2 - r.clip(1, 2)) ** 4 * (r**2 + 2 * r - 1 / 2) / (12 * r.clip(1))
    return jnp.where(r < 1, near, far)


def _taper(ensemble: Ensemble, grid: tuple[int, ...], seen: Observations) -> Array:
    if ensemble.patch is None:
        return jnp.ones((1, seen.mask.size))
    if (positions := seen.where) is None:
        raise InputError("localisation needs the observations' positions: or set patch=None")
    positions = positions.reshape(-1, len(grid))
    corners = np.meshgrid(*(np.arange(0, size, ensemble.patch) for size in grid), indexing="ij")
    centres = np.stack(corners, -1).reshape(-1, len(grid)) + (ensemble.patch - 1) / 2
    geometry = ensemble.geometry or Geometry(grid, ensemble.periodic)
    distances = geometry.distances(centres, positions)
    return gaspari_cohn(distances / ensemble.half_width)


def combine(weights: Array, anomalies: Array, patch: int | None) -> Array:
    """Σᵢ anomalies[frame, i]·weights[patch, i, j], each cell with its own patch's weights."""
    if patch is None:
        return jnp.einsum("ij,ti...->tj...", weights[0], anomalies)
    frames, size, *grid, fields = anomalies.shape
    padded = jnp.pad(anomalies, [(0, 0), (0, 0), *((0, -n % patch) for n in grid), (0, 0)])
    counts = [n // patch for n in padded.shape[2:-1]]
    blocks = padded.reshape(frames, size, *(n for count in counts for n in (count, patch)), fields)
    outer, cells = "abc"[: len(grid)], "aAbBcC"[: 2 * len(grid)]
    formula = f"{outer}ij,ti{cells}f->tj{cells}f"
    mixed = jnp.einsum(formula, weights.reshape(*counts, size, size), blocks).reshape(padded.shape)
    return mixed[(..., *(slice(n) for n in grid), slice(None))]


def ensemble_smoother(
    transition: Transition, ensemble: Ensemble, transform: Callable[[Array, Local], Array]
) -> Assimilator:
    """`transform(key, local)[patch, i, j]` is the weight of anomaly i in the new member j.

    The state is the ensemble at the last `lag + 1` frames, oldest first.
    """
    if ensemble.size < 2:
        raise InputError(f"an ensemble needs at least 2 members, not {ensemble.size}")

    def init(key: Array, x0: Array) -> Array:
        members = x0 + ensemble.initial_spread * jax.random.normal(key, (ensemble.size, *x0.shape))
        return jnp.broadcast_to(members, (ensemble.lag + 1, *members.shape))

    def analyse(key: Array, frames: Array, seen: Observations) -> Array:
        weight = jnp.sqrt(seen.precision(ensemble.floor))
        misfits = (weight * jax.vmap(seen.innovation)(frames[-1])).reshape(ensemble.size, -1).T
        innovation = misfits.mean(1)
        taper = _taper(ensemble, frames.shape[2:-1], seen)
        mean = frames.mean(1, keepdims=True)
        with jax.default_matmul_precision("highest"):
            weights = transform(key, Local(innovation[:, None] - misfits, innovation, taper))
            frames = mean + combine(weights, frames - mean, ensemble.patch)
        centre = frames[-1].mean(0)
        return frames.at[-1].set(centre + ensemble.inflation * (frames[-1] - centre))

    def step(key: Array, frames: Array, window: Observations) -> tuple[Array, Info]:
        keys = jax.random.split(key, ensemble.size + 1)
        frames = shift_in(frames, batched(transition, keys[1:], frames[-1]))
        frames = branch(
            window.arrived[0], partial(analyse, keys[0], frames, window[0]), lambda: frames
        )
        return frames, Info(frames[0], {})

    return Assimilator(init, step, lag=ensemble.lag)
