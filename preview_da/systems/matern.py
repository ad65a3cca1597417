"""A Matérn field on the unit torus, with the covariance (1 − ∇²)⁻³ and no mean."""

import numpy as np

from preview_da.systems.base import Domain, Mixture, System, from_law


def matern(size: int = 128, smoothness: float = 3.0) -> System:
    """The Fourier amplitudes at |k| = 1 have unit variance."""
    domain = Domain(("u",), (size, size), (0.0, 0.0), (1 / size,) * 2, (True, True), 1.0)
    k = domain.basis.wavenumbers
    variance = ((4 * np.pi**2 + 1) / (4 * np.pi**2 * k**2 + 1)) ** smoothness * (k > 0)
    return from_law(domain, Mixture(size**2 * variance[None]))
