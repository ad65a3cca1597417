"""Localisation of the error modes: each of a few nodes mixes them in its own way.

With G = YᵀR⁻¹Y for the modes Y as the nearby reports see them, an arrival multiplies the modes by
T ≈ (I + c·G)^−½. The LETKF has c = 1. A larger c evens out the modes' sizes, so that a few
directions do not take them all over. Their common size is set apart from that.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.assimilation.ensemble import combine, gaspari_cohn
from preview_da.geometry import Geometry
from preview_da.observations.operators import interpolation
from preview_da.observations.streams import Observations

NODES_A_HALF_WIDTH, PATCHES_A_NODE = 2, 2
CUBIC, LINEAR = 4, 2  # Nodes behind an interpolation.
EVENING = 3.0  # c
# T = KEPT + (1 − KEPT)·(I + SLOPE·G)⁻¹ is within 10% of the root up to c·G = 15, for one solve.
KEPT, SLOPE = 0.15, 0.55 * EVENING
FEWEST_READ, CELLS_A_READ = 256, 4  # G is of a sample of a dense arrival's values.


class Transform(NamedTuple):
    """T as `mixing[node, mode, mode]`, and the `weights[node, mode]` of the modes' own analysis."""

    mixing: Array
    weights: Array


@dataclass(frozen=True)
class Nodes:
    """Evenly spaced, for a taper that falls to zero at twice `half_width` cells."""

    geometry: Geometry
    half_width: float

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """Along each axis."""
        sizes = np.array(self.geometry.shape)
        counts = np.ceil(sizes * NODES_A_HALF_WIDTH / self.half_width).clip(max=sizes)
        return tuple(map(int, counts))

    @property
    def positions(self) -> np.ndarray:
        """`[node, axis]`, in cells."""
        axes = zip(self.geometry.shape, self.counts, strict=True)
        lines = [(np.arange(count) + 0.5) * size / count - 0.5 for size, count in axes]
        return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(self.counts))

    @property
    def distances(self) -> Array:
        """`[node, node]`"""
        return self.geometry.distances(self.positions, self.positions)

    def _windows(self, patch: int, order: int) -> np.ndarray:
        """`[node, patch]`: they interpolate, and are constant beyond the outer nodes."""
        matrices, geometry = [], self.geometry
        for size, count, wraps in zip(geometry.shape, self.counts, geometry.periodic, strict=True):
            places = (np.arange(0, size, patch) + patch / 2) * count / size - 0.5
            places = places if wraps else places.clip(0, count - 1)
            matrices.append(interpolation(count, places, wraps, order).astype("float32"))
        return reduce(np.kron, matrices).T

    def field(self, values: Array) -> Array:
        """`values[node]` on the grid."""
        return (values @ self._windows(1, CUBIC)).reshape(self.geometry.shape)

    def average(self, x: Array) -> Array:
        """The tapered mean of `x[*grid]` around each node."""
        with jax.ensure_compile_time_eval():
            taper = self._taper(np.indices(x.shape).reshape(x.ndim, -1).T)
            taper /= taper.sum(1, keepdims=True)
        return taper @ x.ravel()

    def _taper(self, positions: Array | np.ndarray) -> Array:
        return gaspari_cohn(self.geometry.distances(self.positions, positions) / self.half_width)

    def weighted(self, modes: Array, weights: Array) -> Array:
        """Σₖ modes[k]·weights[node, k]."""
        windows = self._windows(1, CUBIC).repeat(modes.shape[-1], 1)  # Broadcasting is far slower.
        at_nodes = jnp.matmul(weights, modes.reshape(len(modes), -1), precision="highest")
        return jnp.sum(windows * at_nodes, 0).reshape(modes.shape[1:])

    def mixed(self, modes: Array, mixing: Array) -> Array:
        """Σᵢ modes[i]·mixing[node, i, j]."""
        patch = max(int(self.half_width / NODES_A_HALF_WIDTH / PATCHES_A_NODE), 1)
        local = jnp.tensordot(self._windows(patch, LINEAR).T, mixing, 1)
        return combine(local, modes[None], patch)[0]

    def transform(self, arrival: Observations, seen: Array, innovation: Array) -> Transform:
        """`seen[mode, *values]` and `innovation` are in units of the reports' errors.

        Reports without positions count at every node, by the taper's mean.
        """
        cells, mask = int(np.prod(self.geometry.shape)), arrival.mask.ravel()
        most = min(max(FEWEST_READ, cells // CELLS_A_READ), mask.size)
        index, worth = _sample(mask, most)
        if (positions := arrival.where) is None:
            taper = self._taper(self.positions).mean(1, keepdims=True)
        else:
            taper = self._taper(positions.reshape(mask.size, -1)[index])
        y = seen.reshape(len(seen), -1)[:, index]
        tapered = (worth * taper)[:, None, :] * y
        with jax.default_matmul_precision("highest"):
            identity = jnp.eye(len(y))
            root = jnp.linalg.cholesky(identity + SLOPE * tapered @ y.T)
            half = jax.scipy.linalg.solve_triangular(
                root, jnp.broadcast_to(identity, root.shape), lower=True
            )
            inverse = half.mT @ half
            weights = inverse @ (tapered @ innovation.ravel()[index])[..., None]
        return Transform(KEPT * identity + (1 - KEPT) * inverse, weights[..., 0])


def _sample(mask: Array, most: int) -> tuple[Array, Array]:
    """Indices of at `most` so many of the true values, and how many each stands for."""
    total, places = mask.sum(), jnp.arange(most)
    worth = jnp.maximum(total / most, 1)
    # An irregular step within each stretch, or an even stride would read only one field.
    ranks = jnp.floor(worth * (places + (worth > 1) * (places * (5**0.5 - 1) / 2 % 1)))
    index = jnp.searchsorted(jnp.cumsum(mask), ranks.astype(int) + 1).clip(max=mask.size - 1)
    return index, worth * (ranks < total)
