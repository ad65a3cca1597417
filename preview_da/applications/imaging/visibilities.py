"""The measurement model: V(u, v) = Σ I·exp(2πi(ux + vy)), and what survives station errors."""

from itertools import combinations
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.systems.base import Domain

MICROARCSECOND = np.pi / 180 / 3600e6


class Visibilities(NamedTuple):
    """One row for each baseline in each `scan`, with `stations[row, 2]` in ascending order.

    `uv[row, 2]` is in wavelengths, and `sigma` is the error of each part of the complex `values`.
    """

    scan: np.ndarray
    stations: np.ndarray
    uv: np.ndarray
    values: np.ndarray
    sigma: np.ndarray


class Closures(NamedTuple):
    """Each closure quantity is Σ signs·f(V[rows]), where f is the phase or the log amplitude."""

    rows: np.ndarray
    signs: np.ndarray

    def of(self, values: Any) -> Any:
        """Each closure's signed sum of `values`."""
        return (values[self.rows] * self.signs).sum(1)

    def error(self, relative: Any) -> Any:
        """From each visibility's σ/|V|."""
        return (relative[self.rows] ** 2).sum(1) ** 0.5


def fourier_matrix(uv: np.ndarray, domain: Domain) -> np.ndarray:
    """`[row, pixel]`: the visibilities of an image, whose axes run east and north in μas."""
    east, north = (
        np.exp(2j * np.pi * MICROARCSECOND * np.outer(frequency, position))
        for frequency, position in zip(uv.T, domain.coords.values(), strict=True)
    )
    return (east[:, :, None] * north[:, None, :]).reshape(len(uv), -1)


def _triangles(stations: list[int]) -> list[list[tuple[int, int, int]]]:
    return [[(a, b, 1), (b, c, 1), (a, c, -1)] for a, b, c in combinations(stations, 3)]


def _quadrangles(stations: list[int]) -> list[list[tuple[int, int, int]]]:
    return [
        [(*pair, sign) for pairs, sign in ((top, 1), (bottom, -1)) for pair in pairs]
        for a, b, c, d in combinations(stations, 4)
        for top, bottom in combinations([((a, b), (c, d)), ((a, c), (b, d)), ((a, d), (b, c))], 2)
    ]


def minimal_closures(data: Visibilities, corners: int) -> Closures:
    """Independent closure phases (3 corners) or log amplitudes (4), the most precise first."""
    chosen, variance = [], (data.sigma / abs(data.values)) ** 2
    for scan in np.unique(data.scan):
        rows = np.flatnonzero(data.scan == scan)
        row = {tuple(data.stations[i]): i for i in rows}
        loops = (_triangles if corners == 3 else _quadrangles)(
            sorted(set(data.stations[rows].flat))
        )
        loops = [loop for loop in loops if all(leg[:2] in row for leg in loop)]
        candidates = [np.array([(row[a, b], sign) for a, b, sign in loop]).T for loop in loops]
        spanned = np.zeros((0, len(rows)))
        for legs in sorted(candidates, key=lambda legs: variance[legs[0]].sum()):
            new = (legs[0][:, None] == rows).T @ legs[1]
            new = new - spanned.T @ (spanned @ new)
            if (length := np.linalg.norm(new)) > 1e-6:
                spanned = np.vstack([spanned, new / length])
                chosen.append(legs)
    return Closures(*np.array(chosen, int).reshape(-1, 2, corners).swapaxes(0, 1))


class Misfit:
    """A model's residuals in the closure quantities of `data`, in units of their errors."""

    def __init__(self, data: Visibilities) -> None:
        self.data = data
        self.phases, self.amplitudes = minimal_closures(data, 3), minimal_closures(data, 4)

    def __call__(self, real: Any, imaginary: Any, slack: Any = 0.0) -> tuple[Array, Array]:
        """Of phases, wrapped, and of log amplitudes. `slack` adds to each σ in quadrature."""
        values = self.data.values
        relative = jnp.hypot(self.data.sigma, slack) / abs(values)
        turn = self.phases.of(jnp.arctan2(imaginary, real) - np.angle(values))
        squares = real**2 + imaginary**2 + slack**2, abs(values) ** 2 + slack**2
        ratio = self.amplitudes.of(jnp.log(squares[0] / squares[1]) / 2)
        return 2 * jnp.sin(turn / 2) / self.phases.error(relative), ratio / self.amplitudes.error(
            relative
        )

    def chi_squared(self, model: np.ndarray) -> list[float]:
        """Reduced, for closure phases and for log closure amplitudes."""
        return [float(np.mean(np.square(part))) for part in self(model.real, model.imag)]
