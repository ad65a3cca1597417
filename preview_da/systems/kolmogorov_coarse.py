"""A cheap differentiable solver for block-mean Kolmogorov flow: the hybrid forecaster's core."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.basis import fourier, resize_modes
from preview_da.integrators import rk4

MAX_SPEED = 8.0  # Well above the flow's. Clipping there keeps an unstable step finite.


def pseudo_spectral(
    size: int, refinement: int, viscosity: float, drag: float, force: Callable, interval: float
) -> Callable[[Array], Array]:
    """One frame of `x[size, size, 2]`, the block means of a staggered grid `refinement` as fine.

    The vorticity equation runs on a grid 5/4 as fine, with a hyperviscosity for the scales that
    it lacks. `force(y)` is the force along x.
    """
    grid, fine, cell = (size, size), (size * 5 // 4,) * 2, 2 * np.pi / size
    k = np.stack(fourier(grid).lines)
    # What block means do to a mode: they damp it, and the staggering shifts its phase.
    means = np.prod(np.sinc(k / size) / np.sinc(k / (size * refinement)), 0)
    response = means * np.exp(1j * k * cell / (2 * refinement))
    inside = (abs(k) < size / 2).all(0)

    kx, ky = fourier(fine).lines
    k2 = kx**2 + ky**2
    kept = k2 <= (0.53 * size) ** 2
    velocity = np.stack([1j * ky, -1j * kx]) / np.maximum(k2, 1)
    rate = -viscosity * k2 - drag - 0.8 * (k2 / (0.47 * size) ** 2) ** 2
    y = cell / 2 + 2 * np.pi * np.arange(fine[1]) / fine[1]
    drive = -1j * ky * np.fft.rfft2(np.broadcast_to(force(y), fine), norm="forward")

    def step(x: Array) -> Array:
        modes, current = fourier(grid).modes(x) / response, x.mean((0, 1))

        def tendency(omega: Array) -> Array:
            flow = jnp.fft.irfft2(velocity * omega, fine, norm="forward") + current[:, None, None]
            u, v = flow.clip(-MAX_SPEED, MAX_SPEED)
            a, b = jnp.fft.rfft2(jnp.stack([v * v - u * u, u * v]), norm="forward")
            return kept * kx * ky * a + kept * (kx**2 - ky**2) * b + drive  # Basdevant's form.

        omega = resize_modes(1j * inside * (k[0] * modes[1] - k[1] * modes[0]), grid, fine)
        omega = rk4(tendency, omega * kept, interval, -(-11 * size // 64), rate)
        modes = resize_modes(velocity * omega, fine, grid) * response * inside
        return fourier(grid).field(modes) + current * np.exp(-drag * interval)

    return step
