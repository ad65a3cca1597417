import jax
import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.integrators import etdrk4, rk4


@pytest.mark.parametrize("integrate", [rk4, etdrk4])
def test_fourth_order_on_the_logistic_equation(integrate):
    rate, x0 = np.array([2.0, 1e-9, -1.0]), 0.5
    exact = x0 * np.exp(rate) / (1 + x0 * np.expm1(rate) / rate)
    with jax.enable_x64():
        errors = [
            np.abs(integrate(lambda x: -(x**2), jnp.full(3, x0), 1.0, steps, rate) - exact)
            for steps in (16, 32)
        ]
    np.testing.assert_allclose(np.log2(errors[0] / errors[1]), 4, atol=0.25)
