"""Errors and biases learned from an analysis whose statistics are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial

from preview_da.observations.credibility import Credibility, Departures, Tally
from preview_da.observations.streams import Observations

CELLS, FORECAST_ERROR = 100, 0.3


@jax.jit
def cycle(values, stated, cells):
    """Each arrival against a fresh forecast of a state of zeros, whose error is one number."""
    operator = Partial(lambda cells, x: x[cells], cells)

    def step(credibility, inputs):
        key, y = inputs
        arrival = Observations(y, jnp.ones(y.shape, bool), stated, operator, cells[:, None, None])
        x = jnp.full((CELLS, 1), FORECAST_ERROR * jax.random.normal(key))
        judged = credibility.judged(arrival, x)
        d, precision = judged.arrival.innovation(x), judged.arrival.precision(1e-6)
        gain = precision / (precision.sum() + FORECAST_ERROR**-2)
        departures = Departures(arrival.mask, d, d - jnp.sum(gain * d), 1 - gain)
        return judged.learned(departures), (judged.findings, judged.arrival.noise_std)

    keys = jax.random.split(jax.random.key(0), len(values))
    return jax.lax.scan(step, Credibility.as_stated((CELLS, 1)), (keys, values))[1]


def learn(values, stated=1.0, cells=None):
    cells = np.arange(CELLS) if cells is None else cells
    stated = np.broadcast_to(np.float32(stated), (len(cells), 1))
    findings, used = jax.device_get(cycle(np.float32(values)[..., None], stated, cells))
    return findings["learned_error"][..., 0], findings["learned_bias"][..., 0], used[..., 0]


NOISE = np.random.default_rng(0).normal(size=(120, CELLS))


@pytest.mark.parametrize("stated", [0.3, 1.0, 3.0])
def test_the_true_error_is_found_whatever_is_stated(stated):
    errors, biases, _ = learn(NOISE, stated)
    assert errors[10].mean() == pytest.approx(1, abs=0.1)
    assert errors[-1].mean() == pytest.approx(1, abs=0.06)
    assert np.sqrt(np.mean(biases[-1] ** 2)) < 0.05


def test_it_follows_a_change_and_tells_stations_apart():
    size = np.ones_like(NOISE)
    size[40:, :10] = 3
    errors = learn(size * NOISE)[0]
    assert errors[39, :10].mean() == pytest.approx(1, abs=0.1)
    assert errors[-1, :10].mean() == pytest.approx(3, rel=0.25)
    assert errors[-1, 10:].mean() == pytest.approx(1, rel=0.2)


def test_a_bias_is_found_and_is_not_taken_for_noise():
    bias = np.where(np.arange(CELLS) % 10, 0, 4.0)
    errors, biases, _ = learn(NOISE + bias)
    assert biases[6, ::10].mean() == pytest.approx(4, abs=0.6)
    np.testing.assert_allclose(biases[-1], bias, atol=0.6)
    assert errors[-1].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("shared", [0.0, 0.5, 1.0])
def test_reports_from_one_spot_count_for_what_they_are_worth(shared):
    cells = np.arange(CELLS) // 10
    values = shared**0.5 * NOISE[::-1, cells] + (1 - shared) ** 0.5 * NOISE
    variance_of_a_spot_s_mean = learn(values, cells=cells)[2][60:] ** 2 / 10
    assert variance_of_a_spot_s_mean.mean() == pytest.approx(shared + (1 - shared) / 10, rel=0.25)


def test_exact_reports_stay_exact():
    errors, biases, used = learn(NOISE, 0.0)
    assert not errors.any() and not biases.any() and not used.any()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**31))
def test_a_tally_with_room_is_the_weighted_mean(seed):
    rng, tally = np.random.default_rng(seed), Tally.empty(3, 1)
    keys, weights, values = rng.integers(2, size=(4, 8)), *rng.random((2, 4, 8))
    for part in zip(keys, weights, values[..., None], strict=True):
        tally = tally.added(*part, 1000.0)
    expected = [np.average(values, weights=weights * (keys == key)) for key in range(2)]
    np.testing.assert_allclose(tally.values[:, 0], [*expected, 0], rtol=1e-5)
