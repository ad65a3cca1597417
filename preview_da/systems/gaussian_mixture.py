"""p·N(m, I) + (1 − p)·N(−m, I), where m is all ones."""

import numpy as np

from preview_da.errors import InputError
from preview_da.systems.base import Domain, Mixture, System, from_law


def gaussian_mixture(size: int = 1000, weight: float = 0.3) -> System:
    """Unit Gaussians at +1 and −1 in every cell, of which the first has that `weight`."""
    if not 0 < weight < 1:
        raise InputError(f"the mixture's weight must lie between 0 and 1, not {weight}")
    domain = Domain(("u",), (size,), (0.0,), (1.0,), (True,), 1.0)
    return from_law(domain, Mixture(np.ones((1, size // 2 + 1)), np.ones((size, 1)), weight))
