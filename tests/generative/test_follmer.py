"""The Föllmer process of x₁ | x₀ ~ N(x₀/2, C), against its closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.basis import Basis
from preview_da.generative import follmer
from preview_da.generative.sampler import as_transition, controlled, draw
from tests.gaussians import misjudged

KEY = jax.random.key(0)
LINE, C = Basis((64,), (True,)), 0.4
X0, X = jax.random.normal(KEY, (2, 64, 1))
LAW = misjudged(LINE, jnp.full((1, 33), C), 2.0)


def members(sampler, count=2000):
    keys = jax.random.split(KEY, count)
    return np.asarray(jax.jit(jax.vmap(as_transition(sampler), (0, None)))(keys, X0))


@pytest.mark.parametrize("power", [1, 2])
def test_drift_score_and_optimal_diffusion(power):
    interpolant, s = follmer.Interpolant(power, 0.7), 0.35
    sigma, beta, rate = 0.7 * (1 - s), s**power, power * s ** (power - 1)
    variance, deviation = beta**2 * C + sigma**2 * s, X - (1 - s) * X0
    b = interpolant.drift(LAW, X0, s, X)
    expected = -X0 + (rate * beta * C - 0.7 * sigma * s) / variance * deviation
    np.testing.assert_allclose(b, expected, atol=1e-4)
    np.testing.assert_allclose(interpolant.score(b, X0, s, X), -deviation / variance, atol=1e-3)
    slope = jax.grad(lambda s: jnp.log(s**power / (s**0.5 * 0.7 * (1 - s))))(s)
    assert interpolant.optimal(s) == pytest.approx(float(2 * s * sigma**2 * slope) ** 0.5, rel=1e-5)


@pytest.mark.parametrize("name", ["sigma", "optimal"])
def test_euler_maruyama_converges_at_first_order_under_each_diffusion(name):
    interpolant = follmer.Interpolant()

    def error(steps):
        g = interpolant.diffusion(name)
        x = members(follmer.euler_maruyama(lambda x0: LAW, interpolant, g, steps), 4000)
        assert abs(x.mean(0)).max() < 0.06
        return abs(x.var() / C - 1)

    assert 0.6 < np.log2(error(20) / error(40)) < 1.6
    assert error(200) < 0.015


@pytest.mark.parametrize("name", ["sigma", "optimal", "none"])
def test_the_exponential_sampler_has_the_conditional_mean_and_variance(name):
    interpolant = follmer.Interpolant()
    g = interpolant.diffusion(name)
    sampler = follmer.exponential(
        lambda x: x, lambda x: LAW._replace(centre=x / 2), interpolant, g, 60
    )
    x = members(sampler)
    np.testing.assert_allclose(x.mean(0), X0 / 2, atol=0.06)
    assert x.var(0).mean() == pytest.approx(C, rel=0.05)


def test_a_control_scales_with_the_step_so_its_effect_converges():
    interpolant = follmer.Interpolant()

    def effect(steps, push):
        sampler = follmer.exponential(
            lambda x: x, lambda _: LAW, interpolant, jnp.zeros_like, steps
        )
        steered = controlled(sampler, lambda z, *_: jnp.full_like(z, push))
        x, energy = draw(KEY, steered, (X0, None))
        return float((x - draw(KEY, sampler, X0)[0]).mean()), float(energy.sum())

    assert effect(10, 0.0) == (0, 0)
    (coarse, energy), (fine, _) = effect(20, 1.0), effect(80, 1.0)
    assert coarse == pytest.approx(fine, rel=0.05) and C**0.5 < fine < 1
    assert energy == pytest.approx(64 / 2)
