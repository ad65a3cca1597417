import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.posteriors import Problem
from preview_da.assimilation import likelihood
from preview_da.assimilation.pnp_dm import split_rhat

KEYS = jax.random.split(jax.random.key(0), 20_000)


@pytest.mark.parametrize(("method", "distance"), [("PnP-DM", 0), ("PnP-DM, weighted", 4)])
def test_the_samples_follow_the_exact_posterior(method, distance):
    problem = Problem(distance)
    assert max(problem.errors(problem.draws(method, 8000)[0]).values()) < 0.05


def test_dps_is_near_a_gaussian_posterior():
    assert Problem(0).errors(Problem(0).draws("DPS", 2000)[0])["mean"] < 0.2


@pytest.mark.parametrize("dense", [0, 512])
@pytest.mark.parametrize(("steps", "size"), [(1, 1.0), (10, 0.5)])
def test_the_likelihood_step_is_exact_for_a_linear_residual(monkeypatch, dense, steps, size):
    monkeypatch.setattr(likelihood, "DENSE", dense)
    matrix, y = np.array([[2.0, 1, 0], [0, -1, 3]]), np.array([1.0, -2])

    def step(key):
        return likelihood.langevin(key, lambda e: matrix @ e - y, jnp.ones(3), steps, size)

    e, covariance = jax.jit(jax.vmap(step))(KEYS), np.linalg.inv(np.eye(3) + matrix.T @ matrix)
    np.testing.assert_allclose(e.mean(0), covariance @ matrix.T @ y, atol=0.02)
    np.testing.assert_allclose(np.cov(e.T), covariance, atol=0.02)


def test_langevin_steps_approach_a_nonlinear_posterior():
    def residual(e):
        return 3 * (e + e**3 / 10 - 1)

    e = jax.jit(jax.vmap(lambda k: likelihood.langevin(k, residual, jnp.zeros(1), 60, 0.1)))(KEYS)
    grid = np.linspace(-3, 3, 2001)
    density = np.exp(-(residual(grid) ** 2 + grid**2) / 2)
    mean = np.average(grid, weights=density)
    assert e.mean() == pytest.approx(mean, abs=0.02)
    assert e.var() == pytest.approx(np.average((grid - mean) ** 2, weights=density), rel=0.15)


def test_rhat_tells_mixed_chains_from_stuck_ones():
    traces = np.random.default_rng(0).normal(size=(200, 100))
    assert split_rhat(traces) == pytest.approx(1, abs=0.01)
    assert split_rhat(traces + np.resize([1, -1], (200, 1))) == pytest.approx(2**0.5, abs=0.02)
