from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from preview_da.assimilation import runner
from preview_da.assimilation.base import assimilate
from preview_da.assimilation.control import Memory, Policy, preview_control
from preview_da.assimilation.operational import operational
from preview_da.errors import DivergenceError
from preview_da.generative.sampler import Level, Sampler, as_transition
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


def test_the_real_controller_s_gradient_matches_finite_differences(forecaster, controller):
    """Along a random change of the first state and of every weight, with arrivals in preview."""
    with jax.enable_x64():
        model, *inputs = jax.tree.map(
            lambda x: jnp.array(x, float), (forecaster, controller, TRUTH[0])
        )
        flat, restore = ravel_pytree(inputs)
        seen = jax.tree.map(lambda x: x.astype(float) if x.dtype == "float32" else x, SEEN[:6])

        @jax.jit
        @jax.value_and_grad
        def loss(flat):
            controller, x0 = restore(flat)
            return jnp.sum(
                (assimilate(KEY, method(model, controller), x0, seen).x - TRUTH[1:7]) ** 2
            )

        gradient = loss(flat)[1]
        for part in (slice(-16), slice(-16, None)):
            nudge = (
                jnp.zeros_like(flat).at[part].set(1e-7 * jax.random.normal(KEY, flat.shape)[part])
            )
            difference = (loss(flat + nudge)[0] - loss(flat - nudge)[0]) / 2
            assert float(gradient @ nudge) == pytest.approx(float(difference), rel=1e-4)


def test_operational_control_is_preview_control(forecaster, controller):
    @jax.jit
    def operated(forecaster, controller):
        return assimilate(
            KEY, operational(forecaster, controller.policy(forecaster)), TRUTH[0], SEEN
        )

    info = operated(forecaster, controller)
    np.testing.assert_allclose(info.x, analyse(forecaster, controller, SEEN), atol=1e-5)
    np.testing.assert_array_equal(info.diagnostics["used"], 8 * SEEN.arrived)


def test_a_policy_s_memory_is_carried_from_frame_to_frame():
    """It remembers the last value seen, and its control writes that into the state."""
    levels = Level(*np.zeros((4, 1)))
    sampler = Sampler(
        lambda x: x, lambda key, x: 0 * x, levels, lambda key, z, *_: (z, None), lambda z, x: z
    )

    def survey(x, window, memory):
        return jnp.where(window.arrived[0], window.values[0, 0], memory)

    memory = Memory(lambda x0: x0[0], lambda memory, preview, window, made: (preview, made))
    policy = Policy(survey, lambda z, level, x, preview, u: z + preview, 1.0, 6, memory=memory)
    x = assimilate(KEY, preview_control(sampler, policy), TRUTH[0], SEEN).x
    np.testing.assert_allclose(x[:, 3], TRUTH[[0] * 5 + [6] * 6 + [12], 0])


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
