import jax
import numpy as np
import pytest

from preview_da import metrics
from preview_da.systems.allen_cahn import allen_cahn
from preview_da.systems.base import trajectory
from preview_da.systems.stochastic_navier_stokes import stochastic_navier_stokes, velocity

KEY = jax.random.key(0)


def transfer_moments(size, factor):
    """⟨u²⟩ and ⟨u⁴⟩ by the transfer operator of the chain."""
    u = np.linspace(-4, 4, 801)
    potential = factor * (1 - ((u[:, None] + u) / 2) ** 2) ** 2
    kernel, messages = np.exp(-size * (u[:, None] - u) ** 2 / 2 - potential / size), [0 * u + 1]
    for _ in range(size):
        messages.append(kernel @ messages[-1] / messages[-1].max())
    marginals = np.array(messages) * messages[::-1]
    density = (marginals / marginals.sum(1, keepdims=True)).mean(0)
    return density @ u**2, density @ u**4


@pytest.mark.parametrize(("factor", "published"), [(0.5, 0.84), (1.0, 0.74)])
def test_allen_cahn_draws_have_the_transfer_operator_s_moments(factor, published):
    draw = jax.jit(jax.vmap(allen_cahn(128, factor).simulator.initial))
    u = np.asarray(draw(jax.random.split(KEY, 20_000)))
    second, fourth = transfer_moments(128, factor)
    assert second == pytest.approx(published, abs=0.01)
    assert (np.mean(u**2), np.mean(u**4)) == pytest.approx((second, fourth), rel=0.025)


def test_stochastic_navier_stokes_has_the_published_statistics():
    x = np.asarray(trajectory(KEY, stochastic_navier_stokes().simulator, 150))
    assert x.std() == pytest.approx(3.07, rel=0.05)
    assert np.mean(x[1:] * x[:-1]) / x.var() == pytest.approx(0.10, abs=0.03)
    spectrum = 2 * metrics.spectrum(x, 2) / x.var()
    np.testing.assert_allclose(spectrum[[4, 7, 11, 16]], [0.071, 0.21, 0.058, 0.011], rtol=0.4)


def test_the_velocity_of_a_vorticity_wave():
    x, y = np.indices((16, 16)) * 2 * np.pi / 16
    expected = np.stack([3 * np.cos(2 * x + 3 * y), -2 * np.cos(2 * x + 3 * y)], -1) / 13
    np.testing.assert_allclose(velocity(np.sin(2 * x + 3 * y)[..., None]), expected, atol=1e-6)
