"""Every baseline against the exact posterior of a linear system."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.assimilation.base import assimilate
from preview_da.assimilation.enkf import enkf
from preview_da.assimilation.ensemble import Ensemble, gaspari_cohn
from preview_da.assimilation.joint_ar import joint_ar
from preview_da.assimilation.letkf import letkf
from preview_da.assimilation.oi import optimal_interpolation
from preview_da.assimilation.runner import Runner
from preview_da.assimilation.sda import sda
from preview_da.assimilation.stationary import Covariance, estimate
from preview_da.assimilation.tto import optimised_control
from preview_da.assimilation.var4d import var4d
from preview_da.basis import Basis
from preview_da.generative import ddim
from preview_da.generative.guidance import Guidance
from preview_da.generative.sampler import Sampler
from preview_da.generative.window import WindowPrior
from preview_da.observations.streams import on_grid
from tests.gaussians import chain, gaussian_v, posterior

KEY, SIZE, FRAMES, NOISE = jax.random.key(0), 4, 6, 0.3
EYE, RING = np.eye(SIZE), Basis((SIZE,), (True,))
MATRIX = 0.8 * np.roll(EYE, 1, 0)  # Orthogonal up to its factor, so N(0, I) is stationary.
Q = 0.36
X0 = np.float32([[1.0], [-1.0], [0.5], [2.0]])
VALUES = np.random.default_rng(0).normal(size=(FRAMES, SIZE, 1))
VALUES[::2], VALUES[:, 1] = np.nan, np.nan
SEEN = on_grid([EYE], VALUES, NOISE)


def deterministic(key, x):
    return MATRIX @ x


def stochastic(key, x):
    return MATRIX @ x + Q**0.5 * jax.random.normal(key, x.shape)


def white(variance):
    return Covariance(jnp.full((1, 1, SIZE // 2 + 1), variance**0.5), RING)


def exact(until, start=0.0, noise=Q):
    """Means and deviations of all frames, given the arrivals in the first `until`."""
    seen = SEEN.mask & (np.arange(FRAMES) < until)[:, None, None]
    prior = chain(MATRIX, X0, start * EYE, noise * EYE, FRAMES)
    mean, covariance = posterior(*prior, SEEN.values, seen, NOISE)
    return mean.reshape(FRAMES, SIZE, 1), np.sqrt(np.diag(covariance)).reshape(FRAMES, SIZE, 1)


def fixed_lag(lag):
    return np.stack([np.array(exact(frame + 1 + lag))[:, frame] for frame in range(FRAMES)], 1)


@pytest.mark.parametrize(
    ("update", "lag", "patch"), [(letkf, 0, None), (letkf, 2, 3), (enkf, 2, 2)]
)
def test_ensembles_match_the_kalman_filter_and_smoother(update, lag, patch):
    method = update(stochastic, Ensemble(200, (True,), patch=patch, lag=lag))
    run = jax.jit(lambda key: assimilate(key, method, X0, SEEN).x)
    runs = np.stack([run(key) for key in jax.random.split(KEY, 30)])
    mean, deviation = fixed_lag(lag)
    np.testing.assert_allclose(runs.mean((0, 2)), mean, atol=0.07)
    np.testing.assert_allclose(runs.std(2).mean(0), deviation, rtol=0.05)


def test_the_runner_lines_up_a_lagged_ensemble_s_frames():
    run = Runner(lambda _: letkf(stochastic, Ensemble(200, (True,), patch=None, lag=2)), True)
    states = run(None, 0, np.stack([X0] * 30), [SEEN] * 30).states
    np.testing.assert_allclose(states.mean((0, 1)), fixed_lag(2)[0], atol=0.07)


def test_the_taper_has_its_published_values():
    np.testing.assert_allclose(
        gaspari_cohn(jnp.array([0, 0.5, 1, 1.5, 2, 3])),
        [1, 0.684896, 5 / 24, 0.016493, 0, 0],
        atol=1e-5,
    )


def test_oi_is_the_kalman_update_for_its_estimated_covariance():
    errors = np.random.default_rng(0).normal(size=(20_000, SIZE, 1))
    errors += 0.7 * np.roll(errors, 1, 1)
    covariance = 1.49 * EYE + 0.7 * (np.roll(EYE, 1, 0) + np.roll(EYE, -1, 0))
    method = optimal_interpolation(deterministic, estimate(errors, RING), tolerance=1e-6)
    forecast = (MATRIX @ MATRIX @ X0).ravel()
    mean, _ = posterior(forecast, covariance, SEEN.values[1], SEEN.mask[1], NOISE)
    np.testing.assert_allclose(assimilate(KEY, method, X0, SEEN).x[1].ravel(), mean, atol=0.02)


def test_an_observation_at_one_wall_does_not_move_the_other():
    cells = np.arange(24)
    covariance = np.exp(-((cells[:, None] - cells) ** 2) / 18)
    errors = np.random.default_rng(0).multivariate_normal(0 * cells, covariance, 4000)[..., None]
    background = estimate(errors, Basis((24,), (False,)))
    seen = on_grid([np.eye(24)[:1]], np.ones((1, 1, 1)), 0.1)
    x = assimilate(
        KEY, optimal_interpolation(lambda key, x: x, background), jnp.zeros((24, 1)), seen
    ).x
    assert x[0, 0, 0] == pytest.approx(1, abs=0.02) and abs(x[0, -8:]).max() < 0.05


@pytest.mark.parametrize("weak", [False, True])
def test_4dvar_over_the_whole_run_is_the_kalman_smoother(weak):
    method = var4d(deterministic, white(0.5), FRAMES - 1, white(Q) if weak else None, outer=2)
    mean, _ = exact(FRAMES, start=0.5, noise=Q * weak)
    np.testing.assert_allclose(assimilate(KEY, method, X0, SEEN).x, mean, atol=1e-3)


def test_test_time_optimisation_finds_the_most_probable_path():
    sampler = Sampler(
        prepare=lambda x: MATRIX @ x,
        init=lambda key, mean: jnp.zeros_like(mean),
        levels=ddim.levels(1),
        step=lambda key, z, level, mean: (z, None),
        finish=lambda z, mean: mean + Q**0.5 * z,
    )
    scale = NOISE * (2 / SEEN.mask[1].sum()) ** 0.5  # Makes the cost the negative log posterior.
    method = optimised_control(sampler, FRAMES - 1, scale, SIZE, 0.03, iterations=500)
    np.testing.assert_allclose(assimilate(KEY, method, X0, SEEN).x, exact(FRAMES)[0], atol=0.01)


@pytest.mark.parametrize("name", ["sda", "joint_ar"])
def test_guided_diffusion_with_an_analytic_score_approaches_the_posterior(name):
    mean, covariance = chain(MATRIX, 0 * X0, EYE, Q * EYE, 5)
    prior = WindowPrior(gaussian_v(mean, covariance), 5)

    def run(key):
        if name == "sda":
            return sda(key, prior, Guidance(256, 0.3, corrections=4, tau=0.05), X0, SEEN).x
        return assimilate(key, joint_ar(prior, Guidance(128, 0.3)), X0, SEEN).x

    draws = jax.jit(jax.vmap(run))(jax.random.split(KEY, 400))
    mean, deviation = exact(FRAMES)
    ignorance = np.sqrt(np.mean((exact(0)[0] - mean) ** 2))
    assert np.sqrt(np.mean((draws.mean(0) - mean) ** 2)) < 0.2 * ignorance
    assert np.mean(draws.std(0) / deviation) == pytest.approx(1, abs=0.2)
