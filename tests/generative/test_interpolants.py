"""Every formula against the closed form for a Gaussian, and each integrator's order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preview_da import metrics
from preview_da.basis import Basis
from preview_da.generative import interpolants, schedules
from preview_da.generative.lipschitz import energies, minimise_lipschitz
from preview_da.generative.noise import NOISES, noise_power, stiffness
from preview_da.generative.prior import exact, from_denoiser, from_drift, from_score
from preview_da.generative.sampler import draw
from preview_da.systems.base import Mixture
from preview_da.systems.gaussian_mixture import gaussian_mixture
from preview_da.systems.matern import matern
from tests.gaussians import misjudged

KEY = jax.random.key(0)
LINE = Basis((6,), (False,))
VARIANCES = jnp.geomspace(1, 1e-3, 6)[None]
GAUSSIAN, ONES = exact(LINE, Mixture(VARIANCES)), jnp.ones((1, 6))
X = jax.random.normal(KEY, (6, 1))


def draws(sampler, count):
    return np.asarray(
        jax.jit(jax.vmap(lambda k: draw(k, sampler, None)[0]))(jax.random.split(KEY, count))
    )


@given(st.lists(st.tuples(st.integers(2, 7), st.booleans()), min_size=1, max_size=2))
def test_the_basis_is_orthonormal(axes):
    basis = Basis(*zip(*axes, strict=True))
    x = np.random.default_rng(0).normal(size=(*basis.shape, 2))
    back, square = jax.jit(lambda x: (basis.field(m := basis.modes(x)), basis.dot(m, m)))(x)
    np.testing.assert_allclose(back, x, atol=1e-5)
    assert square == pytest.approx(np.sum(x**2), rel=1e-5)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("schedule", [schedules.linear, schedules.min_lipschitz(50.0)])
def test_the_drift_of_a_gaussian(noise, schedule):
    c0, t = noise_power(GAUSSIAN, noise), 0.3
    assert (c0 >= VARIANCES).all()
    (a, b), (da, db) = schedule(t), jax.jacfwd(schedule)(t)
    factor = (a * da * c0 + b * db * VARIANCES) / (a**2 * c0 + b**2 * VARIANCES)
    ours = interpolants.drift(misjudged(LINE, VARIANCES, 0.5), c0, schedule)(t, X)
    np.testing.assert_allclose(LINE.modes(ours), factor * LINE.modes(X), atol=1e-4)


def test_the_drift_per_wavenumber_is_half_the_log_ratio():
    b = interpolants.drift(GAUSSIAN, ONES, schedules.min_lipschitz(1 / VARIANCES))(0.6, X)
    np.testing.assert_allclose(LINE.modes(b), np.log(VARIANCES) / 2 * LINE.modes(X), atol=1e-4)


def test_drift_score_and_denoiser_convert_into_each_other():
    def scaled(gain, x):
        return LINE.field(gain * LINE.modes(x))

    priors = [
        GAUSSIAN,
        from_drift(interpolants.drift(GAUSSIAN, ONES, schedules.linear), LINE),
        from_denoiser(lambda y, s: scaled(VARIANCES / (VARIANCES + s**2), y), LINE),
        from_score(lambda y, s: scaled(-1 / (VARIANCES + s**2), y), LINE),
    ]
    other = schedules.min_lipschitz(1e3)
    for prior in priors:
        wiener = scaled(VARIANCES / (VARIANCES + 0.25), X)
        np.testing.assert_allclose(prior.denoise(X, 0.5), wiener, atol=1e-4)
        np.testing.assert_allclose(prior.score(X, 0.5), 4 * (wiener - X), atol=1e-4)
        transferred, direct = (
            interpolants.drift(p, ONES, other)(0.4, X) for p in (prior, GAUSSIAN)
        )
        np.testing.assert_allclose(transferred, direct, atol=1e-4)


def test_the_true_drift_minimises_the_drift_loss():
    true = interpolants.drift(GAUSSIAN, ONES, schedules.linear)

    def loss(key, factor):
        z, x1 = (
            LINE.field(c**0.5 * GAUSSIAN.white(jax.random.fold_in(key, i)))
            for i, c in enumerate((ONES, VARIANCES), 1)
        )
        return interpolants.drift_loss(
            key, lambda t, x: factor * true(t, x), z, x1, schedules.linear
        )

    keys = jax.random.split(KEY, 20_000)
    low, best, high = jax.jit(jax.vmap(jax.vmap(loss, (0, None)), (None, 0)))(
        keys, jnp.array([0.9, 1, 1.1])
    ).mean(1)
    assert best < min(low, high)
    assert best == pytest.approx(np.pi / 2 * np.sqrt(VARIANCES).mean(), rel=0.03)


def test_the_optimal_flow_s_lipschitz_constant_is_half_log_m_and_the_minimiser_finds_it():
    m, times = stiffness(GAUSSIAN, ONES), jnp.linspace(0.05, 0.95, 7)
    states = jax.vmap(lambda k: GAUSSIAN.state(VARIANCES**0.5 * GAUSSIAN.white(k)))(
        jax.random.split(KEY, 2000)
    )
    optimum = schedules.min_lipschitz(m)
    measured = energies(KEY, GAUSSIAN, ONES, optimum, states, times, 60)
    np.testing.assert_allclose(measured.lipschitz[1:] ** 0.5, np.log(1e3) / 2, rtol=0.01)
    alpha, beta = optimum(times[:, None])
    kinetic = ((1 - VARIANCES) * np.log(m) / 2 * (alpha**2 + 1 / (m - 1))) ** 2 / (
        alpha**2 + beta**2 * VARIANCES
    )
    np.testing.assert_allclose(measured.kinetic, kinetic.sum(1), rtol=0.08)
    steepest = energies(
        KEY, GAUSSIAN, ONES, schedules.linear, states[:1], 1 - jnp.geomspace(0.1, 0.01, 40)
    )
    assert steepest.lipschitz.max() ** 0.5 == pytest.approx(1e3**0.5 / 2, rel=0.05)
    found = minimise_lipschitz(KEY, GAUSSIAN, ONES, states[:2], 1e3, 200)
    np.testing.assert_allclose(found(times)[0], optimum(times)[0], rtol=0.03)


def test_the_mixture_s_optimum_has_its_tabulated_values_and_the_minimiser_finds_it():
    times, expected = jnp.array([0.1, 0.5, 0.9]), [0.0524, 0.1444, 0.2788]
    np.testing.assert_allclose(schedules.mixture_optimum(10)(times)[1], expected, rtol=0.01)
    system = gaussian_mixture(100, 0.5)
    prior = exact(system.domain.basis, system.law)
    states = jax.vmap(system.simulator.initial)(jax.random.split(KEY, 500))
    found = minimise_lipschitz(KEY, prior, prior.power, states, points=100)
    np.testing.assert_allclose(found(times)[1][:2], expected[:2], rtol=0.05)


def test_four_steps_keep_the_mixture_s_minor_mode():
    system = gaussian_mixture()
    prior = exact(system.domain.basis, system.law)
    grid = schedules.induced_grid(schedules.mixture_optimum(1000**0.5), 4)
    means = draws(interpolants.ode(prior, prior.power, grid), 20_000).mean((1, 2))
    assert np.mean(means > 0) == pytest.approx(0.3, abs=0.01)
    assert means[means > 0].mean() == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(("noise", "steps", "bound"), [("white", 10, 0.05), ("spectrum", 5, 0.01)])
def test_matern_s_fine_scales_under_plain_rk4(noise, steps, bound):
    system = matern(128)
    prior = exact(system.domain.basis, system.law)
    power = noise_power(prior, noise)
    grid = schedules.induced_grid(schedules.min_lipschitz(stiffness(prior, power)), steps)
    # With its Gaussian part exact, the same noise gives true draws, so no sampling error enters.
    plain, true = (draws(interpolants.ode(prior, power, grid, e), 8) for e in (False, True))
    spectra = [metrics.spectrum(x, 2)[:65] for x in (plain, true)]
    assert metrics.band_errors(*spectra)["high"] < bound
    k = np.arange(24, 65)
    closed_form = np.pi * k * ((4 * np.pi**2 + 1) / (4 * np.pi**2 * k**2 + 1)) ** 3
    assert np.mean(spectra[1][24:] / closed_form) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("exponential", [False, True])
def test_rk4_is_of_fourth_order(exponential):
    with jax.enable_x64():
        prior = misjudged(LINE, np.full((1, 6), 0.05), 3.0)
        true = prior.state(0.05**0.5 * prior.white(jax.random.split(KEY, 17)[0]))

        def error(steps):
            sampler = interpolants.ode(
                prior, np.ones((1, 6)), jnp.linspace(1, 0, steps + 1), exponential
            )
            start = sampler._replace(init=lambda *_: prior.white(jax.random.split(KEY, 17)[0]))
            return np.abs(draw(KEY, start, None)[0] - true).max()

        assert 3.7 < np.log2(error(16) / error(32)) < 4.5


@pytest.mark.parametrize("eta", [0.0, 0.6, 1.0])
def test_the_sde_is_exact_for_its_gaussian_and_otherwise_of_first_order(eta):
    basis = Basis((512,), (True,))
    variance = jnp.full((1, 257), 0.3)

    def error(guess, steps):
        grid = schedules.induced_grid(schedules.linear, steps)
        sampler = interpolants.sde(misjudged(basis, variance, guess), variance, grid, eta)
        return abs(draws(sampler, 600).var() / 0.3 - 1)

    assert error(1.0, 2) < 0.01
    assert error(6.0, 100) < 0.02

    def memory(steps):
        """How the end follows the start, from halfway: free of sampling noise."""
        grid = jnp.linspace(0.5, 0.1, steps + 1)
        sampler = interpolants.sde(misjudged(basis, variance, 6.0), variance, grid, eta)
        start = basis.white(KEY, 1)

        def end(size):
            return draw(KEY, sampler._replace(init=lambda *_: size * start), None)[0]

        return jax.jvp(end, (1.0,), (1.0,))[1].std()

    changes = np.diff([memory(steps) for steps in (16, 32, 64)])
    if eta == 1:  # A step's mean is then the posterior's, which is exact for any Gaussian.
        np.testing.assert_allclose(changes, 0, atol=1e-5)
    else:
        assert np.log2(changes[0] / changes[1]) == pytest.approx(1, abs=0.15)
