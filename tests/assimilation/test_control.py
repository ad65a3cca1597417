from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from preview_da.assimilation import runner
from preview_da.assimilation.base import assimilate
from preview_da.assimilation.control import Policy, preview_control
from preview_da.errors import DivergenceError
from preview_da.generative.sampler import as_transition
from preview_da.observations.tasks import Task
from preview_da.transitions import rollout

KEY = jax.random.key(0)
TRUTH = np.random.default_rng(0).normal(size=(13, 16, 1)).astype("float32")
SEEN = Task(False, 2, 6).observe(TRUTH[1:])  # Arrivals at frames 6 and 12, and a lookahead of 3.


def method(forecaster, controller):
    return preview_control(forecaster.sampler(), controller.policy(forecaster))


@jax.jit
def analyse(forecaster, controller, seen):
    return assimilate(KEY, method(forecaster, controller), TRUTH[0], seen).x


@pytest.fixture(scope="module")
def prior(forecaster):
    return jax.jit(lambda f: rollout(KEY, as_transition(f.sampler()), TRUTH[0], 12))(forecaster)


def test_an_untrained_controller_leaves_the_prior_alone(forecaster, untrained_controller, prior):
    np.testing.assert_allclose(analyse(forecaster, untrained_controller, SEEN), prior, atol=1e-5)


def test_control_starts_when_an_arrival_comes_into_view(forecaster, controller, prior):
    change = np.abs(analyse(forecaster, controller, SEEN) - prior).max((1, 2))
    assert change[:2].max() < 1e-6 and change[2] > 1e-3


def test_an_observation_beyond_the_preview_changes_no_earlier_frame(forecaster, controller):
    values = SEEN.values.copy()
    values[11] += 1
    before = analyse(forecaster, controller, SEEN)
    after = analyse(forecaster, controller, replace(SEEN, values=values))
    np.testing.assert_array_equal(before[:8], after[:8])
    assert np.abs(before[8] - after[8]).max() > 1e-4


def test_the_gradient_through_the_checkpointed_scan_matches_finite_differences(forecaster):
    with jax.enable_x64():
        model, x0 = jax.tree.map(lambda leaf: jnp.array(leaf, float), (forecaster, TRUTH[0]))

        @jax.jit
        def loss(gains):
            def control(z, level, context, preview, u_prev):
                return gains[level.substep, 0] * z + gains[level.substep, 1] * context.state

            steered = preview_control(model.sampler(), Policy(lambda *_: None, control, 0.5, 5))
            return SEEN.costs(assimilate(KEY, steered, x0, SEEN).x).sum()

        gains, nudges = jnp.full((3, 2), 0.3), 1e-6 * np.eye(6).reshape(6, 3, 2)
        differences = [(loss(gains + h) - loss(gains - h)) / 2e-6 for h in nudges]
        np.testing.assert_allclose(jax.grad(loss)(gains).ravel(), differences, rtol=1e-4)


def test_moving_windows_and_batches_give_one_scan_s_result(forecaster, controller, monkeypatch):
    run = runner.Runner(lambda weights: method(*weights))
    inputs = (forecaster, controller), 3, TRUTH[:2], [SEEN, SEEN]
    whole = run(*inputs, members=2).states
    assert np.abs(whole[:, 0] - whole[:, 1]).mean() > 1e-3
    with pytest.raises(DivergenceError, match="sample 1 is not finite at frame 1"):
        run(inputs[0], 3, TRUTH[:2] * np.float32([[[1]], [[np.inf]]]), inputs[3], members=2)
    monkeypatch.setattr(runner, "MAX_CHUNK", 5)
    monkeypatch.setattr(runner, "batch_size", lambda runs: 3)
    np.testing.assert_allclose(run(*inputs, members=2).states, whole, atol=1e-4)
