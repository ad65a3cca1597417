"""Vorticity on [0, 2π]² under random forcing: dω + v·∇ω dt = (ν∇²ω − 0.1ω) dt + dη.

η has a unit Wiener process on the sine and on the cosine of 6x, 7x, 5(x + y) and 8(x + y).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import fourier
from preview_da.errors import InputError
from preview_da.integrators import rk4
from preview_da.systems.base import Domain, Simulator, System
from preview_da.transitions import Transition

DRAG = 0.1
FORCED = np.array([(6, 0), (7, 0), (5, 5), (8, 8)])
PEAK = 6  # The wavenumber with the most enstrophy.
STEP = 2.56  # The longest time step, times the number of cells along an axis.
SPIN_UP = 30.0  # Six times the time in which the drag damps the enstrophy.


def _velocity(size: int) -> np.ndarray:
    """The factors that turn the modes of the vorticity into those of the velocity."""
    kx, ky = fourier((size, size)).lines
    return np.stack([1j * ky, -1j * kx]) / np.maximum(kx**2 + ky**2, 1)


def velocity(x: Array) -> Array:
    """The flow `[..., x, y, 2]` that has the vorticity `x[..., x, y, 1]`."""
    modes = _velocity(x.shape[-2]) * jnp.fft.rfft2(x[..., None, :, :, 0])
    return jnp.moveaxis(jnp.fft.irfft2(modes, x.shape[-3:-1]), -3, -1)


def pseudo_spectral(size: int, viscosity: float, interval: float) -> Transition:
    """One frame of `x[size, size, 1]`. Each RK4 step lies between two halves of its forcing."""
    kx, ky = fourier((size, size)).lines
    steps, stream = int(np.ceil(interval * size / STEP)), _velocity(size)
    kept = np.exp(-36 * ((2 * kx / size) ** 36 + (2 * ky / size) ** 36))  # Hou and Li's filter.
    rate = -viscosity * (kx**2 + ky**2) - DRAG + np.log(kept) * size / STEP
    phases = 2 * np.pi / size * np.tensordot(FORCED, np.indices((size, size)), 1)
    forcing = np.fft.rfft2(np.concatenate([np.sin(phases), np.cos(phases)]))
    where = np.nonzero(abs(forcing).max(0) > 1)
    forcing = forcing[:, where[0], where[1]]

    def tendency(omega: Array) -> Array:
        u, v = jnp.fft.irfft2(stream * omega, (size, size))
        a, b = jnp.fft.rfft2(jnp.stack([v * v - u * u, u * v]))
        return kept * kx * ky * a + kept * (kx**2 - ky**2) * b  # Basdevant's form.

    def step(omega: Array, kicks: Array) -> tuple[Array, None]:
        omega = rk4(tendency, omega.at[where].add(kicks[0]), interval / steps, 1, rate)
        return omega.at[where].add(kicks[1]), None

    def transition(key: Array, x: Array) -> Array:
        increments = (
            jax.random.normal(key, (steps, 2, len(forcing))) * (interval / steps / 2) ** 0.5
        )
        kicks = jnp.matmul(increments, forcing, precision="highest")
        omega = jax.lax.scan(step, jnp.fft.rfft2(x[..., 0]), kicks)[0]
        return jnp.fft.irfft2(omega, (size, size))[..., None]

    return transition


def stochastic_navier_stokes(
    size: int = 64, refinement: int = 2, viscosity: float = 1e-3, interval: float = 2.0
) -> System:
    """The vorticity `u`, simulated `refinement` times finer and kept at `size`² points."""
    fine, spacing = size * refinement, 2 * np.pi / size
    if fine < 32:
        raise InputError(f"the forcing needs a simulated grid of at least 32², not {fine}²")

    return System(
        Domain(("u",), (size, size), (0.0, 0.0), (spacing, spacing), (True, True), interval),
        Simulator(
            initial=lambda key: jnp.zeros((fine, fine, 1)),
            transition=pseudo_spectral(fine, viscosity, interval),
            spin_up=int(np.ceil(SPIN_UP / interval)),
            coarsen=lambda x: x[::refinement, ::refinement],
        ),
        shifts=(1, 1),
        features=lambda x: PEAK * velocity(x),
        velocity=lambda x: velocity(x) * (interval / spacing),
    )
