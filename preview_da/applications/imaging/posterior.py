"""Posterior images from visibilities."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.applications.imaging.settings import Imaging
from preview_da.applications.imaging.visibilities import (
    MICROARCSECOND,
    Misfit,
    Visibilities,
    fourier_matrix,
)
from preview_da.assimilation.pnp_dm import Annealing, Likelihood, pnp_dm, split_rhat
from preview_da.errors import DivergenceError, InputError
from preview_da.generative.flow import Flow
from preview_da.parallel import Repeated
from preview_da.systems.base import Domain

RANK_CUT = 1e-4  # Directions that the array sees this much less than the best one count as unseen.


class Images(NamedTuple):
    """`intensity[member, x, y]` in Jy a pixel, and the reduced `chi_squared[member, 2]` of each.

    `rhat` compares the chains' misfits at the last coupling.
    """

    intensity: np.ndarray
    chi_squared: np.ndarray
    rhat: float
    seconds: float


def _check(domain: Domain, data: Visibilities, misfit: Misfit) -> None:
    if domain.state_shape[2:] != (1,):
        raise InputError("the prior's images must have two axes and one field")
    if not len(misfit.amplitudes.rows):
        raise InputError("no scan has four stations, so there is no closure amplitude")
    finest = 1 / abs(data.uv).max() / MICROARCSECOND
    if not 2 * max(domain.spacing) < finest < min(np.multiply(domain.spacing, domain.shape)):
        raise InputError(
            f"the longest baseline resolves {finest:.3g} μas, which does not suit pixels of "
            f"{domain.spacing[0]:.3g} μas: u and v must be in wavelengths"
        )


def posterior(
    flow: Flow, data: Visibilities, flux: float, settings: Imaging, members: int, seed: int
) -> Images:
    """`members` chains of PnP-DM under the prior `flow`, for an image of `flux` Jy."""
    domain = flow.system.domain
    data = data._replace(sigma=np.hypot(data.sigma, settings.systematic * abs(data.values)))
    misfit = Misfit(data)
    _check(domain, data, misfit)
    matrix, cells = fourier_matrix(data.uv, domain), np.prod(domain.shape)
    # The prior's images keep their own flux, which the data's replaces.
    unit = flux / (float(flow.centre[0]) * cells)
    rows = unit * np.vstack([matrix.real, matrix.imag, np.ones(cells)])
    left, strength, span = np.linalg.svd(rows.astype("float32"), full_matrices=False)
    rank = np.sum(strength > RANK_CUT * strength[0])
    annealing = Annealing(**settings.annealing.to_dict(), noise="white")

    def chain(key: Array, flow: Flow, measure: Array, span: Array, slack: Array) -> Any:
        def residual(coordinates: Array, rho: Array) -> Array:
            seen = jnp.matmul(measure, coordinates, precision="highest")
            real, imaginary = jnp.split(seen[:-1], 2)
            phases, amplitudes = misfit(real, imaginary, slack * rho)
            total = (seen[-1:] - flux) / (settings.flux_error * flux)
            return jnp.concatenate([phases] * settings.phases + [amplitudes, total])

        # The family looks the same upside down, but a trained network only nearly does.
        turned = jax.random.bernoulli(jax.random.fold_in(key, 2**31)) & settings.symmetric
        span = jnp.where(turned, span[:, ::-1, ::-1], span)
        likelihood = Likelihood(residual, **settings.langevin.to_dict(), least=0.0, span=span)
        ended = pnp_dm(key, flow.prior(), likelihood, annealing)
        return ended._replace(x=jnp.where(turned, ended.x[::-1, ::-1], ended.x))

    slack = settings.slack * unit * flow.scale[0] * np.sqrt(cells / 2)
    arguments = (
        left[:, :rank] * strength[:rank],
        span[:rank].reshape(-1, *domain.state_shape),
        slack,
    )
    chains, seconds = Repeated(chain)(seed, members, flow, *arguments)
    if not np.isfinite(chains.misfit[:, -1]).all():
        raise DivergenceError("a chain is not finite: check the units of the visibilities")
    intensity = (unit * chains.x[..., 0]).clip(0)
    chi_squared = np.array([misfit.chi_squared(matrix @ image.ravel()) for image in intensity])
    held = chains.misfit[:, -max(int(annealing.hold * annealing.iterations), 4) :]
    return Images(intensity, chi_squared, float(jax.jit(split_rhat)(held)), seconds)
