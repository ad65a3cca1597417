"""The shipped weights, on trajectories simulated here."""

import jax
import numpy as np
import pytest

from examples import compose, own_operator
from preview_da import metrics
from preview_da.generative.sampler import as_transition
from preview_da.io.models import shipped
from preview_da.io.weights import SHIPPED
from preview_da.systems.base import trajectory
from preview_da.systems.kolmogorov import kolmogorov
from preview_da.transitions import rollout

KEY = jax.random.key(99)


@pytest.fixture(scope="module")
def climate():
    """Three trajectories, since the energy of one takes some 50 frames to change."""
    simulate = jax.jit(lambda key: trajectory(key, kolmogorov().simulator, 200))
    return np.stack([simulate(key) for key in jax.random.split(KEY, 3)])


@pytest.mark.slow
@pytest.mark.parametrize("hybrid", [False, True])
def test_a_free_run_keeps_the_simulator_s_climate_and_one_step_is_calibrated(climate, hybrid):
    truth = climate[0]
    forecaster, _ = shipped("kolmogorov", hybrid)
    run = jax.jit(lambda f, key, x: rollout(key, as_transition(f.sampler()), x, 1000))
    ours, theirs = (metrics.spectrum(x, 2) for x in (run(forecaster, KEY, truth[0]), climate))
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.2)
    # The largest scales trade energy too slowly for one run to resolve each shell.
    assert ours[1:4].sum() == pytest.approx(theirs[1:4].sum(), rel=0.2)
    np.testing.assert_allclose(ours[4:17], theirs[4:17], rtol=0.2)

    step = jax.jit(lambda f, keys, x: jax.vmap(as_transition(f.sampler()), (0, None))(keys, x))
    starts = range(0, 99, 3)
    draws = [step(forecaster, jax.random.split(jax.random.key(i), 4), truth[i]) for i in starts]
    assert 0.7 < metrics.spread_skill(np.stack(draws, 1), truth[1:99:3]) < 1.3


def test_the_weights_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 30e6


def test_the_example_of_jit_vmap_and_grad():
    results = compose.main()
    assert results["rmsd"] < 0.01
    assert results["slope"] == pytest.approx(results["finite_difference"], rel=0.02)


@pytest.mark.slow
def test_the_example_of_training_for_an_operator():
    errors = own_operator.main()
    assert errors["controlled"] < 0.1 * errors["uncontrolled"]
