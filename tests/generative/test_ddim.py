import jax
import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.errors import InputError
from preview_da.generative import ddim
from preview_da.generative.sampler import Sampler, as_transition, controlled, draw
from tests.gaussians import gaussian_v

MEAN, COVARIANCE = np.array([1.0, -0.5]), np.array([[0.5, 0.3], [0.3, 2.0]])
KEY = jax.random.key(0)


def gaussian_sampler(steps, eta=0.0, mean=MEAN, covariance=COVARIANCE):
    predict_v = gaussian_v(mean, covariance)
    return Sampler(
        prepare=lambda x: x,
        init=lambda key, x: jax.random.normal(key, x.shape),
        levels=ddim.levels(steps),
        step=lambda key, z, at, x: (ddim.update(key, z, predict_v(z, at.start), at, eta), None),
        finish=lambda z, x: z,
    )


def draws(sampler):
    return jax.vmap(as_transition(sampler), (0, None))(jax.random.split(KEY, 40_000), jnp.zeros(2))


@pytest.mark.parametrize("eta", [0.0, 0.5, 1.0])
def test_many_steps_give_the_gaussian_law(eta):
    x = draws(gaussian_sampler(300, eta))
    np.testing.assert_allclose(x.mean(0), MEAN, atol=0.02)
    np.testing.assert_allclose(np.cov(x.T), COVARIANCE, rtol=0.04, atol=0.01)


def test_three_steps_shrink_a_unit_gaussian_by_the_cosine_of_each():
    np.testing.assert_allclose(np.cos(ddim.levels(3).start) ** 2, [0, 0.25, 0.75], atol=1e-6)
    x = draws(gaussian_sampler(3, mean=np.zeros(2), covariance=np.eye(2)))
    assert x.std() == pytest.approx(np.cos(np.pi / 6) ** 3, rel=0.01)


def test_the_exact_denoiser_of_a_unit_gaussian_has_unit_loss():
    r = jax.random.normal(KEY, (50_000,))
    assert ddim.v_loss(jax.random.key(1), lambda z, theta: 0 * z, r) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("eta", [0.0, 1.0])
def test_zero_control_is_the_prior_under_the_same_key(eta):
    prior = gaussian_sampler(3, eta)
    steered = controlled(prior, lambda z, *_: jnp.zeros_like(z), gamma=4.0)
    x, energy = draw(KEY, steered, steered.prepare((jnp.zeros(2), None)))
    np.testing.assert_array_equal(x, as_transition(prior)(KEY, jnp.zeros(2)))
    np.testing.assert_array_equal(energy, 0)


def test_a_control_sees_its_previous_value_and_pays_for_gamma_u():
    steered = controlled(gaussian_sampler(3), lambda z, level, x, preview, u: u + preview, 0.5)
    _, energy = draw(KEY, steered, steered.prepare((jnp.zeros(2), jnp.ones(2))))
    np.testing.assert_allclose(energy, (0.5 * np.array([1, 2, 3])) ** 2)


def test_a_batch_given_to_the_forecaster_is_refused(forecaster):
    with pytest.raises(InputError, match="vmap"):
        forecaster.mean()(jnp.zeros((2, 16, 1)))
