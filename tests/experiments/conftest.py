import jax
import numpy as np
import pytest

from preview_da.io.writing import to_dataset
from preview_da.systems.base import trajectory
from preview_da.systems.kolmogorov import kolmogorov


@pytest.fixture(scope="session")
def flow():
    system = kolmogorov()
    states = trajectory(jax.random.key(7), system.simulator, 61)
    return to_dataset(np.asarray(states), system.domain)
