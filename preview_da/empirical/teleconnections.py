"""What the stencil misses of the large scales: a regression on leading modes, by season.

    change = Σ waveₛ(year)·coordinateᵢ(past)·pattern[s, i]

It leaves errors that are uncorrelated with the leading modes in every season, so the linear model
keeps the record's covariance there. A sparse network's analysis rests on that covariance.
"""

from dataclasses import replace

import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.empirical.modes import Modes
from preview_da.empirical.normals import span, waves
from preview_da.empirical.stencil import ridge

MODES = 48
PENALTY = 0.01  # In variances of the leading mode.
FEWEST_YEARS = 3  # Slow modes are fitted by chance on fewer, and one-frame errors do not show it.
FRAMES_PER_MODE = 40


@flax.struct.dataclass
class Teleconnections:
    """`patterns[wave, PAST, mode, *grid, channel]` answer the coordinates in `leading`."""

    leading: Modes
    patterns: Array

    def waves(self, phases: Array) -> Array:
        """The season's weight of each pattern."""
        return waves(phases[1], len(self.patterns) // 2)

    def _inputs(self, past: Array, phases: Array) -> Array:
        return self.waves(phases)[:, None, None] * self.leading.coordinates(past)

    def __call__(self, past: Array, phases: Array) -> Array:
        return jnp.tensordot(self._inputs(past, phases), self.patterns, 3, precision="highest")


def fit_teleconnections(
    basis: Modes, pasts: np.ndarray, phases: np.ndarray, errors: np.ndarray, seasonal: bool
) -> tuple[Teleconnections, np.ndarray]:
    """The regression of `errors` on the coordinates `pasts[time, PAST, rank]`, and what it leaves.

    What it leaves is measured by leaving each frame out.
    """
    modes = int(np.clip(len(pasts) // FRAMES_PER_MODE, 1, MODES))
    leading = replace(basis, modes=basis.modes[:modes])
    terms = np.asarray(waves(jnp.asarray(phases[:, 1]), int(seasonal)))
    inputs = terms[:, :, None, None] * pasts[:, None, :, :modes]
    shape = *inputs.shape[1:], *errors.shape[1:]
    if span(phases) < FEWEST_YEARS or len(pasts) < FRAMES_PER_MODE * terms.shape[1]:
        return Teleconnections(leading, jnp.zeros(shape)), errors
    x, y = inputs.reshape(len(inputs), -1).T, errors.reshape(len(errors), -1).T
    penalty = np.full(len(x), PENALTY * np.mean(pasts[..., 0] ** 2))
    weights, left = ridge(x, y, x.astype(float) @ x.T, penalty)
    patterns = jnp.asarray(weights.reshape(shape))
    return Teleconnections(leading, patterns), np.ascontiguousarray(left.T).reshape(errors.shape)
