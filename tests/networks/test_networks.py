from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preview_da.basis import Basis
from preview_da.generative.forecaster import Architecture, init_forecaster, resolved
from preview_da.io.models import load_forecaster
from preview_da.io.weights import pack
from preview_da.networks.convolution import for_cpu, native
from preview_da.networks.increment import Patterns
from preview_da.networks.unet import UNet, fold, unfold
from preview_da.systems.base import Domain, System
from tests.gaussians import posterior


@pytest.mark.parametrize("periodic", [(True,), (True, True), (False, True)])
def test_cpu_and_accelerator_convolutions_agree_with_their_gradients(periodic):
    rng, grid = np.random.default_rng(0), (5, 6)[: len(periodic)]
    x, kernel = rng.normal(size=(*grid, 3)), rng.normal(size=(3 ** len(grid) * 3, 4))
    cotangent = jnp.array(rng.normal(size=(*grid, 4)))
    results = []
    for convolve in (for_cpu, native):
        y, pull = jax.vjp(lambda x, kernel, f=convolve: f(x, kernel, periodic), x, kernel)
        results.append([y, *pull(cotangent)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=2))
def test_unfold_undoes_fold(grid):
    x = np.arange(np.prod(grid) * 2.0).reshape(*grid, 2)
    np.testing.assert_array_equal(unfold(fold(x), tuple(grid)), x)


def test_a_periodic_unet_commutes_with_shifts_by_its_coarsest_cell():
    network = UNet(2, (4, 4), (True, False), gain=1.0)
    x = jax.random.normal(jax.random.key(0), (12, 7, 3))
    params, apply = jax.jit(network.init)(jax.random.key(1), x), jax.jit(network.apply)
    shifted = apply(params, jnp.roll(x, 4, 0))
    assert shifted.std() > 0.1
    np.testing.assert_allclose(shifted, jnp.roll(apply(params, x), 4, 0), atol=1e-5)


@pytest.mark.parametrize(
    "basis", [Basis((13,), (True,)), Basis((7, 6), (True, False)), Basis((5, 7), (False, False))]
)
def test_the_increment_is_the_kalman_update_under_its_own_covariance(basis):
    shape, rng = (*basis.shape, 2), np.random.default_rng(0)
    state, size, network = rng.normal(size=shape), np.prod(shape), Patterns(2, 3, basis)

    params = jax.jit(network.init)(jax.random.key(0), state, jnp.ones(1))

    @jax.jit
    @jax.vmap
    def solve(pull, weights):
        root = network.apply(params, state, jnp.ones(1))
        return root.solve(pull.reshape(shape), lambda x: weights.reshape(shape) * x)[0].ravel()

    seen = np.isin(np.arange(size), [0, 5, size - 1])
    weights, innovation = 4.0 * seen, rng.normal(size=size) * seen
    # Without weights, the increment is B times the pull.
    *rows, increment = solve(
        np.vstack([np.eye(size), weights * innovation]),
        np.vstack([np.zeros((size, size)), weights]),
    )
    covariance = np.array(rows, float)
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-4)
    expected = posterior(np.zeros(size), covariance, innovation, seen, 0.5)[0]
    assert abs(expected).max() > 0.05
    np.testing.assert_allclose(increment, expected, atol=1e-3)


def test_many_fields_get_no_spectral_core_unless_their_weights_have_one():
    system = System(Domain(tuple("abcdefg"), (8,), (0,), (1,), (True,), 1.0))
    auto = Architecture("auto", widths=(4,), blocks=0, denoiser_widths=(4,), denoiser_blocks=0)
    assert resolved(auto, system).core == "persistence"
    spectral = replace(auto, core="spectral")
    shapes = jax.eval_shape(lambda: init_forecaster(jax.random.key(0), system, spectral))
    stored = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    file = pack(Path("a"), stored, "forecaster", {"forecaster": {"architecture": auto.to_dict()}})
    assert load_forecaster(file, system).architecture == spectral
